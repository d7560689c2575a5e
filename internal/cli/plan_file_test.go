package cli

import (
	"path/filepath"
	"slices"
	"testing"
)

// A sample is never changed once it is released. A new format gets a new one beside it.
func TestEverySavedPlanStillOpens(t *testing.T) {
	paths, _ := filepath.Glob("testdata/saved-plan-*.json")
	if len(paths) != planFormat {
		t.Fatalf("there are samples %q for %d format(s)", paths, planFormat)
	}
	for _, path := range paths {
		saved, err := loadPlan(path)
		if err != nil {
			t.Fatal(err)
		}
		spec := saved.Spec
		versions := saved.Plan.Target == "1.34.3" && slices.Contains(spec.Via, "1.33.4") && len(saved.Plan.Waves) > 0
		if !versions || spec.MaxUnavailable != "2" || !spec.Drain.Surge || len(spec.Pacing.Windows) != 1 {
			t.Errorf("%s now reads as %+v", path, spec)
		}
	}
}

package plantext

import (
	"fmt"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
)

func planWith(each int, causes ...string) string {
	planned := &plan.Plan{Target: "1.34.3"}
	for at := range 300 {
		planned.Waves = append(planned.Waves, plan.Wave{Part: events.PartKubelet, Version: "1.34.3", Nodes: []string{fmt.Sprint("w-", at)}})
	}
	for _, cause := range causes {
		severity, reason, _ := strings.Cut(cause, " ")
		for at := range each {
			object := fmt.Sprintf("shop/%s-%d", reason, at)
			planned.Findings = append(planned.Findings, events.Finding{
				Severity: severity, Reason: reason, Object: object, Message: object + " is in the way.",
				Chain: []string{"a pod", "its PDB"}, Fix: "fix " + object,
			})
		}
	}
	var page render.Page
	Plan(&page, planned)
	return page.String()
}

func TestPlanWithManyBlockersFitsOneScreenAndNamesEach(t *testing.T) {
	text := planWith(6, "blocker A", "blocker B", "blocker C", "blocker D", "warning E", "warning F")
	if lines := strings.Count(text, "\n"); lines > 50 {
		t.Errorf("the plan has %d lines:\n%s", lines, text)
	}
	want := []string{"300 nodes in 300 waves", "Not feasible."}
	for _, reason := range []string{"A", "B", "C", "D"} {
		want = append(want, "BLOCKER "+reason+" (6)", "Fix: fix shop/"+reason+"-0", "shop/"+reason+"-5")
	}
	for _, part := range want {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestPlanShortensWarningsBeforeBlockers(t *testing.T) {
	if text := planWith(4, "blocker A", "warning B"); strings.Count(text, "Fix:") != 8 {
		t.Errorf("every fix would fit in:\n%s", text)
	}
	text := planWith(4, "blocker A", "warning B", "warning C")
	if !strings.Contains(text, "fix shop/A-3") || strings.Contains(text, "fix shop/B-1") {
		t.Errorf("want every blocker's fix, and one for each cause of warnings, in:\n%s", text)
	}
}

func TestABlockedPlanSaysThatItsHopsEndShortOfTheTarget(t *testing.T) {
	for last, want := range map[string]string{
		"1.33.4": "Hops: 1.33.4. The plan ends there, short of 1.34.3.\n",
		"1.34.3": "Hops: 1.34.3\n",
	} {
		var page render.Page
		if Plan(&page, &plan.Plan{Target: "1.34.3", Hops: []string{last}}); !strings.Contains(page.String(), want) {
			t.Errorf("got:\n%s\nwant %q", page.String(), want)
		}
	}
}

package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/input"
	"github.com/refit-k8s/refit/internal/plan"
)

const (
	planFormat  = 1
	maxPlanSize = 64 << 20
)

// planFile is what plan --out writes, and upgrade --plan reads.
type planFile struct {
	Format int         `json:"refitPlan"`
	Spec   events.Spec `json:"spec"`
	Plan   *plan.Plan  `json:"plan"`
}

func (p *planFile) save(path string) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(p, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(text, '\n'), 0o644)
	}
	if err != nil {
		return exit.Usage.Errorf("saving the plan: %w: give --out a file in a folder that you can write to", err)
	}
	return nil
}

func loadPlan(path string) (p planFile, err error) {
	file, err := os.Open(path)
	if err != nil {
		return p, exit.Usage.Errorf("%w: make a plan with refit plan --out", err)
	}
	defer file.Close()
	text, err := input.Text(file, maxPlanSize)
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	switch {
	case p.Format > planFormat:
		return p, exit.Usage.Errorf("%s has plan format %d, and this release reads up to %d: upgrade Refit", path, p.Format, planFormat)
	case err == nil && (p.Format == 0 || p.Plan == nil || p.Spec.Kind != events.KindUpgrade):
		err = errors.New("it is not a saved plan")
	case err == nil:
		// A misspelt setting would otherwise run with its default.
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		err = strict.Decode(new(planFile))
	}
	if err != nil {
		return p, exit.Usage.Errorf("reading %s: %w: make one with refit plan --out", path, err)
	}
	return p, nil
}

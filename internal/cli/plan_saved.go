package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/input"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/plan"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

const (
	planFormat  = 1
	maxPlanSize = 64 << 20
)

type savedPlan struct {
	Format int         `json:"refitPlan"`
	Spec   events.Spec `json:"spec"`
	Plan   *plan.Plan  `json:"plan"`
}

func (p savedPlan) save(path string) error {
	if path == "" {
		return nil
	}
	text, err := json.MarshalIndent(p, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(text, '\n'), 0o644)
	}
	if err != nil {
		return usage(fmt.Errorf("saving the plan: %w: give --out a file in a folder that you can write to", err))
	}
	return nil
}

func loadPlan(path string) (p savedPlan, err error) {
	file, err := os.Open(path)
	if err != nil {
		return p, usage(fmt.Errorf("%w: make a plan with refit plan --out", err))
	}
	defer func() { _ = file.Close() }()
	text, err := input.Text(file, maxPlanSize)
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	switch {
	case p.Format > planFormat:
		return p, usage(fmt.Errorf("%s has plan format %d, and this release reads up to %d: upgrade Refit", path, p.Format, planFormat))
	case err == nil && (p.Format == 0 || p.Plan == nil || p.Spec.Kind != events.KindUpgrade):
		err = errors.New("it is not a saved plan")
	case err == nil:
		// A misspelt setting would otherwise be run as its default.
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		err = strict.Decode(new(savedPlan))
	}
	if err != nil {
		return p, usage(fmt.Errorf("reading %s: %w: make one with refit plan --out", path, err))
	}
	return p, nil
}

// pinned returns the spec with the exact versions that the plan's reader saw.
func (p savedPlan) pinned() events.Spec {
	spec := p.Spec
	spec.Target = p.Plan.Target
	for _, w := range p.Plan.Waves {
		if v := version.Read(w.Version); v.Exact() && !slices.Contains(spec.Via, w.Version) {
			spec.Via = append(spec.Via, w.Version)
		}
	}
	return spec
}

// plannedWork returns the work that a plan shows, beyond which the orchestrator does none without asking.
func plannedWork(plan *plan.Plan) []events.Planned {
	steps := make([]events.Step, len(plan.Waves))
	for at, w := range plan.Waves {
		steps[at] = events.Step{Part: w.Part, Version: w.Version, Nodes: w.Nodes}
	}
	return rollout.Planned(steps)
}

// covers returns an error if the cluster now needs work that the saved plan did not show. Less is fine.
func (p savedPlan) covers(now *plan.Plan) error {
	type work struct {
		node  string
		part  events.Part
		minor int
	}
	planned := map[work]bool{}
	for _, w := range p.Plan.Waves {
		for _, node := range w.Nodes {
			planned[work{node, w.Part, version.Read(w.Version).Minor()}] = true
		}
	}
	var extra []string
	for _, w := range now.Waves {
		for _, node := range w.Nodes {
			if !planned[work{node, w.Part, version.Read(w.Version).Minor()}] {
				extra = append(extra, fmt.Sprintf("%s %s on %s", w.Part, w.Version, node))
			}
		}
	}
	if len(extra) > 0 {
		return fmt.Errorf("the cluster has changed, and now also needs %s: make a new plan", skew.List(extra))
	}
	return nil
}

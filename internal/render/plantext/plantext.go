// Package plantext prints a plan. It is apart from package render because importing a plan links the cores that simulate it.
package plantext

import (
	"fmt"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
)

func Plan(p *render.Page, plan *plan.Plan) {
	p.Line("Upgrade to %s under the %s policy. The API server's version is from %s.", plan.Target, plan.Policy, plan.APIServerVersionFrom)
	if len(plan.Unseen) > 0 {
		p.Line("Not seen: %s.", strings.Join(plan.Unseen, ", "))
	}
	if len(plan.Hops) > 0 {
		hops := strings.Join(plan.Hops, " → ")
		if !plan.Feasible && !strings.HasPrefix(plan.Hops[len(plan.Hops)-1], plan.Target) {
			hops += ". The plan ends there, short of " + plan.Target + "."
		}
		p.Line("Hops: %s", hops)
	}
	if len(plan.Waves) > 0 {
		waveTable(p, plan.Waves)
		a := plan.Assumed
		p.Line("\nAbout %s, if pods start in %s and stop in %s, a control plane takes %s and a kubelet %s.",
			time.Duration(plan.Estimate), time.Duration(a.PodStart), time.Duration(a.PodStop),
			time.Duration(a.ControlPlane), time.Duration(a.Kubelet))
	}
	if plan.SlowestPDB != "" {
		p.Line("PodDisruptionBudget %s slows the drains most, by %s in total.", plan.SlowestPDB, time.Duration(plan.SlowestWait))
	}
	downtime(p, plan)
	p.Line("")
	p.FitFindings(plan.Findings)
	if len(plan.Findings) > 0 {
		p.Line("")
	}
	switch {
	case !plan.Feasible:
		p.Line("Not feasible.")
	case len(plan.Waves) == 0:
		p.Line("Nothing to do: the selected nodes already run %s.", plan.Target)
	case plan.Uncertain():
		p.Line("Cannot tell: %d simulated placements met no blocker, but the NotModelled warnings name what they left out.", plan.Runs)
	default:
		p.Line("Feasible, in %d simulated placements.", plan.Runs)
	}
}

// Forecast adds what a user should see of a plan before the rollout starts. For an upgrade that is the whole plan.
func Forecast(p *render.Page, kind events.RolloutKind, plan *plan.Plan) {
	if kind == events.KindUpgrade {
		Plan(p, plan)
	} else {
		downtime(p, plan)
		p.FitFindings(plan.Findings)
	}
	if p.String() != "" {
		p.Line("")
	}
}

func downtime(p *render.Page, plan *plan.Plan) {
	if len(plan.Downtime) > 0 {
		p.Line("Downtime, with no pod Ready for a time: %s.", prose.List(plan.Downtime))
	}
}

// waveTable gives each step one row, with its waves side by side.
func waveTable(p *render.Page, waves []plan.Wave) {
	const shown = 8
	p.Line("")
	rows := [][]string{{"STEP", "WAVES"}}
	for len(waves) > 0 {
		var cells []string
		first, nodes := waves[0], 0
		for ; len(waves) > 0 && waves[0].Part == first.Part && waves[0].Version == first.Version; waves = waves[1:] {
			cells, nodes = append(cells, "["+prose.List(waves[0].Nodes)+"]"), nodes+len(waves[0].Nodes)
		}
		text := strings.Join(cells, " ")
		if len(cells) > shown || len(text) > 200 {
			text = fmt.Sprintf("%d nodes in %d waves, from %s", nodes, len(cells), cells[0])
		}
		rows = append(rows, []string{strings.TrimSpace(string(first.Part) + " " + first.Version), text})
	}
	p.Table(rows...)
}

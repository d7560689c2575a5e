package render

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/plan"
)

// Plan adds a plan.
func (p *Page) Plan(plan *plan.Plan) {
	p.Line("Upgrade to %s under the %s policy. The API server's version is from %s.", plan.Target, plan.Policy, plan.APIServerVersionFrom)
	if len(plan.Unseen) > 0 {
		p.Line("Not seen: %s.", strings.Join(plan.Unseen, ", "))
	}
	if len(plan.Hops) > 0 {
		p.Line("Hops: %s", strings.Join(plan.Hops, " → "))
	}
	if len(plan.Waves) > 0 {
		p.waves(plan.Waves)
		a := plan.Assumed
		p.Line("\nAbout %s, if pods start in %s and stop in %s, a control plane takes %s and a kubelet %s.",
			time.Duration(plan.Estimate), time.Duration(a.PodStart), time.Duration(a.PodStop),
			time.Duration(a.ControlPlane), time.Duration(a.Kubelet))
	}
	if plan.SlowestPDB != "" {
		p.Line("PodDisruptionBudget %s slows the drains most, by %s in total.", plan.SlowestPDB, time.Duration(plan.SlowestWait))
	}
	p.downtime(plan)
	p.Line("")
	p.fit(plan.Findings)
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
func (p *Page) Forecast(kind events.RolloutKind, plan *plan.Plan) {
	if kind == events.KindUpgrade {
		p.Plan(plan)
	} else {
		p.downtime(plan)
		p.fit(plan.Findings)
	}
	if p.text.Len() > 0 {
		p.Line("")
	}
}

func (p *Page) downtime(plan *plan.Plan) {
	if len(plan.Downtime) > 0 {
		p.Line("Downtime, with no pod Ready for a time: %s.", prose.List(plan.Downtime))
	}
}

// fit prints in full as many findings of each cause as fit on one screen, and at least one. Warnings are shortened first.
func (p *Page) fit(findings []events.Finding) {
	const width, height, verdict = 120, 50, 2
	blockers := slices.DeleteFunc(slices.Clone(findings), func(f events.Finding) bool { return f.Severity != events.Blocker })
	var part Page
	for _, inFull := range [][2]int{{4, 4}, {4, 1}, {2, 1}, {1, 1}} {
		part = Page{}
		part.findings(blockers, inFull[0])
		part.findings(findings[len(blockers):], inFull[1])
		rows := verdict
		for line := range strings.Lines(p.text.String() + part.text.String()) {
			rows += 1 + (utf8.RuneCountInString(line)-2)/width
		}
		if rows <= height {
			break
		}
	}
	p.text.WriteString(part.text.String())
}

// waves gives each step one row, with its waves side by side.
func (p *Page) waves(waves []plan.Wave) {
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
		rows = append(rows, []string{stepName(first.Part, first.Version, ""), text})
	}
	p.Table(rows...)
}

package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/prose"
)

// Versions adds what each component runs.
func (p *Page) Versions(components []events.ComponentVersions) {
	rows := [][]string{{"COMPONENT", "RUNNING", "DESIRED"}}
	for _, c := range components {
		var running []string
		for _, v := range slices.Sorted(maps.Keys(c.Running)) {
			running = append(running, fmt.Sprintf("%s ×%d", v, c.Running[v]))
		}
		rows = append(rows, []string{c.Name, strings.Join(running, ", "), c.Desired})
	}
	if !slices.ContainsFunc(components, func(c events.ComponentVersions) bool { return c.Desired != "" }) {
		rows[0] = rows[0][:2]
	}
	p.Table(rows...)
}

func (p *Page) Conditions(conditions []events.Condition) {
	for _, c := range conditions {
		p.Line("%s=%s  %s\n  %s", c.Type, c.Status, c.Reason, c.Message)
	}
}

// Cluster adds the cluster's status, as the skew service reports it.
func (p *Page) Cluster(s *events.ClusterStatus) {
	const shown = 5
	p.Line("Version %s (desired: %s, policy: %s)\n", s.Current, cmp.Or(s.Desired, "none"), s.Policy.Name)
	p.Versions(s.Components)
	p.Line("")
	p.Conditions(s.Conditions)
	if len(s.History) == 0 {
		return
	}
	p.Line("")
	rows := [][]string{{"UPGRADE TO", "FROM", "STATE", "ROLLOUT", "STARTED"}}
	for _, u := range s.History[:min(shown, len(s.History))] {
		started := u.Started.Local().Format(time.DateTime)
		rows = append(rows, []string{u.Version, u.From, u.State, cmp.Or(string(u.Outcome), "open"), started})
	}
	p.Table(rows...)
}

// Rollout adds a rollout's status. With more than maxNodes nodes, it shows those in progress and the latest others.
func (p *Page) Rollout(r *status.Rollout, maxNodes int) {
	p.Line("Rollout %s: %s, %s", r.ID, status.Command(r.Spec), r.State)
	switch {
	case r.Result != nil:
		p.Line("  %s", r.Result.Reason)
		if untouched := r.Untouched(); len(untouched) > 0 {
			p.Line("  Not started: %s", prose.List(untouched))
		}
	case r.Step != nil:
		p.Line("  %s: %s", stepName(r.Step.Part, r.Step.Version, "nodes"), progress(r))
	}
	if r.Aborting {
		p.Line("  Aborting: work in progress ends first, and then Refit's changes are undone.")
	}
	if r.Pause != nil {
		p.Line("  Paused: %s", r.Pause.Reason)
	} else if r.Waiting != nil && r.Waiting.Reason != "NodesInHand" {
		p.Line("  Waiting: %s", r.Waiting.Message)
	}
	nodes := slices.Clone(r.Nodes)
	for at := 0; at < len(nodes) && len(nodes) > maxNodes; {
		if nodes[at].InProgress() {
			at++
		} else {
			nodes = slices.Delete(nodes, at, at+1)
		}
	}
	if len(nodes) == 0 {
		return
	}
	slices.SortFunc(nodes, func(a, b *status.Node) int { return cmp.Compare(a.Name, b.Name) })
	p.Line("")
	rows := [][]string{{"NODE", "STEP", "PHASE", "DETAIL"}}
	for _, n := range nodes[:min(maxNodes, len(nodes))] {
		rows = append(rows, []string{n.Name, stepName(n.Part, n.Version, "-"), string(n.Phase), detail(n)})
	}
	p.Table(rows...)
	if hidden := len(r.Nodes) - len(rows) + 1; hidden > 0 {
		p.Line("and %d more", hidden)
	}
}

func progress(r *status.Rollout) string {
	text := fmt.Sprintf("%d of %d done", r.Done, r.Total())
	if r.Failed > 0 {
		text += fmt.Sprintf(", %d failed", r.Failed)
	}
	if r.Skipped > 0 {
		text += fmt.Sprintf(", %d skipped", r.Skipped)
	}
	return text
}

func stepName(part events.Part, version, otherwise string) string {
	return cmp.Or(strings.TrimSpace(string(part)+" "+version), otherwise)
}

func detail(n *status.Node) string {
	switch {
	case n.Phase != events.PhaseCordoned:
		return n.Reason
	case len(n.Findings) > 0:
		return n.Findings[0].Message
	}
	return fmt.Sprintf("%s, %d evicted", n.Reason, n.Evicted)
}

// Result adds the outcome of a rollout that has stopped: a line for each node, or a single line for an upgrade.
func (p *Page) Result(r *status.Rollout) {
	if r.Spec.Kind == events.KindUpgrade {
		p.Line("upgrade to %s %s", r.Spec.Target, r.State)
		return
	}
	for _, n := range r.Nodes {
		switch {
		case r.LeftDrained(n):
			p.Line("node/%s drained", n.Name)
		case r.Spec.Kind == events.KindDrain && n.Phase == events.PhaseHandedOver:
			p.Line("node/%s is not empty, and stays cordoned", n.Name)
		case n.Phase == events.PhaseWorking && n.Operator:
			p.Line("node/%s awaits release", n.Name)
		case n.Phase == events.PhaseHandedOver:
			p.Line("node/%s %s: once it is healthy, run refit release %[1]s", n.Name, n.Phase)
		default:
			p.Line("node/%s %s", n.Name, n.Phase)
		}
	}
	for _, name := range r.Untouched() {
		p.Line("node/%s not started", name)
	}
}

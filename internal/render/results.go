package render

import (
	"fmt"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Check is the result of refit check.
type Check struct {
	Policy               string                     `json:"policy"`
	Current              string                     `json:"current"`
	Conditions           []events.Condition         `json:"conditions"`
	Components           []events.ComponentVersions `json:"components"`
	APIServerVersionFrom string                     `json:"apiServerVersionFrom"`
	// Reach is the newest minor that the control plane can move to before any kubelet has to.
	Reach       string           `json:"reach,omitempty"`
	PausedPools []string         `json:"pausedPools,omitempty"`
	Findings    []events.Finding `json:"findings,omitempty"`
	// Unchecked names the components of which no instance was seen.
	Unchecked []string `json:"unchecked,omitempty"`
}

func (r Check) Write(p *Page) {
	p.Line("Version %s under the %s policy.\nThe API server's version comes from %s.", r.Current, r.Policy, r.APIServerVersionFrom)
	if len(r.Unchecked) > 0 {
		p.Line("Not checked, since no pod of theirs was seen in kube-system: %s.", strings.Join(r.Unchecked, ", "))
	}
	p.Line("")
	p.Versions(r.Components)
	p.Line("")
	p.Conditions(r.Conditions)
	if len(r.PausedPools) > 0 {
		p.Line("\nPaused pools: %s.", strings.Join(r.PausedPools, ", "))
	}
	if r.Reach != "" {
		p.Line("\nThe control plane can go as far as %s before any kubelet has to move.", r.Reach)
	}
	if len(r.Findings) > 0 {
		p.Line("")
		p.Findings(r.Findings)
	}
}

// DryRun is the result of refit drain --dry-run. Nodes is empty if the drain would be refused.
type DryRun struct {
	Nodes    []string         `json:"nodes"`
	Leaving  []string         `json:"leaving"`
	Findings []events.Finding `json:"findings"`
}

func (r DryRun) Write(p *Page) {
	if len(r.Nodes) == 0 {
		p.Line("The drain would be refused, with nothing cordoned or evicted (dry run)")
	}
	for _, node := range r.Nodes {
		p.Line("node/%s would be cordoned (dry run)", node)
	}
	for _, pod := range r.Leaving {
		p.Line("pod %s would leave (dry run)", pod)
	}
	p.Findings(r.Findings)
}

// Status is the result of refit status.
type Status struct {
	// Cluster is set only for an installed Refit. An embedded log's would be as old as its last run.
	Cluster *events.ClusterStatus `json:"cluster,omitempty"`
	// Down lists the installed services that have no leader.
	Down []string `json:"down,omitempty"`
	// Stale means that no skew service is running, so that Cluster may be out of date.
	Stale   bool            `json:"stale,omitempty"`
	Pools   []*events.Pool  `json:"pools,omitempty"`
	Rollout *status.Rollout `json:"rollout"`
	// Dormant means that the rollout is open, and that no process is running it.
	Dormant bool `json:"dormant,omitempty"`
	// Left holds the [Leftovers] if no rollout is open, as after the loss of the log.
	Left []string `json:"left,omitempty"`
}

func (r Status) Write(p *Page) {
	const maxNodes = 40
	if len(r.Down) > 0 {
		p.Line("A rollout has to wait, because these services are not running: %s.", strings.Join(r.Down, ", "))
	}
	if r.Cluster != nil {
		if r.Stale {
			p.Line("The versions below may be out of date.")
		}
		p.Cluster(r.Cluster)
		p.Line("")
	}
	for _, pool := range r.Pools {
		if pool.Paused {
			p.Line("Pool %s (%s) is paused, by %s.\n", pool.Name, pool.Selector, pool.User)
		}
	}
	if r.Rollout == nil {
		p.Line("No rollout has run.")
	} else if p.Rollout(r.Rollout, maxNodes); r.Dormant && !r.Rollout.AwaitsRelease() {
		p.Line("\nThe process that ran this has died. The next run undoes its changes, and so does refit abort.")
	}
	if len(r.Left) > 0 {
		p.Line("\n%s", strings.Join(r.Left, "\n"))
	}
}

// Leftovers describes the Nodes that have Refit's ownership annotation, and the Deployments that have its surge label.
// Those of an open rollout are not left over.
func Leftovers(owned []cluster.Change, isOpen func(rollout string) bool) (left []string) {
	add := func(format, name, rollout string) {
		if !isOpen(rollout) {
			left = append(left, fmt.Sprintf(format, name, rollout))
		}
	}
	for _, c := range owned {
		if w := c.Workload; w != nil {
			add("Deployment %s has an extra replica from rollout %s. The next one removes it.", w.Namespace+"/"+w.Name, w.Scale.SurgedBy)
		} else if owner := c.Node.Managed.Owner; owner.Work {
			add("%s has work that is not verified, from rollout %s. It waits for refit release %[1]s.", c.Node.Name, owner.Rollout)
		} else {
			add("%s is cordoned or annotated by rollout %s, with no work begun. The next rollout undoes that.", c.Node.Name, owner.Rollout)
		}
	}
	return left
}

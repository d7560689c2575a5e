package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

// recovery is what must be running again before a node counts as done.
type recovery struct {
	Daemons   []cluster.Owner
	Displaced []displaced
	SoakEnds  time.Time
	// Aside says that the node, which is in service again, leaves its place in the limit to the next.
	Aside bool
}

// displaced is a workload that loses a pod to the drain.
type displaced struct {
	cluster.Owner
	// Sick is how many of its pods were missing or not Ready anyway.
	Sick int
	// Awaited are its pods that were not Ready when the node returned. Later ones are other nodes' business.
	Awaited []string
	// Unborn says that some had yet to be created then, or to be reported, so that there is no telling them from later ones.
	Unborn bool
}

func (c *Core) noteWorkloads(v *operation) {
	if !v.Drains {
		return
	}
	pods := c.State.PodsOn(v.Node)
	v.Displaced = make([]displaced, 0, len(pods))
	for _, p := range pods {
		owner := cluster.OwnerNamed(p)
		switch {
		case !cluster.Healthy(p) || p.OwnerKind == "" || p.OwnerKind == "Job" || p.Mirror:
		case p.OwnerKind == "DaemonSet":
			v.Daemons = append(v.Daemons, owner)
		case slices.ContainsFunc(v.Displaced, func(d displaced) bool { return d.Owner == owner }):
		case c.Rules.TreatmentOf(c.State, p, c.Now).Action == eviction.Evict:
			v.Displaced = append(v.Displaced, displaced{Owner: owner, Sick: c.shortfall(owner)})
		}
	}
}

func (c *Core) noteUnready(v *operation) {
	for at := range v.Displaced {
		d := &v.Displaced[at]
		d.Awaited, d.Unborn = nil, c.State.Missing(d.Owner) > 0
		for _, p := range c.State.OwnedBy(d.Owner).Unready {
			d.Awaited = append(d.Awaited, p.UID)
		}
	}
}

// unrecovered returns what has yet to recover, or "", and whether all of that can be spared meanwhile.
func (c *Core) unrecovered(v *operation, n *cluster.Node) (missing string, spared bool) {
	if !n.Ready {
		return "the node to be Ready again", false
	}
	for _, daemon := range v.Daemons {
		exists := c.State.Workloads[cluster.WorkloadKey(daemon.Kind, daemon.Namespace, daemon.Name)] != nil
		if exists && !slices.ContainsFunc(c.State.PodsOn(v.Node), func(p *cluster.Pod) bool { return cluster.OwnerNamed(p) == daemon && cluster.Healthy(p) }) {
			return fmt.Sprintf("DaemonSet %s/%s to be Ready here", daemon.Namespace, daemon.Name), false
		}
	}
	if n.Managed.Cordoned {
		return "", false // what only this node can run will not recover under its admin's cordon
	}
	for _, d := range v.Displaced {
		if c.short(d) <= d.Sick {
			continue
		}
		if missing == "" {
			missing = fmt.Sprintf("%s %s/%s to recover", d.Kind, d.Namespace, d.Name)
		}
		if !c.spares(d.Owner) {
			return missing, false
		}
	}
	return missing, true
}

// spares reports whether a workload's missing pods are only starting, and its budget could lose another even so.
func (c *Core) spares(o cluster.Owner) bool {
	starting := c.State.OwnedBy(o).Unready
	if len(starting) == 0 || slices.ContainsFunc(starting, func(p *cluster.Pod) bool { return p.Trouble != "" }) {
		return false
	}
	budgets := c.State.PDBsOf(starting[0])
	return len(budgets) == 1 && budgets[0].Allowed > 0
}

// mayOverlap reports whether the operator has left the pace to the limit and the budgets.
func (c *Core) mayOverlap() bool {
	p := c.Spec.Pacing
	return c.Limit(c.State) > 1 && p.Soak == 0 && len(p.Limits)+len(p.Gates) == 0 && !c.inCanary()
}

func (c *Core) shortfall(o cluster.Owner) int {
	return len(c.State.OwnedBy(o).Unready) + c.State.Missing(o)
}

func (c *Core) short(d displaced) int {
	if d.Unborn {
		return c.shortfall(d.Owner)
	}
	unready, unseen := 0, 0
	for _, uid := range d.Awaited {
		switch p := c.State.Pods[uid]; {
		case p == nil:
			unseen++ // gone, or bound and not yet reported by its node
		case !p.Ready && !cluster.Terminating(p) && !cluster.Finished(p):
			unready++
		}
	}
	if unseen == 0 {
		return unready
	}
	return unready + min(unseen, c.State.Missing(d.Owner))
}

func (c *Core) soaking(v *operation) bool {
	if v.SoakEnds.IsZero() {
		soak := c.Spec.Pacing.Soak
		if v.Canary {
			soak = cmp.Or(c.Spec.Pacing.CanarySoak, soak)
		}
		v.SoakEnds = c.after(soak)
		v.Deadline = v.SoakEnds.Add(time.Duration(c.Spec.VerifyTimeout))
	}
	return c.Waiting(v.SoakEnds)
}

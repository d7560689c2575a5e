package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

// recovery is what must be running again, after the uncordon, before a node counts as done.
type recovery struct {
	DaemonSets []cluster.Owner
	Displaced  []displaced
	SoakEnds   time.Time
	// Overlaps says that the node no longer counts as unavailable, so the next one may start while its workloads' pods are starting.
	Overlaps bool
}

// displaced is a workload that loses a pod to the drain.
type displaced struct {
	cluster.Owner
	// UnreadyBefore is how many of its pods were missing or not Ready before the drain.
	UnreadyBefore int
	// Awaited are the UIDs of its pods that were not Ready at the uncordon. Later ones come of other nodes' drains.
	Awaited []string
	// Incomplete says that some of its pods had not been created or reported by then, so that Awaited does not list them all.
	Incomplete bool
}

// whileRecovering waits for the node's workloads and for the soak, and then removes the ownership annotation.
func (c *Core) whileRecovering(op *operation, n *cluster.Node) transition {
	switch {
	case op.Rollback:
		return op.leaveRolledBack()
	case op.Exit.Outcome != "": // the user has skipped it
		return goTo(leaving, op.Exit.Reason)
	case c.Ending == nil:
		if missing, tolerable := c.unrecovered(op, n); missing != "" {
			op.Recovery.Overlaps = tolerable && c.mayOverlap()
			return c.awaitQuietly(op, missing)
		}
		if c.soaking(op) {
			return transition{reason: "soaking", activity: events.ActivitySoaking, deadline: op.Recovery.SoakEnds}
		}
	}
	if op.Object = nodeUnowned; !c.patch(n, n.Managed.Undone()) {
		return c.awaitPatch(op, "the annotation to be removed")
	}
	c.nodeDone(op)
	c.restatePause(op.Node)
	if n.Managed.Cordoned {
		return transition{to: returned, reason: "the cordon was there before this rollout, and stays", outcome: events.Succeeded}
	}
	return transition{to: returned, reason: "in service", outcome: events.Succeeded}
}

// noteWorkloads records, before the drain, the workloads that have a healthy pod on the node.
func (c *Core) noteWorkloads(op *operation) {
	r := &op.Recovery
	for _, p := range c.State.PodsOn(op.Node) {
		switch owner := cluster.OwnerNamed(p); {
		case !op.Drains || !cluster.Healthy(p) || p.OwnerKind == "" || p.OwnerKind == "Job" || p.Mirror:
		case p.OwnerKind == "DaemonSet":
			r.DaemonSets = append(r.DaemonSets, owner)
		case !op.displaces(owner) && c.Rules.TreatmentOf(c.State, p, c.Now).Action == eviction.Evict:
			r.Displaced = append(r.Displaced, displaced{Owner: owner, UnreadyBefore: c.unreadyPods(owner)})
		}
	}
}

func (op *operation) displaces(owner cluster.Owner) bool {
	return slices.ContainsFunc(op.Recovery.Displaced, func(d displaced) bool { return d.Owner == owner })
}

func (c *Core) noteUnreadyPods(op *operation) {
	for at := range op.Recovery.Displaced {
		d := &op.Recovery.Displaced[at]
		d.Awaited, d.Incomplete = nil, c.State.Missing(d.Owner) > 0
		for _, p := range c.State.OwnedBy(d.Owner).Unready {
			d.Awaited = append(d.Awaited, p.UID)
		}
	}
}

// unrecovered returns what has yet to recover, or "", and whether the cluster can tolerate another drain meanwhile.
func (c *Core) unrecovered(op *operation, n *cluster.Node) (missing string, tolerable bool) {
	if !n.Ready {
		return "the node to be Ready again", false
	}
	for _, ds := range op.Recovery.DaemonSets {
		healthy := func(p *cluster.Pod) bool { return cluster.OwnerNamed(p) == ds && cluster.Healthy(p) }
		if c.daemonSetExists(ds.Namespace, ds.Name) && !slices.ContainsFunc(c.State.PodsOn(op.Node), healthy) {
			return fmt.Sprintf("DaemonSet %s/%s to be Ready here", ds.Namespace, ds.Name), false
		}
	}
	if n.Managed.Cordoned {
		return "", false // the cordon is an admin's, and a pod that can run only here would be awaited for ever
	}
	for _, d := range op.Recovery.Displaced {
		if c.stillUnready(d) <= d.UnreadyBefore {
			continue
		}
		if missing == "" {
			missing = fmt.Sprintf("%s %s/%s to recover", d.Kind, d.Namespace, d.Name)
		}
		if !c.toleratesEviction(d.Owner) {
			return missing, false
		}
	}
	return missing, true
}

func (c *Core) daemonSetExists(namespace, name string) bool {
	return c.State.Workloads[cluster.WorkloadKey("DaemonSet", namespace, name)] != nil
}

// toleratesEviction reports whether a workload's unready pods are only starting, and its PDB allows a disruption even so.
func (c *Core) toleratesEviction(o cluster.Owner) bool {
	starting := c.State.OwnedBy(o).Unready
	if len(starting) == 0 || slices.ContainsFunc(starting, func(p *cluster.Pod) bool { return p.Trouble != "" }) {
		return false
	}
	pdbs := c.State.PDBsOf(starting[0])
	return len(pdbs) == 1 && pdbs[0].Allowed > 0
}

func (c *Core) unreadyPods(o cluster.Owner) int {
	return len(c.State.OwnedBy(o).Unready) + c.State.Missing(o)
}

// stillUnready counts the awaited pods of a workload that are not Ready yet.
func (c *Core) stillUnready(d displaced) int {
	if d.Incomplete {
		return c.unreadyPods(d.Owner)
	}
	unready, unseen := 0, 0
	for _, uid := range d.Awaited {
		if p := c.State.Pods[uid]; p == nil {
			unseen++ // it is gone, or is bound to a node that has not reported it yet
		} else if !p.Ready && isLive(p) {
			unready++
		}
	}
	return unready + min(unseen, c.State.Missing(d.Owner))
}

// soaking starts the node's soak on the first call, and reports whether it still lasts.
func (c *Core) soaking(op *operation) bool {
	if op.Recovery.SoakEnds.IsZero() {
		soak := c.Spec.Pacing.Soak
		if op.Canary {
			soak = cmp.Or(c.Spec.Pacing.CanarySoak, soak)
		}
		op.Recovery.SoakEnds, op.Deadline = c.after(soak), c.after(soak+c.Spec.VerifyTimeout)
	}
	return c.Waiting(op.Recovery.SoakEnds)
}

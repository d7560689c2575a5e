package core

import (
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// sweepWindow is how many idle nodes are patched at once.
const sweepWindow = 32

// holds tracks the writes to nodes.
type holds struct {
	InFlight map[string]bool
	Retry    map[string]time.Time
	// Sweep lists the nodes, not in hand, whose holds have yet to be put right. Again are those begun.
	Sweep, Again []string
	// Trouble is the latest error by node, while there is one.
	Trouble map[string]string
}

func newHolds() holds {
	return holds{InFlight: map[string]bool{}, Retry: map[string]time.Time{}, Trouble: map[string]string{}}
}

func (h *holds) firstTrouble() string {
	if len(h.Trouble) == 0 {
		return ""
	}
	node := slices.Min(slices.Collect(maps.Keys(h.Trouble)))
	return "cannot change node " + node + ": " + h.Trouble[node]
}

// hold moves a node towards a hold, and reports whether the node has it.
func (c *Core) hold(n *cluster.Node, want cluster.Managed) bool {
	if c.Holds.InFlight[n.Name] {
		return false
	}
	if n.Managed == want {
		delete(c.Holds.Trouble, n.Name)
	} else if !c.Waiting(c.Holds.Retry[n.Name]) {
		c.Holds.InFlight[n.Name] = true
		c.Do(decision.Effect{PatchNode: &decision.PatchNode{Node: n.Name, UID: n.UID, From: n.Managed, To: want}})
	}
	return n.Managed == want
}

func (c *Core) held(o decision.Outcome) {
	node := o.Effect.PatchNode.Node
	delete(c.Holds.InFlight, node)
	delete(c.Holds.Retry, node)
	delete(c.Holds.Trouble, node)
	if o.Answer == decision.Done || o.Answer == decision.Outdated {
		return
	}
	if c.Holds.Retry[node] = c.Now.Add(time.Second); o.Answer != decision.Gone {
		c.Holds.Trouble[node] = o.Message
	}
}

// sweep steers new pods away from the nodes still to come, so that a pod moves once,
// and takes back what this rollout, or one that died, no longer needs on the others.
func (c *Core) sweep() {
	h := &c.Holds
	var again []string
	visit := func(name string) {
		if n := c.State.Nodes[name]; n != nil && c.operationOf(name) == nil && !c.hold(n, c.idleHold(n)) {
			again = append(again, name)
		}
	}
	for _, name := range h.Again {
		visit(name)
	}
	for ; len(h.Sweep) > 0 && len(again) < sweepWindow; h.Sweep = h.Sweep[1:] {
		visit(h.Sweep[0])
	}
	h.Again = again
}

func (c *Core) swept() bool { return len(c.Holds.Sweep)+len(c.Holds.Again) == 0 }

func (c *Core) idleHold(n *cluster.Node) cluster.Managed {
	want := n.Managed
	// A dead run's cordon on a node that is about to be drained anyway is taken over instead.
	if c.mayUndo(want.Owner.Rollout) && !want.Owner.Work && !c.Queued[n.Name] {
		want = want.Undone()
		want.TaintedBy = n.Managed.TaintedBy
	}
	if c.mayUndo(want.TaintedBy) {
		want.TaintedBy = ""
	}
	upcoming := c.Queued[n.Name] && !c.Schedule.Shut && c.PausedPool(c.State, n) == ""
	// Karpenter counts a node with any taint as full, PreferNoSchedule included, and would launch nodes that nothing needs.
	if want.TaintedBy == "" && upcoming && len(c.Current.Nodes) > 1 && !n.Karpenter() && c.drains(c.State, c.Current.Part, n.Name) {
		want.TaintedBy = c.Rollout
	}
	return want
}

// mayUndo reports whether a rollout's changes are this one's to take back: its own, or those of one that is no longer open.
func (c *Core) mayUndo(rollout string) bool {
	return rollout == c.Rollout || (rollout != "" && !c.Spec.NoLock && !c.isPeer(rollout))
}

// inHand returns the hold of a node in hand. It keeps what an earlier mark remembers, and never takes an admin's cordon for its own.
func (c *Core) inHand(v *operation, n *cluster.Node, cordoned bool) cluster.Managed {
	base := n.Managed.Undone()
	want := cluster.Managed{Cordoned: base.Cordoned || cordoned, ScaleDown: "true", Owner: cluster.Ownership{
		Rollout: c.Rollout, Log: c.Log, Epoch: c.Epoch, Cordon: cordoned && !base.Cordoned, ScaleDownWas: base.ScaleDown,
		Work: v.Begun, Rebooted: v.OldBoot, Goal: c.goal(v), Undrained: v.Undrained, Failed: v.Phase == failed,
	}}
	want.DoNotDisrupt, want.Owner.DoNotDisruptWas, want.Owner.DoNotDisrupt = "true", base.DoNotDisrupt, true
	if v.Command != nil {
		want.Owner.Command, want.Owner.ByUser = v.Command.ID, !v.Command.Kind.ForAgent()
	}
	return want
}

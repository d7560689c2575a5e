package rollout

import (
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/cluster"
	"github.com/refit-k8s/refit/internal/core"
)

// sweepWindow is how many idle nodes are patched at once.
const sweepWindow = 32

// holds tracks the writes to nodes.
type holds struct {
	inFlight map[string]bool
	retry    map[string]time.Time
	// sweep lists the nodes, not in hand, whose holds have yet to be put right. again are those begun.
	sweep, again []string
	// trouble is the latest error by node, while there is one.
	trouble map[string]string
}

func newHolds() holds {
	return holds{inFlight: map[string]bool{}, retry: map[string]time.Time{}, trouble: map[string]string{}}
}

func (h *holds) firstTrouble() string {
	if len(h.trouble) == 0 {
		return ""
	}
	node := slices.Min(slices.Collect(maps.Keys(h.trouble)))
	return "cannot change node " + node + ": " + h.trouble[node]
}

// hold moves a node towards a hold, and reports whether the node has it.
func (c *Core) hold(n *cluster.Node, want cluster.Hold) bool {
	if c.holds.inFlight[n.Name] {
		return false
	}
	if n.Hold == want {
		delete(c.holds.trouble, n.Name)
	} else if !c.Waiting(c.holds.retry[n.Name]) {
		c.holds.inFlight[n.Name] = true
		c.Do(core.Effect{Hold: &core.SetHold{Node: n.Name, UID: n.UID, From: n.Hold, To: want}})
	}
	return n.Hold == want
}

func (c *Core) held(o core.Outcome) {
	node := o.Effect.Hold.Node
	delete(c.holds.inFlight, node)
	delete(c.holds.retry, node)
	delete(c.holds.trouble, node)
	if o.Answer == core.Done || o.Answer == core.Outdated {
		return
	}
	if c.holds.retry[node] = c.Now.Add(time.Second); o.Answer != core.Gone {
		c.holds.trouble[node] = o.Message
	}
}

// sweep steers new pods away from the nodes still to come, so that a pod moves once,
// and takes back what this rollout, or one that died, no longer needs on the others.
func (c *Core) sweep() {
	h := &c.holds
	var again []string
	visit := func(name string) {
		if n := c.State.Nodes[name]; n != nil && c.visitOf(name) == nil && !c.hold(n, c.idleHold(n)) {
			again = append(again, name)
		}
	}
	for _, name := range h.again {
		visit(name)
	}
	for ; len(h.sweep) > 0 && len(again) < sweepWindow; h.sweep = h.sweep[1:] {
		visit(h.sweep[0])
	}
	h.again = again
}

func (c *Core) swept() bool { return len(c.holds.sweep)+len(c.holds.again) == 0 }

func (c *Core) idleHold(n *cluster.Node) cluster.Hold {
	want := n.Hold
	// A dead run's cordon on a node that is about to be drained anyway is taken over instead.
	if c.mayUndo(want.Mark.Rollout) && !want.Mark.Work && !c.queued[n.Name] {
		want = want.Undone()
		want.Steer = n.Hold.Steer
	}
	if c.mayUndo(want.Steer) {
		want.Steer = ""
	}
	if want.Steer == "" && c.queued[n.Name] && len(c.step.Nodes) > 1 && c.drains(c.State, c.step.Part, n.Name) {
		want.Steer = c.Rollout
	}
	return want
}

// mayUndo reports whether a rollout's changes are this one's to take back: its own, or those of one that is no longer open.
func (c *Core) mayUndo(rollout string) bool {
	return rollout == c.Rollout || (rollout != "" && !c.Spec.NoLock && !c.isPeer(rollout))
}

// inHand returns the hold of a node in hand. It keeps what an earlier mark remembers, and never takes an admin's cordon for its own.
func (c *Core) inHand(v *visit, n *cluster.Node, cordoned bool) cluster.Hold {
	base := n.Hold.Undone()
	want := cluster.Hold{Cordoned: base.Cordoned || cordoned, ScaleDown: "true", Mark: cluster.Mark{
		Rollout: c.Rollout, Log: c.Log, Epoch: c.Epoch, Cordon: cordoned && !base.Cordoned, ScaleDownWas: base.ScaleDown,
		Work: v.begun, Rebooted: v.oldBoot, Undrained: v.undrained,
	}}
	if v.command != nil {
		want.Mark.Command, want.Mark.Operators = v.command.ID, !v.command.Kind.ForAgent()
	}
	return want
}

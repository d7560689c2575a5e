package core

import (
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// maxIdlePatches is how many nodes that are not in progress are patched at once.
const maxIdlePatches = 32

// patches tracks the writes to Nodes, by name.
type patches struct {
	InFlight map[string]bool
	RetryAt  map[string]time.Time
	// Errors holds the API server's latest error for each Node that still needs its patch.
	Errors map[string]string
	// Unchecked are the nodes that syncIdleNodes has yet to look at, and Unsynced those that it must look at again.
	Unchecked, Unsynced []string
}

func newPatches() patches {
	return patches{InFlight: map[string]bool{}, RetryAt: map[string]time.Time{}, Errors: map[string]string{}}
}

func (p *patches) firstError() string {
	if len(p.Errors) == 0 {
		return ""
	}
	node := slices.Min(slices.Collect(maps.Keys(p.Errors)))
	return "cannot change node " + node + ": " + p.Errors[node]
}

// patch reports whether a Node has the wanted cordon, taint and annotations, and patches it if not.
func (c *Core) patch(n *cluster.Node, want cluster.Managed) bool {
	if c.Patches.InFlight[n.Name] {
		return false
	}
	if n.Managed == want {
		delete(c.Patches.Errors, n.Name)
	} else if !c.Waiting(c.Patches.RetryAt[n.Name]) {
		c.Patches.InFlight[n.Name] = true
		c.Do(decision.Effect{PatchNode: &decision.PatchNode{Node: n.Name, UID: n.UID, From: n.Managed, To: want}})
	}
	return n.Managed == want
}

func (c *Core) patched(o decision.Outcome) {
	node := o.Effect.PatchNode.Node
	clear(c.Pacing.PoolSizes) // the outcome has refreshed the Node, whose labels may have changed
	delete(c.Patches.InFlight, node)
	delete(c.Patches.RetryAt, node)
	delete(c.Patches.Errors, node)
	if o.Answer == decision.Done || o.Answer == decision.Outdated {
		return
	}
	if c.Patches.RetryAt[node] = c.Now.Add(time.Second); o.Answer != decision.Gone {
		c.Patches.Errors[node] = o.Message
	}
}

func (c *Core) awaitPatch(op *operation, what string) transition {
	if err := c.Patches.Errors[op.Node]; err != "" {
		what += " (" + err + ")"
	}
	return c.awaitQuietly(op, what)
}

// own patches a node in progress to match its operation, and reports whether it does.
func (c *Core) own(op *operation, n *cluster.Node) bool { return c.patch(n, c.owned(op, n)) }

// owned returns what a node in progress should have. The annotation records the values to restore, and whether the cordon is Refit's.
func (c *Core) owned(op *operation, n *cluster.Node) cluster.Managed {
	base := n.Managed.Undone()
	owner := cluster.Ownership{
		Rollout: c.Rollout, Log: c.Log, Epoch: c.Epoch, Cordon: op.Cordon && !base.Cordoned,
		ScaleDownWas: base.ScaleDown, DoNotDisrupt: true, DoNotDisruptWas: base.DoNotDisrupt,
		Rebooted: op.OldBoot, Undrained: op.Drain.State == drainUndone, Failed: op.Phase == failed,
	}
	if op.Work.begun() {
		owner.Work, owner.Goal = true, c.goal(op)
	}
	if op.Command != nil {
		owner.Command, owner.ByUser = op.Command.ID, !op.Command.forAgent()
	}
	return cluster.Managed{Cordoned: base.Cordoned || op.Cordon, ScaleDown: "true", DoNotDisrupt: "true", Owner: owner}
}

// syncIdleNodes patches the nodes that are not in progress. It taints those that are queued, so that an evicted pod moves only once,
// and undoes the changes that this rollout, or one that is no longer open, has left on the others.
func (c *Core) syncIdleNodes() {
	p := &c.Patches
	needsPatch := func(name string) bool {
		n := c.State.Nodes[name]
		return n != nil && c.operationOf(name) == nil && !c.patch(n, c.wantedWhileIdle(n))
	}
	p.Unsynced = filter(p.Unsynced, needsPatch)
	for ; len(p.Unchecked) > 0 && len(p.Unsynced) < maxIdlePatches; p.Unchecked = p.Unchecked[1:] {
		if needsPatch(p.Unchecked[0]) {
			p.Unsynced = append(p.Unsynced, p.Unchecked[0])
		}
	}
}

func (c *Core) resyncIdleNodes()           { c.Patches.Unchecked = c.State.NodeNames() }
func (c *Core) resyncIdleNode(node string) { c.Patches.Unsynced = append(c.Patches.Unsynced, node) }
func (c *Core) idleNodesSynced() bool      { return len(c.Patches.Unchecked)+len(c.Patches.Unsynced) == 0 }

func (c *Core) wantedWhileIdle(n *cluster.Node) cluster.Managed {
	want := n.Managed
	// A queued node keeps a dead rollout's cordon, since it is about to be drained anyway.
	if c.mayUndo(want.Owner.Rollout) && !want.Owner.Work && !c.Queued[n.Name] {
		want = want.Undone()
		want.TaintedBy = n.Managed.TaintedBy
	}
	if c.mayUndo(want.TaintedBy) {
		want.TaintedBy = ""
	}
	upcoming := c.Queued[n.Name] && !c.Pacing.OutsideWindow && c.PausedPool(c.State, n) == ""
	// Karpenter counts a node with any taint as full, PreferNoSchedule included, and would launch nodes that nothing needs.
	if want.TaintedBy == "" && upcoming && len(c.Current.Nodes) > 1 && !n.Karpenter() && c.drainsNow(n.Name) {
		want.TaintedBy = c.Rollout
	}
	return want
}

// mayUndo reports whether this rollout may undo a rollout's changes: its own, or those of one that is no longer open.
func (c *Core) mayUndo(rollout string) bool {
	return rollout == c.Rollout || (rollout != "" && !c.Spec.NoLock && !c.isPeer(rollout))
}

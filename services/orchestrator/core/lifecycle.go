package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	pending    = events.PhasePending
	admitted   = events.PhaseAdmitted
	cordoned   = events.PhaseCordoned
	drained    = events.PhaseDrained
	working    = events.PhaseWorking
	verifying  = events.PhaseVerifying
	returning  = events.PhaseReturning
	recovering = events.PhaseRecovering
	returned   = events.PhaseReturned
	failed     = events.PhaseFailed
	leaving    = events.PhaseLeaving
	skipped    = events.PhaseSkipped
	handedOver = events.PhaseHandedOver
)

type phases = []events.Phase

// lifecycle is every transition of a node within one step. A phase that has no row ends the node's operation.
// Once work has begun, the only way to the uncordon, which is in returning, is through verifying.
var lifecycle = map[events.Phase]struct {
	// decide runs on every input while the node is in the phase. If its Node is deleted, whileDeleted runs instead.
	decide func(*Core, *operation, *cluster.Node) transition
	next   phases
	// onEnter records what it means to have reached the phase. It does not run again when a failed node is retried.
	onEnter func(*Core, *operation)
}{
	admitted:   {(*Core).whileAdmitted, phases{cordoned, working, verifying, leaving, failed}, nil},
	cordoned:   {(*Core).whileCordoned, phases{drained, admitted, leaving, failed}, nil},
	drained:    {(*Core).whileDrained, phases{working, leaving}, nil},
	working:    {(*Core).whileWorking, phases{verifying, admitted, leaving, failed}, nil},
	verifying:  {(*Core).whileVerifying, phases{returning, working, leaving, failed}, nil},
	returning:  {(*Core).whileReturning, phases{recovering, failed}, (*Core).markVerified},
	recovering: {(*Core).whileRecovering, phases{returned, leaving, failed}, (*Core).noteUnreadyPods},
	failed:     {(*Core).whileFailed, phases{admitted, working, verifying, returning, recovering, leaving}, nil},
	leaving:    {(*Core).whileLeaving, phases{pending, skipped, handedOver}, nil},
}

func inProgress(phase events.Phase) bool { return lifecycle[phase].decide != nil }

// transition is a phase's decision. With no phase to go to, the node stays, and the rest says what it waits for.
type transition struct {
	to       events.Phase
	reason   string
	activity events.Activity
	deadline time.Time
	// needsUser says that the wait has no deadline.
	needsUser bool
	outcome   events.Outcome
}

func goTo(phase events.Phase, reason string) transition { return transition{to: phase, reason: reason} }

func (t transition) as(activity events.Activity) transition {
	t.activity = activity
	return t
}

// await keeps a node in its phase until its deadline, and then fails it.
func (c *Core) await(op *operation, what string) transition {
	if c.Due(op.Deadline) {
		return c.fail(op, events.Failed, fmt.Sprintf("gave up after %s of waiting for %s", c.verifyTimeout(), what))
	}
	return transition{reason: "waiting for " + what, activity: events.ActivityWaiting, deadline: op.Deadline}
}

// awaitQuietly is await for what normally takes a moment. It publishes the wait only after two seconds.
func (c *Core) awaitQuietly(op *operation, what string) transition {
	if c.Waiting(op.Deadline.Add(2*time.Second - c.verifyTimeout())) {
		return transition{}
	}
	return c.await(op, what)
}

func (c *Core) advanceOperations() {
	var open []*operation
	for _, op := range c.Operations {
		if c.advance(op); inProgress(op.Phase) {
			open = append(open, op)
		} else {
			c.resyncIdleNode(op.Node)
		}
	}
	c.Operations = open
}

// advance takes a node as far as it can go now.
func (c *Core) advance(op *operation) {
	n := c.observe(op)
	if n != nil && op.Object == nodeOwned && n.Managed.Owner.Rollout != c.Rollout && op.awaitsUser() && !op.Command.forAgent() {
		c.yieldNode(op)
	}
	for inProgress(op.Phase) {
		decide := lifecycle[op.Phase].decide
		if n == nil {
			decide = (*Core).whileDeleted
		}
		t := decide(c, op, n)
		if t.to == "" {
			c.publish(op, t)
			return
		}
		c.enter(op, t)
	}
}

// observe updates an operation from its Node, and returns that, or nil if it is deleted.
func (c *Core) observe(op *operation) *cluster.Node {
	n := c.State.Nodes[op.Node]
	if op.Object != nodeDeleted && (n == nil || n.UID != op.UID) {
		c.onDeleted(op)
	}
	if n == nil {
		return nil
	}
	if op.Object == nodeDeleted {
		c.onRecreated(op, n)
	}
	if n.Managed.Owner.Rollout == c.Rollout {
		op.Object = nodeOwned
	}
	if op.Cordon && !n.Managed.Cordoned {
		op.Drain.undo()
	}
	return n
}

// yieldNode ends the operation, in any phase, on a node whose ownership annotation someone else has changed.
func (c *Core) yieldNode(op *operation) {
	const reason = "another run has released or taken over the node"
	if c.cancelDrain(op, reason); op.Drain.active() {
		c.CancelledDrains[op.Drain.ID] = c.after(c.Spec.VerifyTimeout)
	}
	op.Phase, c.GivenUp[op.Node] = skipped, events.Partial
	c.publish(op, transition{reason: reason, outcome: events.Partial})
}

// enter makes a transition, and publishes it.
func (c *Core) enter(op *operation, t transition) {
	if !slices.Contains(lifecycle[op.Phase].next, t.to) {
		panic(fmt.Sprintf("node %s cannot go from %s to %s (%s)", op.Node, op.Phase, t.to, t.reason))
	}
	if c.setPhase(op, t.to); inProgress(t.to) {
		t.deadline, t.needsUser = op.Deadline, t.to == failed
	}
	// `refit release` returns at this event, and takes its exit status from the outcome.
	if t.to == recovering && op.Rollback {
		t.outcome = events.Partial
	}
	c.publish(op, t)
}

func (c *Core) setPhase(op *operation, to events.Phase) {
	if onEnter := lifecycle[to].onEnter; onEnter != nil && op.Phase != failed {
		onEnter(c, op)
	}
	if to == failed {
		op.Started = time.Time{}
	}
	op.Phase, op.Deadline, op.Recovery.Overlaps, op.Network.Steady = to, c.after(c.Spec.VerifyTimeout), false, nil
}

// publish emits a node's phase and reason, if either has changed.
func (c *Core) publish(op *operation, t transition) {
	if t.reason == "" {
		return
	}
	change := events.NodeChanged{
		Phase: op.Phase, Part: c.Current.Part, Version: c.Current.Version, Reason: t.reason, Operator: t.needsUser, Outcome: t.outcome,
		Activity: t.activity, HostOutput: c.hostOutputIn(t.reason),
	}
	if !t.needsUser {
		change.Deadline = t.deadline
	}
	if op.Phase == failed {
		change.Fix = c.fixFor(op)
	}
	if change != op.LastChange {
		op.LastChange = change
		c.Emit(op.Node, new(change))
	}
}

package core

import (
	"cmp"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

type failure struct {
	// In is the phase from which a retry goes on.
	In      events.Phase
	Outcome events.Outcome
	Reason  string
}

// exit is how a node is to leave its step early.
type exit struct {
	// Phase is pending to queue the node again, skipped to go on without it, or handedOver to leave its cordon to the user.
	Phase events.Phase
	// Outcome, unless it is empty or a success, keeps the rollout from coming back to the node.
	Outcome events.Outcome
	Reason  string
}

// rolledBack is the outcome of a node that is in service at its old version, whether Refit or the user took it back there.
// Events do not have it: see [Core.published].
const rolledBack events.Outcome = "rolled-back"

func (c *Core) published(outcome events.Outcome) events.Outcome {
	if outcome == rolledBack {
		return c.kind.rolledBack
	}
	return outcome
}

func (op *operation) leave(end events.Phase, outcome events.Outcome, reason string) transition {
	op.Exit = exit{end, outcome, reason}
	return goTo(leaving, reason)
}

func (op *operation) leaveRolledBack() transition {
	return op.leave(skipped, rolledBack, "back in service at its old version, "+op.OldKubelet.String())
}

// mustLeave reports whether the node is to leave at the next safe point: the user has skipped it, or the rollout is ending.
func (c *Core) mustLeave(op *operation) bool {
	if c.Ending != nil && op.Exit.Phase == "" {
		op.Exit = exit{Phase: skipped, Reason: "the rollout is ending"}
	}
	return op.Exit.Phase != ""
}

// mustLeaveBeforeWork is mustLeave, and also queues a node again if its pool has been paused and its host is still untouched.
func (c *Core) mustLeaveBeforeWork(op *operation, n *cluster.Node) bool {
	if pool := c.PausedPool(c.State, n); pool != "" && !c.mustLeave(op) && op.Work <= workRequested {
		op.Exit = exit{Phase: pending, Reason: "it is put back: pool " + pool + " is paused"}
	}
	return c.mustLeave(op)
}

func (c *Core) fail(op *operation, outcome events.Outcome, reason string) transition {
	if op.Phase == leaving {
		return transition{reason: reason, needsUser: true}
	}
	op.Failure = &failure{In: op.Phase, Outcome: outcome, Reason: reason}
	if !op.Rollback { // the failure that began the rollback has been counted
		c.countFailure(op.Node, outcome, reason)
	}
	return goTo(failed, reason)
}

// countFailure pauses the rollout at maxFailures, and at any drain timeout that --on-timeout has not dealt with.
func (c *Core) countFailure(node string, outcome events.Outcome, reason string) {
	if c.Pacing.Failures++; c.Pacing.Failures >= c.Spec.Pacing.MaxFailures || outcome == events.TimedOut {
		c.pauseFor(node, outcome, node+": "+reason)
	}
}

// whileFailed keeps the node as it is until the user retries, releases or skips it. It also takes a deleted Node, as nil.
func (c *Core) whileFailed(op *operation, n *cluster.Node) transition {
	switch {
	case n != nil && op.Command != nil && op.Command.Result != nil:
		return c.retry(op, "its command has ended after all")
	case c.mustLeave(op):
		return op.leave(op.Exit.Phase, op.Failure.Outcome, op.Failure.Reason)
	case n != nil:
		c.own(op, n)
	}
	return transition{reason: op.Failure.Reason, needsUser: true}
}

// retry takes a failed node back to where it failed, or to the start if the work has to be done again.
func (c *Core) retry(op *operation, reason string) transition {
	in, cmd := op.Failure.In, op.Command
	op.Failure, op.Refusals, op.Interruptions = nil, 0, 0
	cmd.renew(c.Epoch)
	if in == returning || in == recovering || (in == working && cmd != nil) {
		return goTo(in, reason)
	}
	t := c.startOver(op, reason)
	switch {
	case in == cordoned:
		op.Command = cmd // a hook may still be running
	case in != working || op.Rollback:
		op.Tasks, op.Work, op.Rollback, op.ReleasedAt = c.tasks(c.Current.Part), min(op.Work, workUnverified), false, time.Time{}
	}
	return t
}

// whileLeaving undoes Refit's changes to a node. The cordon stays if work is unverified, or if the drain was all that was asked for.
func (c *Core) whileLeaving(op *operation, n *cluster.Node) transition {
	if c.cancelDrain(op, op.Exit.Reason); op.Drain.active() && !c.Due(op.Deadline) {
		return c.awaitQuietly(op, "the drain to stop")
	}
	if op.Drain.State == drainUndone && op.Exit.Phase == handedOver && op.Exit.Outcome == "" {
		op.Exit = exit{Phase: pending, Reason: uncordoned}
	}
	want, end, reason := n.Managed.Undone(), op.Exit.Phase, op.Exit.Reason
	switch {
	case op.Work.begun():
		want, end = c.owned(op, n), handedOver
		want.Owner.HandedOver = true
		reason += "; its work is not verified, so it stays as it is until refit release " + op.Node
		if want.Owner.ByUser {
			want.Owner.Command, want.Owner.ByUser = "", false
		}
	case end == handedOver:
		want.Cordoned = n.Managed.Cordoned
		reason += "; the cordon is now yours: kubectl uncordon " + op.Node
	case op.HooksStarted && op.Object == nodeOwned && len(op.AfterReturn) > 0:
		if t, done := c.undoHooks(op, n); !done {
			return t
		}
	}
	// A Node without this rollout's annotation is left alone, unless it was recreated and so has lost the record of unverified work.
	lostRecord := op.Work.begun() && op.Object == nodeRecreated && !n.Managed.Owned()
	if n.Managed.Owner.Rollout != c.Rollout && !lostRecord {
		want = n.Managed
	}
	if !c.patch(n, want) {
		return c.awaitPatch(op, "Refit's changes to be undone")
	}
	return transition{to: end, reason: reason, outcome: c.recordExit(op, end)}
}

// recordExit notes how a node has left its step, and returns the outcome to publish.
func (c *Core) recordExit(op *operation, end events.Phase) events.Outcome {
	outcome := op.Exit.Outcome
	switch {
	case op.Work.begun():
		outcome, c.Progress.Unverified = cmp.Or(outcome, events.Failed), append(c.Progress.Unverified, op.Node)
	case outcome != "":
	case end == handedOver:
		outcome, c.Progress.Drained[op.Node] = events.Succeeded, op.UID
	case end == skipped:
		return events.Aborted
	case c.Ending == nil:
		c.requeue(op.Node)
	}
	if outcome != "" && outcome != events.Succeeded {
		c.GivenUp[op.Node] = outcome
	}
	return c.published(outcome)
}

// undoHooks uncordons a node that leaves after its before-drain hooks, and runs the after-return hooks. A failure is only published.
func (c *Core) undoHooks(op *operation, n *cluster.Node) (t transition, done bool) {
	if op.Cordon = false; op.Command == nil && !c.own(op, n) {
		return c.awaitPatch(op, "the cordon to be lifted"), false
	}
	t, done = c.runHooks(op, n)
	if !done && (op.Command == nil || c.Due(op.Deadline)) {
		c.publish(op, t)
		op.Command, op.AfterReturn, done = nil, nil, true
	}
	return t, done
}

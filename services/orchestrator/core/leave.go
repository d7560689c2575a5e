package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// This file holds the phases of a node that does not go the whole way.

type failure struct {
	In      events.Phase
	Outcome events.Outcome
	Reason  string
}

// exit is how a node is to leave its step early.
type exit struct {
	Phase events.Phase
	// Outcome, unless it is empty or a success, keeps the rollout from coming back to the node.
	Outcome events.Outcome
	Reason  string
}

// leaves reports whether the node is to leave at the next safe point: because the operator skipped it, or the rollout is ending.
func (c *Core) leaves(v *operation) bool {
	if c.Ending != nil && v.Exit.Phase == "" {
		v.Exit = exit{Phase: skipped, Reason: "the rollout is ending"}
	}
	return v.Exit.Phase != ""
}

// leavesUnworked is leaves before any work on the host, when a node is also put back if its pool has been paused.
func (c *Core) leavesUnworked(v *operation, n *cluster.Node) bool {
	if pool := c.PausedPool(c.State, n); pool != "" && !c.leaves(v) && !v.Worked && (!v.Begun || v.Beginning) {
		v.Exit = exit{Phase: pending, Reason: "it is put back: pool " + pool + " is paused"}
	}
	return c.leaves(v)
}

func (c *Core) fail(v *operation, outcome events.Outcome, reason string) move {
	if v.Phase == leaving {
		return move{reason: reason, operator: true}
	}
	v.Failure = &failure{In: v.Phase, Outcome: outcome, Reason: reason}
	if !v.RollingBack {
		c.countFailure(v.Node, outcome, reason)
	}
	return goTo(failed, reason)
}

// countFailure pauses the rollout at its threshold. A timeout that gets here has pause as its policy.
func (c *Core) countFailure(node string, outcome events.Outcome, reason string) {
	if c.Schedule.Failures++; c.Schedule.Failures >= c.Spec.Pacing.MaxFailures || outcome == events.TimedOut {
		c.setPause(node+": "+reason, outcome)
	}
}

// failed keeps the node as it is until the operator retries, releases or skips it.
func (c *Core) failed(v *operation, n *cluster.Node) move {
	if v.Command != nil && v.Command.Result != nil {
		return c.retry(v, "its command has ended after all")
	}
	if c.leaves(v) {
		v.Exit.Outcome, v.Exit.Reason = v.Failure.Outcome, v.Failure.Reason
		return goTo(leaving, v.Exit.Reason)
	}
	c.hold(n, c.inHand(v, n, v.Cordon))
	return move{reason: v.Failure.Reason, operator: true}
}

// retry returns to where the node failed, or to the start where the work has to be done again.
func (c *Core) retry(v *operation, reason string) move {
	in := v.Failure.In
	v.Failure, v.Refusals, v.Interruptions = nil, 0, 0
	if v.Command != nil {
		v.Command.renew(c.Epoch)
	}
	switch {
	case in == returning || in == recovering || (in == working && v.Command != nil):
		return goTo(in, reason)
	case in == cordoned:
		hook := v.Command
		m := c.startOver(v, reason)
		v.Command = hook
		return m
	case in == working && !v.RollingBack:
		return c.startOver(v, reason)
	}
	v.Released, v.Worked = false, false
	c.rewind(v)
	return goTo(admitted, reason)
}

// leaving undoes Refit's changes to a node, except that a cordon goes to the
// operator if the drain was the whole job, or if work has begun and is not verified.
func (c *Core) leaving(v *operation, n *cluster.Node) move {
	if c.cancelDrain(v, v.Exit.Reason); v.Drain != "" && !c.Due(v.Deadline) {
		return c.quietly(v, "the drain to stop")
	}
	if v.Undrained && v.Exit.Phase == handedOver && v.Exit.Outcome == "" && c.Spec.Kind == events.KindDrain {
		v.Exit = exit{Phase: pending, Reason: uncordoned}
	}
	want, end, reason := n.Managed.Undone(), v.Exit.Phase, v.Exit.Reason
	switch {
	case v.Begun:
		want, end = c.inHand(v, n, v.Cordon), handedOver
		want.Owner.HandedOver = true
		reason = fmt.Sprintf("%s; its work is not verified, so it stays as it is until refit release %s", reason, v.Node)
		if v.Command != nil && !v.Command.Kind.ForAgent() {
			want.Owner.Command, want.Owner.ByUser = "", false
		}
	case end == handedOver:
		want.Cordoned = n.Managed.Cordoned
		reason += "; the cordon is now yours: kubectl uncordon " + v.Node
	case v.Hooked && v.Marked && len(v.After) > 0:
		if m, done := c.undoHooks(v, n); !done {
			return m
		}
	}
	// A Node that has registered again has yet to be told of the work. Any other was never marked, or is already undone.
	if n.Managed.Owner.Rollout != c.Rollout && (!v.Begun || v.Marked || n.Managed.Owned() || !v.Adopted) {
		want = n.Managed
	}
	if !c.hold(n, want) {
		return c.quietly(v, "Refit's changes to be undone"+c.holdTrouble(v))
	}
	return move{to: end, reason: reason, outcome: c.left(v, end)}
}

// left notes how a node has left its step, and returns its outcome.
func (c *Core) left(v *operation, end events.Phase) events.Outcome {
	outcome := v.Exit.Outcome
	switch {
	case v.Begun:
		outcome, c.Course.Unverified = cmp.Or(outcome, events.Failed), append(c.Course.Unverified, v.Node)
	case outcome != "":
	case end == handedOver:
		outcome, c.Course.Drained[v.Node] = events.Succeeded, v.UID
	case end == skipped:
		return events.Aborted
	case c.Ending == nil:
		c.requeue(v.Node)
	}
	if outcome != "" && outcome != events.Succeeded {
		c.Left[v.Node] = outcome
	}
	return outcome
}

// undoHooks runs the after-return hooks for a node whose before-drain hooks have run. One that fails does not hold the node.
func (c *Core) undoHooks(v *operation, n *cluster.Node) (m move, done bool) {
	if v.Cordon = false; v.Command == nil && !c.hold(n, c.inHand(v, n, false)) {
		return c.quietly(v, "the cordon to be lifted"+c.holdTrouble(v)), false
	}
	m, done = c.runHooks(v, n, &v.After)
	if !done && (v.Command == nil || c.Due(v.Deadline)) {
		c.announce(v, m)
		v.Command, v.After, done = nil, nil, true
	}
	return m, done
}

// requeue puts a node back, after the others of its kind.
func (c *Core) requeue(node string) {
	at := len(c.Queue)
	if c.isControlPlane(node) {
		if worker := slices.IndexFunc(c.Queue, func(other string) bool { return !c.isControlPlane(other) }); worker >= 0 && !c.PutBack[node] {
			at = worker
		}
	}
	c.Queue, c.Queued[node] = slices.Insert(c.Queue, at, node), true
	c.Holds.Again = append(c.Holds.Again, node)
}

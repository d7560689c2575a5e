package rollout

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/cluster"
)

// This file holds the phases of a node that does not go the whole way.

type failure struct {
	in      events.Phase
	outcome events.Outcome
	reason  string
}

// exit is how a node is to leave its step early.
type exit struct {
	phase events.Phase
	// outcome, if set, keeps the rollout from coming back to the node.
	outcome events.Outcome
	reason  string
}

// leaves reports whether the node is to leave at the next safe point: because the operator skipped it, or the rollout is ending.
func (c *Core) leaves(v *visit) bool {
	if c.ending != nil && v.exit.phase == "" {
		v.exit = exit{phase: skipped, reason: "the rollout is ending"}
	}
	return v.exit.phase != ""
}

func (c *Core) fail(v *visit, outcome events.Outcome, reason string) move {
	if v.phase == leaving {
		return move{reason: reason, operator: true}
	}
	v.failure = &failure{in: v.phase, outcome: outcome, reason: reason}
	if !v.rollingBack {
		c.countFailure(v.node, outcome, reason)
	}
	return goTo(failed, reason)
}

// countFailure pauses the rollout at its threshold. A timeout that gets here has pause as its policy.
func (c *Core) countFailure(node string, outcome events.Outcome, reason string) {
	if c.tempo.failures++; c.tempo.failures >= c.Spec.Pacing.MaxFailures || outcome == events.TimedOut {
		c.setPause(node+": "+reason, outcome)
	}
}

// failed keeps the node as it is until the operator retries, releases or skips it.
func (c *Core) failed(v *visit, n *cluster.Node) move {
	if v.command != nil && v.command.result != nil {
		return c.retry(v, "its command has ended after all")
	}
	if c.leaves(v) {
		v.exit.outcome, v.exit.reason = v.failure.outcome, v.failure.reason
		return goTo(leaving, v.exit.reason)
	}
	c.hold(n, c.inHand(v, n, v.cordon))
	return move{reason: v.failure.reason, operator: true}
}

// retry returns to where the node failed, or to the start where the work has to be done again.
func (c *Core) retry(v *visit, reason string) move {
	in := v.failure.in
	v.failure, v.refusals = nil, 0
	if v.command != nil {
		v.command.renew(c.Epoch)
	}
	switch {
	case in == returning || in == recovering || (in == working && v.command != nil):
		return goTo(in, reason)
	case in == cordoned:
		hook := v.command
		m := c.startOver(v, reason)
		v.command = hook
		return m
	case in == working && !v.rollingBack:
		return c.startOver(v, reason)
	}
	v.released, v.worked = false, false
	c.rewind(v)
	return goTo(admitted, reason)
}

// leaving undoes Refit's changes to a node, except that a cordon goes to the
// operator if the drain was the whole job, or if work has begun and is not verified.
func (c *Core) leaving(v *visit, n *cluster.Node) move {
	if c.cancelDrain(v, v.exit.reason); v.drain != "" && !c.Due(v.deadline) {
		return c.quietly(v, "the drain to stop")
	}
	want, end, reason := n.Hold.Undone(), v.exit.phase, v.exit.reason
	switch {
	case v.begun:
		want, end = c.inHand(v, n, v.cordon), handedOver
		reason = fmt.Sprintf("%s; its work is not verified, so it stays as it is until refit release %s", reason, v.node)
		if v.command != nil && !v.command.Kind.ForAgent() {
			want.Mark.Command, want.Mark.Operators = "", false
		}
	case end == handedOver:
		want.Cordoned = n.Hold.Cordoned
		reason += "; the cordon is now yours: kubectl uncordon " + v.node
	case v.hooked && v.marked && len(v.after) > 0:
		if m, done := c.undoHooks(v, n); !done {
			return m
		}
	}
	if n.Hold.Mark.Rollout != c.Rollout {
		want = n.Hold // never marked, or already undone
	}
	if !c.hold(n, want) {
		return c.quietly(v, "Refit's changes to be undone"+c.holdTrouble(v))
	}
	if end == handedOver && v.begun && v.exit.outcome == "" {
		v.exit.outcome = events.Failed
	}
	if v.exit.outcome != "" {
		c.left[v.node] = v.exit.outcome
	}
	if end == pending && c.ending == nil {
		c.requeue(v.node)
	}
	return goTo(end, reason)
}

// undoHooks runs the after-return hooks for a node whose before-drain hooks have run. One that fails does not hold the node.
func (c *Core) undoHooks(v *visit, n *cluster.Node) (m move, done bool) {
	if v.cordon = false; v.command == nil && !c.hold(n, c.inHand(v, n, false)) {
		return c.quietly(v, "the cordon to be lifted"+c.holdTrouble(v)), false
	}
	m, done = c.runHooks(v, n, &v.after)
	if !done && (v.command == nil || c.Due(v.deadline)) {
		c.announce(v, m)
		v.command, v.after, done = nil, nil, true
	}
	return m, done
}

// requeue puts a node back, after the others of its kind.
func (c *Core) requeue(node string) {
	at := len(c.queue)
	if c.isControlPlane(node) {
		if worker := slices.IndexFunc(c.queue, func(other string) bool { return !c.isControlPlane(other) }); worker >= 0 && !c.putBack[node] {
			at = worker
		}
	}
	c.queue, c.queued[node] = slices.Insert(c.queue, at, node), true
	c.holds.again = append(c.holds.again, node)
}

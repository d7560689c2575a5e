package core

import (
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	uncordoned = "someone uncordoned it, so it is cordoned and drained again"
	// skewRetryDelay is how long no node is admitted after the skew service has denied one.
	skewRetryDelay = 2 * time.Second
)

// whileAdmitted makes the last checks, and then annotates the node and, if it is to be drained, cordons it.
func (c *Core) whileAdmitted(op *operation, n *cluster.Node) transition {
	if reason := c.needsNoWork(n); reason != "" && !op.Work.begun() && !c.mustLeave(op) {
		return op.leave(skipped, events.Succeeded, reason)
	}
	if c.mustLeaveBeforeWork(op, n) {
		return goTo(leaving, op.Exit.Reason)
	}
	if op.Drain.active() {
		return c.await(op, "the last drain to stop")
	}
	if c.Current.Part != "" {
		if op.VerdictRequest == "" {
			op.VerdictRequest = c.Emit(op.Node, &events.VerdictRequested{Part: c.Current.Part, Version: c.Current.Version})
		}
		if op.Verdict == nil {
			return c.awaitQuietly(op, "the skew service's verdict")
		}
		if !op.Verdict.Allowed {
			c.Pacing.Denial, c.Pacing.DeniedUntil = "the skew service denies it: "+op.Verdict.Reason, c.Now.Add(skewRetryDelay)
			return op.leave(pending, "", c.Pacing.Denial)
		}
		if reason := c.acceptBlockers(op.Verdict.Findings); reason != "" {
			c.pause(reason)
			return op.leave(pending, "", reason)
		}
	}
	if reason := c.recheckAdmission(op, n); reason != "" {
		return op.leave(pending, "", "it is put back: "+reason)
	}
	op.Cordon = op.Cordon || op.Drains
	switch {
	case !c.own(op, n):
		return c.awaitPatch(op, "the node to be annotated")
	case op.Drains:
		return goTo(cordoned, "no new pod is scheduled here")
	case c.kind.works:
		return goTo(working, "the control plane is upgraded in place, with the node in service")
	}
	c.workEnded(op, c.Now)
	return goTo(verifying, "the user has released it")
}

// acceptBlockers adds new blockers to those that the spec accepts, and describes them. The caller pauses, so to resume is to accept them.
func (c *Core) acceptBlockers(findings []events.Finding) (reason string) {
	for _, f := range findings {
		if f.Severity == events.Blocker && !slices.Contains(c.Spec.Accept, f.Object) {
			c.Spec.Accept = append(slices.Clone(c.Spec.Accept), f.Object)
			reason += f.Message + " "
		}
	}
	if reason != "" {
		reason += "To go on regardless: refit resume"
	}
	return reason
}

// whileCordoned runs the before-drain hooks, and then has the drain service empty the node.
func (c *Core) whileCordoned(op *operation, n *cluster.Node) transition {
	switch result := op.Drain.Result; {
	case op.Command == nil && c.mustLeaveBeforeWork(op, n):
		return goTo(leaving, op.Exit.Reason)
	case op.Command == nil && !n.Managed.Cordoned:
		return c.drainAgain(op, uncordoned)
	case len(op.BeforeDrain) > 0:
		op.HooksStarted = true
		if t, done := c.runHooks(op, n); !done {
			return t
		}
		return c.whileCordoned(op, n)
	case result == nil:
		c.own(op, n)
		return c.awaitDrain(op)
	case result.Outcome == events.Succeeded:
		return goTo(drained, result.Reason)
	case result.Outcome != events.TimedOut: // the drain service saw the Node deleted before the orchestrator did
		return c.startOver(op, "the drain has stopped: "+result.Reason)
	}
	return c.drainTimedOut(op)
}

func (c *Core) awaitDrain(op *operation) transition {
	d := &op.Drain
	if d.State == drainNone {
		if d.State, d.ID = drainRunning, c.NewID(); c.Spec.Drain.Timeout > 0 {
			d.Deadline = c.after(c.Spec.Drain.Timeout)
		}
		c.Emit(op.Node, &events.DrainRequested{Drain: d.ID, NodeUID: op.UID, Deadline: d.Deadline})
	}
	// The drain service enforces the deadline. This later one applies when that service is down.
	if !d.Deadline.IsZero() && c.Due(d.Deadline.Add(c.verifyTimeout())) {
		c.cancelDrain(op, "it is overdue")
		return c.fail(op, events.Failed, "the drain service has not answered: check that refit-drain is running")
	}
	return transition{reason: "draining", activity: events.ActivityDraining, deadline: d.Deadline, needsUser: d.Deadline.IsZero()}
}

func (c *Core) cancelDrain(op *operation, reason string) {
	if op.Drain.State == drainRunning {
		op.Drain.State = drainCancelling
		c.Emit(op.Node, &events.DrainCancelled{Drain: op.Drain.ID, Reason: reason})
	}
}

// drainTimedOut applies --on-timeout. No policy forces a pod out.
func (c *Core) drainTimedOut(op *operation) transition {
	result := op.Drain.Result
	reason := result.Reason
	if len(result.Findings) > 0 {
		reason += ": " + result.Findings[0].Message
	}
	switch {
	case !c.kind.uncordons: // as with kubectl drain, the node stays cordoned and the next one starts
		return op.leave(handedOver, events.TimedOut, result.Reason)
	case c.Spec.OnTimeout == events.TimeoutSkip && !c.Deferred[op.Node] && !op.Work.begun():
		c.Deferred[op.Node] = true
		return op.leave(pending, "", reason+" It is tried again after the others.")
	case c.Spec.OnTimeout == events.TimeoutAbort:
		c.end(events.TimedOut, reason, result.Findings...)
		c.mustLeave(op)
		return goTo(leaving, op.Exit.Reason)
	}
	return c.fail(op, events.TimedOut, reason)
}

func (c *Core) whileDrained(op *operation, _ *cluster.Node) transition {
	if c.kind.works {
		return goTo(working, "the drain is complete").as(events.ActivityDrained)
	}
	op.Exit = exit{Phase: handedOver, Reason: "drained"}
	return goTo(leaving, "the drain is complete").as(events.ActivityDrained)
}

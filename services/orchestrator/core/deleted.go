package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// When a Node is deleted, the machine and its pods may still be running, or the work may have destroyed them.
// So a node in progress counts as unavailable until it registers again, or the rollout gives up on it.

const (
	wasDeleted = "the node was deleted"
	// registerTime is how long a deleted Node on which no work had begun has to register again.
	registerTime = 30 * time.Second
)

// onDeleted fails a node whose deletion an agent's work may have caused. The user's own work may be meant to replace the node.
func (c *Core) onDeleted(op *operation) {
	c.cancelDrain(op, wasDeleted)
	op.Object, op.Recovery.Overlaps, op.RegisterBy = nodeDeleted, false, time.Time{}
	if op.Command != nil && !op.Command.Sent {
		op.Command = nil
		op.Work.withdraw()
	}
	in := op.Phase
	if in == failed {
		in = op.Failure.In
	}
	verified := in == returning || in == recovering
	var t transition
	switch {
	case op.Phase == leaving:
		op.Command, op.AfterReturn = nil, nil
		return
	case op.Phase == failed:
	case op.Command.forAgent():
		t = c.fail(op, events.Failed, wasDeleted+" during "+op.Command.what())
	case verified || (op.Work.begun() && allForAgents(c.Spec.Work)):
		t = c.fail(op, events.Failed, wasDeleted+" before it was back in service")
	default:
		return
	}
	// No command for the old Node can start on a new one, and a new one has to be verified afresh.
	if op.Command = nil; verified || op.Work.begun() {
		op.Work, op.Cordon, op.Failure.In = max(op.Work, workUnverified), op.Cordon || op.Drains, verifying
	}
	if t.to != "" {
		c.enter(op, t)
	}
}

// onRecreated goes on with a Node that has registered under the name of a deleted one. It has neither the cordon nor the annotation.
func (c *Core) onRecreated(op *operation, n *cluster.Node) {
	op.UID, op.Object, op.OldBoot, op.Network = n.UID, nodeRecreated, "", network{}
	op.RegisterBy, op.Deadline = time.Time{}, c.after(c.Spec.VerifyTimeout)
	op.Drain.undo()
	if kubelet := version.Read(n.Kubelet); kubelet.Known() && kubelet.Older(op.OldKubelet) {
		op.OldKubelet = kubelet
	}
	if op.Command == nil && (op.Phase == cordoned || op.Phase == working) {
		c.enter(op, c.drainAgain(op, "someone deleted the node and it has registered again, so it is cordoned and drained again"))
	}
}

// whileDeleted takes the place of every phase while the node has no Node.
func (c *Core) whileDeleted(op *operation, _ *cluster.Node) transition {
	switch cmd := op.Command; {
	case op.Phase == leaving:
		return c.leaveDeleted(op)
	case op.Phase == failed:
		return c.whileFailed(op, nil)
	case c.mustLeave(op):
		return goTo(leaving, op.Exit.Reason)
	case cmd == nil:
	case cmd.Result == nil:
		return c.awaitResult(op)
	case cmd.Result.Status == events.CommandRefused:
		op.Command = nil
		op.Work.withdraw()
	case cmd.Result.Status != events.CommandSucceeded:
		c.workEnded(op, cmd.Result.Finished)
		return c.failDeleted(op, cmd.failure()+"; "+wasDeleted)
	}
	wait := c.verifyTimeout()
	if !op.Work.begun() {
		wait = min(wait, registerTime)
	}
	switch op.RegisterBy = cmp.Or(op.RegisterBy, c.Now.Add(wait)); {
	case !c.Due(op.RegisterBy):
		const reason = "waiting for the node, which was deleted, to register again"
		return transition{reason: reason, activity: events.ActivityWaiting, deadline: op.RegisterBy}
	case op.Work.begun():
		return c.failDeleted(op, fmt.Sprintf("%s, and has not registered again in %s", wasDeleted, wait))
	}
	return op.leave(skipped, events.Partial, wasDeleted)
}

func (c *Core) failDeleted(op *operation, reason string) transition {
	op.Command = nil
	op.Work.assumeStarted()
	return c.fail(op, events.Failed, reason)
}

// leaveDeleted has nothing to undo on the Node, and waits only for its drain to undo its surges.
func (c *Core) leaveDeleted(op *operation) transition {
	if op.Drain.active() && !c.Due(op.Deadline) {
		return c.awaitQuietly(op, "the drain to stop")
	}
	outcome := c.published(op.Exit.Outcome)
	if op.Work.begun() {
		outcome = events.Failed
	} else if outcome == "" || outcome == events.Succeeded {
		outcome = events.Partial
	}
	c.GivenUp[op.Node] = outcome
	return transition{to: skipped, reason: wasDeleted, activity: events.ActivityDeleted, outcome: outcome}
}

// dropDeleted takes a deleted node off the queue. A kind that replans answers only for nodes that exist, or that the user named.
func (c *Core) dropDeleted(node string) {
	if !c.kind.replans || c.named[node] {
		c.GivenUp[node] = events.Partial
	}
	c.skipIdle(node, events.NodeChanged{Outcome: events.Partial, Reason: wasDeleted, Activity: events.ActivityDeleted})
}

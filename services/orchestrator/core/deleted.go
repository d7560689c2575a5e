package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file holds what happens to a node in progress whose Node is deleted. The machine and its pods may still be running,
// or the work may have destroyed it, so the node keeps its place in the limit until its fate is known.

const (
	nodeDeleted = "the node was deleted"
	// registerTime is how long a deleted Node on which no work had begun has to register again.
	registerTime = 30 * time.Second
)

// noteDeletion fails a node whose deletion the agent's work may have caused. The user's own work may be meant to replace it.
func (c *Core) noteDeletion(v *operation) {
	c.cancelDrain(v, nodeDeleted)
	v.Deleted, v.Marked, v.Aside, v.RegisterBy = true, false, false, time.Time{}
	cmd, verified := v.Command, v.Phase == returning || v.Phase == recovering
	if cmd != nil && !cmd.Sent {
		v.Begun, v.Command, cmd = v.Begun && (v.Worked || !v.Beginning), nil, nil
	}
	agents := cmd != nil && cmd.Kind.ForAgent()
	users := slices.ContainsFunc(c.Spec.Work, func(t events.Task) bool { return !t.Kind.ForAgent() })
	var failure move
	switch {
	case v.Phase == leaving:
		v.Command, v.After = nil, nil
		return
	case v.Phase == failed:
		verified = v.Failure.In == returning || v.Failure.In == recovering
	case agents:
		failure = c.fail(v, events.Failed, nodeDeleted+" during "+cmd.what())
	case verified || (v.Begun && !users):
		failure = c.fail(v, events.Failed, nodeDeleted+" before it was back in service")
	default:
		return
	}
	// No command for the old Node can start on a new one, and what was verified of the old one says nothing about it.
	if v.Command, v.Beginning = nil, false; verified || v.Begun {
		v.Begun, v.Cordon, v.Failure.In = true, v.Cordon || v.Drains, verifying
	}
	if failure.to != "" {
		c.enter(v, failure)
	}
}

// adopt goes on with a Node that has registered under the name of a deleted one. It has neither the cordon nor the annotation.
func (c *Core) adopt(v *operation, n *cluster.Node) {
	v.UID, v.Deleted, v.OldBoot, v.Network, v.Undrained = n.UID, false, "", network{}, v.Drained != nil
	if kubelet := version.Read(n.Kubelet); kubelet.Known() && kubelet.Older(v.OldKubelet) {
		v.OldKubelet = kubelet
	}
	v.Adopted, v.RegisterBy, v.Deadline = true, time.Time{}, c.after(c.Spec.VerifyTimeout)
	if v.Command == nil && (v.Phase == cordoned || v.Phase == working) {
		c.enter(v, c.startOver(v, "someone deleted the node and it has registered again, so it is cordoned and drained again"))
	}
}

// absent takes the place of every phase while the node has no Node.
func (c *Core) absent(v *operation) move {
	cmd := v.Command
	switch {
	case v.Phase == leaving:
		return c.leaveAbsent(v)
	case v.Phase == failed && c.leaves(v):
		v.Exit.Outcome, v.Exit.Reason = v.Failure.Outcome, v.Failure.Reason
		return goTo(leaving, v.Exit.Reason)
	case v.Phase == failed:
		return move{reason: v.Failure.Reason, operator: true}
	case c.leaves(v):
		return goTo(leaving, v.Exit.Reason)
	case cmd == nil:
	case cmd.Result == nil:
		return c.awaitResult(v)
	case cmd.Result.Status == events.CommandRefused:
		v.Command, v.Begun = nil, v.Begun && !v.Beginning
	case cmd.Result.Status != events.CommandSucceeded:
		v.Command, v.Beginning = nil, false
		c.workEnded(v, cmd.Result.Finished)
		return c.fail(v, events.Failed, cmd.failure()+"; "+nodeDeleted)
	}
	return c.awaitRegistration(v)
}

func (c *Core) awaitRegistration(v *operation) move {
	wait := time.Duration(c.Spec.VerifyTimeout)
	if !v.Begun {
		wait = min(wait, registerTime)
	}
	v.RegisterBy = cmp.Or(v.RegisterBy, c.Now.Add(wait))
	switch {
	case !c.Due(v.RegisterBy):
		return move{reason: "waiting for the node, which was deleted, to register again", deadline: v.RegisterBy}
	case v.Begun:
		v.Command, v.Beginning = nil, false
		return c.fail(v, events.Failed, fmt.Sprintf("%s, and has not registered again in %s", nodeDeleted, wait))
	}
	v.Exit = exit{Phase: skipped, Outcome: events.Partial, Reason: nodeDeleted}
	return goTo(leaving, nodeDeleted)
}

// leaveAbsent has nothing to undo on the node, and waits only for its drain to take back any extra replicas.
func (c *Core) leaveAbsent(v *operation) move {
	if v.Drain != "" && !c.Due(v.Deadline) {
		return c.quietly(v, "the drain to stop")
	}
	outcome := v.Exit.Outcome
	if v.Begun {
		outcome = events.Failed
	} else if outcome == "" || outcome == events.Succeeded {
		outcome = events.Partial
	}
	c.Left[v.Node] = outcome
	return move{to: skipped, reason: nodeDeleted, outcome: outcome}
}

// dropDeleted takes a deleted node off the queue. An upgrade speaks only for the nodes that exist, and those that it named.
func (c *Core) dropDeleted(node string) {
	if c.Spec.Kind != events.KindUpgrade || c.named[node] {
		c.Left[node] = events.Partial
	}
	c.passOver(node, events.Partial, nodeDeleted)
}

// watchDrained withdraws the word that a node is drained if it takes pods again before the rollout has ended.
func (c *Core) watchDrained() {
	var undone []string
	for node, uid := range c.Course.Drained {
		if n := c.State.Nodes[node]; n != nil && (n.UID != uid || !n.Managed.Cordoned) {
			undone = append(undone, node)
		}
	}
	slices.Sort(undone)
	for _, node := range undone {
		delete(c.Course.Drained, node)
		c.Left[node] = events.Partial
		c.passOver(node, events.Partial, "someone uncordoned it after its drain, or it has registered again")
		if c.Ending != nil && c.Ending.Outcome == events.Succeeded {
			c.Ending = nil
		}
	}
}

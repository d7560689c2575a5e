package core

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// verification is what a node must show before it is uncordoned.
type verification struct {
	// OldKubelet is the version from before the work. Rollback says that the node is to end at that version, and not at the step's.
	OldKubelet version.Version
	Rollback   bool
	// Inherited is the upgrade that an earlier rollout began on the node and did not verify.
	Inherited cluster.Goal
	// ReleasedAt is when the user said that they had finished or undone the work.
	ReleasedAt time.Time
	// Components ran before the work, and must run after it.
	Components []string
	// HeartbeatAfter is the time after which the kubelet must have renewed its Lease.
	HeartbeatAfter time.Time
	// OldBoot is the boot id from before a reboot, which this rollout or an earlier one asked for.
	OldBoot string
	// NeedsAgent says that an earlier rollout's command may still be running, which only the agent can tell.
	NeedsAgent bool
	// Interruption says how the work was interrupted, which is the likely cause if the node does not show its effect.
	Interruption string
}

// workEnded requires a heartbeat from after a time. That may be by another machine's clock, so the last heartbeat is a lower bound.
func (c *Core) workEnded(op *operation, at time.Time) {
	op.HeartbeatAfter = at
	if r := c.State.ReportOf(op.Node); r != nil && r.Heartbeat.After(at) {
		op.HeartbeatAfter = r.Heartbeat
	}
}

// whileVerifying waits until the cluster shows that the work has had its effect.
func (c *Core) whileVerifying(op *operation, n *cluster.Node) transition {
	if op.Exit.Outcome != "" && op.Exit.Phase == skipped {
		return goTo(leaving, op.Exit.Reason)
	}
	c.own(op, n)
	if missing, wrongVersion := c.unverified(op, n); missing != "" {
		if op.Network.Steady = nil; c.Due(op.Deadline) && c.rollBack(op, "gave up waiting for "+missing) {
			return goTo(working, op.Exit.Reason)
		}
		t := c.awaitQuietly(op, missing)
		if wrongVersion && t.to == "" {
			t.activity = events.ActivityAwaitingVersion
		}
		return t
	}
	// The kubelet is sound, so neither of these two is a reason to roll it back.
	if op.awaitsBoot(n) {
		return c.awaitQuietly(op, "the reboot that an earlier rollout asked for, which this one does not repeat")
	}
	if op.Cordon {
		if missing := c.networkMissing(op); missing != "" {
			return c.awaitQuietly(op, missing)
		}
	}
	shown := "Ready at " + n.Kubelet
	if c.Current.Part == events.PartControlPlane {
		shown = "its control plane runs " + version.Read(c.Current.Version).String()
	}
	return goTo(returning, "verified: "+shown+", with a heartbeat from after the work")
}

// unverified returns what the node has yet to show, or "", and whether that is a component's version.
func (c *Core) unverified(op *operation, n *cluster.Node) (missing string, wrongVersion bool) {
	r := c.State.ReportOf(op.Node)
	if missing = c.hostNotBack(op, n, r); missing != "" {
		return missing, false
	}
	part, target, _ := c.requiredVersion(op, n)
	if short, wrongVersion := skew.Shortfall(c.State, op.Node, op.Components, part, target); short != "" {
		if op.Interruption != "" {
			short += " (" + op.Interruption + ")"
		}
		return short, wrongVersion
	}
	if !r.Heartbeat.After(op.HeartbeatAfter) {
		return "a heartbeat from after the work", false
	}
	return "", false
}

// hostNotBack returns what the node has yet to show before its versions can be trusted, or "".
func (c *Core) hostNotBack(op *operation, n *cluster.Node, r *cluster.Report) string {
	switch {
	case r == nil:
		return "a report from the node"
	case op.NeedsAgent && r.Reporter != events.ReporterAgent:
		return "its agent, to say that no command is still running"
	case r.Working != "":
		op.NeedsAgent = op.NeedsAgent || op.Work != workRan
		return "its agent to finish command " + r.Working
	case op.NeedsAgent: // for all that is known, that command has ended only now
		op.NeedsAgent = false
		c.workEnded(op, op.HeartbeatAfter)
		return c.hostNotBack(op, n, r)
	case op.awaitsBoot(n) && c.reboots():
		return "a new boot id"
	case !n.Ready || !r.Ready:
		return "the node to be Ready" + networkCause(n, r)
	case version.Compare(version.Read(r.Version), version.Read(n.Kubelet)) != 0:
		return "the node and its report to agree on the kubelet's version"
	}
	return ""
}

// goal returns the upgrade that a node is verified against: this step's, or else the one that an earlier rollout left unverified.
func (c *Core) goal(op *operation) cluster.Goal {
	if c.Current.Part == "" {
		return op.Inherited
	}
	return cluster.Goal{Part: c.Current.Part, Version: c.Current.Version, OldKubelet: op.OldKubelet.String()}
}

// requiredVersion returns the version that a part of the node must run, if any, and whether that is the kubelet's old one.
// The old one will do where the user may have undone the upgrade by hand: after a release, or since an earlier rollout.
func (c *Core) requiredVersion(op *operation, n *cluster.Node) (part events.Part, required version.Version, isOld bool) {
	goal, kubelet := c.goal(op), version.Read(n.Kubelet)
	target, old := version.Read(goal.Version), version.Read(goal.OldKubelet)
	mayBeUndone := goal.Part == events.PartKubelet && (c.Current.Part == "" || !op.ReleasedAt.IsZero())
	if op.Rollback || (mayBeUndone && kubelet.Reached(old) && !kubelet.Reached(target)) {
		return goal.Part, old, true
	}
	return goal.Part, target, false
}

// markVerified ends the node's work, which lets it be uncordoned.
func (c *Core) markVerified(op *operation) {
	if n := c.State.Nodes[op.Node]; n != nil && c.kind.rolledBack != "" {
		if _, required, isOld := c.requiredVersion(op, n); isOld {
			op.Rollback, op.OldKubelet = true, required
		}
	}
	op.Work, op.Cordon, op.OldBoot = workNone, false, ""
}

// whileReturning uncordons the node, and runs the after-return hooks.
func (c *Core) whileReturning(op *operation, n *cluster.Node) transition {
	if op.Command == nil && !c.own(op, n) {
		return c.awaitPatch(op, "the cordon to be lifted")
	}
	if t, done := c.runHooks(op, n); !done {
		return t
	}
	return goTo(recovering, "Refit's cordon is lifted")
}

package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file holds the phases that bring a node back.

// proof is what a node must show before it returns.
type proof struct {
	// Beginning says that Begun rests only on a command that may yet be refused, and Worked that one has run.
	Beginning, Worked bool
	// Target is the version to show, if any. OldKubelet is the one to go back to.
	Target, OldKubelet version.Version
	RollingBack        bool
	// Inherited is the upgrade that an earlier rollout began on the node and did not verify.
	Inherited cluster.Goal
	// Released accepts the old version too: the operator may have put the node back by hand.
	Released bool
	// Components ran before the work, and must run after it.
	Components []string
	// Since is the moment after which the kubelet must have renewed its Lease.
	Since   time.Time
	OldBoot string
	// NeedsAgent says that a run that died left a command out, so that only the agent can tell that it is over.
	NeedsAgent bool
	// CutShort says how the work was interrupted, which is the likely cause if the node does not show its effect.
	CutShort string
}

// workEnded sets the bar for the heartbeat. The end of the work may be by another machine's
// clock, so the bar is never below the last heartbeat seen, which is by the node's own.
func (c *Core) workEnded(v *operation, at time.Time) {
	v.Since = at
	if r := c.State.ReportOf(v.Node); r != nil && r.Heartbeat.After(at) {
		v.Since = r.Heartbeat
	}
}

// unproven returns what the node has yet to show, or "".
func (c *Core) unproven(v *operation, n *cluster.Node) string {
	r := c.State.ReportOf(v.Node)
	switch {
	case r == nil:
		return "a report from the node"
	case v.NeedsAgent && r.Reporter != events.ReporterAgent:
		return "its agent, to say that no command is still running"
	case r.Working != "":
		v.NeedsAgent = v.NeedsAgent || !v.Worked
		return "its agent to finish command " + r.Working
	case v.NeedsAgent: // that work has ended only now, for all that is known
		v.NeedsAgent = false
		c.workEnded(v, v.Since)
		return c.unproven(v, n)
	case v.awaitsBoot(n) && c.reboots():
		return "a new boot id"
	case !n.Ready || !r.Ready:
		return "the node to be Ready" + c.networkCause(n)
	case version.Compare(version.Read(r.Version), version.Read(n.Kubelet)) != 0:
		return "the node and its report to agree on the kubelet's version"
	}
	if v.Released && c.Current.Part == events.PartKubelet && version.Read(n.Kubelet).Reached(v.OldKubelet) {
		v.Target, v.RollingBack = v.OldKubelet, true
	}
	part, target := c.required(v, n)
	if short := skew.Shortfall(c.State, v.Node, v.Components, part, target); short != "" {
		if v.CutShort != "" {
			short += " (" + v.CutShort + ")"
		}
		return short
	}
	if !r.Heartbeat.After(v.Since) {
		return "a heartbeat from after the work"
	}
	return ""
}

func (c *Core) verifying(v *operation, n *cluster.Node) move {
	if v.Exit.Outcome != "" && v.Exit.Phase == skipped {
		return goTo(leaving, v.Exit.Reason)
	}
	c.hold(n, c.inHand(v, n, v.Cordon))
	missing := c.unproven(v, n)
	// The kubelet has proved itself, so neither of these is a reason to roll it back.
	if missing == "" && v.awaitsBoot(n) {
		return c.quietly(v, "the reboot that an earlier rollout asked for, which this one does not repeat")
	}
	if missing == "" && v.Cordon {
		if missing = c.networkMissing(v); missing != "" {
			return c.quietly(v, missing)
		}
	}
	v.Network.Steady = nil
	switch {
	case missing == "":
		v.Begun, v.Cordon, v.OldBoot = false, false, ""
		return goTo(returning, "verified: "+c.shown(v, n)+", with a heartbeat from after the work")
	case c.Due(v.Deadline) && c.rollBack(v, "gave up waiting for "+missing):
		return goTo(working, v.Exit.Reason)
	}
	return c.quietly(v, missing)
}

func (c *Core) shown(v *operation, n *cluster.Node) string {
	if c.Current.Part == events.PartControlPlane {
		return "its control plane runs " + v.Target.String()
	}
	return "Ready at " + n.Kubelet
}

// rollBack turns a failed kubelet upgrade round, if the driver can and skew allows. A control plane is never downgraded.
func (c *Core) rollBack(v *operation, cause string) bool {
	d := c.State.DriverOf(v.Node)
	if c.Current.Part != events.PartKubelet || v.RollingBack || v.Released || d == nil || d.Combined ||
		!slices.Contains(d.Commands, events.CommandRollBackKubelet) || !skew.Tolerates(c.State, skew.PolicyFor(c.State, c.Spec.Policy), v.OldKubelet) {
		return false
	}
	v.Interruptions, v.CutShort = 0, ""
	v.RollingBack, v.Target, v.Work = true, v.OldKubelet, []events.Task{{Kind: events.CommandRollBackKubelet}}
	v.Exit.Reason = fmt.Sprintf("%s; rolling back to %s", cause, v.OldKubelet)
	c.countFailure(v.Node, events.Failed, v.Exit.Reason)
	return true
}

func (c *Core) returning(v *operation, n *cluster.Node) move {
	if v.Command == nil && !c.hold(n, c.inHand(v, n, false)) {
		return c.quietly(v, "the cordon to be lifted"+c.holdTrouble(v))
	}
	if m, done := c.runHooks(v, n, &v.After); !done {
		return m
	}
	c.noteUnready(v)
	m := goTo(recovering, "Refit's cordon is lifted")
	if v.RollingBack {
		m.outcome = events.Partial
	}
	return m
}

func (c *Core) recovering(v *operation, n *cluster.Node) move {
	if v.Exit.Outcome != "" && !v.RollingBack { // the user has skipped it, and so wants no more waiting
		return goTo(leaving, v.Exit.Reason)
	}
	if c.Ending == nil && !v.RollingBack {
		if missing, spared := c.unrecovered(v, n); missing != "" {
			v.Aside = spared && c.mayOverlap()
			return c.quietly(v, missing)
		}
		if c.soaking(v) {
			return move{reason: "soaking", deadline: v.SoakEnds}
		}
	}
	if v.RollingBack {
		v.Exit = exit{Phase: skipped, Outcome: events.Failed, Reason: "back in service at its old version, " + v.OldKubelet.String()}
		if c.Spec.Kind == events.KindRelease { // the release has worked, and the upgrade is still to do
			v.Exit.Outcome, c.Course.RolledBack = events.Partial, true
		}
		return goTo(leaving, v.Exit.Reason)
	}
	if v.Marked = false; !c.hold(n, n.Managed.Undone()) {
		return c.quietly(v, "the mark to be removed"+c.holdTrouble(v))
	}
	c.Schedule.note(v, c.Now)
	if n.Managed.Cordoned {
		return move{to: returned, reason: "the cordon was there before this rollout, and stays", outcome: events.Succeeded}
	}
	return move{to: returned, reason: "in service", outcome: events.Succeeded}
}

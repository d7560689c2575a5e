package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/cluster"
	"github.com/refit-k8s/refit/internal/fleet"
	"github.com/refit-k8s/refit/internal/version"
)

// This file holds the phases that bring a node back.

// proof is what a node must show before it returns.
type proof struct {
	// beginning says that begun rests only on a command that may yet be refused, and worked that one has run.
	beginning, worked bool
	// target is the version to show, if any. oldKubelet is the one to go back to.
	target, oldKubelet version.Version
	rollingBack        bool
	// released accepts the old version too: the operator may have put the node back by hand.
	released bool
	// components ran before the work, and must run after it.
	components []string
	// since is the moment after which the kubelet must have renewed its Lease.
	since   time.Time
	oldBoot string
	// needsAgent says that a run that died left a command out, so that only the agent can tell that it is over.
	needsAgent bool
}

// workEnded sets the bar for the heartbeat. The end of the work may be by another machine's
// clock, so the bar is never below the last heartbeat seen, which is by the node's own.
func (c *Core) workEnded(v *visit, at time.Time) {
	v.since = at
	if r := c.State.ReportOf(v.node); r != nil && r.Heartbeat.After(at) {
		v.since = r.Heartbeat
	}
}

// unproven returns what the node has yet to show, or "".
func (c *Core) unproven(v *visit, n *cluster.Node) string {
	r := c.State.ReportOf(v.node)
	switch {
	case r == nil:
		return "a report from the node"
	case v.needsAgent && r.Reporter != events.ReporterAgent:
		return "its agent, to say that no command is still running"
	case r.Working != "":
		return "its agent to finish command " + r.Working
	case v.oldBoot != "" && (n.BootID == v.oldBoot || n.BootID == ""):
		return "a new boot id"
	case !n.Ready || !r.Ready:
		return "the node to be Ready"
	case version.Compare(version.Read(r.Version), version.Read(n.Kubelet)) != 0:
		return "the node and its report to agree on the kubelet's version"
	}
	if v.released && c.step.Part == events.PartKubelet && version.Read(n.Kubelet).Reached(v.oldKubelet) {
		v.target, v.rollingBack = v.oldKubelet, true
	}
	if short := fleet.Shortfall(c.State, v.node, v.components, c.step.Part, v.target); short != "" {
		return short
	}
	if !r.Heartbeat.After(v.since) {
		return "a heartbeat from after the work"
	}
	return ""
}

func (c *Core) verifying(v *visit, n *cluster.Node) move {
	c.hold(n, c.inHand(v, n, v.cordon))
	missing := c.unproven(v, n)
	switch {
	case missing == "":
		v.begun, v.cordon, v.oldBoot = false, false, ""
		return goTo(returning, "verified: "+c.shown(v, n)+", with a heartbeat from after the work")
	case c.Due(v.deadline) && c.rollBack(v, "gave up waiting for "+missing):
		return goTo(working, v.exit.reason)
	}
	return c.quietly(v, missing)
}

func (c *Core) shown(v *visit, n *cluster.Node) string {
	if c.step.Part == events.PartControlPlane {
		return "its control plane runs " + v.target.String()
	}
	return "Ready at " + n.Kubelet
}

// rollBack turns a failed kubelet upgrade round, if the driver can and skew allows. A control plane is never downgraded.
func (c *Core) rollBack(v *visit, cause string) bool {
	d := c.State.DriverOf(v.node)
	if c.step.Part != events.PartKubelet || v.rollingBack || v.released || d == nil || d.Combined ||
		!slices.Contains(d.Commands, events.CommandRollBackKubelet) || !fleet.Tolerates(c.State, fleet.PolicyFor(c.State, c.Spec.Policy), v.oldKubelet) {
		return false
	}
	v.rollingBack, v.target, v.work = true, v.oldKubelet, []events.Task{{Kind: events.CommandRollBackKubelet}}
	v.exit.reason = fmt.Sprintf("%s; rolling back to %s", cause, v.oldKubelet)
	c.countFailure(v.node, events.Failed, v.exit.reason)
	return true
}

func (c *Core) returning(v *visit, n *cluster.Node) move {
	if v.command == nil && !c.hold(n, c.inHand(v, n, false)) {
		return c.quietly(v, "the cordon to be lifted"+c.holdTrouble(v))
	}
	if m, done := c.runHooks(v, n, &v.after); !done {
		return m
	}
	c.noteUnready(v)
	return goTo(recovering, "Refit's cordon is lifted")
}

func (c *Core) recovering(v *visit, n *cluster.Node) move {
	if c.ending == nil && !v.rollingBack {
		if missing := c.unrecovered(v, n); missing != "" {
			return c.quietly(v, missing)
		}
		if c.soaking(v) {
			return move{reason: "soaking", deadline: v.soakEnds}
		}
	}
	if v.rollingBack {
		v.exit = exit{phase: skipped, outcome: events.Failed, reason: "back in service at its old version, " + v.oldKubelet.String()}
		return goTo(leaving, v.exit.reason)
	}
	if v.marked = false; !c.hold(n, n.Hold.Undone()) {
		return c.quietly(v, "the mark to be removed"+c.holdTrouble(v))
	}
	c.tempo.note(v, c.Now)
	if n.Hold.Cordoned {
		return goTo(returned, "the cordon was there before this rollout, and stays")
	}
	return goTo(returned, "in service")
}

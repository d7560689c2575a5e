package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/cluster"
	"github.com/refit-k8s/refit/internal/eviction"
	"github.com/refit-k8s/refit/internal/fleet"
	"github.com/refit-k8s/refit/internal/version"
)

// This file holds the phases that take a node out of service.

const uncordoned = "someone uncordoned it, so it is cordoned and drained again"

// take begins a visit. A mark that an earlier run left on the node is taken over, with what it remembers.
func (c *Core) take(n *cluster.Node, reason string) {
	v := &visit{node: n.Name, uid: n.UID, started: c.Now, drains: c.drains(c.State, c.step.Part, n.Name), begun: n.Hold.Mark.Work}
	v.cordon, v.oldBoot, v.needsAgent = v.begun && n.Hold.Cordoned, n.Hold.Mark.Rebooted, n.Hold.Mark.Command != "" && !n.Hold.Mark.Operators
	v.components, v.oldKubelet = fleet.Running(c.State, n.Name), version.Read(n.Kubelet)
	v.canary = c.inCanary() && v.drains && !fleet.IsControlPlane(c.State, n.Name)
	if v.drains || c.Spec.Kind == events.KindRelease {
		v.before, v.after = c.Spec.BeforeDrain, c.Spec.AfterReturn
	}
	c.rewind(v)
	c.noteWorkloads(v)
	v.deadline, c.course.disrupted = c.after(c.Spec.VerifyTimeout), true
	c.visits = append(c.visits, v)
	c.announce(v, move{to: admitted, reason: reason, deadline: v.deadline})
}

// rewind readies a visit to go through its step from the start.
func (c *Core) rewind(v *visit) {
	v.question, v.verdict, v.drained, v.undrained, v.command = "", nil, nil, false, nil
	v.work, v.target, v.rollingBack = c.tasks(c.step.Part), version.Read(c.step.Version), false
}

func (c *Core) admitted(v *visit, n *cluster.Node) move {
	if c.leaves(v) {
		return goTo(leaving, v.exit.reason)
	}
	if v.drain != "" {
		return c.stay(v, "the last drain to stop")
	}
	if c.step.Part != "" {
		if v.question == "" {
			v.question = c.Emit(v.node, &events.VerdictRequested{Part: c.step.Part, Version: c.step.Version})
		}
		if v.verdict == nil {
			return c.quietly(v, "the skew service's verdict")
		}
		if !v.verdict.Allowed {
			c.tempo.denial, c.tempo.holdOff = v.verdict.Reason, c.Now.Add(denialHoldOff)
			v.exit = exit{phase: pending, reason: "the skew service says no: " + v.verdict.Reason}
			return goTo(leaving, v.exit.reason)
		}
		if reason := c.newBlockers(v.verdict.Findings); reason != "" {
			c.setPause(reason, "")
			v.exit = exit{phase: pending, reason: reason}
			return goTo(leaving, reason)
		}
	}
	if reason := c.secondThoughts(v, n); reason != "" {
		v.exit = exit{phase: pending, reason: "it is put back: " + reason}
		return goTo(leaving, v.exit.reason)
	}
	v.cordon = v.cordon || v.drains
	switch {
	case !c.hold(n, c.inHand(v, n, v.cordon)):
		return c.quietly(v, "the node to be marked"+c.holdTrouble(v))
	case c.Spec.Kind == events.KindRelease:
		c.workEnded(v, c.Now)
		return goTo(verifying, "the operator has released it")
	case v.drains:
		return goTo(cordoned, "no new pod is scheduled here")
	}
	return goTo(working, "the control plane is upgraded in place, with the node in service")
}

// newBlockers describes the blockers that the operator has not accepted. To resume after being shown them is to accept them.
func (c *Core) newBlockers(findings []events.Finding) (reason string) {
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

// quietly is stay for a wait that is normally over in a moment. It is announced only if it lasts.
func (c *Core) quietly(v *visit, waitingFor string) move {
	const moment = 2 * time.Second
	if c.Waiting(v.deadline.Add(moment - time.Duration(c.Spec.VerifyTimeout))) {
		return move{}
	}
	return c.stay(v, waitingFor)
}

func (c *Core) holdTrouble(v *visit) string {
	if trouble := c.holds.trouble[v.node]; trouble != "" {
		return " (" + trouble + ")"
	}
	return ""
}

func (c *Core) cordoned(v *visit, n *cluster.Node) move {
	switch {
	case v.command == nil && c.leaves(v):
		return goTo(leaving, v.exit.reason)
	case v.command == nil && !n.Hold.Cordoned:
		return c.startOver(v, uncordoned)
	case len(v.before) > 0:
		v.hooked = true
		if m, done := c.runHooks(v, n, &v.before); !done {
			return m
		}
		return c.cordoned(v, n)
	case v.drained == nil:
		c.hold(n, c.inHand(v, n, true))
		return c.awaitDrain(v)
	case v.drained.Outcome == events.Succeeded:
		return goTo(drained, v.drained.Reason)
	}
	return c.timedOut(v)
}

func (c *Core) awaitDrain(v *visit) move {
	if v.drain == "" {
		v.drain, v.drainDeadline = c.NewID(), time.Time{}
		if c.Spec.Drain.Timeout > 0 {
			v.drainDeadline = c.after(c.Spec.Drain.Timeout)
		}
		c.Emit(v.node, &events.DrainRequested{Drain: v.drain, NodeUID: v.uid, Deadline: v.drainDeadline})
	}
	// The drain service keeps the deadline. This later one is for when that service is down.
	if !v.drainDeadline.IsZero() && c.Due(v.drainDeadline.Add(time.Duration(c.Spec.VerifyTimeout))) {
		c.cancelDrain(v, "it is overdue")
		return c.fail(v, events.Failed, "the drain service has not answered: check that refit-drain is running")
	}
	return move{reason: "draining", deadline: v.drainDeadline, operator: v.drainDeadline.IsZero()}
}

func (c *Core) cancelDrain(v *visit, reason string) {
	if v.drain != "" && !v.cancelled {
		v.cancelled = true
		c.Emit(v.node, &events.DrainCancelled{Drain: v.drain, Reason: reason})
	}
}

func (c *Core) startOver(v *visit, reason string) move {
	c.cancelDrain(v, reason)
	// What is done stays done, and a rollback stays one.
	work, target, rollingBack := v.work, v.target, v.rollingBack
	c.rewind(v)
	v.work, v.target, v.rollingBack = work, target, rollingBack
	return goTo(admitted, reason)
}

// timedOut applies the rollout's policy to a drain that did not finish. No policy forces a pod out.
func (c *Core) timedOut(v *visit) move {
	reason := v.drained.Reason
	if len(v.drained.Findings) > 0 {
		reason += ": " + v.drained.Findings[0].Message
	}
	switch {
	case c.Spec.Kind == events.KindDrain: // as kubectl does: the node stays cordoned, and the next one starts
		v.exit = exit{phase: handedOver, outcome: events.TimedOut, reason: v.drained.Reason}
	case c.Spec.OnTimeout == events.TimeoutSkip && !c.putBack[v.node] && !v.begun:
		c.putBack[v.node] = true
		v.exit = exit{phase: pending, reason: reason + " It is tried again after the others."}
	case c.Spec.OnTimeout == events.TimeoutAbort:
		c.end(events.TimedOut, reason, v.drained.Findings...)
		c.leaves(v)
	default:
		return c.fail(v, events.TimedOut, reason)
	}
	return goTo(leaving, v.exit.reason)
}

func (c *Core) drained(v *visit, _ *cluster.Node) move {
	if c.Spec.Kind == events.KindDrain {
		v.exit = exit{phase: handedOver, reason: "drained"}
		return goTo(leaving, "the drain is complete")
	}
	return goTo(working, "the drain is complete")
}

const maxRefusals = 3

func (c *Core) working(v *visit, n *cluster.Node) move {
	for len(v.work) > 0 {
		if v.command == nil {
			v.command = c.commandFor(v, v.work[0])
			v.command.Drained = v.drains
		}
		if m, stopped := c.beforeWork(v, n); stopped {
			return m
		}
		if m, done := c.run(v, n); !done {
			return m
		}
		if m, stopped := c.afterWork(v); stopped {
			return m
		}
	}
	return goTo(verifying, "the work has ended, which proves nothing yet")
}

// beforeWork is the last look before a command goes out, or the end of waiting for an operator who has aborted.
func (c *Core) beforeWork(v *visit, n *cluster.Node) (m move, stopped bool) {
	cmd := v.command
	switch {
	case cmd.sent && cmd.result == nil && !cmd.Kind.ForAgent() && c.leaves(v):
		v.command = nil
		return goTo(leaving, v.exit.reason), true
	case cmd.sent:
	case !v.worked && c.leaves(v):
		v.command, v.begun = nil, v.begun && !v.beginning
		return goTo(leaving, v.exit.reason), true
	case v.drains && (v.undrained || !n.Hold.Cordoned):
		v.begun = v.begun && !v.beginning
		return c.startOver(v, uncordoned), true
	case v.drains && v.worked && !v.redrained && c.hasNewcomer(v):
		v.redrained = true
		return c.startOver(v, "someone put a pod on it during the work, so it is drained again"), true
	default:
		// The mark says that work has begun before the command is out, so that no crash can fall between them.
		v.beginning, v.begun = v.beginning || !v.begun, true
		if cmd.Kind == events.CommandReboot {
			v.oldBoot = cmp.Or(n.BootID, "unknown")
		}
	}
	return m, false
}

// hasNewcomer catches a cordon that was lifted and put back while no orchestrator was watching.
func (c *Core) hasNewcomer(v *visit) bool {
	return slices.ContainsFunc(c.State.PodsOn(v.node), func(p *cluster.Pod) bool {
		return !cluster.Terminating(p) && !cluster.Finished(p) && c.Rules.FateOf(c.State, p, c.Now).Action != eviction.Stay
	})
}

func (c *Core) afterWork(v *visit) (m move, stopped bool) {
	cmd := v.command
	v.command, v.redrained = nil, false
	if cmd.result.Status == events.CommandRefused {
		if v.begun = v.begun && !v.beginning; cmd.Kind == events.CommandReboot {
			v.oldBoot = ""
		}
		if v.refusals++; v.refusals < maxRefusals && !v.rollingBack {
			return c.startOver(v, "the work did not begin: "+cmd.failure()), true
		}
		return c.fail(v, events.Failed, cmd.failure()), true
	}
	v.beginning, v.worked = false, true
	c.workEnded(v, cmd.result.Finished)
	// An interrupted upgrade or reboot is judged by what the node then shows. Nothing shows whether an action was done.
	verifiable := cmd.Version != "" || cmd.Kind == events.CommandReboot
	switch {
	case cmd.result.Status == events.CommandSucceeded, cmd.result.Status == events.CommandUnknown && verifiable:
		v.work = v.work[1:]
		return m, false
	case cmd.Kind == events.CommandReboot:
		v.oldBoot = ""
	case c.rollBack(v, cmd.failure()):
		return m, false
	}
	return c.fail(v, events.Failed, cmd.failure()), true
}

func (c *Core) commandFor(v *visit, t events.Task) *command {
	what := events.Command{Kind: t.Kind, Action: t.Action, Reason: v.said.Reason}
	if !slices.Contains([]events.CommandKind{events.CommandAction, events.CommandLocal}, t.Kind) && v.target.Known() {
		what.Version = v.target.String()
	}
	if t.Kind == events.CommandUpgradeControlPlane {
		what.First = !slices.ContainsFunc(fleet.SurveyNodes(c.State).APIServers, func(i fleet.Instance) bool {
			return i.Node != v.node && i.Version.Reached(v.target.Release())
		})
	}
	return c.newCommand(v.node, v.uid, what)
}

// run sends the visit's command once the node's mark names it, and reports whether it has a result.
func (c *Core) run(v *visit, n *cluster.Node) (m move, done bool) {
	cmd := v.command
	if cmd.result != nil {
		return m, true
	}
	if !c.hold(n, c.inHand(v, n, v.cordon)) && (!cmd.sent || cmd.resend.IsZero()) {
		if cmd.sent {
			return move{}, false
		}
		return c.quietly(v, "the node to be marked"+c.holdTrouble(v)), false
	}
	if trouble := c.drive(cmd); trouble != "" {
		return c.fail(v, events.Failed, trouble), false
	}
	if cmd.Kind == events.CommandManual {
		return move{reason: fmt.Sprintf("it is yours; when the work is done, run refit release %s", v.node), operator: true}, false
	}
	return move{reason: "running " + cmd.what(), deadline: cmd.deadline, operator: !cmd.Kind.ForAgent()}, false
}

// runHooks runs a list of hooks in turn, and reports whether all have succeeded.
func (c *Core) runHooks(v *visit, n *cluster.Node, hooks *[]events.Task) (m move, done bool) {
	for len(*hooks) > 0 {
		if v.command == nil {
			v.command = c.commandFor(v, (*hooks)[0])
		}
		if m, done := c.run(v, n); !done {
			return m, false
		}
		cmd := v.command
		v.command, v.deadline = nil, c.after(c.Spec.VerifyTimeout)
		if cmd.result.Status != events.CommandSucceeded {
			return c.fail(v, events.Failed, "hook "+cmd.failure()), false
		}
		*hooks = (*hooks)[1:]
	}
	return m, true
}

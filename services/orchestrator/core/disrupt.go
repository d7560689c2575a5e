package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file holds the phases that take a node out of service.

const uncordoned = "someone uncordoned it, so it is cordoned and drained again"

// take begins a visit. A mark that an earlier run left on the node is taken over, with what it remembers.
func (c *Core) take(n *cluster.Node, reason string) {
	v := &operation{Node: n.Name, UID: n.UID, Labels: n.Labels, Started: c.Now, Begun: n.Managed.Owner.Work}
	v.Drains = c.drains(c.State, c.Current.Part, n.Name)
	v.Cordon, v.OldBoot, v.NeedsAgent = v.Begun && n.Managed.Cordoned, n.Managed.Owner.Rebooted, n.Managed.Owner.Command != "" && !n.Managed.Owner.ByUser
	v.Inherited = n.Managed.Owner.Goal
	v.Components, v.OldKubelet = skew.Running(c.State, n.Name), version.Read(n.Kubelet)
	v.Canary = c.inCanary() && v.Drains && !skew.IsControlPlane(c.State, n.Name)
	if v.Drains || c.Spec.Kind == events.KindRelease {
		v.Before, v.After = c.Spec.BeforeDrain, c.Spec.AfterReturn
	}
	if driver := c.State.DriverOf(n.Name); driver != nil {
		v.Resumes = driver.Resumes
	}
	c.rewind(v)
	c.noteWorkloads(v)
	c.noteNetwork(v)
	v.Deadline, c.Course.Disrupted = c.after(c.Spec.VerifyTimeout), true
	c.Operations = append(c.Operations, v)
	c.announce(v, move{to: admitted, reason: reason, deadline: v.Deadline})
}

// rewind readies a visit to go through its step from the start.
func (c *Core) rewind(v *operation) {
	v.Question, v.Verdict, v.Drained, v.Undrained, v.Command, v.CutShort = "", nil, nil, false, nil, ""
	v.Work, v.Target, v.RollingBack = c.tasks(c.Current.Part), version.Read(c.Current.Version), false
}

func (c *Core) admitted(v *operation, n *cluster.Node) move {
	if reason := c.needless(n); reason != "" && !v.Begun && !c.leaves(v) {
		v.Exit = exit{Phase: skipped, Outcome: events.Succeeded, Reason: reason}
	}
	if c.leavesUnworked(v, n) {
		return goTo(leaving, v.Exit.Reason)
	}
	if v.Drain != "" {
		return c.stay(v, "the last drain to stop")
	}
	if c.Current.Part != "" {
		if v.Question == "" {
			v.Question = c.Emit(v.Node, &events.VerdictRequested{Part: c.Current.Part, Version: c.Current.Version})
		}
		if v.Verdict == nil {
			return c.quietly(v, "the skew service's verdict")
		}
		if !v.Verdict.Allowed {
			c.Schedule.Denial, c.Schedule.HoldOff = v.Verdict.Reason, c.Now.Add(denialHoldOff)
			v.Exit = exit{Phase: pending, Reason: "the skew service says no: " + v.Verdict.Reason}
			return goTo(leaving, v.Exit.Reason)
		}
		if reason := c.newBlockers(v.Verdict.Findings); reason != "" {
			c.setPause(reason, "")
			v.Exit = exit{Phase: pending, Reason: reason}
			return goTo(leaving, reason)
		}
	}
	if reason := c.secondThoughts(v, n); reason != "" {
		v.Exit = exit{Phase: pending, Reason: "it is put back: " + reason}
		return goTo(leaving, v.Exit.Reason)
	}
	v.Cordon = v.Cordon || v.Drains
	switch {
	case !c.hold(n, c.inHand(v, n, v.Cordon)):
		return c.quietly(v, "the node to be marked"+c.holdTrouble(v))
	case c.Spec.Kind == events.KindRelease:
		c.workEnded(v, c.Now)
		return goTo(verifying, "the operator has released it")
	case v.Drains:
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
func (c *Core) quietly(v *operation, waitingFor string) move {
	const moment = 2 * time.Second
	if c.Waiting(v.Deadline.Add(moment - time.Duration(c.Spec.VerifyTimeout))) {
		return move{}
	}
	return c.stay(v, waitingFor)
}

func (c *Core) holdTrouble(v *operation) string {
	if trouble := c.Holds.Trouble[v.Node]; trouble != "" {
		return " (" + trouble + ")"
	}
	return ""
}

func (c *Core) cordoned(v *operation, n *cluster.Node) move {
	switch {
	case v.Command == nil && c.leavesUnworked(v, n):
		return goTo(leaving, v.Exit.Reason)
	case v.Command == nil && !n.Managed.Cordoned:
		return c.startOver(v, uncordoned)
	case len(v.Before) > 0:
		v.Hooked = true
		if m, done := c.runHooks(v, n, &v.Before); !done {
			return m
		}
		return c.cordoned(v, n)
	case v.Drained == nil:
		c.hold(n, c.inHand(v, n, true))
		return c.awaitDrain(v)
	case v.Drained.Outcome == events.Succeeded:
		return goTo(drained, v.Drained.Reason)
	case v.Drained.Outcome != events.TimedOut: // the drain service saw the Node deleted before this one did
		return c.startOver(v, "the drain has stopped: "+v.Drained.Reason)
	}
	return c.timedOut(v)
}

func (c *Core) awaitDrain(v *operation) move {
	if v.Drain == "" {
		v.Drain, v.DrainDeadline = c.NewID(), time.Time{}
		if c.Spec.Drain.Timeout > 0 {
			v.DrainDeadline = c.after(c.Spec.Drain.Timeout)
		}
		c.Emit(v.Node, &events.DrainRequested{Drain: v.Drain, NodeUID: v.UID, Deadline: v.DrainDeadline})
	}
	// The drain service keeps the deadline. This later one is for when that service is down.
	if !v.DrainDeadline.IsZero() && c.Due(v.DrainDeadline.Add(time.Duration(c.Spec.VerifyTimeout))) {
		c.cancelDrain(v, "it is overdue")
		return c.fail(v, events.Failed, "the drain service has not answered: check that refit-drain is running")
	}
	return move{reason: "draining", deadline: v.DrainDeadline, operator: v.DrainDeadline.IsZero()}
}

func (c *Core) cancelDrain(v *operation, reason string) {
	if v.Drain != "" && !v.Cancelled {
		v.Cancelled = true
		c.Emit(v.Node, &events.DrainCancelled{Drain: v.Drain, Reason: reason})
	}
}

func (c *Core) startOver(v *operation, reason string) move {
	c.cancelDrain(v, reason)
	// What is done stays done, and a rollback stays one.
	work, target, rollingBack := v.Work, v.Target, v.RollingBack
	c.rewind(v)
	v.Work, v.Target, v.RollingBack = work, target, rollingBack
	return goTo(admitted, reason)
}

// timedOut applies the rollout's policy to a drain that did not finish. No policy forces a pod out.
func (c *Core) timedOut(v *operation) move {
	reason := v.Drained.Reason
	if len(v.Drained.Findings) > 0 {
		reason += ": " + v.Drained.Findings[0].Message
	}
	switch {
	case c.Spec.Kind == events.KindDrain: // as kubectl does: the node stays cordoned, and the next one starts
		v.Exit = exit{Phase: handedOver, Outcome: events.TimedOut, Reason: v.Drained.Reason}
	case c.Spec.OnTimeout == events.TimeoutSkip && !c.PutBack[v.Node] && !v.Begun:
		c.PutBack[v.Node] = true
		v.Exit = exit{Phase: pending, Reason: reason + " It is tried again after the others."}
	case c.Spec.OnTimeout == events.TimeoutAbort:
		c.end(events.TimedOut, reason, v.Drained.Findings...)
		c.leaves(v)
	default:
		return c.fail(v, events.TimedOut, reason)
	}
	return goTo(leaving, v.Exit.Reason)
}

func (c *Core) drained(v *operation, _ *cluster.Node) move {
	if c.Spec.Kind == events.KindDrain {
		v.Exit = exit{Phase: handedOver, Reason: "drained"}
		return goTo(leaving, "the drain is complete")
	}
	return goTo(working, "the drain is complete")
}

const (
	maxRefusals = 3
	// maxInterruptions keeps work that itself takes the host down from being resumed for ever.
	maxInterruptions = 3
)

func (c *Core) working(v *operation, n *cluster.Node) move {
	for len(v.Work) > 0 {
		if v.Command == nil {
			v.Command = c.commandFor(v, v.Work[0])
			v.Command.Drained = v.Drains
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
func (c *Core) beforeWork(v *operation, n *cluster.Node) (m move, stopped bool) {
	cmd := v.Command
	switch {
	case cmd.Sent && cmd.Result == nil && !cmd.Kind.ForAgent() && c.leaves(v):
		v.Command = nil
		return goTo(leaving, v.Exit.Reason), true
	case cmd.Sent:
	case !v.Worked && c.leavesUnworked(v, n):
		v.Command, v.Begun = nil, v.Begun && !v.Beginning
		return goTo(leaving, v.Exit.Reason), true
	case v.Drains && (v.Undrained || !n.Managed.Cordoned):
		v.Begun = v.Begun && !v.Beginning
		return c.startOver(v, uncordoned), true
	case v.Drains && v.Worked && !v.Redrained && c.hasNewcomer(v):
		v.Redrained = true
		return c.startOver(v, "someone put a pod on it during the work, so it is drained again"), true
	default:
		c.noteNetwork(v)
		// The mark says that work has begun before the command is out, so that no crash can fall between them.
		v.Beginning, v.Begun = v.Beginning || !v.Begun, true
		if cmd.Kind == events.CommandReboot {
			v.OldBoot = cmp.Or(n.BootID, "unknown")
		}
	}
	return m, false
}

// hasNewcomer catches a cordon that was lifted and put back while no orchestrator was watching.
func (c *Core) hasNewcomer(v *operation) bool {
	return slices.ContainsFunc(c.State.PodsOn(v.Node), func(p *cluster.Pod) bool {
		return !cluster.Terminating(p) && !cluster.Finished(p) && c.Rules.TreatmentOf(c.State, p, c.Now).Action != eviction.Stay
	})
}

func (c *Core) afterWork(v *operation) (m move, stopped bool) {
	cmd := v.Command
	v.Command, v.Redrained = nil, false
	if cmd.Result.Status == events.CommandRefused {
		if v.Begun = v.Begun && !v.Beginning; cmd.Kind == events.CommandReboot {
			v.OldBoot = ""
		}
		if v.Refusals++; v.Refusals < maxRefusals && !v.RollingBack {
			return c.startOver(v, "the work did not begin: "+cmd.failure()), true
		}
		return c.fail(v, events.Failed, cmd.failure()), true
	}
	v.Beginning, v.Worked = false, true
	c.workEnded(v, cmd.Result.Finished)
	switch interrupted := cmd.Result.Status == events.CommandUnknown; {
	case cmd.Result.Status == events.CommandSucceeded:
		v.Work, v.Interruptions = v.Work[1:], 0
		return m, false
	// Even a node that shows the new version may have a package half installed, or its hold lifted.
	case interrupted && v.Resumes && cmd.Version != "":
		if v.Interruptions++; v.Interruptions < maxInterruptions {
			c.announce(v, move{reason: cmd.failure() + "; it is run again", deadline: v.Deadline})
			return m, false
		}
	// Any other upgrade, or a reboot, is judged by what the node then shows. Nothing shows whether an action was done.
	case interrupted && (cmd.Version != "" || cmd.Kind == events.CommandReboot):
		v.Work, v.CutShort = v.Work[1:], cmd.failure()
		return m, false
	case cmd.Kind == events.CommandReboot:
		v.OldBoot = ""
	case c.rollBack(v, cmd.failure()):
		return m, false
	}
	return c.fail(v, events.Failed, cmd.failure()), true
}

func (c *Core) commandFor(v *operation, t events.Task) *command {
	what := events.Command{Kind: t.Kind, Action: t.Action, Reason: v.Said.Reason}
	if !slices.Contains([]events.CommandKind{events.CommandAction, events.CommandLocal}, t.Kind) && v.Target.Known() {
		what.Version = v.Target.String()
	}
	if t.Kind == events.CommandUpgradeControlPlane {
		what.First = !slices.ContainsFunc(skew.SurveyNodes(c.State).APIServers, func(i skew.Instance) bool {
			return i.Node != v.Node && i.Version.Reached(v.Target.Release())
		})
	}
	return c.newCommand(v.Node, v.UID, what)
}

// run sends the visit's command once the node's mark names it, and reports whether it has a result.
func (c *Core) run(v *operation, n *cluster.Node) (m move, done bool) {
	cmd := v.Command
	if cmd.Result != nil {
		return m, true
	}
	if !c.hold(n, c.inHand(v, n, v.Cordon)) && (!cmd.Sent || cmd.Resend.IsZero()) {
		if cmd.Sent {
			return move{}, false
		}
		return c.quietly(v, "the node to be marked"+c.holdTrouble(v)), false
	}
	return c.awaitResult(v), false
}

func (c *Core) awaitResult(v *operation) move {
	cmd := v.Command
	if trouble := c.drive(cmd); trouble != "" {
		return c.fail(v, events.Failed, trouble)
	}
	if cmd.Kind == events.CommandManual {
		return move{reason: fmt.Sprintf("it is yours; when the work is done, run refit release %s", v.Node), operator: true}
	}
	if c.abandoned(cmd) {
		next := "refit abort"
		if v.Phase == working && !v.Deleted {
			next = "refit release " + v.Node
		}
		return move{operator: true, reason: "the refit command that runs the program no longer reports, and may have been killed. " +
			"Make sure that the program has ended, and then run " + next}
	}
	return move{reason: cmd.activity(), deadline: cmd.Deadline, operator: !cmd.Kind.ForAgent()}
}

// runHooks runs a list of hooks in turn, and reports whether all have succeeded.
func (c *Core) runHooks(v *operation, n *cluster.Node, hooks *[]events.Task) (m move, done bool) {
	for len(*hooks) > 0 {
		if v.Command == nil {
			v.Command = c.commandFor(v, (*hooks)[0])
		}
		if c.abandoned(v.Command) && c.leaves(v) { // no result will ever come
			v.Command, *hooks = nil, (*hooks)[1:]
			continue
		}
		if m, done := c.run(v, n); !done {
			return m, false
		}
		cmd := v.Command
		v.Command, v.Deadline = nil, c.after(c.Spec.VerifyTimeout)
		if cmd.Result.Status != events.CommandSucceeded {
			return c.fail(v, events.Failed, "hook "+cmd.failure()), false
		}
		*hooks = (*hooks)[1:]
	}
	return m, true
}

package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// This file rebuilds a rollout from the decisions that another release recorded. It keeps what must not be done twice or
// forgotten: each node's phase, drain and command, the tasks that are left, and what the user has asked for.
// Waits, downloads and writes to Nodes are decided again.

// Adopt implements [decision.Core]. It calls the core's own transitions for what they remember, and drops what they emit.
func (c *Core) Adopt(in decision.Input, recorded decision.Output) {
	if !c.Begin(in) || !c.Synced || c.Finished {
		return
	}
	pause := c.Pause
	for _, e := range c.Unheard(in.Events) {
		if i, is := e.Data.(*events.Instruction); !is {
			c.consume(e)
		} else if c.Order != nil && accepted(e, recorded) {
			_, _ = c.carryOut(e.Node, i) // the recorded phases follow, whatever this release makes of it
		}
	}
	for _, v := range c.Operations {
		c.adoptObservations(v)
	}
	for _, e := range recorded.Events {
		switch data := e.Data.(type) {
		case *events.RolloutPaused:
			pause = data
			c.adoptHopPause(in, data)
		case *events.RolloutResumed:
			pause = nil
		default:
			c.adoptDecision(e)
		}
	}
	c.Pause = pause
}

func accepted(instruction events.Event, recorded decision.Output) bool {
	return slices.ContainsFunc(recorded.Events, func(e events.Event) bool {
		answer, is := e.Data.(*events.InstructionAnswered)
		return is && answer.Accepted && e.Cause == instruction.ID
	})
}

func (c *Core) adoptDecision(e events.Event) {
	v := c.operationOf(e.Node)
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		c.adoptStart(data)
	case *events.StepStarted:
		c.adoptStep(data.Step)
	case *events.RolloutFinished:
		c.Finished = true
	case *events.NodeChanged:
		if v == nil || data.Phase == events.PhaseStaged {
			c.adoptIdleNode(e.Node, data)
		} else {
			c.adoptPhase(v, data)
		}
	case *events.VerdictRequested:
		v.Question, v.Verdict = e.ID, nil
	case *events.DrainRequested:
		v.Drain, v.DrainDeadline, v.Cancelled, v.Drained = data.Drain, data.Deadline, false, nil
	case *events.DrainCancelled:
		if v != nil && v.Drain == data.Drain {
			v.Cancelled = true
		}
	case *events.Command:
		if data.Kind != events.CommandStage {
			c.adoptCommand(v, data)
		}
	}
}

func (c *Core) adoptStart(started *events.RolloutStarted) {
	order, err := Check(started.Spec)
	if err != nil {
		panic(fmt.Sprintf("this release does not accept the rollout's settings: %v", err))
	}
	c.Order, c.Considered, c.Course.PausedAtStart = order, true, c.pausedPools()
	steps := started.Steps
	// An event lists only so many of a step's nodes.
	if slices.ContainsFunc(steps, func(step events.Step) bool { return step.MoreNodes > 0 }) {
		if out, err := order.Outline(c.State, c.Now); err == nil {
			steps = out.Steps
		}
	}
	if c.Spec.Kind != events.KindUpgrade {
		c.Course.Only = &steps[0]
	} else if c.confirm(c.Asked.Spec.Planned); len(c.Asked.Spec.Planned) == 0 {
		c.confirm(Planned(steps))
	}
}

func (c *Core) adoptStep(step events.Step) {
	if c.Course.Only != nil {
		step, c.Course.Only = *c.Course.Only, nil
	} else {
		c.planStaging(c.nextRoute().Steps)
	}
	if step.Part == events.PartControlPlane {
		c.Course.Hop = step.Version
	}
	step.Nodes = slices.Clone(step.Nodes)
	c.open(step)
}

// adoptHopPause notes that the user has been asked about the next minor, if the pause can have no other cause.
func (c *Core) adoptHopPause(in decision.Input, pause *events.RolloutPaused) {
	asked := slices.ContainsFunc(in.Events, func(e events.Event) bool {
		i, is := e.Data.(*events.Instruction)
		return is && i.Verb == events.VerbPause
	})
	if asked || pause.Outcome != "" || c.Spec.Kind != events.KindUpgrade || len(c.Operations)+len(c.Queue) > 0 {
		return
	}
	if steps := c.nextRoute().Steps; len(steps) > 0 && steps[0].Part == events.PartControlPlane {
		c.Course.Cleared = steps[0].Version
	}
}

// adoptIdleNode takes in a decision about a node that is not in progress.
func (c *Core) adoptIdleNode(node string, change *events.NodeChanged) {
	switch n := c.State.Nodes[node]; {
	case n == nil && c.Queued[node]:
		c.dropDeleted(node)
	case change.Phase == skipped && c.Course.Drained[node] != "": // it was uncordoned after its drain
		delete(c.Course.Drained, node)
		c.Left[node] = events.Partial
	case n == nil:
	case change.Phase == events.PhaseStaged:
		item := staged{node, n.UID, change.Version}
		c.Staging.Done[item] = true
		c.Staging.Todo = slices.DeleteFunc(c.Staging.Todo, func(other staged) bool { return other == item })
	case change.Phase == admitted:
		if c.Queued[node] {
			c.dequeue(node)
		}
		c.take(n, change.Reason)
	case change.Phase == skipped && c.Queued[node]:
		if c.dequeue(node); change.Outcome != events.Succeeded {
			c.Left[node] = events.Partial
		}
	}
}

// adoptObservations takes in what the step's input shows of a node in progress.
func (c *Core) adoptObservations(v *operation) {
	n := c.State.Nodes[v.Node]
	if !v.Deleted && (n == nil || n.UID != v.UID) {
		c.noteDeletion(v)
	}
	if n == nil {
		return
	}
	if v.Deleted {
		c.adopt(v, n)
	}
	v.Marked = v.Marked || n.Managed.Owner.Rollout == c.Rollout
	v.Undrained = v.Undrained || (v.Drained != nil && v.Cordon && !n.Managed.Cordoned)
	c.adoptResult(v)
}

// adoptResult strikes a command that has ended from the tasks that are left.
func (c *Core) adoptResult(v *operation) {
	cmd, hooks := v.Command, &v.After
	switch {
	case cmd == nil || cmd.Result == nil || v.Deleted || v.Phase == failed || v.Phase == admitted:
		return
	case v.Phase == working:
		c.afterWork(v)
		return
	case v.Phase == cordoned:
		hooks = &v.Before
	}
	if v.Command = nil; cmd.Result.Status == events.CommandSucceeded && len(*hooks) > 0 {
		*hooks = (*hooks)[1:]
	}
}

func (c *Core) adoptCommand(v *operation, sent *events.Command) {
	if v.Command != nil && v.Command.ID == sent.ID {
		v.Command.Command = *sent
		return
	}
	v.Command = &command{Command: *sent, Node: v.Node, Sent: true, Heard: c.Now, Resend: c.Now.Add(resendEvery)}
	if v.Phase != working {
		v.Hooked = v.Hooked || v.Phase == cordoned
		return
	}
	n, task := c.State.Nodes[v.Node], events.Task{Kind: sent.Kind, Action: sent.Action}
	c.noteNetwork(v)
	v.Beginning, v.Begun, v.Failure = v.Beginning || !v.Begun, true, nil
	switch at := slices.Index(v.Work, task); {
	case sent.Kind == events.CommandRollBackKubelet:
		v.RollingBack, v.Target, v.Work = true, v.OldKubelet, []events.Task{task}
	case at >= 0:
		v.Work = v.Work[at:]
	default:
		v.Work = append([]events.Task{task}, v.Work...)
	}
	if sent.Kind == events.CommandReboot {
		v.OldBoot = cmp.Or(n.Managed.Owner.Rebooted, n.BootID, "unknown")
	}
}

func (c *Core) adoptPhase(v *operation, change *events.NodeChanged) {
	if _, open := life[change.Phase]; !open {
		c.adoptEnd(v, change)
		return
	}
	if change.Phase != v.Phase {
		c.adoptMove(v, change.Phase, change.Reason)
		v.Phase, v.Deadline = change.Phase, c.after(c.Spec.VerifyTimeout)
		c.adoptResult(v)
	}
	v.Said, v.Interrupted = *change, v.Interrupted || v.Phase == failed
}

// adoptMove remembers what a node's old phase does as it passes the node on.
func (c *Core) adoptMove(v *operation, to events.Phase, reason string) {
	timedOut := v.Phase == cordoned && v.Drained != nil && v.Drained.Outcome == events.TimedOut
	switch {
	case to == failed && timedOut:
		c.fail(v, events.TimedOut, reason)
	case to == failed:
		if v.Failure == nil {
			c.fail(v, events.Failed, reason)
		}
	case to == leaving:
		c.adoptExit(v, timedOut, reason)
	case v.Phase == failed:
		c.retry(v, reason)
	case to == admitted:
		v.Failure = nil
		c.startOver(v, reason)
	case to == cordoned:
		v.Cordon = true
	case to == working && v.Phase == verifying:
		c.rollBack(v, reason)
	case to == verifying:
		if v.Work, v.Failure = nil, nil; !v.Worked {
			c.workEnded(v, c.Now)
		}
	case to == returning:
		if n := c.State.Nodes[v.Node]; n != nil {
			c.unproven(v, n) // it notes a node that the user has rolled back
		}
		v.Begun, v.Cordon, v.OldBoot = false, false, ""
	case to == recovering:
		c.noteUnready(v)
	}
}

// adoptExit works out how a node is to leave. In doubt it is put back, and so is considered again.
func (c *Core) adoptExit(v *operation, timedOut bool, reason string) {
	if v.Phase == working {
		v.Command = nil
	}
	switch {
	case v.Phase == drained:
		v.Exit = exit{Phase: handedOver, Reason: "drained"}
	case v.Phase == recovering && v.RollingBack:
		v.Exit = exit{Phase: skipped, Outcome: events.Failed, Reason: reason}
	case c.leaves(v):
		if v.Phase == failed {
			v.Exit.Outcome, v.Exit.Reason = v.Failure.Outcome, v.Failure.Reason
		}
	case timedOut:
		c.timedOut(v)
	case v.Phase == admitted && v.Verdict != nil && v.Verdict.Allowed:
		c.newBlockers(v.Verdict.Findings)
	}
	if v.Exit.Phase == "" {
		v.Exit = exit{Phase: pending, Reason: reason}
	}
}

func (c *Core) adoptEnd(v *operation, change *events.NodeChanged) {
	c.Operations = slices.DeleteFunc(c.Operations, func(other *operation) bool { return other == v })
	switch {
	case change.Phase == returned:
		c.Schedule.note(v, c.Now)
	case v.Phase != leaving: // it was deleted, or another run has taken it over
		c.Left[v.Node] = events.Partial
	default:
		if change.Outcome != events.Aborted && change.Phase != handedOver {
			v.Exit.Outcome = cmp.Or(change.Outcome, v.Exit.Outcome)
		}
		c.left(v, change.Phase)
	}
}

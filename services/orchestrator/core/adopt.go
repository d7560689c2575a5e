package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Adopt implements [decision.Core]. It rebuilds a rollout from the decisions that another release of Refit recorded, and keeps what
// must not be repeated or forgotten: each node's phase, drain and command, the tasks that are left, and the user's instructions.
// It calls the same functions as Step for what they remember, and drops what they emit. Waits, downloads and patches are decided again.
func (c *Core) Adopt(in decision.Input, recorded decision.Output) {
	if !c.Begin(in) || !c.Synced || c.Finished {
		return
	}
	pause, pausedByUser := c.Pause, false
	for _, e := range c.Unheard(in.Events) {
		if i, is := e.Data.(*events.Instruction); !is {
			c.consume(e)
		} else if pausedByUser = pausedByUser || i.Verb == events.VerbPause; c.ParsedSpec != nil && accepted(e, recorded) {
			_, _ = c.carryOut(e.Node, i) // the recorded phases follow, whatever this release makes of it
		}
	}
	for _, op := range c.Operations {
		c.observe(op)
		c.adoptResult(op)
	}
	for _, e := range recorded.Events {
		switch data := e.Data.(type) {
		case *events.RolloutPaused:
			if pause = data; !pausedByUser && data.Outcome == "" && data.Node == "" && len(c.Operations)+len(c.Queue) == 0 {
				c.kind.planner.adopt(c, data)
			}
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
	op := c.operationOf(e.Node)
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		c.adoptStart(data)
	case *events.StepStarted:
		c.kind.planner.adopt(c, data)
	case *events.RolloutFinished:
		c.Finished = true
	case *events.NodeChanged:
		if op == nil || data.Phase == events.PhaseStaged {
			c.adoptIdleNode(e.Node, data)
		} else {
			c.adoptPhase(op, data)
		}
	case *events.VerdictRequested:
		op.VerdictRequest, op.Verdict = e.ID, nil
	case *events.DrainRequested:
		op.Drain = drainAttempt{State: drainRunning, ID: data.Drain, Deadline: data.Deadline}
	case *events.DrainCancelled:
		if op != nil && op.Drain.ID == data.Drain {
			c.cancelDrain(op, data.Reason)
		}
	case *events.Command:
		if data.Kind != events.CommandStage {
			c.adoptCommand(op, data)
		}
	}
}

func (c *Core) adoptStart(started *events.RolloutStarted) {
	ps, err := Check(started.Spec)
	if err != nil {
		panic(fmt.Sprintf("this release does not accept the rollout's settings: %v", err))
	}
	route := skew.Route{Target: ps.target, Steps: started.Steps}
	if slices.ContainsFunc(route.Steps, func(step events.Step) bool { return step.MoreNodes > 0 }) {
		if out, err := ps.Outline(c.State, c.Now); err == nil {
			route.Steps = out.Steps
		}
	}
	c.accept(ps, route)
}

// adoptIdleNode takes in a decision about a node that is not in progress.
func (c *Core) adoptIdleNode(node string, change *events.NodeChanged) {
	switch n := c.State.Nodes[node]; {
	case n == nil && c.Queued[node]:
		c.dropDeleted(node)
	case change.Phase == skipped && change.Outcome == events.Succeeded:
		c.dequeue(node)
	case change.Phase == skipped && (c.Queued[node] || c.Progress.Drained[node] != ""):
		c.giveUp(node, change.Reason)
	case n == nil:
	case change.Phase == events.PhaseStaged:
		item := download{node, n.UID, change.Version}
		c.Staging.Done[item] = true
		c.Staging.Todo = slices.DeleteFunc(c.Staging.Todo, func(other download) bool { return other == item })
	case change.Phase == admitted:
		c.dequeue(node)
		c.startOperation(n, change.Reason)
	}
}

// adoptResult takes in the result of a node's command, in the phases in which Step does.
func (c *Core) adoptResult(op *operation) {
	switch {
	case op.Command == nil || op.Command.Result == nil || op.Object == nodeDeleted || op.Phase == failed || op.Phase == admitted:
	case op.Phase == working:
		c.taskEnded(op)
	default:
		c.hookEnded(op)
	}
}

func (c *Core) adoptCommand(op *operation, sent *events.Command) {
	if op.Command != nil && op.Command.ID == sent.ID {
		op.Command.Command = *sent
		return
	}
	op.Command = &command{Command: *sent, Node: op.Node}
	if c.markSent(op.Command); op.Phase != working {
		op.HooksStarted = op.HooksStarted || op.Phase == cordoned
		return
	}
	n, task := c.State.Nodes[op.Node], events.Task{Kind: sent.Kind, Action: sent.Action}
	c.beginTask(op, n)
	op.Failure, op.OldBoot = nil, cmp.Or(n.Managed.Owner.Rebooted, op.OldBoot)
	switch at := slices.Index(op.Tasks, task); {
	case sent.Kind == events.CommandRollBackKubelet:
		op.Rollback, op.Tasks = true, []events.Task{task}
	case at >= 0:
		op.Tasks = op.Tasks[at:]
	default:
		op.Tasks = append([]events.Task{task}, op.Tasks...)
	}
}

func (c *Core) adoptPhase(op *operation, change *events.NodeChanged) {
	if !inProgress(change.Phase) {
		c.adoptEnd(op, change)
		return
	}
	if change.Phase != op.Phase {
		c.adoptTransition(op, change.Phase, change.Reason)
		c.setPhase(op, change.Phase)
		c.adoptResult(op)
	}
	op.LastChange = *change
	c.noteHostOutput(change.HostOutput)
}

// adoptTransition calls the function with which a node's present phase would have sent it to the recorded one.
func (c *Core) adoptTransition(op *operation, to events.Phase, reason string) {
	timedOut := op.Phase == cordoned && op.Drain.Result != nil && op.Drain.Result.Outcome == events.TimedOut
	switch {
	case to == failed && timedOut:
		c.fail(op, events.TimedOut, reason)
	case to == failed:
		if op.Failure == nil {
			c.fail(op, events.Failed, reason)
		}
	case to == leaving:
		c.adoptExit(op, timedOut, reason)
	case op.Phase == failed:
		c.retry(op, reason)
	case to == admitted:
		op.Failure = nil
		c.startOver(op, reason)
	case to == cordoned:
		op.Cordon = true
	case to == working && op.Phase == verifying:
		c.rollBack(op, reason)
	case to == verifying:
		if op.Tasks, op.Failure = nil, nil; op.Work != workRan {
			c.workEnded(op, c.Now)
		}
	}
}

// adoptExit works out how a node is to leave. In doubt it is queued again.
func (c *Core) adoptExit(op *operation, timedOut bool, reason string) {
	if op.Phase == working {
		op.Command = nil
	}
	switch {
	case op.Phase == drained:
		c.whileDrained(op, nil)
	case op.Phase == recovering && op.Rollback:
		op.leaveRolledBack()
	case op.Phase == failed:
		c.whileFailed(op, nil)
	case c.mustLeave(op):
	case timedOut:
		c.drainTimedOut(op)
	case op.Phase == admitted && op.Verdict != nil && op.Verdict.Allowed:
		c.acceptBlockers(op.Verdict.Findings)
	}
	if op.Exit.Phase == "" {
		op.leave(pending, "", reason)
	}
}

func (c *Core) adoptEnd(op *operation, change *events.NodeChanged) {
	c.Operations = slices.DeleteFunc(c.Operations, func(other *operation) bool { return other == op })
	switch {
	case change.Phase == returned:
		c.nodeDone(op)
	case op.Phase != leaving: // it was deleted, or another rollout has taken it over
		c.GivenUp[op.Node] = events.Partial
	default:
		if change.Outcome != events.Aborted && change.Phase != handedOver && change.Outcome != c.published(op.Exit.Outcome) {
			op.Exit.Outcome = cmp.Or(change.Outcome, op.Exit.Outcome)
		}
		c.recordExit(op, change.Phase)
	}
}

package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

const (
	maxRefusals = 3
	// maxInterruptions keeps work that itself takes the host down from being resumed for ever.
	maxInterruptions = 3
)

// whileWorking runs the node's tasks in turn.
func (c *Core) whileWorking(op *operation, n *cluster.Node) transition {
	for len(op.Tasks) > 0 {
		if op.Command == nil {
			op.Command = c.commandFor(op, op.Tasks[0])
			op.Command.Drained = op.Drains
		}
		if t := c.checkBeforeTask(op, n); t.to != "" {
			return t
		}
		if op.Command.Result == nil {
			return c.runCommand(op, n)
		}
		if t := c.taskEnded(op); t.to != "" {
			return t
		}
	}
	return goTo(verifying, "the work has ended, and is not verified yet")
}

// checkBeforeTask returns the transition to make in place of running the task, if any.
func (c *Core) checkBeforeTask(op *operation, n *cluster.Node) transition {
	switch cmd := op.Command; {
	case cmd.Sent && c.leavesUsersWork(op):
		op.Command = nil
		return goTo(leaving, op.Exit.Reason)
	case cmd.Sent:
	case op.Work != workRan && c.mustLeaveBeforeWork(op, n):
		op.Command = nil
		op.Work.withdraw()
		return goTo(leaving, op.Exit.Reason)
	case op.Drains && (op.Drain.State == drainUndone || !n.Managed.Cordoned):
		op.Work.withdraw()
		return c.drainAgain(op, uncordoned)
	// One more drain settles it, since the pod may be only in a report that trails the drain.
	case op.Drains && op.Work == workRan && op.Redrains == 0 && c.hasPodsToEvict(op):
		op.Redrains++
		return c.drainAgain(op, "someone put a pod on it during the work, so it is drained again")
	default:
		c.beginTask(op, n)
	}
	return transition{}
}

// beginTask runs before the command is sent, so that the annotation records the work first and no crash can lose it.
func (c *Core) beginTask(op *operation, n *cluster.Node) {
	c.noteNetwork(op)
	op.Work = max(op.Work, workRequested)
	if begin := taskKinds[op.Command.Kind].begin; begin != nil {
		begin(op, n)
	}
}

// hasPodsToEvict catches a cordon that was lifted and put back while no orchestrator was watching.
func (c *Core) hasPodsToEvict(op *operation) bool {
	return slices.ContainsFunc(c.State.PodsOn(op.Node), func(p *cluster.Pod) bool {
		return isLive(p) && c.Rules.TreatmentOf(c.State, p, c.Now).Action != eviction.Stay
	})
}

func isLive(p *cluster.Pod) bool { return !cluster.Terminating(p) && !cluster.Finished(p) }

// taskEnded takes in the result of a task's command. With no transition, the node goes on with its list of tasks.
func (c *Core) taskEnded(op *operation) (none transition) {
	cmd, task, status := op.Command, taskKinds[op.Command.Kind], op.Command.Result.Status
	op.Command, op.Redrains = nil, 0
	if task.notDone != nil && status != events.CommandSucceeded && status != events.CommandUnknown {
		task.notDone(op)
	}
	if status == events.CommandRefused {
		op.Work.withdraw()
		if op.Refusals++; op.Refusals < maxRefusals && !op.Rollback {
			return c.startOver(op, "the work did not begin: "+cmd.failure())
		}
		return c.fail(op, events.Failed, cmd.failure())
	}
	op.Work = workRan
	c.workEnded(op, cmd.Result.Finished)
	switch interrupted := status == events.CommandUnknown; {
	case status == events.CommandSucceeded:
		op.Tasks, op.Interruptions = op.Tasks[1:], 0
		return none
	case interrupted && task.resumable && op.DriverResumes:
		if op.Interruptions++; op.Interruptions < maxInterruptions {
			c.publish(op, transition{reason: cmd.failure() + "; it is run again", deadline: op.Deadline})
			return none
		}
	case interrupted && task.observable:
		op.Tasks, op.Interruption = op.Tasks[1:], cmd.failure()
		return none
	case c.rollBack(op, cmd.failure()):
		return none
	}
	return c.fail(op, events.Failed, cmd.failure())
}

func (c *Core) commandFor(op *operation, t events.Task) *command {
	cmd := c.newCommand(op.Node, op.UID, events.Command{Kind: t.Kind, Action: t.Action, Reason: op.LastChange.Reason})
	if fill := taskKinds[t.Kind].fill; fill != nil {
		fill(c, op, &cmd.Command)
	}
	return cmd
}

// runCommand sends the node's command once the annotation names it and this leader's epoch. The agent refuses it otherwise.
func (c *Core) runCommand(op *operation, n *cluster.Node) transition {
	switch cmd, annotated := op.Command, c.own(op, n); {
	case !annotated && !cmd.Sent:
		return c.awaitPatch(op, "the node to be annotated")
	case !annotated && cmd.ResendAt.IsZero():
		return transition{}
	}
	return c.awaitResult(op)
}

func (c *Core) awaitResult(op *operation) transition {
	cmd := op.Command
	if overdue := c.send(cmd); overdue != "" {
		return c.fail(op, events.Failed, overdue)
	}
	if prompt := taskKinds[cmd.Kind].prompt; prompt != nil {
		if reason := prompt(c, op); reason != "" {
			return transition{reason: reason, needsUser: true}
		}
	}
	reason, activity := cmd.progress()
	return transition{reason: reason, activity: activity, deadline: cmd.Deadline, needsUser: !cmd.forAgent()}
}

// hooksLeft returns the list of hooks that the node's phase runs.
func (op *operation) hooksLeft() *[]events.Task {
	if op.Phase == cordoned {
		return &op.BeforeDrain
	}
	return &op.AfterReturn
}

// runHooks runs the phase's hooks in turn, and reports whether all have succeeded.
func (c *Core) runHooks(op *operation, n *cluster.Node) (t transition, done bool) {
	for hooks := op.hooksLeft(); len(*hooks) > 0; {
		if op.Command == nil {
			op.Command = c.commandFor(op, (*hooks)[0])
		}
		switch cmd := op.Command; {
		case c.abandoned(cmd) && c.mustLeave(op): // no result will ever come
			op.Command, *hooks = nil, (*hooks)[1:]
		case cmd.Result == nil:
			return c.runCommand(op, n), false
		case !c.hookEnded(op):
			return c.fail(op, events.Failed, "hook "+cmd.failure()), false
		}
	}
	return t, true
}

// hookEnded takes in the result of a hook's command, and reports whether it succeeded.
func (c *Core) hookEnded(op *operation) bool {
	succeeded := op.Command.Result.Status == events.CommandSucceeded
	if hooks := op.hooksLeft(); succeeded && len(*hooks) > 0 {
		*hooks = (*hooks)[1:]
	}
	op.Command, op.Deadline = nil, c.after(c.Spec.VerifyTimeout)
	return succeeded
}

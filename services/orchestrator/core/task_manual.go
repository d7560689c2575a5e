package core

import "github.com/refit-k8s/refit/events"

// manualTask leaves the drained node to the user, until they release it.
var manualTask = taskKind{
	asWork: true, byHand: true,
	prompt: func(_ *Core, op *operation) string {
		return "it is yours; when the work is done, run refit release " + op.Node
	},
}

// programTask has the CLI that asked for the rollout run a program on the user's machine.
var programTask = taskKind{
	asWork: true, asHook: true,
	prompt: func(c *Core, op *operation) string {
		if !c.abandoned(op.Command) {
			return ""
		}
		next := "refit abort"
		if op.Phase == working && op.Object != nodeDeleted {
			next = "refit release " + op.Node
		}
		return "the refit command that runs the program no longer reports, and may have been killed. " +
			"Make sure that the program has ended, and then run " + next
	},
}

// programSilence is how long the CLI that runs a program may be silent before it is taken to have died.
const programSilence = 3 * events.LocalProgressEvery

func (cmd *command) isRunningProgram() bool {
	return cmd != nil && cmd.Kind == events.CommandLocal && cmd.Sent && cmd.Result == nil
}

// leavesUsersWork reports whether a node whose task is not an agent's leaves the rollout now, with its work unverified.
// It stays while a program is known to run, since only a rollout in progress can refuse to release the node meanwhile.
func (c *Core) leavesUsersWork(op *operation) bool {
	cmd := op.Command
	switch {
	case cmd.forAgent():
		return false
	case cmd.Result != nil:
		return cmd.Kind == events.CommandLocal && cmd.Result.Status != events.CommandRefused && c.mustLeave(op)
	}
	return c.mustLeave(op) && (!cmd.isRunningProgram() || !cmd.Acknowledged || c.abandoned(cmd))
}

// abandoned reports whether the CLI that runs a program has stopped reporting on it.
func (c *Core) abandoned(cmd *command) bool {
	return cmd.isRunningProgram() && c.Due(cmd.LastActive.Add(programSilence))
}

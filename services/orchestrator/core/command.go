package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
)

const (
	// commandLife is how long a command may wait to be started.
	commandLife = 3 * time.Minute
	resendEvery = 10 * time.Second
	// localSilence is how long the CLI that runs a program may go unheard before it is taken to have died.
	localSilence = 3 * events.LocalProgressEvery
)

// command is one piece of work that is out, or about to be.
type command struct {
	events.Command
	Node         string
	Sent         bool
	Acknowledged bool
	Resend       time.Time
	Deadline     time.Time
	// Heard is when the command was last sent, or reported on.
	Heard time.Time
	// Waiting is what the agent last said that the work is waiting for.
	Waiting string
	Result  *events.CommandResult
}

func (c *Core) newCommand(node, uid string, what events.Command) *command {
	what.ID, what.Log, what.Epoch, what.NodeUID = c.NewID(), c.Log, c.Epoch, uid
	return &command{Command: what, Node: node}
}

func (c *Core) commands() []*command {
	all := slices.Clone(c.Staging.Running)
	for _, v := range c.Operations {
		if v.Command != nil {
			all = append(all, v.Command)
		}
	}
	return all
}

func (c *Core) commandOf(node, id string) *command {
	if v := c.operationOf(node); v != nil && v.Command != nil && v.Command.ID == id {
		return v.Command
	}
	if at := slices.IndexFunc(c.Staging.Running, func(cmd *command) bool { return cmd.Node == node && cmd.ID == id }); at >= 0 {
		return c.Staging.Running[at]
	}
	return nil
}

// renew has the command sent again, under the same id, so that it still has at most one effect.
func (cmd *command) renew(epoch uint64) {
	if cmd.Result == nil && cmd.Kind.ForAgent() {
		cmd.Epoch, cmd.Acknowledged, cmd.Resend, cmd.Deadline = epoch, false, time.Time{}, time.Time{}
	}
}

// settle keeps the first result. A refusal of an earlier leader's copy says nothing about this one's,
// except that the acknowledgement may have been of that copy too. So this one is sent again.
func (cmd *command) settle(r *events.CommandResult) {
	switch {
	case !cmd.Sent || cmd.Result != nil:
	case r.Status != events.CommandRefused || r.Epoch >= cmd.Epoch:
		cmd.Result = r
	case cmd.Acknowledged && cmd.Kind.ForAgent():
		cmd.Acknowledged, cmd.Resend = false, time.Time{}
	}
}

// drive sends a command until it is acknowledged. It returns why it is overdue, if it is.
func (c *Core) drive(cmd *command) (trouble string) {
	if cmd.Result != nil {
		return ""
	}
	if cmd.Deadline.IsZero() && cmd.Kind.ForAgent() {
		cmd.Deadline = c.after(c.Spec.WorkTimeout)
	}
	if cmd.Resend.IsZero() {
		cmd.Expires, cmd.WaitUntil = c.Now.Add(commandLife), cmd.Deadline
	}
	switch silent := !cmd.Acknowledged && cmd.Kind != events.CommandManual; {
	case silent && c.Due(cmd.Expires):
		return fmt.Sprintf("nothing has acknowledged %s in %s", cmd.what(), commandLife)
	case c.Due(cmd.Deadline) && cmd.Waiting != "":
		return fmt.Sprintf("%s has not ended in %s: it is waiting for %s", cmd.what(), time.Duration(c.Spec.WorkTimeout), cmd.Waiting)
	case c.Due(cmd.Deadline):
		return fmt.Sprintf("%s has not ended in %s", cmd.what(), time.Duration(c.Spec.WorkTimeout))
	case cmd.Resend.IsZero(), silent && cmd.Kind.ForAgent() && c.Due(cmd.Resend):
		cmd.Sent, cmd.Heard, cmd.Resend = true, c.Now, c.Now.Add(resendEvery)
		c.Due(cmd.Resend)
		c.Emit(cmd.Node, new(cmd.Command))
	}
	return ""
}

// runsLocally reports whether the command is a program on the user's machine that has no result yet.
func (cmd *command) runsLocally() bool {
	return cmd != nil && cmd.Kind == events.CommandLocal && cmd.Sent && cmd.Result == nil
}

// abandoned reports whether the CLI that runs a program has stopped reporting on it.
func (c *Core) abandoned(cmd *command) bool {
	return cmd.runsLocally() && c.Due(cmd.Heard.Add(localSilence))
}

func (cmd *command) what() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s", cmd.Kind, cmp.Or(cmd.Version, cmd.Action)))
}

// activity says what a command that is out is doing.
func (cmd *command) activity() string {
	if cmd.Waiting != "" {
		return "waiting for " + cmd.Waiting
	}
	return "running " + cmd.what()
}

func (cmd *command) failure() string {
	text := fmt.Sprintf("%s: %s", cmd.what(), cmp.Or(cmd.Result.Reason, string(cmd.Result.Status)))
	if lines := strings.Split(strings.TrimSpace(cmd.Result.Output), "\n"); lines[0] != "" && !strings.Contains(text, lines[len(lines)-1]) {
		text += fmt.Sprintf(" (%.300q)", lines[len(lines)-1])
	}
	return text
}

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
	// commandTTL is how long a command may wait to be started.
	commandTTL  = 3 * time.Minute
	resendEvery = 10 * time.Second
)

// command is a command for a node, from just before it is sent until its result is taken in.
type command struct {
	events.Command
	Node               string
	Sent, Acknowledged bool
	// ResendAt is when to send it again if it is not acknowledged. Zero means at once, with a new expiry.
	ResendAt time.Time
	Deadline time.Time
	// LastActive is when the command was last sent, or reported on.
	LastActive time.Time
	// WaitingFor is what the agent last said that the work is waiting for.
	WaitingFor string
	Result     *events.CommandResult
}

func (c *Core) newCommand(node, uid string, what events.Command) *command {
	what.ID, what.Log, what.Epoch, what.NodeUID = c.NewID(), c.Log, c.Epoch, uid
	return &command{Command: what, Node: node}
}

func (c *Core) commandOf(node, id string) *command {
	if op := c.operationOf(node); op != nil && op.Command != nil && op.Command.ID == id {
		return op.Command
	}
	return find(c.Staging.Running, func(cmd *command) bool { return cmd.Node == node && cmd.ID == id })
}

// forAgent reports whether there is a command, and the node's agent runs it.
func (cmd *command) forAgent() bool { return cmd != nil && cmd.Kind.ForAgent() }

// renew has an agent's unfinished command, if there is one, sent again. It keeps its id, so it still has at most one effect.
func (cmd *command) renew(epoch uint64) {
	if cmd.forAgent() && cmd.Result == nil {
		cmd.Epoch, cmd.Acknowledged, cmd.ResendAt, cmd.Deadline = epoch, false, time.Time{}, time.Time{}
	}
}

// setResult keeps the first result. The refusal of an earlier leader's copy is not a result of this leader's,
// and the acknowledgement may have been of that copy too, so the command is then sent again.
func (cmd *command) setResult(r *events.CommandResult) {
	switch {
	case !cmd.Sent || cmd.Result != nil:
	case r.Status != events.CommandRefused || r.Epoch >= cmd.Epoch:
		cmd.Result = r
	case cmd.Acknowledged && cmd.forAgent():
		cmd.Acknowledged, cmd.ResendAt = false, time.Time{}
	}
}

// send sends a command that has no result, again and again until it is acknowledged. It returns why the command is overdue, if it is.
func (c *Core) send(cmd *command) (overdue string) {
	if cmd.Deadline.IsZero() && cmd.forAgent() {
		cmd.Deadline = c.after(c.Spec.WorkTimeout)
	}
	if cmd.ResendAt.IsZero() {
		cmd.Expires, cmd.WaitUntil = c.Now.Add(commandTTL), cmd.Deadline
	}
	switch silent := !cmd.Acknowledged && !taskKinds[cmd.Kind].byHand; {
	case silent && c.Due(cmd.Expires):
		return fmt.Sprintf("nothing has acknowledged %s in %s", cmd.what(), commandTTL)
	case c.Due(cmd.Deadline):
		if overdue = fmt.Sprintf("%s has not ended in %s", cmd.what(), time.Duration(c.Spec.WorkTimeout)); cmd.WaitingFor != "" {
			overdue += ": it is waiting for " + cmd.WaitingFor
			c.noteHostOutput(cmd.WaitingFor)
		}
	case cmd.ResendAt.IsZero(), silent && cmd.forAgent() && c.Due(cmd.ResendAt):
		c.markSent(cmd)
		c.Emit(cmd.Node, new(cmd.Command))
	}
	return overdue
}

func (c *Core) markSent(cmd *command) {
	cmd.Sent, cmd.LastActive, cmd.ResendAt = true, c.Now, c.Now.Add(resendEvery)
	c.Due(cmd.ResendAt) // sets the timer
}

func (cmd *command) what() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s", cmd.Kind, cmp.Or(cmd.Version, cmd.Action)))
}

func (cmd *command) progress() (string, events.Activity) {
	if cmd.WaitingFor != "" {
		return "waiting for " + cmd.WaitingFor, events.ActivityWaiting
	}
	return "running " + cmd.what(), events.ActivityRunning
}

// failure describes a result that is no success, with the last line of the program's output.
func (cmd *command) failure() string {
	text := fmt.Sprintf("%s: %s", cmd.what(), cmp.Or(cmd.Result.Reason, string(cmd.Result.Status)))
	if lines := strings.Split(strings.TrimSpace(cmd.Result.Output), "\n"); !strings.Contains(text, lines[len(lines)-1]) {
		text += fmt.Sprintf(" (%.300q)", lines[len(lines)-1])
	}
	return text
}

func (c *Core) noteHostOutput(text string) {
	if text != "" && !slices.Contains(c.HostOutputs, text) {
		c.HostOutputs = append(c.HostOutputs, text)
	}
}

// hostOutputIn returns the end of a reason, from where it first quotes a host, or "".
func (c *Core) hostOutputIn(reason string) string {
	start := len(reason)
	for _, text := range c.HostOutputs {
		if at := strings.Index(reason, text); at >= 0 {
			start = min(start, at)
		}
	}
	return reason[start:]
}

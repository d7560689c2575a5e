package rollout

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
)

// command is one piece of work that is out, or about to be.
type command struct {
	events.Command
	node         string
	sent         bool
	acknowledged bool
	resend       time.Time
	deadline     time.Time
	result       *events.CommandResult
}

func (c *Core) newCommand(node, uid string, what events.Command) *command {
	what.ID, what.Log, what.Epoch, what.NodeUID = c.NewID(), c.Log, c.Epoch, uid
	return &command{Command: what, node: node}
}

func (c *Core) commands() []*command {
	all := slices.Clone(c.staging.running)
	for _, v := range c.visits {
		if v.command != nil {
			all = append(all, v.command)
		}
	}
	return all
}

func (c *Core) commandOf(node, id string) *command {
	if v := c.visitOf(node); v != nil && v.command != nil && v.command.ID == id {
		return v.command
	}
	if at := slices.IndexFunc(c.staging.running, func(cmd *command) bool { return cmd.node == node && cmd.ID == id }); at >= 0 {
		return c.staging.running[at]
	}
	return nil
}

// renew has the command sent again, under the same id, so that it still has at most one effect.
func (cmd *command) renew(epoch uint64) {
	if cmd.result == nil && cmd.Kind.ForAgent() {
		cmd.Epoch, cmd.acknowledged, cmd.resend, cmd.deadline = epoch, false, time.Time{}, time.Time{}
	}
}

// settle keeps the first result. A refusal of an earlier leader's copy says nothing about this one's.
func (cmd *command) settle(r *events.CommandResult) {
	if cmd.sent && cmd.result == nil && (r.Status != events.CommandRefused || r.Epoch >= cmd.Epoch) {
		cmd.result = r
	}
}

// drive sends a command until it is acknowledged. It returns why it is overdue, if it is.
func (c *Core) drive(cmd *command) (trouble string) {
	if cmd.result != nil {
		return ""
	}
	if cmd.deadline.IsZero() && cmd.Kind.ForAgent() {
		cmd.deadline = c.after(c.Spec.WorkTimeout)
	}
	if cmd.resend.IsZero() {
		cmd.Expires = c.Now.Add(commandLife)
	}
	switch silent := !cmd.acknowledged && cmd.Kind != events.CommandManual; {
	case silent && c.Due(cmd.Expires):
		return fmt.Sprintf("nothing has acknowledged %s in %s", cmd.what(), commandLife)
	case c.Due(cmd.deadline):
		return fmt.Sprintf("%s has not ended in %s", cmd.what(), time.Duration(c.Spec.WorkTimeout))
	case cmd.resend.IsZero(), silent && cmd.Kind.ForAgent() && c.Due(cmd.resend):
		cmd.sent, cmd.resend = true, c.Now.Add(resendEvery)
		c.Due(cmd.resend)
		c.Emit(cmd.node, new(cmd.Command))
	}
	return ""
}

func (cmd *command) what() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s", cmd.Kind, cmp.Or(cmd.Version, cmd.Action)))
}

func (cmd *command) failure() string {
	text := fmt.Sprintf("%s: %s", cmd.what(), cmp.Or(cmd.result.Reason, string(cmd.result.Status)))
	if lines := strings.Split(strings.TrimSpace(cmd.result.Output), "\n"); lines[0] != "" && !strings.Contains(text, lines[len(lines)-1]) {
		text += fmt.Sprintf(" (%.300q)", lines[len(lines)-1])
	}
	return text
}

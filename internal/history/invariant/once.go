package invariant

import (
	"cmp"
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
)

// startLag is how long after its check of the expiry an agent may take to reach the host.
const startLag = 2 * time.Second

type command struct {
	Began
	result *Ended
}

// judgeCommand reports whether the command is new.
func (c *checker) judgeCommand(f Began) (first bool) {
	var wrong string
	earlier := c.commands[f.Command.ID]
	if earlier == nil {
		c.commands[f.Command.ID], wrong = &command{Began: f}, c.unfenced(f)
	} else {
		wrong = c.repeats(earlier, f)
	}
	if wrong = cmp.Or(wrong, c.stale(f)); wrong != "" {
		wrong = fmt.Sprintf("command %s (%s) %s", f.Command.ID, f.Command.Kind, wrong)
	}
	c.judge(AtMostOnce, f.Node, wrong)
	return earlier == nil
}

func (c *checker) unfenced(f Began) string {
	// Local and manual commands reach no host, so the cluster cannot show when they start.
	exempt := f.Command.Kind == events.CommandStage || (c.source == FromCluster && !f.Command.Kind.ForAgent())
	if n := c.state.Nodes[f.Node]; n != nil && !exempt && n.Managed.Owner.Command != f.Command.ID {
		return "began while the node's ownership annotation did not name it"
	}
	return ""
}

// repeats allows a command to be sent again unchanged, but not to run again.
func (c *checker) repeats(earlier *command, f Began) string {
	switch a, b := earlier.Command, f.Command; {
	case c.source == FromCluster:
		return "ran twice"
	case earlier.Node != f.Node || a.Kind != b.Kind || a.Version != b.Version || a.Action != b.Action:
		return "has the id of another command"
	case earlier.result != nil:
		return "was sent again after its result"
	}
	return ""
}

func (c *checker) stale(f Began) string {
	switch expires := f.Command.Expires; {
	case !expires.IsZero() && c.now.After(expires) && !c.tooRecent(expires, startLag):
		return "began after it had expired"
	case f.Command.Kind.ForAgent() && f.Command.Epoch < f.Leader:
		return fmt.Sprintf("is of epoch %d, whose leader was deposed by that of epoch %d", f.Command.Epoch, f.Leader)
	}
	return ""
}

// judgeResult reports whether the result is the command's first.
func (c *checker) judgeResult(f Ended) (first bool) {
	cmd := c.commands[f.Command]
	if cmd == nil {
		return false
	}
	if cmd.result == nil {
		cmd.result = &f
		return true
	}
	wrong := ""
	if f.Status == events.CommandSucceeded && cmd.result.Status == events.CommandSucceeded && !f.Finished.Equal(cmd.result.Finished) {
		wrong = fmt.Sprintf("command %s (%s) succeeded at two different times", f.Command, cmd.Command.Kind)
	}
	c.judge(AtMostOnce, f.Node, wrong)
	return false
}

package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// stageWindow is how many nodes download at once.
const stageWindow = 64

type staged struct{ Node, UID, Version string }

// staging gets every version onto every node that will need it, before any node is disrupted.
type staging struct {
	Todo    []staged
	Running []*command
	Done    decision.Table[staged, bool]
	// Expired counts the downloads that expired in an agent's queue.
	Expired decision.Table[staged, int]
}

func (c *Core) planStaging(steps []events.Step) {
	c.Staging.Todo = nil
	listed := map[staged]bool{}
	for _, step := range steps {
		confirmed, _ := c.split(step)
		for _, node := range confirmed {
			item, d := staged{node, c.State.Nodes[node].UID, step.Version}, c.State.DriverOf(node)
			if d != nil && slices.Contains(d.Commands, events.CommandStage) && !c.Staging.Done[item] && !listed[item] {
				c.Staging.Todo, listed[item] = append(c.Staging.Todo, item), true
			}
		}
	}
}

// stage drives the downloads, and reports whether any is outstanding.
func (c *Core) stage() (wait events.RolloutWaiting, busy bool) {
	s := &c.Staging
	s.Running = slices.DeleteFunc(s.Running, c.staged)
	c.startDownloads()
	if len(s.Running) == 0 || c.Pause != nil || c.Ending != nil {
		return wait, false
	}
	if at := slices.IndexFunc(s.Running, func(cmd *command) bool { return cmd.Waiting != "" }); at >= 0 {
		cmd := s.Running[at]
		return events.RolloutWaiting{Reason: "Staging", Message: cmd.Node + " is " + cmd.activity(), Deadline: cmd.Deadline}, true
	}
	return events.RolloutWaiting{Reason: "Staging", Message: "every node downloads its versions before any is disrupted"}, true
}

// startDownloads gives a node one download at a time. Its agent runs one command at a time, and a second could expire behind the first.
func (c *Core) startDownloads() {
	s := &c.Staging
	if len(s.Todo) == 0 || len(s.Running) >= stageWindow {
		return
	}
	downloading := map[string]bool{}
	for _, cmd := range s.Running {
		downloading[cmd.Node] = true
	}
	for at := 0; at < len(s.Todo) && len(s.Running) < stageWindow && c.Pause == nil && c.Ending == nil; {
		item := s.Todo[at]
		if n := c.State.Nodes[item.Node]; downloading[item.Node] || (n != nil && c.PausedPool(c.State, n) != "") {
			at++
			continue
		}
		s.Todo = slices.Delete(s.Todo, at, at+1)
		cmd := c.newCommand(item.Node, item.UID, events.Command{
			Kind: events.CommandStage, Version: item.Version, Reason: "every node is staged before any is disrupted",
		})
		if !c.staged(cmd) {
			s.Running, downloading[item.Node] = append(s.Running, cmd), true
		}
	}
}

// staged sends a download on, and reports whether it is over.
func (c *Core) staged(cmd *command) bool {
	item := staged{cmd.Node, cmd.NodeUID, cmd.Version}
	if n := c.State.Nodes[cmd.Node]; n == nil || n.UID != cmd.NodeUID || c.Left[cmd.Node] != "" {
		return true
	}
	trouble := c.drive(cmd)
	switch {
	case trouble == "" && cmd.Result == nil:
		return false
	case trouble == "" && cmd.Result.Status == events.CommandSucceeded:
		c.Staging.Done[item] = true
		c.Emit(cmd.Node, &events.NodeChanged{Phase: events.PhaseStaged, Version: cmd.Version, Reason: cmd.Version + " is on the node, and not installed"})
		return true
	// A download changes nothing, so one that was interrupted can simply be done again.
	case trouble == "" && cmd.Result.Status == events.CommandUnknown:
		c.Staging.Todo = append(c.Staging.Todo, item)
		return true
	// It waited behind other work on that host, such as a download of a rollout that was aborted.
	case trouble == "" && cmd.Result.Status == events.CommandRefused && c.Now.After(cmd.Expires) && c.Staging.Expired[item] < maxRefusals:
		c.Staging.Expired[item]++
		c.Staging.Todo = append(c.Staging.Todo, item)
		return true
	case trouble == "":
		trouble = cmd.failure()
	}
	c.Staging.Todo = append(c.Staging.Todo, item)
	if reason := "staging " + cmd.Version + " on " + cmd.Node + ": " + trouble; c.Course.Disrupted {
		c.setPause(reason, events.Failed)
	} else {
		c.end(events.Failed, reason+"; nothing was cordoned")
	}
	return true
}

package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const (
	// maxDownloads is how many nodes download at once.
	maxDownloads = 64
	// namedDownloads is how many of them a wait names.
	namedDownloads = 3
)

type download struct{ Node, UID, Version string }

// staging gets every version onto every node that will need it, before any node is disrupted.
type staging struct {
	Todo    []download
	Running []*command
	Done    decision.Table[download, bool]
	// Expired counts how often each download has expired in its agent's queue.
	Expired decision.Table[download, int]
}

func (c *Core) planStaging(steps []events.Step) {
	c.Staging.Todo = nil
	listed := map[download]bool{}
	for _, step := range steps {
		confirmed, _ := c.splitConfirmed(step)
		for _, node := range confirmed {
			item, d := download{node, c.State.Nodes[node].UID, step.Version}, c.State.DriverOf(node)
			if d != nil && slices.Contains(d.Commands, events.CommandStage) && !c.Staging.Done[item] && !listed[item] {
				c.Staging.Todo, listed[item] = append(c.Staging.Todo, item), true
			}
		}
	}
}

// stage advances the downloads, and returns a wait while any is running.
func (c *Core) stage() (wait events.RolloutWaiting) {
	s := &c.Staging
	s.Running = slices.DeleteFunc(s.Running, c.advanceDownload)
	if c.startDownloads(); len(s.Running) == 0 || c.Pause != nil || c.Ending != nil {
		return wait
	}
	if cmd := find(s.Running, func(cmd *command) bool { return cmd.WaitingFor != "" }); cmd != nil {
		doing, _ := cmd.progress()
		return events.RolloutWaiting{Reason: "Staging", Message: cmd.Node + " is " + doing, Deadline: cmd.Deadline}
	}
	message := "every node downloads its versions before any is disrupted"
	if len(s.Running) <= namedDownloads { // naming more would log a new wait for each node of a large cluster
		var nodes []string
		for _, cmd := range s.Running {
			nodes = append(nodes, cmd.Node)
		}
		slices.Sort(nodes)
		message += ": now " + prose.List(nodes)
	}
	return waitFor("Staging", "%s", message)
}

// startDownloads gives a node one download at a time. Its agent runs one command at a time, so a second could expire behind the first.
func (c *Core) startDownloads() {
	s, downloading := &c.Staging, map[string]bool{}
	for _, cmd := range s.Running {
		downloading[cmd.Node] = true
	}
	for at := 0; at < len(s.Todo) && len(s.Running) < maxDownloads && c.Pause == nil && c.Ending == nil; {
		item := s.Todo[at]
		if n := c.State.Nodes[item.Node]; downloading[item.Node] || (n != nil && c.PausedPool(c.State, n) != "") {
			at++
			continue
		}
		s.Todo = slices.Delete(s.Todo, at, at+1)
		cmd := c.newCommand(item.Node, item.UID, events.Command{
			Kind: events.CommandStage, Version: item.Version, Reason: "every node is staged before any is disrupted",
		})
		if !c.advanceDownload(cmd) {
			s.Running, downloading[item.Node] = append(s.Running, cmd), true
		}
	}
}

// advanceDownload sends a download's command or takes in its result, and reports whether the command is over.
func (c *Core) advanceDownload(cmd *command) (over bool) {
	item, problem := download{cmd.Node, cmd.NodeUID, cmd.Version}, ""
	switch n := c.State.Nodes[cmd.Node]; {
	case n == nil || n.UID != cmd.NodeUID || c.GivenUp[cmd.Node] != "":
		return true
	case cmd.Result == nil:
		if problem = c.send(cmd); problem == "" {
			return false
		}
	case cmd.Result.Status == events.CommandSucceeded:
		c.Staging.Done[item] = true
		reason := cmd.Version + " is on the node, and not installed"
		c.Emit(cmd.Node, &events.NodeChanged{Phase: events.PhaseStaged, Version: cmd.Version, Reason: reason})
		return true
	// A download changes nothing, so one that was interrupted is simply done again.
	case cmd.Result.Status == events.CommandUnknown:
	// So is one that expired behind other work on the host, such as a download of a rollout that was aborted.
	case cmd.Result.Status == events.CommandRefused && c.Now.After(cmd.Expires) && c.Staging.Expired[item] < maxRefusals:
		c.Staging.Expired[item]++
	default:
		problem = cmd.failure()
	}
	c.Staging.Todo = append(c.Staging.Todo, item)
	switch reason := "staging " + cmd.Version + " on " + cmd.Node + ": " + problem; {
	case problem == "":
	case c.Progress.Disrupted:
		c.pauseFor(cmd.Node, events.Failed, reason)
	default:
		c.end(events.Failed, reason+"; nothing was cordoned")
	}
	return true
}

package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
)

// drainKind cordons and drains each selected node, and leaves it cordoned, as kubectl drain does. Drains started in parallel take turns.
var drainKind = kind{
	drains:    true,
	planner:   oneStep{},
	queues:    true,
	validate:  requireSelection,
	succeeded: func(*ParsedSpec) string { return "the nodes are drained, and stay cordoned" },
}

// watchDrained withdraws the success of a drained node that can take pods again before the rollout has ended.
func (c *Core) watchDrained() {
	var undone []string
	for node, uid := range c.Progress.Drained {
		if n := c.State.Nodes[node]; n != nil && (n.UID != uid || !n.Managed.Cordoned) {
			undone = append(undone, node)
		}
	}
	slices.Sort(undone)
	for _, node := range undone {
		c.giveUp(node, "someone uncordoned it after its drain, or it has registered again")
		if c.Ending != nil && c.Ending.Outcome == events.Succeeded {
			c.Ending = nil
		}
	}
}

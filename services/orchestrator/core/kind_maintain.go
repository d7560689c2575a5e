package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
)

// maintainKind drains each selected node, runs the spec's tasks on it, verifies it and uncordons it.
var maintainKind = kind{
	drains: true, works: true, uncordons: true,
	planner: oneStep{},
	validate: func(ps *ParsedSpec) error {
		if len(ps.Spec.Work) == 0 {
			return errors.New("there is no work to do: give --action, --reboot, --manual, or a command after --")
		}
		return requireSelection(ps)
	},
	refuse:    refuseMaintenance,
	succeeded: func(*ParsedSpec) string { return "the nodes are verified" },
}

// refuseMaintenance refuses a request whose nodes are all paused, or that repeats what an open rollout has yet to do.
func refuseMaintenance(c *Core, ps *ParsedSpec, nodes []string) (events.Outcome, string) {
	unpaused := filter(nodes, func(node string) bool { return PausedPool(c.State, c.State.Nodes[node]) == "" })
	if len(unpaused) == 0 {
		return events.Refused, poolIsPaused(prose.List(nodes), PausedPool(c.State, c.State.Nodes[nodes[0]]))
	}
	twin, repeated := "", map[string]bool{}
	for _, p := range c.peers() {
		queued := setOf(p.Queue)
		for _, node := range unpaused {
			if queued[node] && slices.Equal(p.Work, ps.Spec.Work) {
				twin, repeated[node] = p.ID, true
			}
		}
	}
	// A request for pending reboots checks each node at its turn, so it is a repeat only if it adds no node.
	if twin == "" || (ps.Spec.IfRebootPending && len(repeated) < len(unpaused)) {
		return "", ""
	}
	list := prose.List(slices.Sorted(maps.Keys(repeated)))
	return events.Refused, fmt.Sprintf("rollout %s is already waiting to do the same on %s: see refit status %[1]s", twin, list)
}

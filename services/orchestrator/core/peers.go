package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// Peer describes the rollout to the others that are open.
func (c *Core) Peer() *cluster.Peer {
	if c.Order == nil || c.Finished {
		return nil
	}
	p := &cluster.Peer{ID: c.Rollout, Kind: c.Spec.Kind, Idle: c.Said.Idle, Moving: c.moving()}
	for _, v := range c.Operations {
		p.Nodes = append(p.Nodes, v.Node)
	}
	// The user's own programs all look alike here, so only the agents' work can be told to be a duplicate.
	if p.Idle && len(c.Spec.Work) > 0 && !slices.ContainsFunc(c.Spec.Work, func(t events.Task) bool { return !t.Kind.ForAgent() }) {
		p.Work, p.Queue = c.Spec.Work, slices.Clone(c.Queue)
		if c.Course.Only != nil {
			p.Queue = c.Course.Only.Nodes
		}
	}
	return p
}

func (c *Core) isPeer(rollout string) bool {
	return rollout != c.Rollout && c.State.Peers[rollout] != nil
}

// holder returns the other open rollout that has a node in progress, or "". One that has handed a node over to the user has not.
func (c *Core) holder(n *cluster.Node) (id string) {
	if mark := n.Managed.Owner; c.isPeer(mark.Rollout) && !mark.HandedOver {
		return mark.Rollout
	}
	for _, p := range c.State.Peers {
		if p.ID != c.Rollout && slices.Contains(p.Nodes, n.Name) {
			id = max(id, p.ID)
		}
	}
	return id
}

// duplicate says why a maintenance would repeat what open rollouts have yet to do, if it would.
// One for pending reboots asks again at each node's turn, so it is refused only if it adds no node.
func (c *Core) duplicate(o *Order, nodes []string) string {
	var twin string
	var repeated []string
	for _, id := range slices.Sorted(maps.Keys(c.State.Peers)) {
		if p := c.State.Peers[id]; id != c.Rollout && len(p.Work) > 0 && slices.Equal(p.Work, o.Spec.Work) {
			queued := setOf(p.Queue)
			for _, node := range nodes {
				if queued[node] {
					twin, repeated = id, append(repeated, node)
				}
			}
		}
	}
	slices.Sort(repeated)
	if repeated = slices.Compact(repeated); twin == "" || (o.Spec.IfRebootPending && len(repeated) < len(nodes)) {
		return ""
	}
	return fmt.Sprintf("rollout %s is already waiting to do the same on %s: see refit status %[1]s", twin, skew.List(repeated))
}

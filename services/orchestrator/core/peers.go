package core

import (
	"cmp"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Peer describes the rollout to the other open rollouts. It is nil before the start and after the end.
func (c *Core) Peer() *cluster.Peer {
	if c.ParsedSpec == nil || c.Finished {
		return nil
	}
	p := &cluster.Peer{ID: c.Rollout, Kind: c.Spec.Kind, Idle: c.LastWait.Idle, Moving: c.anyActive()}
	for _, op := range c.Operations {
		p.Nodes = append(p.Nodes, op.Node)
	}
	// A spec does not say which program the user runs, so only agents' work can be recognized as a repeat.
	if p.Idle && len(c.Spec.Work) > 0 && allForAgents(c.Spec.Work) {
		p.Work, p.Queue = c.Spec.Work, slices.Clone(c.Queue)
		if c.Progress.OnlyStep != nil {
			p.Queue = c.Progress.OnlyStep.Nodes
		}
	}
	return p
}

// peers returns the other open rollouts, in the order of their ids.
func (c *Core) peers() []*cluster.Peer {
	all := slices.SortedFunc(maps.Values(c.State.Peers), func(a, b *cluster.Peer) int { return cmp.Compare(a.ID, b.ID) })
	return filter(all, func(p *cluster.Peer) bool { return p.ID != c.Rollout })
}

func (c *Core) isPeer(rollout string) bool {
	return rollout != c.Rollout && c.State.Peers[rollout] != nil
}

// otherOwner returns the other open rollout that has a node in progress, or "". A node that was handed over to the user has none.
func (c *Core) otherOwner(n *cluster.Node) (id string) {
	if owner := n.Managed.Owner; c.isPeer(owner.Rollout) && !owner.HandedOver {
		return owner.Rollout
	}
	for _, p := range c.State.Peers {
		if p.ID != c.Rollout && slices.Contains(p.Nodes, n.Name) {
			id = max(id, p.ID)
		}
	}
	return id
}

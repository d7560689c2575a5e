package engine

import (
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// podPages tracks which pages of a node's pod status have arrived.
type podPages struct {
	nodeUID string
	count   int
	seen    map[int]bool
}

// applyItem applies an item to the live cache, and returns the changes that made a difference.
func (e *Engine) applyItem(item Item) []cluster.Change {
	if item.Status != nil {
		return e.apply(e.changesOf(*item.Status))
	}
	return e.apply(item.Changes)
}

// refresh applies the Node that a write has returned. A watch can be many seconds behind after an API server restarts,
// and the next rollout must not start from an older Node than the last one ended with.
func (e *Engine) refresh(item Item) {
	if o := item.Outcome; o != nil && o.Fresh != nil && o.Fresh.Node != nil && e.live.Refresh(*o.Fresh) {
		e.broadcast([]cluster.Change{*o.Fresh}, e.find(item.Rollout))
	}
}

// apply applies changes to the live cache, and returns those that made a difference.
func (e *Engine) apply(changes []cluster.Change) (applied []cluster.Change) {
	for _, change := range changes {
		if !e.live.Apply(change) {
			continue
		}
		applied = append(applied, change)
		if change.Node != nil && change.Gone {
			applied = append(applied, e.apply(e.forgetNode(change.Node.Name, change.Node.UID))...)
		}
	}
	return applied
}

func (e *Engine) broadcast(changes []cluster.Change, except *stateMachine) {
	for _, m := range e.machines {
		if m != except && m.synced {
			m.pending.Changes = append(m.pending.Changes, changes...)
		}
	}
}

// changesOf returns what a status event says about the cluster.
func (e *Engine) changesOf(status events.Event) []cluster.Change {
	switch data := status.Data.(type) {
	case *events.KubeletStatus:
		return []cluster.Change{{Report: &cluster.Report{Node: status.Node, KubeletStatus: *data}}}
	case *events.Pool:
		return []cluster.Change{{Pool: data}}
	case *events.ClusterStatus:
		// A leader that was frozen may publish an old one late.
		if data.Revision < e.live.Status.Revision {
			return nil
		}
		// The skew service, which alone has a standing core, asks the API servers itself. The others learn their versions from it.
		if e.Standing {
			return []cluster.Change{{Status: data}}
		}
		return []cluster.Change{{Status: data}, {APIServers: &cluster.APIServers{Instances: data.APIServers}}}
	case *events.PodStatus:
		return e.podPageChanges(status.Node, data)
	}
	return nil
}

func (e *Engine) podPageChanges(node string, page *events.PodStatus) (changes []cluster.Change) {
	known := e.pages[node]
	if known == nil || known.count != page.Pages || known.nodeUID != page.NodeUID {
		known = &podPages{nodeUID: page.NodeUID, count: page.Pages, seen: map[int]bool{}}
		e.pages[node] = known
	}
	listed := make(map[string]bool, len(page.Pods))
	for _, p := range page.Pods {
		p.Node, listed[p.UID] = node, true // a node may report only its own pods
		changes = append(changes, cluster.Change{Pod: &p})
	}
	for _, p := range e.live.PodsOn(node) {
		if !listed[p.UID] && events.PodPage(p.UID, page.Pages) == page.Page {
			changes = append(changes, cluster.Change{Pod: p, Gone: true})
		}
	}
	if known.seen[page.Page] = true; len(known.seen) == known.count {
		changes = append(changes, cluster.Change{Listing: &cluster.Listing{Node: node}})
	}
	return changes
}

// forgetNode returns the changes that remove a deleted node's status and pods. It compares UIDs,
// because a new node with the same name may report before the watch delivers the old one's deletion.
func (e *Engine) forgetNode(node, uid string) (changes []cluster.Change) {
	if r := e.live.Reports[node]; r != nil && r.NodeUID == uid {
		changes = append(changes, cluster.Change{Report: &cluster.Report{Node: node}, Gone: true})
	}
	if known := e.pages[node]; known == nil || (known.nodeUID != uid && known.nodeUID != "") {
		return changes
	}
	delete(e.pages, node)
	for _, p := range e.live.PodsOn(node) {
		changes = append(changes, cluster.Change{Pod: p, Gone: true})
	}
	return append(changes, cluster.Change{Listing: &cluster.Listing{Node: node}, Gone: true})
}

package engine

import (
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// podPages are what a node has reported of its pods.
type podPages struct {
	nodeUID string
	count   int
	seen    map[int]bool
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
		// The service that writes this asks the API servers itself. The others take its word.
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
		p.Node, listed[p.UID] = node, true // a node speaks only of its own pods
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

// forgetNode returns the changes that clear away what was reported of a node that no longer exists.
// A new node of its name may have reported before the watch has told of the old one's end.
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

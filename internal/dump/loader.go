package dump

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// loader gathers the objects of all files into one state.
type loader struct {
	state      *cluster.State
	origins    map[string]origin           // by node
	components map[string]events.Component // by pod
	seen       map[string]bool             // by kind
	openShift  bool
}

type origin struct {
	file string
	row  bool
}

func (l *loader) add(file string, objects []object) error {
	for _, o := range objects {
		l.seen[o.kind], l.openShift = true, l.openShift || o.openShift
		if o.change.Node != nil {
			if err := l.addNode(o.change.Node, origin{file, o.row}); err != nil {
				return err
			}
			continue
		}
		l.state.Apply(o.change)
		if o.component != nil {
			l.components[o.change.Pod.UID] = *o.component
		}
	}
	return nil
}

// addNode takes a node twice only if both agree. A table's row is compared only in its columns, and the full object wins.
func (l *loader) addNode(n *cluster.Node, from origin) error {
	if old := l.state.Nodes[n.Name]; old != nil {
		first := l.origins[n.Name]
		if !sameNode(*old, *n, first.row || from.row) {
			return fmt.Errorf("node %.253q appears twice with different content, first in %s: keep only the newer one", n.Name, first.file)
		}
		if !first.row || from.row {
			return nil
		}
	}
	l.origins[n.Name] = from
	l.state.Apply(cluster.Change{Node: n})
	return nil
}

func sameNode(a, b cluster.Node, row bool) bool {
	if row {
		return a.Kubelet == b.Kubelet && a.Ready == b.Ready && a.Managed.Cordoned == b.Managed.Cordoned && a.ControlPlane == b.ControlPlane
	}
	a.Revision = b.Revision // a heartbeat moves it
	return reflect.DeepEqual(a, b)
}

// finish adds what the agents and the controllers of a live cluster would have.
func (l *loader) finish() *cluster.State {
	s := l.state
	for _, name := range s.NodeNames() {
		l.report(s.Nodes[name])
		if len(s.Pods) > 0 {
			s.Apply(cluster.Change{Listing: &cluster.Listing{Node: name}})
		}
	}
	for _, b := range slices.Collect(maps.Values(s.PDBs)) {
		if b.Stale {
			s.Apply(cluster.Change{PDB: s.Recount(b)})
		}
	}
	s.Apply(cluster.Change{Platform: &cluster.Platform{OpenShift: l.openShift, Unseen: l.unseen()}})
	return s
}

func (l *loader) report(n *cluster.Node) {
	var components []events.Component
	for _, p := range l.state.PodsOn(n.Name) {
		if c, ok := l.components[p.UID]; ok {
			components = append(components, c)
		}
	}
	if len(components) > 0 {
		l.state.Apply(cluster.Change{Report: &cluster.Report{Node: n.Name, KubeletStatus: n.Status(components)}})
	}
}

func (l *loader) unseen() []string {
	var names []string
	for _, k := range kinds {
		if !l.seen[k.name] {
			names = append(names, k.name)
		}
	}
	return names
}

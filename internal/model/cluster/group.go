package cluster

import (
	"hash/maphash"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// Group is the pods of one namespace that have the same labels. A selector is
// tried once per group, not once per pod. Callers must not change it.
type Group struct {
	Namespace string
	Labels    labels.Set

	hash       uint64
	first      *podEntry
	selections []*selection // in the order of their PDBs' names
}

type namespace struct {
	groups map[uint64][]*Group // by the hash of their labels
	// buckets index groups and selections by label key and then value. A key is indexed when it is first asked for.
	buckets map[string]map[string]*bucket
	// unindexed selections have no matchLabels, so they are tried on every group.
	unindexed []*selection
}

// Pods yields the group's pods, in no order.
func (g *Group) Pods() iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		for entry := g.first; entry != nil && yield(entry.pod); {
			entry = entry.next
		}
	}
}

// GroupOf returns the group of a pod that is in the state, and nil for any other.
func (s *State) GroupOf(p *Pod) *Group {
	if entry := s.entries[p.UID]; entry != nil {
		return entry.group
	}
	return nil
}

// Groups yields, in no order, the groups that have a label. An empty key or namespace matches all.
func (s *State) Groups(namespace, key, value string) iter.Seq[*Group] {
	return func(yield func(*Group) bool) {
		for ns := range s.within(namespace) {
			groups := ns.all
			if key != "" {
				groups = maps.Keys(ns.labelled(key, value))
			}
			for g := range groups {
				if !yield(g) {
					return
				}
			}
		}
	}
}

func (s *State) CountGroups(namespace, key, value string) (count int) {
	for ns := range s.within(namespace) {
		count += len(ns.labelled(key, value))
	}
	return count
}

func (x *index) within(name string) iter.Seq[*namespace] {
	if name == "" {
		return maps.Values(x.namespaces)
	}
	return slices.Values([]*namespace{x.namespace(name)})
}

func (ns *namespace) all(yield func(*Group) bool) {
	for _, sameHash := range ns.groups {
		for _, g := range sameHash {
			if !yield(g) {
				return
			}
		}
	}
}

func (x *index) namespace(name string) *namespace {
	ns := x.namespaces[name]
	if ns == nil {
		ns = &namespace{groups: map[uint64][]*Group{}, buckets: map[string]map[string]*bucket{}}
		x.namespaces[name] = ns
	}
	return ns
}

func (x *index) joinGroup(entry *podEntry) {
	var g *Group
	if f := entry.owner; f != nil && f.group != nil && f.group.first != nil && SameLabels(f.group.Labels, entry.pod.Labels) {
		g = f.group
	} else if g = x.namespace(entry.pod.Namespace).groupFor(entry.pod, hashLabels(entry.pod.Labels)); f != nil {
		f.group = g
	}
	if g.first != nil {
		g.first.previous = entry
	}
	entry.group, entry.next, g.first = g, g.first, entry
}

func (ns *namespace) groupFor(p *Pod, hash uint64) *Group {
	for _, g := range ns.groups[hash] {
		if SameLabels(g.Labels, p.Labels) {
			return g
		}
	}
	g := &Group{Namespace: p.Namespace, Labels: p.Labels, hash: hash}
	ns.groups[hash] = append(ns.groups[hash], g)
	ns.indexGroup(g)
	return g
}

func (x *index) leaveGroup(entry *podEntry) {
	g := entry.group
	if entry.next != nil {
		entry.next.previous = entry.previous
	}
	if entry.previous != nil {
		entry.previous.next = entry.next
	} else if g.first = entry.next; g.first == nil {
		x.namespaces[g.Namespace].drop(g)
	}
}

func (ns *namespace) drop(g *Group) {
	if ns.groups[g.hash] = remove(ns.groups[g.hash], g); len(ns.groups[g.hash]) == 0 {
		delete(ns.groups, g.hash)
	}
	ns.unindexGroup(g)
}

func remove[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

var labelSeed = maphash.MakeSeed()

// hashLabels sums over the pairs, so that the map's order does not matter.
func hashLabels(set map[string]string) (sum uint64) {
	for key, value := range set {
		sum += maphash.Comparable(labelSeed, [2]string{key, value})
	}
	return sum
}

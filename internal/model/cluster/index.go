package cluster

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// podEntry is a pod's place in the indexes. It is kept when the pod's status changes, which makes such updates cheap.
type podEntry struct {
	pod   *Pod
	group *Group
	owner *ownerEntry
	// previous and next link the entries of one group.
	previous, next *podEntry
}

type index struct {
	names        []string                 // nil until asked for
	attached     map[string][]*Attachment // by node; nil until asked for
	unavailable  map[string]bool
	entries      map[string]*podEntry // by pod UID
	owners       map[Owner]*ownerEntry
	onNode       map[string][]*Pod
	namespaces   map[string]*namespace
	selections   map[string]*selection // by PDB key
	constraints  map[string]*Constraints
	affinitySets map[AffinitySet]map[*podEntry]bool // nil until asked for
}

// PodsOn returns a node's pods in order, or for "" the unscheduled ones.
// The slice is the state's own, and good until the next Apply.
func (s *State) PodsOn(node string) []*Pod { return s.onNode[node] }

// AttachmentsOn returns the attachments of volumes to a node, in order.
func (s *State) AttachmentsOn(node string) []*Attachment {
	if s.attached == nil {
		s.attached = map[string][]*Attachment{}
		for _, name := range slices.Sorted(maps.Keys(s.Attachments)) {
			a := s.Attachments[name]
			s.attached[a.Node] = append(s.attached[a.Node], a)
		}
	}
	return s.attached[node]
}

// Unavailable returns the nodes that are cordoned or not Ready, in order.
func (s *State) Unavailable() []string { return slices.Sorted(maps.Keys(s.unavailable)) }

func (x *index) indexNode(n *Node, gone bool) {
	delete(x.unavailable, n.Name)
	if !gone && n.Unavailable() {
		x.unavailable[n.Name] = true
	}
}

func comparePods(a, b *Pod) int {
	if order := strings.Compare(a.Namespace, b.Namespace); order != 0 {
		return order
	}
	if order := strings.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return strings.Compare(a.UID, b.UID)
}

// position returns the index of a pod in a sorted list that holds it. In a short list, comparing pointers beats a binary search.
func position(pods []*Pod, p *Pod) int {
	const short = 256
	if len(pods) <= short {
		return slices.Index(pods, p)
	}
	at, _ := slices.BinarySearchFunc(pods, p, comparePods)
	return at
}

func insertPod(pods []*Pod, p *Pod) []*Pod {
	if len(pods) == 0 || comparePods(pods[len(pods)-1], p) < 0 {
		return append(pods, p)
	}
	at, _ := slices.BinarySearchFunc(pods, p, comparePods)
	return slices.Insert(pods, at, p)
}

func deletePod(pods []*Pod, p *Pod) []*Pod {
	at := position(pods, p)
	return slices.Delete(pods, at, at+1)
}

func (s *State) indexPod(p *Pod) {
	entry := &podEntry{pod: p}
	s.entries[p.UID], s.onNode[p.Node] = entry, insertPod(s.onNode[p.Node], p)
	s.joinOwner(entry)
	s.joinGroup(entry)
	s.indexAffinity(entry, true)
}

func (s *State) unindexPod(entry *podEntry) {
	delete(s.entries, entry.pod.UID)
	s.onNode[entry.pod.Node] = deletePod(s.onNode[entry.pod.Node], entry.pod)
	s.leaveOwner(entry)
	s.leaveGroup(entry)
	s.indexAffinity(entry, false)
}

// reindexPod points an entry at a newer version of its pod.
func (s *State) reindexPod(entry *podEntry, p *Pod) {
	old := entry.pod
	if old.Name != p.Name || old.Placement != p.Placement || OwnerNamed(old) != OwnerNamed(p) || !SameLabels(old.Labels, p.Labels) {
		s.unindexPod(entry)
		s.indexPod(p)
		return
	}
	if pods := s.onNode[old.Node]; old.Node == p.Node {
		pods[position(pods, old)] = p
	} else {
		s.onNode[old.Node], s.onNode[p.Node] = deletePod(pods, old), insertPod(s.onNode[p.Node], p)
	}
	entry.owner.count(old, -1)
	entry.owner.count(p, 1)
	entry.pod = p
}

// SameLabels is [maps.Equal], but quick for the one map that the copies of an object share.
func SameLabels(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer() || maps.Equal(a, b)
}

// AffinitySet is the pods of one namespace that share their constraints, and have required pod affinity or anti-affinity.
// The scheduler checks such pods, wherever they run, each time that it places another.
type AffinitySet struct {
	Namespace   string
	Constraints *Constraints
}

// AffinitySets yields every set, in no order. Only the first call looks at every pod.
func (s *State) AffinitySets() iter.Seq[AffinitySet] {
	s.buildAffinitySets()
	return maps.Keys(s.affinitySets)
}

// PodsOf yields a set's pods, in no order.
func (s *State) PodsOf(set AffinitySet) iter.Seq[*Pod] {
	s.buildAffinitySets()
	return func(yield func(*Pod) bool) {
		for entry := range s.affinitySets[set] {
			if !yield(entry.pod) {
				return
			}
		}
	}
}

func (x *index) buildAffinitySets() {
	if x.affinitySets != nil {
		return
	}
	x.affinitySets = map[AffinitySet]map[*podEntry]bool{}
	for _, entry := range x.entries {
		x.indexAffinity(entry, true)
	}
}

func (x *index) indexAffinity(entry *podEntry, present bool) {
	if x.affinitySets == nil {
		return
	}
	switch set := (AffinitySet{entry.pod.Namespace, x.ConstraintsOf(entry.pod)}); {
	case len(set.Constraints.Affinity)+len(set.Constraints.AntiAffinity) == 0:
	case !present:
		if delete(x.affinitySets[set], entry); len(x.affinitySets[set]) == 0 {
			delete(x.affinitySets, set)
		}
	case x.affinitySets[set] == nil:
		x.affinitySets[set] = map[*podEntry]bool{entry: true}
	default:
		x.affinitySets[set][entry] = true
	}
}

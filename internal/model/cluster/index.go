package cluster

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
)

// seat is a pod's place in the indexes. It outlasts the pod's changes of status, which so cost little.
type seat struct {
	pod    *Pod
	group  *Group
	family *family
	// before and after link the seats of one group.
	before, after *seat
}

type index struct {
	names       []string                 // nil until asked for
	attached    map[string][]*Attachment // by node; nil until asked for
	unavailable map[string]bool
	seats       map[string]*seat // by pod
	families    map[Owner]*family
	onNode      map[string][]*Pod
	namespaces  map[string]*namespace
	selections  map[string]*selection // by budget
	shapes      map[string]*Shape
	influences  map[Influence]map[*seat]bool // nil until asked for
}

func newIndex(pods int) index {
	return index{
		unavailable: map[string]bool{}, seats: make(map[string]*seat, pods), families: map[Owner]*family{}, onNode: map[string][]*Pod{},
		namespaces: map[string]*namespace{}, selections: map[string]*selection{}, shapes: map[string]*Shape{},
	}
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
	if order := cmp.Compare(a.Namespace, b.Namespace); order != 0 {
		return order
	}
	if order := cmp.Compare(a.Name, b.Name); order != 0 {
		return order
	}
	return cmp.Compare(a.UID, b.UID)
}

// position returns where a pod stands in a list that holds it. Comparing pointers reads no pod, so a short list is scanned.
func position(pods []*Pod, p *Pod) int {
	const short = 256
	if len(pods) <= short {
		return slices.Index(pods, p)
	}
	at, _ := slices.BinarySearchFunc(pods, p, comparePods)
	return at
}

func with(pods []*Pod, p *Pod) []*Pod {
	if len(pods) == 0 || comparePods(pods[len(pods)-1], p) < 0 {
		return append(pods, p)
	}
	at, _ := slices.BinarySearchFunc(pods, p, comparePods)
	return slices.Insert(pods, at, p)
}

func without(pods []*Pod, p *Pod) []*Pod {
	at := position(pods, p)
	return slices.Delete(pods, at, at+1)
}

func (s *State) indexPod(p *Pod) {
	st := &seat{pod: p}
	s.seats[p.UID], s.onNode[p.Node] = st, with(s.onNode[p.Node], p)
	s.joinFamily(st)
	s.joinGroup(st)
	s.fileInfluence(st, true)
}

func (s *State) unindexPod(st *seat) {
	delete(s.seats, st.pod.UID)
	s.onNode[st.pod.Node] = without(s.onNode[st.pod.Node], st.pod)
	s.leaveFamily(st)
	s.leaveGroup(st)
	s.fileInfluence(st, false)
}

// reindexPod gives a seat to its pod's next version.
func (s *State) reindexPod(st *seat, p *Pod) {
	old := st.pod
	if old.Name != p.Name || old.Placement != p.Placement || OwnerNamed(old) != OwnerNamed(p) || !SameLabels(old.Labels, p.Labels) {
		s.unindexPod(st)
		s.indexPod(p)
		return
	}
	if pods := s.onNode[old.Node]; old.Node == p.Node {
		pods[position(pods, old)] = p
	} else {
		s.onNode[old.Node], s.onNode[p.Node] = without(pods, old), with(s.onNode[p.Node], p)
	}
	st.family.remove(old)
	st.family.add(p)
	st.pod = p
}

// SameLabels is [maps.Equal], but quick for the one map that the copies of an object share.
func SameLabels(a, b map[string]string) bool {
	return reflect.ValueOf(a).UnsafePointer() == reflect.ValueOf(b).UnsafePointer() || maps.Equal(a, b)
}

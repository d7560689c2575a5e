// Package scheduler models where kube-scheduler would put a pod.
//
// The model is pure: an answer follows from the state, the tentative changes and
// the caller's random source, and from nothing else. A [Capacity] is not safe for concurrent use.
//
// [Capacity.Find] is the entry point. find.go runs the filters, score.go the scoring, and preempt.go preemption.
//
// To stay fast on a large cluster, a Capacity reads a node's pods only when it first needs them. Its counts cover
// only the nodes read so far, so code that relies on a count must first read the nodes that contribute to it.
package scheduler

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Capacity is a view of a state plus tentative changes. It never changes the state.
type Capacity struct {
	state *cluster.State
	built bool
	stale []string // nodes that have changed since the last catchUp
	steps []step

	names   []string
	nodes   []node
	byName  map[string]*node
	all     nodeSet
	avoided nodeSet // those with a PreferNoSchedule taint
	// underused nodes are schedulable, are not avoided, and have fewer pods than meanPods.
	underused nodeSet
	meanPods  int

	resources   resourceNames
	constraints map[*cluster.Constraints]*constraints
	rules       map[rulesKey]*rules
	pools       pools
	layouts     layouts
	tallies     tallies
	affinities  affinityIndex

	// Each search reuses these, to save allocations.
	query   query
	scratch [2]nodeSet
}

// step is one tentative change.
type step struct {
	kind stepKind
	node *node
	pod  int
}

type stepKind uint8

const (
	cordonedNode stepKind = iota
	removedPod
	addedPod
)

// New returns a view of a state. It does no work until it is used.
// Whoever changes a pod or node of the state from then on must call [Capacity.Invalidate].
func New(s *cluster.State) *Capacity { return &Capacity{state: s} }

// Cordon tentatively cordons a node.
func (r *Capacity) Cordon(node string) {
	r.catchUp()
	if n := r.byName[node]; n != nil && !n.trialCordon {
		r.setTrialCordon(n, true)
		r.steps = append(r.steps, step{kind: cordonedNode, node: n})
	}
}

// Remove tentatively takes away a pod of the state, or one of a [Result]'s victims.
// It does nothing if the pod uses no capacity.
func (r *Capacity) Remove(p *cluster.Pod) {
	r.catchUp()
	n := r.byName[p.Node]
	if n == nil {
		return
	}
	r.read(n)
	at := slices.IndexFunc(n.pods, func(o nodePod) bool { return o.pod == p })
	if at < 0 {
		at = slices.IndexFunc(n.pods, func(o nodePod) bool { return o.pod.UID == p.UID })
	}
	if at >= 0 && n.pods[at].present {
		r.leave(n, &n.pods[at])
		r.steps = append(r.steps, step{kind: removedPod, node: n, pod: at})
	}
}

// Add tentatively puts a running pod like p on a node, whether or not it fits.
func (r *Capacity) Add(p *cluster.Pod, node string) {
	r.catchUp()
	n := r.byName[node]
	if n == nil {
		return
	}
	r.read(n)
	replacement := *p
	replacement.Node, replacement.Phase, replacement.Deleted = node, string(corev1.PodRunning), time.Time{}
	n.pods = append(n.pods, r.addPod(n, &replacement))
	r.updateUnderused(n, len(n.pods))
	r.steps = append(r.steps, step{kind: addedPod, node: n, pod: len(n.pods) - 1})
}

// Checkpoint returns a point to which [Capacity.Rollback] can return. Zero is the state itself.
func (r *Capacity) Checkpoint() int { return len(r.steps) }

// Rollback undoes the tentative changes made since a checkpoint.
func (r *Capacity) Rollback(checkpoint int) {
	for len(r.steps) > checkpoint {
		s := r.steps[len(r.steps)-1]
		r.steps = r.steps[:len(r.steps)-1]
		switch n := s.node; s.kind {
		case cordonedNode:
			r.setTrialCordon(n, false)
		case removedPod:
			r.enter(n, &n.pods[s.pod])
		case addedPod:
			r.leave(n, &n.pods[s.pod])
			n.pods = n.pods[:s.pod]
			r.updateUnderused(n, len(n.pods))
		}
	}
}

// Invalidate reports a change, just before or just after the state applies it.
// No tentative change may be outstanding. Changes to other kinds than pods and nodes need no notice.
func (r *Capacity) Invalidate(c cluster.Change) {
	switch {
	case !r.built:
	case c.Node != nil:
		r.markStale(c.Node.Name)
	case c.Pod != nil && c.Pod.Node != "":
		r.markStale(c.Pod.Node)
	}
}

func (r *Capacity) markStale(name string) {
	if len(r.stale) == 0 || r.stale[len(r.stale)-1] != name {
		r.stale = append(r.stale, name)
	}
}

// catchUp applies the changes that Invalidate has reported.
func (r *Capacity) catchUp() {
	for _, name := range r.stale {
		if !r.refresh(name) {
			r.built = false
			break
		}
	}
	r.stale = r.stale[:0]
	if !r.built {
		r.build()
	}
}

// refresh follows the changes to one node. It reports false if the node came, went or was
// relabelled: that is rare, and touches so much that everything is built again.
func (r *Capacity) refresh(name string) bool {
	n, now := r.byName[name], r.state.Nodes[name]
	if n == nil || now == nil {
		return n == nil && now == nil
	}
	if n.object != now && !r.replace(n, now) {
		return false
	}
	r.reread(n)
	return true
}

func (r *Capacity) build() {
	names := r.state.NodeNames()
	*r = Capacity{
		state: r.state, built: true, names: names, byName: make(map[string]*node, len(names)),
		nodes: make([]node, len(names)), all: newNodeSet(len(names)), avoided: newNodeSet(len(names)),
		underused: newNodeSet(len(names)), meanPods: len(r.state.Pods) / max(len(names), 1),
		resources:   resourceNames{cpu: "cpu", memory: "memory", podCount: "pods"},
		constraints: map[*cluster.Constraints]*constraints{}, rules: map[rulesKey]*rules{},
		pools:      pools{map[string]nodeSet{}, map[*corev1.NodeSelector]nodeSet{}, map[string]map[string][]int{}},
		layouts:    layouts{byKey: map[string]*layout{}},
		tallies:    tallies{byKey: map[string]*tally{}, index: newSelectorIndex[*tally]()},
		affinities: affinityIndex{byKey: map[cluster.AffinitySet]*affinitySource{}, index: newSelectorIndex[*affinityTerm]()},
	}
	for i, name := range names {
		n := &r.nodes[i]
		n.index, r.byName[name] = i, n
		r.setNode(n, r.state.Nodes[name])
		r.all.put(i, true)
		r.updateUnderused(n, len(r.state.PodsOn(name)))
	}
}

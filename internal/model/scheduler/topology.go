package scheduler

import (
	"slices"
	"strconv"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// domain numbers one value of a topology key.
type domain int32

const (
	notLookedUp domain = 0
	noDomain    domain = -1
)

// layout divides nodes into the domains of a topology key.
type layout struct {
	key    string
	admits func(*node) bool // nil admits all

	domains []domain // by node
	numbers map[string]domain
	sizes   map[domain]int // of the nodes looked up so far
	// version moves whenever a node changes its domain.
	version int
}

type layouts struct {
	byKey map[string]*layout
	// byTaints are those that admit nodes by their taints, which change during a rollout.
	byTaints []*layout
}

func (r *Capacity) newLayout(key string, admits func(*node) bool) *layout {
	return &layout{key: key, admits: admits, domains: make([]domain, len(r.nodes)), numbers: map[string]domain{}, sizes: map[domain]int{}}
}

// layoutOf returns the layout of all the nodes that have a label.
func (r *Capacity) layoutOf(key string) *layout {
	if r.layouts.byKey[key] == nil {
		r.layouts.byKey[key] = r.newLayout(key, nil)
	}
	return r.layouts.byKey[key]
}

func (l *layout) domainOf(n *node) domain {
	if l.domains[n.index] == notLookedUp {
		l.assign(n, l.lookUp(n))
	}
	return l.domains[n.index]
}

func (l *layout) lookUp(n *node) domain {
	value, ok := n.object.Labels[l.key]
	if !ok || l.admits != nil && !l.admits(n) {
		return noDomain
	}
	if l.numbers[value] == notLookedUp {
		l.numbers[value] = domain(len(l.numbers) + 1)
	}
	return l.numbers[value]
}

func (l *layout) assign(n *node, d domain) {
	if old := l.domains[n.index]; old > 0 {
		adjust(l.sizes, old, -1)
	}
	if d > 0 {
		adjust(l.sizes, d, 1)
	}
	l.domains[n.index] = d
}

// reconsider follows a change to a node's taints, cordon or readiness.
func (ls *layouts) reconsider(n *node) {
	for _, l := range ls.byTaints {
		if d := l.lookUp(n); d != l.domains[n.index] {
			l.assign(n, d)
			l.version++
		}
	}
}

// nodeCounts counts some pods by node.
type nodeCounts struct {
	skipTerminating bool
	onNode          map[*node]int
	views           []*domainCounts
}

func (c *nodeCounts) add(n *node, p *cluster.Pod, delta int) {
	if c.skipTerminating && cluster.Terminating(p) {
		return
	}
	if c.onNode == nil {
		c.onNode = map[*node]int{}
	}
	adjust(c.onNode, n, delta)
	for _, v := range c.views {
		v.add(n, delta)
	}
}

// by returns the counts by a layout's domains.
func (c *nodeCounts) by(l *layout) *domainCounts {
	for _, v := range c.views {
		if v.layout == l {
			return v
		}
	}
	v := &domainCounts{source: c, layout: l}
	v.recount()
	c.views = append(c.views, v)
	return v
}

// domainCounts counts pods by topology domain. Only domains that have pods are in counts.
type domainCounts struct {
	source  *nodeCounts
	layout  *layout
	version int
	counts  map[domain]int
}

func (v *domainCounts) add(n *node, delta int) {
	if d := v.layout.domainOf(n); d != noDomain {
		adjust(v.counts, d, delta)
	}
}

func (v *domainCounts) recount() {
	v.version, v.counts = v.layout.version, map[domain]int{}
	for n, count := range v.source.onNode {
		v.add(n, count)
	}
}

// occupied reports whether a node's domain has any of the pods.
func (v *domainCounts) occupied(n *node) bool { return v.counts[v.layout.domainOf(n)] > 0 }

// adjust changes a count, and keeps no zeros.
func adjust[K comparable](counts map[K]int, key K, delta int) {
	if sum := counts[key] + delta; sum != 0 {
		counts[key] = sum
	} else {
		delete(counts, key)
	}
}

// tally counts, by node, the pods that match all of some selectors.
type tally struct {
	selectors []selector
	counts    nodeCounts
}

func (t *tally) matches(namespace string, labels map[string]string) bool {
	return !slices.ContainsFunc(t.selectors, func(s selector) bool { return !s.matches(namespace, labels) })
}

// tallies keeps every tally up to date as pods come and go.
type tallies struct {
	byKey map[string]*tally
	index selectorIndex[*tally]
}

// count reports whether any tally matches the pod.
func (ts *tallies) count(n *node, p *cluster.Pod, delta int) (matched bool) {
	for t := range ts.index.near(p) {
		if t.matches(p.Namespace, p.Labels) {
			t.counts.add(n, p, delta)
			matched = true
		}
	}
	return matched
}

// groupsNear returns the groups that a selector may match.
func groupsNear(state *cluster.State, s selector) (groups []*cluster.Group) {
	for _, a := range s.indexKeys(func(a labelKey) int { return state.CountGroups(a.namespace, a.key, a.value) }) {
		groups = slices.AppendSeq(groups, state.Groups(a.namespace, a.key, a.value))
	}
	return groups
}

// tallyOf returns the tally of the pods that match all the selectors, of which there is at least one.
func (r *Capacity) tallyOf(skipTerminating bool, selectors ...selector) *tally {
	key := strconv.FormatBool(skipTerminating)
	for _, s := range selectors {
		key += strconv.Quote(s.key())
	}
	t := r.tallies.byKey[key]
	if t == nil {
		t = &tally{selectors: selectors, counts: nodeCounts{skipTerminating: skipTerminating}}
		r.countState(t)
		r.countSteps(t)
		r.tallies.byKey[key] = t
		r.tallies.index.add(selectors[0], t)
	}
	return t
}

// countState also reads the nodes that it counts, or their pods would be counted again when they are read.
func (r *Capacity) countState(t *tally) {
	for _, g := range groupsNear(r.state, t.selectors[0]) {
		if !t.matches(g.Namespace, g.Labels) {
			continue
		}
		for p := range g.Pods() {
			if n := r.byName[p.Node]; n != nil && !cluster.Finished(p) {
				r.read(n)
				n.pods[slices.IndexFunc(n.pods, func(o nodePod) bool { return o.pod == p })].untallied = false
				t.counts.add(n, p, 1)
			}
		}
	}
}

func (r *Capacity) countSteps(t *tally) {
	for _, s := range r.steps {
		if s.kind == cordonedNode {
			continue
		}
		switch p := s.node.pods[s.pod].pod; {
		case !t.matches(p.Namespace, p.Labels):
		case s.kind == addedPod:
			s.node.pods[s.pod].untallied = false
			t.counts.add(s.node, p, 1)
		default:
			t.counts.add(s.node, p, -1)
		}
	}
}

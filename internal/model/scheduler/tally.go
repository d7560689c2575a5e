package scheduler

import (
	"slices"
	"strconv"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// tally is the census of the pods that match all of some selectors.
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

func newTallies() tallies {
	return tallies{byKey: map[string]*tally{}, index: newSelectorIndex[*tally]()}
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
func (r *Capacity) tallyOf(living bool, selectors ...selector) *tally {
	key := strconv.FormatBool(living)
	for _, s := range selectors {
		key += strconv.Quote(s.key())
	}
	t := r.tallies.byKey[key]
	if t == nil {
		t = &tally{selectors: selectors, counts: nodeCounts{skipTerminating: living}}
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
			if n := r.node(p.Node); n != nil && !cluster.Finished(p) {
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

package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// affinity is a pod's required pod affinity. As in the scheduler, only a pod that matches every term counts for any.
type affinity struct {
	matching *tally
	views    []*domainCounts // by term
}

func (r *Capacity) affinityOf(namespace string, s *constraints) affinity {
	if len(s.Affinity) == 0 {
		return affinity{}
	}
	var selectors []selector
	for i := range s.Affinity {
		selectors = append(selectors, selectorOf(&s.Affinity[i], namespace))
	}
	a := affinity{matching: r.tallyOf(false, selectors...)}
	for _, term := range s.Affinity {
		a.views = append(a.views, a.matching.counts.by(r.layoutOf(term.TopologyKey)))
	}
	return a
}

// first reports whether p would be the first of a group whose affinity is to itself, and so may go anywhere.
func (a *affinity) first(p *cluster.Pod) bool {
	return a.matching != nil && !slices.ContainsFunc(a.views, func(v *domainCounts) bool { return len(v.counts) > 0 }) &&
		a.matching.matches(p.Namespace, p.Labels)
}

func (a *affinity) allows(n *node, first bool) bool {
	for _, v := range a.views {
		if v.layout.domainOf(n) == noDomain || !first && !v.occupied(n) {
			return false
		}
	}
	return true
}

func unmodelledOf(s *constraints) []string {
	unmodelled := slices.Clone(s.Unmodelled)
	terms := slices.Concat(s.Affinity, s.AntiAffinity)
	if slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return needsNamespaceLabels(&t) }) {
		unmodelled = append(unmodelled, "a namespaceSelector in its pod affinity or anti-affinity")
	}
	return unmodelled
}

// antiAffinityOf returns, by term, where the pods are that the constraints' anti-affinity matches.
func (r *Capacity) antiAffinityOf(namespace string, s *constraints) []*domainCounts {
	var views []*domainCounts
	for i := range s.AntiAffinity {
		term := &s.AntiAffinity[i]
		views = append(views, r.tallyOf(false, selectorOf(term, namespace)).counts.by(r.layoutOf(term.TopologyKey)))
	}
	return views
}

func anyOccupied(views []*domainCounts, n *node) bool {
	return slices.ContainsFunc(views, func(v *domainCounts) bool { return v.occupied(n) })
}

// affinitySource counts the pods of one [cluster.AffinitySet] by node. Their terms apply to every pod that is placed after them.
type affinitySource struct {
	counts nodeCounts
	set    cluster.AffinitySet
	// read says that every node with such pods has been read.
	read bool
}

// affinityTerm is one term of an affinitySource.
type affinityTerm struct {
	from        *affinitySource
	selector    selector
	topologyKey string
	attracts    bool
	// uncertain means that the term may apply in more namespaces than the selector's.
	uncertain bool
}

type affinityIndex struct {
	byKey map[cluster.AffinitySet]*affinitySource
	index selectorIndex[*affinityTerm]
	built bool
}

func (x *affinityIndex) of(key cluster.AffinitySet) *affinitySource {
	if known := x.byKey[key]; known != nil {
		return known
	}
	from := &affinitySource{set: key}
	x.byKey[key] = from
	for i, term := range slices.Concat(key.Constraints.Affinity, key.Constraints.AntiAffinity) {
		entry := &affinityTerm{from: from, selector: selectorOf(&term, key.Namespace), topologyKey: term.TopologyKey}
		entry.attracts = i < len(key.Constraints.Affinity)
		entry.uncertain = !entry.attracts && needsNamespaceLabels(&term)
		indexed := entry.selector
		if entry.uncertain {
			indexed.namespaces = everyNamespace
		}
		x.index.add(indexed, entry)
	}
	return from
}

func (r *Capacity) readAll(from *affinitySource) {
	if from.read {
		return
	}
	from.read = true
	for p := range r.state.PodsOf(from.set) {
		if n := r.byName[p.Node]; n != nil {
			r.read(n)
		}
	}
}

// affinitiesTo returns where the pods are whose affinity, and whose anti-affinity, matches p.
// It also reports whether the second depends on a namespaceSelector, which is not modelled.
func (r *Capacity) affinitiesTo(p *cluster.Pod) (attractors, repellers []*domainCounts, uncertain bool) {
	if !r.affinities.built {
		r.affinities.built = true
		for set := range r.state.AffinitySets() {
			r.affinities.of(set)
		}
	}
	for term := range r.affinities.index.near(p) {
		if !term.selector.matchesLabels(p.Labels) {
			continue
		}
		r.readAll(term.from)
		uncertain = uncertain || term.uncertain && len(term.from.counts.onNode) > 0
		if !term.selector.matches(p.Namespace, p.Labels) {
			continue
		}
		if v := term.from.counts.by(r.layoutOf(term.topologyKey)); term.attracts {
			attractors = append(attractors, v)
		} else {
			repellers = append(repellers, v)
		}
	}
	return attractors, repellers, uncertain
}

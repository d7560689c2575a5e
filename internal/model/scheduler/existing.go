package scheduler

import (
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// affinitySource is the pods of one namespace and shape whose required affinity draws other pods, or whose anti-affinity keeps them away.
type affinitySource struct {
	counts nodeCounts
	set    cluster.AffinitySet
	// read says that every node with such pods has been read.
	read bool
}

// affinityTerm is one term of an influence.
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

func newAffinityIndex() affinityIndex {
	return affinityIndex{byKey: map[cluster.AffinitySet]*affinitySource{}, index: newSelectorIndex[*affinityTerm]()}
}

func (rs *affinityIndex) of(key cluster.AffinitySet) *affinitySource {
	if known := rs.byKey[key]; known != nil {
		return known
	}
	from := &affinitySource{set: key}
	rs.byKey[key] = from
	for i, term := range slices.Concat(key.Constraints.Affinity, key.Constraints.AntiAffinity) {
		entry := &affinityTerm{from: from, selector: selectorOf(&term, key.Namespace), topologyKey: term.TopologyKey, attracts: i < len(key.Constraints.Affinity)}
		entry.uncertain = !entry.attracts && needsNamespaceLabels(&term)
		filed := entry.selector
		if entry.uncertain {
			filed.namespaces = everyNamespace
		}
		rs.index.add(filed, entry)
	}
	return from
}

func (r *Capacity) readAll(from *affinitySource) {
	if from.read {
		return
	}
	from.read = true
	for p := range r.state.PodsOf(from.set) {
		if n := r.node(p.Node); n != nil {
			r.read(n)
		}
	}
}

// affinitiesTo returns where the pods are whose affinity, and whose anti-affinity, matches p.
// It also reports whether the second is open to doubt.
func (r *Capacity) affinitiesTo(p *cluster.Pod) (attractors, repellers []*domainCounts, unsure bool) {
	if !r.affinities.built {
		r.affinities.built = true
		for kind := range r.state.AffinitySets() {
			r.affinities.of(kind)
		}
	}
	for term := range r.affinities.index.near(p) {
		if !term.selector.matchesLabels(p.Labels) {
			continue
		}
		r.readAll(term.from)
		unsure = unsure || term.uncertain && len(term.from.counts.onNode) > 0
		if !term.selector.matches(p.Namespace, p.Labels) {
			continue
		}
		if v := term.from.counts.by(r.layoutOf(term.topologyKey)); term.attracts {
			attractors = append(attractors, v)
		} else {
			repellers = append(repellers, v)
		}
	}
	return attractors, repellers, unsure
}

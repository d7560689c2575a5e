package scheduler

import (
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// influence is the pods of one namespace and shape whose required affinity draws other pods, or whose anti-affinity keeps them away.
type influence struct {
	census census
	kind   cluster.Influence
	// read says that every node with such pods has been read.
	read bool
}

// influenceTerm is one term of an influence.
type influenceTerm struct {
	from        *influence
	selector    selector
	topologyKey string
	draws       bool
	// unsure means that the term may apply in more namespaces than the selector's.
	unsure bool
}

type influences struct {
	byKey    map[cluster.Influence]*influence
	index    selectorIndex[*influenceTerm]
	surveyed bool
}

func newInfluences() influences {
	return influences{byKey: map[cluster.Influence]*influence{}, index: newSelectorIndex[*influenceTerm]()}
}

func (rs *influences) of(key cluster.Influence) *influence {
	if known := rs.byKey[key]; known != nil {
		return known
	}
	from := &influence{kind: key}
	rs.byKey[key] = from
	for i, term := range slices.Concat(key.Shape.Affinity, key.Shape.AntiAffinity) {
		entry := &influenceTerm{from: from, selector: selectorOf(&term, key.Namespace), topologyKey: term.TopologyKey, draws: i < len(key.Shape.Affinity)}
		entry.unsure = !entry.draws && needsNamespaceLabels(&term)
		filed := entry.selector
		if entry.unsure {
			filed.namespaces = everyNamespace
		}
		rs.index.add(filed, entry)
	}
	return from
}

func (r *Capacity) readAll(from *influence) {
	if from.read {
		return
	}
	from.read = true
	for p := range r.state.PodsOf(from.kind) {
		if n := r.node(p.Node); n != nil {
			r.read(n)
		}
	}
}

// influencing returns where the pods are whose affinity, and whose anti-affinity, matches p.
// It also reports whether the second is open to doubt.
func (r *Capacity) influencing(p *cluster.Pod) (attractors, repellers []*view, unsure bool) {
	if !r.influences.surveyed {
		r.influences.surveyed = true
		for kind := range r.state.Influences() {
			r.influences.of(kind)
		}
	}
	for term := range r.influences.index.near(p) {
		if !term.selector.matchesLabels(p.Labels) {
			continue
		}
		r.readAll(term.from)
		unsure = unsure || term.unsure && len(term.from.census.onNode) > 0
		if !term.selector.matches(p.Namespace, p.Labels) {
			continue
		}
		if v := term.from.census.by(r.layoutOf(term.topologyKey)); term.draws {
			attractors = append(attractors, v)
		} else {
			repellers = append(repellers, v)
		}
	}
	return attractors, repellers, unsure
}

package cluster

import (
	"iter"
	"maps"
)

// Influence is the pods of one namespace and shape that have required affinity or anti-affinity.
// Any of them, anywhere, may draw another pod to a zone, or close that to it.
type Influence struct {
	Namespace string
	Shape     *Shape
}

// Influences yields them all, in no order. Only the first call looks at every pod.
func (s *State) Influences() iter.Seq[Influence] {
	s.survey()
	return maps.Keys(s.influences)
}

// PodsOf yields an influence's pods, in no order.
func (s *State) PodsOf(r Influence) iter.Seq[*Pod] {
	s.survey()
	return func(yield func(*Pod) bool) {
		for st := range s.influences[r] {
			if !yield(st.pod) {
				return
			}
		}
	}
}

func (x *index) survey() {
	if x.influences != nil {
		return
	}
	x.influences = map[Influence]map[*seat]bool{}
	for _, st := range x.seats {
		x.fileInfluence(st, true)
	}
}

func (x *index) fileInfluence(st *seat, present bool) {
	if x.influences == nil {
		return
	}
	switch r := (Influence{st.pod.Namespace, x.ShapeOf(st.pod)}); {
	case len(r.Shape.Affinity)+len(r.Shape.AntiAffinity) == 0:
	case !present:
		if delete(x.influences[r], st); len(x.influences[r]) == 0 {
			delete(x.influences, r)
		}
	case x.influences[r] == nil:
		x.influences[r] = map[*seat]bool{st: true}
	default:
		x.influences[r][st] = true
	}
}

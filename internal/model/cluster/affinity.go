package cluster

import (
	"iter"
	"maps"
)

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

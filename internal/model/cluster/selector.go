package cluster

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// selection is a PDB's selector, and the groups that it matches.
type selection struct {
	// pdb is a slice of one, so that PDBsOf can return it without allocating. It is replaced, never altered.
	pdb      []*PDB
	selector labels.Selector
	groups   map[*Group]bool
	// key and value are the entry of matchLabels under which it is indexed, if it has any.
	key, value string
}

// bucket holds the groups that have one label, and the selections that are indexed under it.
// With thousands of PDBs in a namespace, trying each on each group would take minutes.
type bucket struct {
	groups     map[*Group]bool
	selections []*selection
}

// PDBsOf returns the PDBs that select a pod that is in the state, in order. The caller must not change the slice.
func (s *State) PDBsOf(p *Pod) (pdbs []*PDB) {
	g := s.GroupOf(p)
	if g == nil {
		return nil
	}
	if len(g.selections) == 1 {
		return g.selections[0].pdb
	}
	for _, sel := range g.selections {
		pdbs = append(pdbs, sel.pdb[0])
	}
	return pdbs
}

// PodsUnder returns the pods that a PDB selects, in order.
func (s *State) PodsUnder(b *PDB) (pods []*Pod) {
	if sel := s.selections[b.Key()]; sel != nil {
		for g := range sel.groups {
			pods = slices.AppendSeq(pods, g.Pods())
		}
	}
	slices.SortFunc(pods, comparePods)
	return pods
}

func (x *index) selectFor(key string, b *PDB) {
	ns, sel := x.namespace(b.Namespace), &selection{pdb: []*PDB{b}, groups: map[*Group]bool{}}
	x.selections[key] = sel
	// As in the API server, a missing or invalid selector matches nothing, and an empty one everything.
	var err error
	if sel.selector, err = metav1.LabelSelectorAsSelector(b.Selector); err != nil || b.Selector == nil {
		return
	}
	candidates := ns.all
	if required := b.Selector.MatchLabels; len(required) == 0 {
		ns.unindexed = append(ns.unindexed, sel)
	} else {
		sel.key = slices.MinFunc(slices.Sorted(maps.Keys(required)), func(a, b string) int {
			return cmp.Compare(ns.countSelections(a, required[a]), ns.countSelections(b, required[b]))
		})
		sel.value = required[sel.key]
		bucket := ns.bucket(sel.key, sel.value)
		bucket.selections, candidates = append(bucket.selections, sel), maps.Keys(bucket.groups)
	}
	for g := range candidates {
		sel.addIfMatching(g)
	}
}

func (x *index) deselect(key string) {
	sel := x.selections[key]
	if sel == nil {
		return
	}
	delete(x.selections, key)
	for g := range sel.groups {
		g.selections = remove(g.selections, sel)
	}
	ns := x.namespace(sel.pdb[0].Namespace)
	if bucket := ns.buckets[sel.key][sel.value]; bucket != nil {
		bucket.selections = remove(bucket.selections, sel)
		ns.dropIfEmpty(sel.key, sel.value)
	}
	ns.unindexed = remove(ns.unindexed, sel)
}

func (sel *selection) addIfMatching(g *Group) {
	if sel.selector.Matches(g.Labels) {
		sel.groups[g], g.selections = true, append(g.selections, sel)
		slices.SortFunc(g.selections, func(a, b *selection) int { return cmp.Compare(a.pdb[0].Name, b.pdb[0].Name) })
	}
}

func (ns *namespace) countSelections(key, value string) int {
	if bucket := ns.buckets[key][value]; bucket != nil {
		return len(bucket.selections)
	}
	return 0
}

func (ns *namespace) labelled(key, value string) map[*Group]bool {
	if bucket := ns.bucketsOf(key)[value]; bucket != nil {
		return bucket.groups
	}
	return nil
}

func (ns *namespace) bucketsOf(key string) map[string]*bucket {
	if ns.buckets[key] == nil {
		ns.buckets[key] = map[string]*bucket{}
		for g := range ns.all {
			if value, has := g.Labels[key]; has {
				ns.bucket(key, value).groups[g] = true
			}
		}
	}
	return ns.buckets[key]
}

func (ns *namespace) bucket(key, value string) *bucket {
	if ns.bucketsOf(key)[value] == nil {
		ns.buckets[key][value] = &bucket{groups: map[*Group]bool{}}
	}
	return ns.buckets[key][value]
}

func (ns *namespace) dropIfEmpty(key, value string) {
	if bucket := ns.buckets[key][value]; len(bucket.groups)+len(bucket.selections) == 0 {
		delete(ns.buckets[key], value)
	}
}

func (ns *namespace) indexGroup(g *Group) {
	for _, sel := range ns.unindexed {
		sel.addIfMatching(g)
	}
	for key, value := range g.Labels {
		if ns.buckets[key] != nil {
			bucket := ns.bucket(key, value)
			bucket.groups[g] = true
			for _, sel := range bucket.selections {
				sel.addIfMatching(g)
			}
		}
	}
}

func (ns *namespace) unindexGroup(g *Group) {
	for _, sel := range g.selections {
		delete(sel.groups, g)
	}
	for key, value := range g.Labels {
		if bucket := ns.buckets[key][value]; bucket != nil {
			delete(bucket.groups, g)
			ns.dropIfEmpty(key, value)
		}
	}
}

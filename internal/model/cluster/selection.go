package cluster

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// selection is a budget's selector, and the groups that it matches.
type selection struct {
	// alone holds the budget, as the answer for a pod that has no other. It is replaced, never altered.
	alone    []*PDB
	selector labels.Selector
	groups   map[*Group]bool
	// key and value are the required label under which it is filed. A loose selection has none.
	key, value string
}

// shelf holds the groups that have one label, and the selections that are filed under it.
// With thousands of budgets in a namespace, trying each on each group would take minutes.
type shelf struct {
	groups     map[*Group]bool
	selections []*selection
}

// PDBsOf returns the budgets that select a pod that is in the state, in order. The caller must not change the slice.
func (s *State) PDBsOf(p *Pod) (budgets []*PDB) {
	g := s.GroupOf(p)
	if g == nil {
		return nil
	}
	if len(g.selections) == 1 {
		return g.selections[0].alone
	}
	for _, sel := range g.selections {
		budgets = append(budgets, sel.alone[0])
	}
	return budgets
}

// PodsUnder returns the pods that a budget selects, in order.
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
	ns, sel := x.namespace(b.Namespace), &selection{alone: []*PDB{b}, groups: map[*Group]bool{}}
	x.selections[key] = sel
	// As in the API server, a missing or invalid selector matches nothing, and an empty one everything.
	var err error
	if sel.selector, err = metav1.LabelSelectorAsSelector(b.Selector); err != nil || b.Selector == nil {
		return
	}
	candidates := ns.all
	if required := b.Selector.MatchLabels; len(required) == 0 {
		ns.loose = append(ns.loose, sel)
	} else {
		sel.key = slices.MinFunc(slices.Sorted(maps.Keys(required)), func(a, b string) int {
			return cmp.Compare(ns.filed(a, required[a]), ns.filed(b, required[b]))
		})
		sel.value = required[sel.key]
		on := ns.shelf(sel.key, sel.value)
		on.selections, candidates = append(on.selections, sel), maps.Keys(on.groups)
	}
	for g := range candidates {
		sel.try(g)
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
	ns := x.namespace(sel.alone[0].Namespace)
	if on := ns.shelves[sel.key][sel.value]; on != nil {
		on.selections = remove(on.selections, sel)
		ns.tidy(sel.key, sel.value)
	}
	ns.loose = remove(ns.loose, sel)
}

func (sel *selection) try(g *Group) {
	if sel.selector.Matches(g.Labels) {
		sel.groups[g], g.selections = true, append(g.selections, sel)
		slices.SortFunc(g.selections, func(a, b *selection) int { return cmp.Compare(a.alone[0].Name, b.alone[0].Name) })
	}
}

func (ns *namespace) filed(key, value string) int {
	if on := ns.shelves[key][value]; on != nil {
		return len(on.selections)
	}
	return 0
}

func (ns *namespace) labelled(key, value string) map[*Group]bool {
	if on := ns.shelvesOf(key)[value]; on != nil {
		return on.groups
	}
	return nil
}

func (ns *namespace) shelvesOf(key string) map[string]*shelf {
	if ns.shelves[key] == nil {
		ns.shelves[key] = map[string]*shelf{}
		for g := range ns.all {
			if value, has := g.Labels[key]; has {
				ns.shelf(key, value).groups[g] = true
			}
		}
	}
	return ns.shelves[key]
}

func (ns *namespace) shelf(key, value string) *shelf {
	if ns.shelvesOf(key)[value] == nil {
		ns.shelves[key][value] = &shelf{groups: map[*Group]bool{}}
	}
	return ns.shelves[key][value]
}

func (ns *namespace) tidy(key, value string) {
	if on := ns.shelves[key][value]; len(on.groups)+len(on.selections) == 0 {
		delete(ns.shelves[key], value)
	}
}

func (ns *namespace) shelve(g *Group) {
	for _, sel := range ns.loose {
		sel.try(g)
	}
	for key, value := range g.Labels {
		if ns.shelves[key] != nil {
			on := ns.shelf(key, value)
			on.groups[g] = true
			for _, sel := range on.selections {
				sel.try(g)
			}
		}
	}
}

func (ns *namespace) unshelve(g *Group) {
	for _, sel := range g.selections {
		delete(sel.groups, g)
	}
	for key, value := range g.Labels {
		if on := ns.shelves[key][value]; on != nil {
			delete(on.groups, g)
			ns.tidy(key, value)
		}
	}
}

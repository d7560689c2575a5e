package cluster

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

func oneOf[T any](t *rapid.T, name string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, name)
}

var someLabels = rapid.MapOf(rapid.SampledFrom([]string{"app", "tier"}), rapid.SampledFrom([]string{"", "a", "b"}))

func somePod(t *rapid.T, s *State) Change {
	uid := fmt.Sprint(rapid.IntRange(0, 7).Draw(t, "uid"))
	p := Pod{
		Namespace: oneOf(t, "namespace", "x", "y"), Name: oneOf(t, "name", "p", "q"), UID: uid, Labels: someLabels.Draw(t, "labels"),
		OwnerKind: oneOf(t, "kind", "", "Deployment"), OwnerName: oneOf(t, "owner", "a", "b"),
	}
	if old := s.Pods[uid]; old != nil && rapid.Bool().Draw(t, "only its status") {
		p = *old
	}
	p.Node, p.Phase, p.Ready = oneOf(t, "node", "", "w-1"), oneOf(t, "phase", "Running", "Failed"), rapid.Bool().Draw(t, "ready")
	p.Deleted = oneOf(t, "deleted", time.Time{}, time.Unix(1, 0))
	return Change{Pod: &p, Gone: oneOf(t, "gone", false, false, true)}
}

func someBudget(t *rapid.T, revision int) Change {
	selector := oneOf(t, "selector", nil, &metav1.LabelSelector{MatchLabels: someLabels.Draw(t, "labels")},
		&metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: "app", Operator: oneOf[metav1.LabelSelectorOperator](t, "operator", "Exists", "Nonsense")},
			},
		})
	b := &PDB{
		Namespace: oneOf(t, "namespace", "x", "y"), Name: oneOf(t, "name", "a", "b", "c"), Revision: uint64(revision), Selector: selector,
	}
	return Change{PDB: b, Gone: oneOf(t, "gone", false, false, true)}
}

func selects(b *PDB, p *Pod) bool {
	selector, err := metav1.LabelSelectorAsSelector(b.Selector)
	return err == nil && b.Namespace == p.Namespace && selector.Matches(labels.Set(p.Labels))
}

func same[T comparable](t *rapid.T, what string, got, all []T, keep func(T) bool) {
	if want := slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) }); !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestIndexesAgreeWithASearchOfEverything(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := New()
		for revision := range 60 {
			if s.Apply(somePod(t, s)); revision%2 == 0 {
				s.Apply(someBudget(t, revision))
			}
			pods := slices.SortedFunc(maps.Values(s.Pods), comparePods)
			var budgets []*PDB
			for _, key := range slices.Sorted(maps.Keys(s.PDBs)) {
				b := s.PDBs[key]
				budgets = append(budgets, b)
				same(t, "PodsUnder", s.PodsUnder(b), pods, func(p *Pod) bool { return selects(b, p) })
			}
			for _, p := range pods {
				same(t, "BudgetsOf", s.PDBsOf(p), budgets, func(b *PDB) bool { return selects(b, p) })
				same(t, "PodsOn", s.PodsOn(p.Node), pods, func(o *Pod) bool { return o.Node == p.Node })
				same(t, "the group", slices.SortedFunc(s.GroupOf(p).Pods(), comparePods), pods, func(o *Pod) bool {
					return o.Namespace == p.Namespace && maps.Equal(o.Labels, p.Labels)
				})
				same(t, "the family", s.OwnedBy(OwnerNamed(p)).Unready, pods, func(o *Pod) bool {
					return o.OwnerKind != "" && OwnerNamed(o) == OwnerNamed(p) && !o.Ready && !Terminating(o) && !Finished(o)
				})
			}
		}
	})
}

func TestGroupIsFoundAfterOneWithTheSameHashHasGone(t *testing.T) {
	const hash = 7
	ns, web, db := New().namespace("shop"), &Pod{Labels: map[string]string{"app": "web"}}, &Pod{Labels: map[string]string{"app": "db"}}
	first, second := ns.groupFor(web, hash), ns.groupFor(db, hash)
	if first == second {
		t.Fatal("pods with different labels share a group")
	}
	ns.drop(first)
	if ns.groupFor(db, hash) != second {
		t.Error("the same labels were given a second group")
	}
}

func TestLongListOfPodsStaysInOrder(t *testing.T) {
	s := New()
	for at := range 600 {
		name := fmt.Sprintf("p-%03d", at*7%600)
		s.Apply(Change{Pod: &Pod{Name: name, UID: name}})
	}
	s.Apply(Change{Pod: &Pod{Name: "p-300", UID: "p-300", Node: "w-1"}})
	if pods := s.PodsOn(""); len(pods) != 599 || !slices.IsSortedFunc(pods, comparePods) || pods[300].Name != "p-301" {
		t.Errorf("after p-300 was bound, %d pods are unscheduled, and %s is in its place", len(pods), pods[300].Name)
	}
}

func TestOwnerAndMissingFollowTheWorkloadWhicheverCameFirst(t *testing.T) {
	p := &Pod{Namespace: "shop", Name: "web-0", UID: "1", OwnerKind: "Deployment", OwnerName: "web"}
	web := func(replicas int) *Workload {
		return &Workload{Kind: "Deployment", Namespace: "shop", Name: "web", Scale: Scale{Replicas: replicas}}
	}
	s := New()
	for at, step := range []struct {
		Change
		missing int
		owned   bool
	}{
		{Change{Pod: p}, 0, false}, {Change{Workload: web(3)}, 2, true}, {Change{Pod: p, Gone: true}, 3, true},
		{Change{Pod: p}, 2, true}, {Change{Workload: web(5)}, 4, true}, {Change{Workload: web(5), Gone: true}, 0, false},
	} {
		s.Apply(step.Change)
		if missing, owned := s.Missing(OwnerNamed(p)), s.OwnerOf(p) != nil; missing != step.missing || owned != step.owned {
			t.Errorf("after change %d, %d are missing and owned is %t, want %d and %t", at+1, missing, owned, step.missing, step.owned)
		}
	}
}

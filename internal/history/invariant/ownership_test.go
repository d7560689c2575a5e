package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestOwnChangesOnly(t *testing.T) {
	// finished cordons w-1, makes one more write to it, and ends the rollout.
	finished := func(first func(*story), edit func(*cluster.Managed), then ...Fact) func(*story) {
		return func(s *story) {
			first(s)
			s.cordon("w-1")
			s.write("w-1", edit)
			s.add(then...)
			s.add(Finished{rollout})
		}
	}
	untouched := func(*story) {}
	cordoned := func(s *story) { s.adminCordons("w-1") }
	pinned := func(s *story) { s.change("w-1", func(n *cluster.Node) { n.Managed.ScaleDown = "true" }) }
	becomes := func(to cluster.Managed) func(*cluster.Managed) { return func(h *cluster.Managed) { *h = to } }
	undone := func(h *cluster.Managed) { *h = h.Undone() }
	worked := func(h *cluster.Managed) { h.Owner.Work = true }
	handedOver := Dropped{Rollout: rollout, Node: "w-1", HandedOver: true}
	scaled := func(from, to cluster.Scale) func(*story) {
		return func(s *story) { s.add(ScaleWritten{"shop/web", from, to}) }
	}
	three := cluster.Scale{Replicas: 3}
	surged := cluster.Scale{Replicas: 4, SurgedBy: rollout, SurgedFrom: 3}
	overridden := cluster.Scale{Replicas: 9, SurgedBy: rollout, SurgedFrom: 3}

	judgeTales(t, OwnChangesOnly, []tale{
		{name: "all undone", tell: finished(untouched, undone)},
		{name: "an admin's cordon stays", tell: finished(cordoned, undone)},
		{name: "an admin's cordon lifted", tell: finished(cordoned, becomes(cluster.Managed{})), want: "a cordon that was not Refit's"},
		{name: "an admin's cordon claimed", want: "another's cordon", tell: func(s *story) {
			cordoned(s)
			s.write("w-1", becomes(cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: rollout, Cordon: true}}))
		}},
		{name: "cordoned with no mark", tell: func(s *story) { s.write("w-1", becomes(cluster.Managed{Cordoned: true})) }, want: "no ownership annotation"},
		{name: "an owner's annotation stays", tell: finished(pinned, undone)},
		{name: "an owner's annotation lost", tell: finished(pinned, becomes(cluster.Managed{})), want: `annotation as "", where it was "true"`},
		{name: "annotation left", tell: finished(untouched, becomes(cluster.Managed{ScaleDown: "true"})), want: `annotation as "true", where it was ""`},
		{name: "Karpenter's left", tell: finished(untouched, becomes(cluster.Managed{DoNotDisrupt: "true"})), want: "left Karpenter's annotation"},
		{name: "taint left", tell: finished(untouched, becomes(cluster.Managed{TaintedBy: rollout})), want: "left its taint"},
		{name: "mark left", tell: finished(untouched, worked), want: "left its ownership annotation"},
		{name: "unverified work handed over", tell: finished(untouched, worked, handedOver)},
		{name: "cordon left", tell: finished(untouched, becomes(cluster.Managed{Cordoned: true})), want: "left its cordon"},
		{name: "cordon handed over", tell: finished(untouched, becomes(cluster.Managed{Cordoned: true}), handedOver)},
		{name: "surged", tell: scaled(three, surged)},
		{name: "surge undone", tell: scaled(surged, three)},
		{name: "surge kept with its mark gone", tell: scaled(surged, cluster.Scale{Replicas: 4}), want: "owner's count of 3"},
		{name: "an owner's new count stays", tell: scaled(overridden, cluster.Scale{Replicas: 9})},
		{name: "an owner's new count lost", tell: scaled(overridden, three), want: "owner's count of 9"},
		{name: "surge left", want: "shop/web: the rollout finished and left its surge", tell: func(s *story) {
			s.add(Observed{cluster.Change{Workload: &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: "web", Scale: surged}}}, Settled{rollout})
		}},
	})
}

package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestOwnChangesOnly(t *testing.T) {
	// finished cordons w-1, makes one more write to it, and ends the rollout.
	finished := func(first func(*scenario), edit func(*cluster.Managed), then ...Fact) func(*scenario) {
		return func(s *scenario) {
			first(s)
			s.cordon("w-1")
			s.write("w-1", edit)
			s.add(then...)
			s.add(Finished{rollout})
		}
	}
	untouched := func(*scenario) {}
	cordoned := func(s *scenario) { s.adminCordons("w-1") }
	pinned := func(s *scenario) { s.change("w-1", func(n *cluster.Node) { n.Managed.ScaleDown = "true" }) }
	becomes := func(to cluster.Managed) func(*cluster.Managed) { return func(h *cluster.Managed) { *h = to } }
	undone := func(h *cluster.Managed) { *h = h.Undone() }
	worked := func(h *cluster.Managed) { h.Owner.Work = true }
	handedOver := Dropped{Rollout: rollout, Node: "w-1", HandedOver: true}
	scaled := func(from, to cluster.Scale) func(*scenario) {
		return func(s *scenario) { s.add(ScaleWritten{"shop/web", from, to}) }
	}
	three := cluster.Scale{Replicas: 3}
	surged := cluster.Scale{Replicas: 4, SurgedBy: rollout, SurgedFrom: 3}
	overridden := cluster.Scale{Replicas: 9, SurgedBy: rollout, SurgedFrom: 3}

	judgeTales(t, OwnChangesOnly, []testCase{
		{name: "all undone", build: finished(untouched, undone)},
		{name: "an admin's cordon stays", build: finished(cordoned, undone)},
		{name: "an admin's cordon lifted", build: finished(cordoned, becomes(cluster.Managed{})), want: "a cordon that was not Refit's"},
		{name: "an admin's cordon claimed", want: "another's cordon", build: func(s *scenario) {
			cordoned(s)
			s.write("w-1", becomes(cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: rollout, Cordon: true}}))
		}},
		{name: "cordoned with no mark", build: func(s *scenario) { s.write("w-1", becomes(cluster.Managed{Cordoned: true})) },
			want: "no ownership annotation"},
		{name: "an owner's annotation stays", build: finished(pinned, undone)},
		{name: "an owner's annotation lost", build: finished(pinned, becomes(cluster.Managed{})),
			want: `annotation as "", where it was "true"`},
		{name: "annotation left", build: finished(untouched, becomes(cluster.Managed{ScaleDown: "true"})),
			want: `annotation as "true", where it was ""`},
		{name: "Karpenter's left", build: finished(untouched, becomes(cluster.Managed{DoNotDisrupt: "true"})),
			want: "left Karpenter's annotation"},
		{name: "taint left", build: finished(untouched, becomes(cluster.Managed{TaintedBy: rollout})), want: "left its taint"},
		{name: "mark left", build: finished(untouched, worked), want: "left its ownership annotation"},
		{name: "unverified work handed over", build: finished(untouched, worked, handedOver)},
		{name: "cordon left", build: finished(untouched, becomes(cluster.Managed{Cordoned: true})), want: "left its cordon"},
		{name: "cordon handed over", build: finished(untouched, becomes(cluster.Managed{Cordoned: true}), handedOver)},
		{name: "surged", build: scaled(three, surged)},
		{name: "surge undone", build: scaled(surged, three)},
		{name: "surge kept with its mark gone", build: scaled(surged, cluster.Scale{Replicas: 4}), want: "owner's count of 3"},
		{name: "an owner's new count stays", build: scaled(overridden, cluster.Scale{Replicas: 9})},
		{name: "an owner's new count lost", build: scaled(overridden, three), want: "owner's count of 9"},
		{name: "surge left", want: "shop/web: the rollout finished and left its surge", build: func(s *scenario) {
			s.add(Observed{
				cluster.Change{Workload: &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: "web", Scale: surged}},
			}, Settled{rollout})
		}},
	})
}

package plan

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func reboots(nodes ...string) setting {
	return func(s *events.Spec) {
		s.Kind, s.Target, s.Nodes, s.Work, s.IfRebootPending = events.KindMaintain, "", nodes, []events.Task{{Kind: events.CommandReboot}},
			true
	}
}

func TestAMaintenanceIsSimulatedOnItsOwnNodes(t *testing.T) {
	w := workers()
	w.deployment("ledger", "w-1").withPDB("maxUnavailable", "0")
	w.deployment("web", "w-2", "w-3").withPDB("maxUnavailable", "1")
	if f := w.plan(t, reboots("w-2", "w-3")).finds(); len(f.Waves) != 2 {
		t.Errorf("the waves are %v", f.Waves)
	}
	if f := w.plan(t, reboots("w-1")); f.Feasible || f.Findings[0].Reason != "BudgetNeverAllows" {
		t.Errorf("got %+v", f.Findings)
	}
}

func TestAMaintenanceIsNotBlockedByTheNodeThatItRepairsOrByAPool(t *testing.T) {
	w := workers()
	s := w.read(t, w.dump(t))
	down := *s.Nodes["w-1"]
	down.Ready = false
	s.Apply(cluster.Change{Node: &down})
	s.Apply(cluster.Change{Pool: &events.Pool{Name: "all", Selector: "!none", Paused: true}})
	if f := simulate(t, s, reboots("w-1")); !f.Feasible || len(f.Waves) != 1 {
		t.Errorf("got the waves %v, and %+v", f.Waves, f.Findings)
	}
}

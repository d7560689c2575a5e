package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestDrainTakesSeveralNodesAtOnceAndMovesEachPodOnce(t *testing.T) {
	old := []string{"w-1", "w-2", "w-3", "w-4"}
	d := newDrainLab(t, old...)
	d.run(
		workload.Workload{Name: "web", Replicas: 8, CPU: "200m", PDB: &workload.PDB{MaxUnavailable: "25%"}},
		workload.Workload{Name: "api", Replicas: 4, CPU: "200m", PDB: &workload.PDB{MaxUnavailable: "1"}},
	)
	// The one node that stays is the fullest, so the scheduler would not choose it unless the others were tainted.
	d.addNodes("spare")
	d.run(workload.Workload{Name: "ballast", CPU: "1", Memory: "12Gi", NodeSelector: map[string]string{corev1.LabelHostname: "spare"}})
	d.drain(append(old, "--max-unavailable=2")...).Exits(0, "node/w-4 drained")
	d.wantEvictions("", 12)
	d.WantCordoned(old...)

	draining, most := 0, 0
	for _, e := range d.Events() {
		switch e.Data.(type) {
		case *events.DrainRequested:
			draining++
		case *events.DrainFinished:
			draining--
		}
		most = max(most, draining)
	}
	if most != 2 {
		t.Errorf("at most %d nodes were draining at once, want 2", most)
	}
}

func TestDrainLeavesTheNodesStillToComeSchedulable(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(workload.Workload{Name: "web", Replicas: 2, PDB: &workload.PDB{MaxUnavailable: "1"}})
	d.addNodes("w-2")
	d.addPod("last", "w-1")
	// With no node outside the drain, w-1 can be emptied only if w-2 still takes pods.
	run := d.drain("w-1", "w-2", "--rules", d.File("rules.yaml", "pods: [{name: last, action: wait}]"))
	d.until("both replicas to move", func() bool { return len(d.podsOf("web", "w-2")) == 2 })
	if next := d.Node("w-2").Spec; next.Unschedulable || len(next.Taints) != 1 ||
		next.Taints[0].Effect != corev1.TaintEffectPreferNoSchedule {
		t.Errorf("the node still to come should only be avoided: %+v", next)
	}
	run.Interrupt().Exits(1)
	d.WantCordoned()
}

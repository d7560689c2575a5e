package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestDrainNamesEachPDBThatAllowsNothingAndGoesOnOnceItIsFixed(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(
		workload.Workload{Name: "twice", Replicas: 2, PDB: &workload.PDB{MaxUnavailable: "1"}},
		workload.Workload{Name: "frozen", Replicas: 2, PDB: &workload.PDB{MaxUnavailable: "0"}},
		workload.Workload{Name: "single", PDB: &workload.PDB{MinAvailable: "1"}},
		workload.Workload{Name: "crashing", Replicas: 2, PDB: &workload.PDB{MaxUnavailable: "1"}},
	)
	for _, p := range d.podsOf("crashing", "") {
		d.annotate(p.Name, kubelet.Health, kubelet.CrashLoop)
	}
	d.addPDB("again", "twice", "minAvailable: 1")
	d.apply(`
apiVersion: batch/v1
kind: Job
metadata: {namespace: NAMESPACE, name: batch}
spec:
  template:
    metadata: {labels: {app: batch}}
    spec: {restartPolicy: Never, containers: [{name: app, image: simulated.invalid/app:1}]}`)
	d.addPDB("batch", "batch", "maxUnavailable: 1")
	d.until("the Job's pod to exist", func() bool { return len(d.podsOf("batch", "w-1")) == 1 })
	d.awaitStarted()
	d.awaitHealthy("crashing", 0)
	d.addNodes("spare")

	run := d.drain("w-1")
	d.awaitFinding("BudgetOverlap", d.key(d.podsOf("twice", "")[0].Name), d.key("again")+" and "+d.key("twice"))
	frozen := d.awaitFinding("BudgetNeverAllows", d.key("frozen"), "maxUnavailable: 0")
	if strings.Contains(frozen.Fix, "--surge") {
		t.Errorf("a surge cannot open maxUnavailable: 0, but the fix is: %s", frozen.Fix)
	}
	single := d.awaitFinding("BudgetNeverAllows", d.key("single"), "minAvailable: 1, over 1 replica", "--surge")
	crashing := d.awaitFinding("BudgetExhausted", d.key("crashing"), "CrashLoopBackOff", "unhealthyPodEvictionPolicy")
	d.awaitFinding("BudgetNeverAllows", d.key("batch"), "cannot compute its status", "scale subresource", "whole number as minAvailable")
	d.wantEvictions("", 0)

	for _, f := range []events.Finding{frozen, single, crashing} {
		d.runFix(f)
	}
	d.kubectl("delete", "pdb", "again")
	d.patchPDB("batch", `{"spec":{"maxUnavailable":null,"minAvailable":0}}`)
	run.Exits(0, "node/w-1 drained")
	d.wantEvictions("", 8)
	if n := strings.Count(run.Output(), "maxUnavailable: 0"); n != 1 {
		t.Errorf("one blocker was printed %d times as the others changed", n)
	}
}

// makeStale changes a PDB, and keeps the disruption controller from updating its status until release is called.
func (d *drainLab) makeStale(name string) (release func()) {
	var released atomic.Bool
	d.webhook("policy", "poddisruptionbudgets/status", func(r *admissionv1.AdmissionRequest) *metav1.Status {
		if r.Name != name || released.Load() {
			return nil
		}
		return &metav1.Status{Code: http.StatusServiceUnavailable, Message: "not now"}
	})
	budgets := d.Client.PolicyV1().PodDisruptionBudgets(d.ns)
	d.until("the webhook to apply", func() bool {
		b, err := budgets.Get(d.T.Context(), name, metav1.GetOptions{})
		d.Must(err)
		_, err = budgets.UpdateStatus(d.T.Context(), b, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "not now")
	})
	d.patchPDB(name, `{"spec":{"minAvailable":null,"maxUnavailable":2}}`)
	return func() {
		released.Store(true)
		d.patchPDB(name, `{"spec":{"maxUnavailable":1}}`) // cuts the controller's back-off short
	}
}

func TestDrainWaitsWithoutAlarmForAStalePDBAndForManagedOnes(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(
		workload.Workload{Name: "stale", PDB: &workload.PDB{MaxUnavailable: "1"}},
		workload.Workload{Name: "primary", PDB: &workload.PDB{MinAvailable: "1"}},
		workload.Workload{Name: "storage", PDB: &workload.PDB{MaxUnavailable: "0"}},
	)
	d.patchPDB("primary", `{"metadata":{"labels":{"cnpg.io/cluster":"db"}}}`)
	release := d.makeStale("stale")
	d.addNodes("spare")

	run := d.drain("w-1", "--rules", d.File("rules.yaml", "managedBudgets: [{name: stor*}]"))
	for object, reason := range map[string]string{"stale": "BudgetStale", "primary": "BudgetManaged", "storage": "BudgetManaged"} {
		if f := d.awaitFinding(reason, d.key(object)); f.Severity != events.Warning {
			t.Errorf("%s is a %s, want a warning", reason, f.Severity)
		}
	}
	d.WantCordoned("w-1")
	d.wantEvictions("", 0)

	release()
	d.patchPDB("primary", `{"spec":{"minAvailable":0}}`)
	d.kubectl("delete", "pdb", "storage")
	run.Exits(0, "node/w-1 drained")
	d.wantEvictions("", 3)
}

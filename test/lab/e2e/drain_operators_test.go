package e2e

import (
	"path/filepath"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestAWebhookThatWaitsForAnEvictionRequestGetsOne(t *testing.T) {
	d := newDrainLab(t, "w-1")
	var asked sync.Map
	d.webhook("", "pods/eviction", func(r *admissionv1.AdmissionRequest) *metav1.Status {
		asked.Store(r.Name, true)
		return nil
	})
	d.addPod("vm", "w-1")
	d.addPod("probe", "w-1")
	d.addPDB("vm", "vm", "minAvailable: 1")
	d.awaitHealthy("vm", 1)
	heard := func(pod string) bool { _, is := asked.Load(pod); return is }
	d.until("the webhook to apply", func() bool { d.tryEvicting("probe"); return heard("probe") })
	d.Refit("why", "w-1").Exits(0, "WARNING EvictionWebhook", "pods.eviction.lab.refit.dev")

	run := d.drain("w-1")
	d.until("the webhook to be asked", func() bool {
		_, refused := d.evictions(lab.RefitUser, "vm")
		return heard("vm") && len(refused) > 0
	})
	d.patchPDB("vm", `{"spec":{"minAvailable":0}}`)
	run.Exits(0, "evicted "+d.key("vm"), "node/w-1 drained")
}

func TestADrainOutlastsAnUncordonAndHonoursKarpentersAnnotation(t *testing.T) {
	const doNotDisrupt = "karpenter.sh/do-not-disrupt"
	d := newDrainLab(t, "w-1")
	d.addPod("training", "w-1")
	d.annotate("training", doNotDisrupt, "true")
	d.addPod("blank", "w-1")
	d.addPDB("blank", "blank", "unhealthyPodEvictionPolicy: IfHealthyBudget")
	d.awaitHealthy("blank", 1)

	run := d.drain("w-1")
	protected := d.awaitFinding("DoNotDisrupt", d.key("training"))
	d.awaitFinding("BudgetNeverAllows", d.key("blank"), "neither minAvailable nor maxUnavailable")
	d.RunKubectl("uncordon", "w-1").Exits(0)
	d.until("a second drain", func() bool { return len(labtest.Logged[*events.DrainRequested](d.Cluster, "w-1")) == 2 })
	if n := d.Node("w-1"); !n.Spec.Unschedulable || n.Annotations[doNotDisrupt] != "true" {
		t.Errorf("in mid-drain the node has unschedulable=%t and the annotations %v", n.Spec.Unschedulable, n.Annotations)
	}
	d.runFix(protected)
	d.patchPDB("blank", `{"spec":{"minAvailable":0}}`)
	run.Exits(0, "evicted "+d.key("training"), "node/w-1 drained")
	if annotations := d.Node("w-1").Annotations; annotations[doNotDisrupt] != "" {
		t.Errorf("the node is left with %v", annotations)
	}
}

func TestThePostmortemOfADrainNamesTheJobAndTheDeploymentThatItHurt(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(workload.Workload{Name: "till", Replicas: 1})
	d.apply(`{apiVersion: batch/v1, kind: Job, metadata: {namespace: NAMESPACE, name: export}, spec: {backoffLimit: 0, template: {
  metadata: {labels: {app: export}}, spec: {restartPolicy: Never, containers: [{name: app, image: "simulated.invalid/app:1"}]}}}}`)
	d.until("the Job's pod", func() bool { return len(d.podsOf("export", "w-1")) == 1 })
	d.awaitStarted()
	d.drain("w-1").Exits(0)
	file := filepath.Join(t.TempDir(), "drain.jsonl")
	d.Refit("export", "--out", file).Exits(0)
	d.Refit("replay", file).Exits(0, "Job "+d.key("export")+" failed for good", "Deployment "+d.key("till")+" was left at 0 of 1")
}

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// single returns a Deployment of one replica whose PDB allows nothing.
func (d *drainLab) single(name string) workload.Workload {
	return workload.Workload{Name: name, PDB: &workload.PDB{MinAvailable: "1"}}
}

// wantUnsurged checks that a Deployment has a count and none of Refit's labels, and was never without a Ready pod.
func (d *drainLab) wantUnsurged(name string, replicas int32) {
	d.T.Helper()
	deployment, err := d.Client.AppsV1().Deployments(d.ns).Get(d.T.Context(), name, metav1.GetOptions{})
	d.Must(err)
	if *deployment.Spec.Replicas != replicas || len(deployment.Labels) != 1 {
		d.T.Errorf("%s has %d replicas and the labels %v, want %d and only its own", name,
			*deployment.Spec.Replicas, deployment.Labels, replicas)
	}
	d.awaitHealthy(name, replicas)
	lowest := 0
	for _, a := range d.Witness.Availability() {
		if a.PDB == d.key(name) {
			lowest = a.Lowest
		}
	}
	if lowest != 1 {
		d.T.Errorf("%s had as few as %d Ready pods, want 1", name, lowest)
	}
}

func TestSurgeMovesASingleReplicaWithoutDowntime(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(d.single("web"), d.single("api"))
	d.addNodes("spare")
	run := d.drain("w-1", "--surge").Exits(0, "surge of "+d.key("web")+" added", "surge of "+d.key("web")+" restored", "node/w-1 drained")
	d.wantEvictions("", 2)
	d.wantUnsurged("web", 1)
	d.wantUnsurged("api", 1)
	for _, blocked := range labtest.Logged[*events.DrainBlocked](d.Cluster, "") {
		for _, f := range blocked.Findings {
			if f.Severity == events.Blocker {
				t.Errorf("a surge that works is no blocker:\n%s", run.Output())
			}
		}
	}
}

func TestSurgeIsUndoneByTheRunAfterAKill(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(d.single("web"))
	d.drain("w-1", "--surge").Says("surge of " + d.key("web") + " added").Kill()
	d.addNodes("spare")
	d.awaitHealthy("web", 2)
	d.drain("w-1", "--surge").Exits(0, "node/w-1 drained")
	d.wantUnsurged("web", 1)
	d.WantCordoned("w-1")
}

func TestSurgeLeavesACountThatSomeoneElseChanged(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.run(d.single("web"))
	run := d.drain("w-1", "--surge").Says("surge of " + d.key("web") + " added")
	d.kubectl("scale", "deployment/web", "--replicas=3")
	run.Says("someone else set its replicas to 3")
	d.addNodes("spare")
	run.Exits(0, "node/w-1 drained")
	d.wantUnsurged("web", 3)
}

func TestSurgeDeclinesWithAReasonWhereItCannotWork(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.apply(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: NAMESPACE, name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {namespace: NAMESPACE, name: load}
spec: {minReplicas: 1, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}}`)
	volume, limited, frozen := d.single("volume"), d.single("limited"), d.single("frozen")
	volume.EditPod = func(template *corev1.PodTemplateSpec) {
		template.Spec.NodeName = "w-1" // past the scheduler, which would wait for the claim to be bound
		template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"},
		}}}
	}
	limited.Memory, frozen.PDB = "1Gi", &workload.PDB{MaxUnavailable: "0"}
	d.run(volume, limited, frozen, d.single("recreated"), d.single("scaled"))
	d.kubectl("patch", "deployment/recreated", "-p", `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`)
	d.kubectl("create", "quota", "memory", "--hard=requests.memory=1Gi")
	d.until("the quota to be counted", func() bool {
		q, err := d.Client.CoreV1().ResourceQuotas(d.ns).Get(t.Context(), "memory", metav1.GetOptions{})
		return err == nil && len(q.Status.Used) > 0
	})
	d.addNodes("spare")

	run := d.drain("w-1", "--surge")
	for name, reason := range map[string]string{
		"volume": "ReadWriteOnce", "recreated": "its strategy is Recreate", "scaled": "autoscaler " + d.key("load"),
		"limited": "quota " + d.key("memory"), "frozen": "would still allow nothing",
	} {
		d.awaitFinding("BudgetNeverAllows", d.key(name), "no surge: ", reason)
	}
	run.Interrupt().Exits(1)
	for _, e := range d.Requests(lab.RefitUser) {
		if e.Resource != "nodes" {
			t.Errorf("Refit asked to %s %s %s", e.Verb, e.Resource, e.Name)
		}
	}
}

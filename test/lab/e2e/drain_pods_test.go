package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestDrainNamesTheFinalizerOrTheUnreachableNodeThatHoldsAPod(t *testing.T) {
	d := newDrainLab(t, "w-1", "w-2")
	d.addPod("held", "w-1", func(p *corev1.Pod) { p.Finalizers = []string{"lab.refit.dev/backup"} })
	d.addPod("lost", "w-2")
	d.awaitStarted()
	// The node controller would come to the same, after its grace period.
	d.Host("w-2").StopKubelet()
	silence := func() {
		_, err := d.Client.CoreV1().Nodes().Patch(t.Context(), "w-2", types.StrategicMergePatchType,
			[]byte(`{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`), metav1.PatchOptions{}, "status")
		d.Must(err)
	}
	silence()
	d.drain("w-1", "w-2", "--max-unavailable=2", "--timeout=1s").Exits(3, "w-1 is not empty after 1s",
		"node/w-2 is not empty, and stays cordoned")
	d.WantCordoned("w-1", "w-2")

	silence() // again, past any report that the kubelet had under way
	run := d.drain("w-1", "w-2", "--max-unavailable=2")
	held := d.awaitFinding("PodFinalizer", d.key("held"), "lab.refit.dev/backup")
	d.awaitFinding("NodeUnreachable", d.key("lost"), "node w-2 is unreachable")
	d.Refit("force", "w-1", "--pod", d.key("held"), "--yes").Exits(3, "held by finalizer lab.refit.dev/backup")
	d.Refit("force", "w-2", "--pod", d.key("lost"), "--yes").Exits(0, "may go on running on w-2")
	d.runFix(held)
	run.Exits(0, "node/w-1 drained", "node/w-2 drained")
}

func TestDrainWaitsForAPodWhoseNamespaceIsTerminating(t *testing.T) {
	d := newDrainLab(t, "w-1")
	d.addPod("web", "w-1")
	d.awaitStarted()
	release := d.holdDeletions()
	d.kubectl("delete", "namespace", d.ns, "--wait=false")
	d.until("evictions to be forbidden", func() bool { return strings.Contains(d.tryEvicting("web"), "being terminated") })
	run := d.drain("w-1")
	d.awaitFinding("NamespaceTerminating", d.key("web"), "goes with it")
	release()
	run.Exits(0, "node/w-1 drained")
	if accepted, refused := d.evictions(lab.RefitUser, ""); len(accepted) != 0 || len(refused) != 1 ||
		refused[0].Code != http.StatusForbidden {
		t.Errorf("want one eviction, answered with 403; got %+v and %+v", accepted, refused)
	}
}

// holdDeletions keeps the cluster's controllers from deleting the namespace's pods until it is released.
func (d *drainLab) holdDeletions() (release func()) {
	var released, applies atomic.Bool
	d.webhook("", "pods", func(r *admissionv1.AdmissionRequest) *metav1.Status {
		applies.Store(true)
		if r.Operation != admissionv1.Delete || released.Load() ||
			slices.Contains([]lab.User{lab.Admin, lab.SimulatedKubelet}, r.UserInfo.Username) {
			return nil
		}
		return &metav1.Status{Code: http.StatusServiceUnavailable, Message: "not now"}
	})
	d.until("the webhook to apply", func() bool {
		probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "app", Image: "simulated.invalid/app:1"}},
		}}
		_, err := d.Client.CoreV1().Pods(d.ns).Create(d.T.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && applies.Load()
	})
	return func() { released.Store(true) }
}

// tryEvicting returns why a dry run is refused.
func (d *drainLab) tryEvicting(pod string) string {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}}
	err := d.Client.CoreV1().RESTClient().Post().Namespace(d.ns).Resource("pods").Name(pod).SubResource("eviction").
		Param("dryRun", metav1.DryRunAll).Body(eviction).MaxRetries(0).Do(d.T.Context()).Error()
	if err == nil {
		return ""
	}
	return err.Error()
}

func TestDrainReportsAPodThatKeepsComingBackAndEvictsEachByItsOwnUID(t *testing.T) {
	d := newDrainLab(t, "w-1")
	tolerant := func(template *corev1.PodTemplateSpec) {
		template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "w-1"}
	}
	d.run(
		workload.Workload{Kind: workload.StatefulSet, Name: "sticky", EditPod: tolerant},
		workload.Workload{Kind: workload.StatefulSet, Name: "db"},
	)
	// A pod that stays keeps the node from being empty before a slow controller has put the other back.
	d.addPod("last", "w-1")
	first := d.podsOf("db", "w-1")[0]
	d.addNodes("spare")
	run := d.drain("w-1", "--rules", d.File("rules.yaml", "pods: [{name: last, action: wait}]"))
	d.awaitFinding("PodReturns", d.key("sticky-0"), "tolerates the cordon")
	d.until("db-0 to run elsewhere", func() bool { return len(d.podsOf("db", "spare")) == 1 })
	d.kubectl("delete", "statefulset/sticky", "pod/last", "--wait=false")
	run.Exits(0, "node/w-1 drained")

	d.wantEvictions("sticky", 2)
	d.wantEvictions("db", 1)
	sticky, _ := d.evictions(lab.RefitUser, "sticky")
	if db, _ := d.evictions(lab.RefitUser, "db"); db[0].UID != string(first.UID) || sticky[0].UID == sticky[1].UID {
		t.Errorf("the evictions do not each name their own pod: %+v and %+v", db, sticky)
	}
}

func TestDrainWaitsForVolumesToDetachExceptThoseOfPodsThatStay(t *testing.T) {
	d := newDrainLab(t, "w-1")
	for _, name := range []string{"leaves", "stays"} {
		d.apply(strings.ReplaceAll(`
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {namespace: NAMESPACE, name: POD}
spec: {volumeName: POD, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: POD}
spec: {attacher: lab.refit.dev, nodeName: w-1, source: {persistentVolumeName: POD}}`, "POD", name))
		d.addPod(name, "w-1", func(p *corev1.Pod) {
			p.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
			}}}
		})
	}
	run := d.drain("w-1", "--pod-selector=app=leaves")
	d.awaitFinding("VolumeAttached", "leaves", "still attached to w-1")
	if finished := labtest.Logged[*events.DrainFinished](d.Cluster, "w-1"); len(finished) > 0 {
		t.Fatalf("the drain ended with a volume attached: %+v", finished[0])
	}
	d.kubectl("delete", "volumeattachment", "leaves")
	run.Exits(0, "node/w-1 drained")
}

func TestDrainShowsAWebhooksRefusalAndBacksOff(t *testing.T) {
	d := newDrainLab(t, "w-1")
	answers := map[string]*metav1.Status{
		"vm":     {Code: http.StatusTooManyRequests, Message: "the machine is migrating"},
		"broker": {Code: http.StatusInternalServerError, Message: "the broker is being rolled"},
	}
	var moved atomic.Bool
	d.webhook("", "pods/eviction", func(r *admissionv1.AdmissionRequest) *metav1.Status {
		if r.Name == "broker" && moved.Load() {
			return nil
		}
		return answers[r.Name]
	})
	d.addPod("vm", "w-1")
	d.addPod("broker", "w-1")
	d.until("the webhook to apply", func() bool { return d.tryEvicting("vm") != "" })
	d.drain("w-1", "--dry-run=server").Exits(3, answers["vm"].Message, answers["broker"].Message)

	run := d.drain("w-1")
	for pod, answer := range answers {
		d.awaitFinding("EvictionRefused", d.key(pod), answer.Message)
	}
	d.Refit("why", "w-1").Exits(3, answers["vm"].Message)
	d.until("a second request", func() bool { _, refused := d.evictions(lab.RefitUser, "vm"); return len(refused) > 1 })
	moved.Store(true)
	d.kubectl("delete", "pod", "vm", "--wait=false")
	run.Exits(0, "evicted "+d.key("broker"), "node/w-1 drained")

	_, refused := d.evictions(lab.RefitUser, "vm")
	for at := 1; at < len(refused); at++ {
		if gap := refused[at].Received.Sub(refused[at-1].Received); gap < time.Second {
			t.Errorf("request %d came only %s after the last", at+1, gap)
		}
	}
	if n := strings.Count(run.Output(), answers["vm"].Message); n != 1 {
		t.Errorf("the webhook's message was printed %d times", n)
	}
}

func TestDrainEvictsInOrderAndObeysTheRulesToSkipAndToWait(t *testing.T) {
	d := newDrainLab(t, "w-1")
	for _, name := range []string{"cache", "early", "late", "ordinary", "report"} {
		d.addPod(name, "w-1")
	}
	d.addPod("critical", "w-1", func(p *corev1.Pod) { p.Spec.PriorityClassName = "system-cluster-critical" })
	d.awaitStarted()
	run := d.drain("w-1", "--rules", d.File("rules.yaml", `
pods:
  - {name: early, order: -1}
  - {name: late, order: 200}
  - {selector: app=cache, action: skip}
  - {name: rep*, action: wait}`))
	d.awaitFinding("PodAwaited", d.key("report"))
	run.Says("evicted " + d.key("ordinary"))
	d.wantEvictions("", 2)
	d.annotate("report", kubelet.CompleteAfter, "0s")
	run.Exits(0, "node/w-1 drained")

	d.wantEvictions("", 4)
	var steps []string
	requests := slices.Concat(d.Requests(lab.RefitUser), d.Requests(lab.SimulatedKubelet))
	slices.SortFunc(requests, func(a, b audit.Entry) int { return a.Received.Compare(b.Received) })
	for _, e := range requests {
		if e.Namespace == d.ns && e.Succeeded() && (e.Subresource == "eviction" || e.Verb == "delete") {
			steps = append(steps, map[string]string{"create": "evict ", "delete": "end "}[e.Verb]+e.Name)
		}
	}
	want := []string{"evict early", "end early", "evict ordinary", "end ordinary", "evict critical", "end critical", "evict late"}
	if steps = slices.Compact(steps); len(steps) < len(want) || !slices.Equal(steps[:len(want)], want) {
		t.Errorf("the API server saw %q, want %q", steps, want)
	}
}

package plan

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestAnotherSchedulerIsNotModelled(t *testing.T) {
	w := workers()
	w.deployment("train", "w-1", "w-2").each(func(s *corev1.PodSpec) { s.SchedulerName = "volcano" })
	w.plan(t).finds("warning NotModelled shop/train-0").says("scheduler volcano")
}

func TestAutoscalerIsNotModelled(t *testing.T) {
	w := workers()
	w.app("kube-system", "cluster-autoscaler", "Deployment")
	w.app("kube-system", "dns-autoscaler", "Deployment", "w-1")
	w.plan(t).finds()
	w.nodes["w-2"].Labels["karpenter.sh/nodepool"] = "default"
	w.plan(t).finds("warning NotModelled w-2").says("An autoscaler manages node w-2")
	w.app("kube-system", "prod-aws-cluster-autoscaler", "Deployment", "w-1")
	w.plan(t).finds("warning NotModelled kube-system/prod-aws-cluster-autoscaler").says("nodes that it adds and removes")
}

func TestAnotherUpgraderIsAWarning(t *testing.T) {
	w := workers()
	w.app("kube-system", "secured", "DaemonSet", "w-1")
	w.app("kube-system", "kured", "DaemonSet", "w-1")
	w.nodes["w-3"].Annotations = map[string]string{"weave.works/kured-reboot-in-progress": "now"}
	w.plan(t).finds("warning OtherUpgrader kube-system/kured", "warning OtherUpgrader w-3").says("kured is installed", "Stop it")
}

func TestInputWithoutPDBsIsNotTakenForFine(t *testing.T) {
	w := workers()
	w.objects = slices.DeleteFunc(w.objects, func(o runtime.Object) bool { _, is := o.(*policyv1.PodDisruptionBudget); return is })
	if f := w.plan(t).finds("warning NotModelled budgets"); !slices.Contains(f.Unseen, "PodDisruptionBudget") {
		t.Errorf("the kinds not seen are %v", f.Unseen)
	}
}

func TestClaimThatWasNotSeenIsNotModelled(t *testing.T) {
	w := workers()
	w.statefulSet("db", "w-1").mounts(0, "data")
	w.plan(t).finds("warning NotModelled shop/db-0").says("claim shop/data, which was not seen")
}

func TestEphemeralVolumeNeitherTiesAReplacementNorForbidsASurge(t *testing.T) {
	w := workers()
	w.deployment("build", "w-1").withPDB("minAvailable", "1").each(func(s *corev1.PodSpec) {
		s.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
	})
	w.claim("build-0-scratch", "w-1")
	w.plan(t, surge).finds()
}

func TestReadWriteOnceClaimThatPodsShareIsNotModelled(t *testing.T) {
	w := workers()
	w.deployment("web", "w-1", "w-1").mounts(0, "uploads").mounts(1, "uploads")
	claim, _ := w.claim("uploads", "")
	w.plan(t).finds("warning NotModelled shop/web-0").says("ReadWriteOnce claim shop/uploads")
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	w.plan(t).finds()
}

func TestReplacementWaitsForAReadWriteOncePodClaim(t *testing.T) {
	w := newFixture("w-1", "w-2")
	w.deployment("db", "w-1").mounts(0, "data").withPDB("maxUnavailable", "1")
	w.deployment("other", "w-1").pods[0].Labels["app"] = "db"
	claim, _ := w.claim("data", "")
	before := w.plan(t, exclude("w-2")).finds()
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	if after := w.plan(t, exclude("w-2")).finds(); after.Estimate != before.Estimate+before.Assumed.PodStop {
		t.Errorf("the estimate went from %v to %v, want longer by the time that a pod takes to stop", before.Estimate, after.Estimate)
	}
}

func TestAttachLimitsAreNotModelledWhereANodeGetsMoreVolumesThanAnyHas(t *testing.T) {
	for each, want := range map[int][]string{2: nil, 4: {"warning NotModelled shop/db-0"}} {
		w := newFixture("w-1", "w-2")
		db := w.statefulSet("db", append([]string{"w-1"}, slices.Repeat([]string{"w-2"}, each)...)...)
		for at, p := range db.pods {
			claim, volume := w.claim("data-"+p.Name, "")
			volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com"}
			db.mounts(at, claim.Name)
		}
		if f := w.plan(t).finds(want...); len(want) > 0 {
			f.says("w-2 would have 5 volumes of disk.example.com", "describe csinode w-2")
		}
	}
}

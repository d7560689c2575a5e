package plan

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func workers() *fixture { return newFixture("w-1", "w-2", "w-3") }

func exclude(nodes ...string) setting { return func(s *events.Spec) { s.Exclude = nodes } }
func to(version string) setting       { return func(s *events.Spec) { s.Target = version } }

func TestHealthyClusterHasNoFinding(t *testing.T) {
	w := workers()
	w.deployment("web", "w-1", "w-1", "w-2").needs("1Gi").withPDB("minAvailable", "2")
	w.plan(t).finds().goes("w-1 | w-2 | w-3")
}

func TestPDBThatNeverAllowsBlocks(t *testing.T) {
	for field, amount := range map[string]string{"maxUnavailable": "0", "minAvailable": "2"} {
		w := workers()
		web := w.deployment("web", "w-1", "w-2").withPDB(field, amount)
		w.plan(t).finds("blocker BudgetNeverAllows shop/web").goes("w-1 | w-2 | w-3").
			says(field+": "+amount, `patch pdb web --type=merge -p '{"spec":{"minAvailable":null,"maxUnavailable":1}}'`)
		web.pdb.Spec.MinAvailable, web.pdb.Spec.MaxUnavailable = nil, new(intstr.FromInt32(1))
		w.plan(t).finds()
	}
}

func TestSurgeOpensAPDBOnlyWhereAnotherReplicaHelps(t *testing.T) {
	w := workers()
	w.deployment("web", "w-1").withPDB("minAvailable", "1")
	w.plan(t).finds("blocker BudgetNeverAllows shop/web").says("--surge")
	if f := w.plan(t, surge).finds(); len(f.Downtime) > 0 {
		t.Errorf("with a surge, %v is down", f.Downtime)
	}
	w.deployment("api", "w-1").withPDB("maxUnavailable", "0")
	w.plan(t, surge).finds("blocker BudgetNeverAllows shop/api").
		says("no surge: with one more replica maxUnavailable: 0 would still allow nothing")
}

func TestSurgeWithNoCapacityBlocks(t *testing.T) {
	w := newFixture("w-1", "w-2")
	w.deployment("web", "w-1").needs("5Gi").withPDB("minAvailable", "1")
	w.nodes["w-2"].Status.Allocatable = memory("4Gi")
	w.plan(t, surge).finds("blocker NoRoomForReplacement shop/web-0").says("Insufficient memory")
}

func TestPDBOverJobsNamesWhyItCannotCount(t *testing.T) {
	w := workers()
	w.app("shop", "report", "Job", "w-1").withPDB("maxUnavailable", "1")
	w.plan(t).finds("blocker BudgetNeverAllows shop/report").says("cannot compute its status", "whole number as minAvailable")
}

func TestPDBThatAnOperatorOpensIsAWarning(t *testing.T) {
	w := workers()
	w.statefulSet("pg", "w-1").withPDB("minAvailable", "1").pdb.Labels = map[string]string{"cnpg.io/cluster": "pg"}
	w.plan(t).finds("warning BudgetManaged shop/pg").goes("w-1 | w-2 | w-3")
}

func TestPodsThatAreNotReadyHoldTheirOwnPDBShut(t *testing.T) {
	w := workers()
	web := w.deployment("web", "w-1", "w-2").unready(0).unready(1).withPDB("minAvailable", "1")
	w.plan(t).finds("blocker BudgetExhausted shop/web").says("unhealthyPodEvictionPolicy")
	web.pdb.Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
	w.plan(t).finds()
}

func TestTwoPDBsOnOnePodBlock(t *testing.T) {
	w := workers()
	web := w.deployment("web", "w-2").withPDB("maxUnavailable", "1")
	web.withPDB("maxUnavailable", "1").pdb.Name = "all"
	w.plan(t).finds("blocker BudgetOverlap shop/web-0").says("shop/all and shop/web", "Delete all but one")
}

func TestNoCapacityBlocksOnlyWhereAPDBThenStopsTheDrain(t *testing.T) {
	w := newFixture("w-1", "w-2")
	w.nodes["w-2"].Status.Allocatable = memory("2Gi")
	big := w.deployment("big", "w-1", "w-1").needs("3Gi")
	w.plan(t).finds("warning NoRoomForReplacement shop/big-0", "warning NoRoomForReplacement shop/big-1").says("down until a node returns")
	big.withPDB("maxUnavailable", "1")
	w.plan(t).finds("blocker NoRoomForReplacement shop/big-0", "warning NoRoomForReplacement shop/big-1").
		says("PDB shop/big then stops the drain of w-1", "or add a node")
	w.node("w-3")
	w.plan(t).finds()
}

func TestReplacementThatFitsNotEvenWhereItWasBlocks(t *testing.T) {
	w := workers()
	w.deployment("web", "w-1").each(func(s *corev1.PodSpec) { s.NodeSelector = map[string]string{"since": "removed"} })
	w.plan(t).finds("blocker NoRoomForReplacement shop/web-0").says("Even with w-1 back", "its selector and tolerations")
}

func TestPodsThatEvictionWouldLoseBlockUntilAllowed(t *testing.T) {
	w := workers()
	w.app("shop", "debug", "", "w-1")
	w.plan(t).finds("blocker UnmanagedPod shop/debug-0").says("--force")
	force := func(s *events.Spec) { s.Drain.Force = true }
	w.deployment("cache", "w-2").each(func(s *corev1.PodSpec) {
		s.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	})
	w.plan(t, force).finds("blocker LocalData shop/cache-0").says("--delete-emptydir-data")
	w.plan(t, force, func(s *events.Spec) { s.Drain.DeleteEmptyDirData = true }).finds()
}

func TestPodThatComesStraightBackBlocks(t *testing.T) {
	w := workers()
	w.deployment("agent", "w-1").each(func(s *corev1.PodSpec) {
		s.NodeSelector, s.Tolerations = map[string]string{corev1.LabelHostname: "w-1"},
			[]corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	})
	w.plan(t).finds("blocker PodReturns shop/agent-0").says("tolerates the cordon")
}

func TestTerminatingPodBlocksOnlyIfAFinalizerHoldsIt(t *testing.T) {
	w := workers()
	leaving := w.statefulSet("db", "w-1", "w-2", "w-3").withPDB("maxUnavailable", "1").pods[1]
	leaving.DeletionTimestamp = &metav1.Time{Time: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	w.plan(t).finds()
	w = workers()
	held := w.deployment("web", "w-1").pods[0]
	held.DeletionTimestamp, held.Finalizers = leaving.DeletionTimestamp, []string{"example.com/backup"}
	w.plan(t).finds("blocker PodFinalizer shop/web-0").says("example.com/backup")
}

func TestOrderedStatefulSetRecreatesNothingBehindAPodThatIsNotReady(t *testing.T) {
	w := workers()
	db := w.statefulSet("db", "w-1", "w-2").unready(0)
	w.plan(t).finds()
	db.set.Spec.PodManagementPolicy = ""
	w.plan(t).finds("blocker ReplacementHeld shop/db-1").goes("w-1 | w-2 | w-3").says("describe pod db-0")
}

func TestOrderedStatefulSetWaitsBehindAPodThatIsTiedToTheNode(t *testing.T) {
	w := workers()
	db := w.statefulSet("db", "w-1", "w-1", "w-1").local("w-1").withPDB("maxUnavailable", "2")
	w.plan(t).finds("warning NoRoomForReplacement shop/db-0")
	db.set.Spec.PodManagementPolicy = ""
	w.plan(t).finds("blocker NoRoomForReplacement shop/db-0").says("move its volume")
}

// One small pod on the wrong node leaves no hole for the large ones that come later.
func TestOutcomeThatRestsOnTheSchedulersChoiceIsAWarning(t *testing.T) {
	w := workers()
	w.deployment("big", "w-1", "w-1").needs("3Gi").withPDB("minAvailable", "1").
		each(func(s *corev1.PodSpec) { s.NodeSelector = map[string]string{"disk": "fast"} })
	w.deployment("any", "w-1").needs("2Gi")
	w.nodes["w-1"].Labels["disk"], w.nodes["w-2"].Labels["disk"] = "fast", "fast"
	w.nodes["w-2"].Status.Allocatable, w.nodes["w-3"].Status.Allocatable = memory("4Gi"), memory("4Gi")
	f := w.plan(t, exclude("w-2", "w-3"))
	f.Findings = slices.DeleteFunc(f.Findings, func(f events.Finding) bool { return f.Reason == "NoRoomForReplacement" && !isBlocker(f) })
	f.finds("warning PlacementDependent shop/big-0").says("If the scheduler chooses badly", "Insufficient memory")
}

func TestPreemptionIsABlockerOnlyIfItBreaksAPDB(t *testing.T) {
	w := newFixture("w-1", "w-2")
	w.deployment("web", "w-1").needs("6Gi").each(func(s *corev1.PodSpec) { s.Priority = new(int32(100)) })
	batch := w.deployment("batch", "w-2").needs("6Gi").withPDB("minAvailable", "1")
	w.plan(t, exclude("w-2")).finds("blocker Preempted shop/batch-0").says("break PDB shop/batch")
	drain := events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}, Drain: events.DrainOptions{IgnoreDaemonSets: true}}
	if found, err := Preemptions(w.read(t, w.dump(t)), drain); err != nil || len(found) != 1 || !isBlocker(found[0]) {
		t.Errorf("a plain drain has %+v, %v", found, err)
	}
	batch.pdb.Spec.MinAvailable.IntVal = 0
	f := w.plan(t, exclude("w-2")).finds("warning Preempted shop/batch-0")
	if f.says("to make room for shop/web-0"); !slices.Contains(f.Downtime, "Deployment shop/batch") {
		t.Errorf("the victim is not among %v", f.Downtime)
	}
}

func TestRemovedAPIBlocksTheHopThatRemovesIt(t *testing.T) {
	w := newFixture("cp-1", "cp-2", "cp-3")
	w.serves(old)
	w.plan(t).finds("warning RemovedAPIsNotChecked")
	w.changes = append(w.changes, cluster.Change{Deprecations: &cluster.Deprecations{APIs: []cluster.DeprecatedAPI{
		{Resource: "things.v1beta1.example.com", RemovedIn: "1.34"}, {Resource: "later.v1beta1.example.com", RemovedIn: "1.35"},
	}}})
	w.plan(t).finds("blocker RemovedAPIInUse things.v1beta1.example.com").says("audit log")
}

func TestNodeThatIsNotReadyBlocksUntilLeftOut(t *testing.T) {
	w := workers()
	w.nodes["w-2"].Status.Conditions[0].Status = corev1.ConditionUnknown
	w.plan(t).finds("blocker NodeNotReady w-2").says("--exclude w-2 --max-unavailable 2")
	w.plan(t, exclude("w-2")).finds("blocker NodeNotReady w-2")
	w.plan(t, exclude("w-2"), atOnce("2")).finds("warning NodeNotReady w-2").goes("w-1 | w-3")
}

func TestCordonedNodeCountsAgainstEveryLimit(t *testing.T) {
	w := newFixture("w-1", "w-2", "w-3", "w-4")
	w.nodes["w-2"].Spec.Unschedulable = true
	w.plan(t).finds("blocker NodeCordoned w-2").says("kubectl uncordon w-2")
	w.plan(t, atOnce("2")).finds("warning NodeCordoned w-2").goes("w-1 w-2 | w-3 | w-4")
	w.nodes["w-2"].Labels["pool"], w.nodes["w-3"].Labels["pool"] = "db", "db"
	w.plan(t, atOnce("2"), func(s *events.Spec) { s.Pacing.Limits = []events.Limit{{Selector: "pool=db", MaxUnavailable: "1"}} }).
		finds("blocker NodeCordoned w-2").says("limit of its pool")
}

func TestQuorumAtRisk(t *testing.T) {
	newFixture("cp-1", "w-1").plan(t).finds("warning QuorumAtRisk cp-1").says("the API is down")
	w := newFixture("cp-1", "cp-2", "cp-3")
	for _, p := range w.app("kube-system", "etcd", "Node", "cp-1", "cp-2", "cp-3").unready(1).pods {
		p.Labels["component"], p.Annotations = "etcd", map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
	}
	w.plan(t).finds("blocker QuorumAtRisk cp-2").says("Repair or replace")
}

func TestVersionsThatForbidTheRouteBlock(t *testing.T) {
	w := workers()
	w.plan(t, to("1.33.1")).finds("blocker Downgrade w-1", "blocker Downgrade w-2", "blocker Downgrade w-3").says("never downgrades")
	w.nodes["w-2"].Status.NodeInfo.KubeletVersion = "unknown"
	w.plan(t).finds("blocker VersionUnknown w-2").says("delete the node")

	w = newFixture("cp-1", "cp-2", "cp-3", "w-1")
	w.serves(old)
	w.nodes["w-1"].Status.NodeInfo.KubeletVersion = "v1.30.3"
	w.plan(t, exclude("w-1")).finds("blocker SkewViolation w-1").says("stop at 1.33")
	w.plan(t).finds("warning RemovedAPIsNotChecked")
}

func TestAllBlockersAreFoundAtOnceAndGroupedByCause(t *testing.T) {
	w := newFixture("w-1", "w-2", "w-3", "w-4")
	w.deployment("web", "w-1").withPDB("maxUnavailable", "0")
	w.app("shop", "debug", "", "w-1")
	w.statefulSet("db", "w-2", "w-2").local("w-2", "w-2").withPDB("maxUnavailable", "1")
	w.deployment("api", "w-3").withPDB("minAvailable", "100%")
	w.deployment("queue", "w-3", "w-4").unready(1).withPDB("maxUnavailable", "1")
	w.deployment("mail", "w-4").withPDB("maxUnavailable", "1").withPDB("maxUnavailable", "1").pdb.Name = "second"
	w.plan(t).goes("w-1 | w-2 | w-3 | w-4").finds(
		"blocker BudgetExhausted shop/queue", "blocker BudgetNeverAllows shop/api", "blocker BudgetNeverAllows shop/web",
		"blocker BudgetOverlap shop/mail-0",
		"blocker NoRoomForReplacement shop/db-0", "blocker UnmanagedPod shop/debug-0", "warning NoRoomForReplacement shop/db-1")
}

func TestOrderedStatefulSetCreatesTheRestOnceItsPendingPodFindsANode(t *testing.T) {
	w := workers()
	w.deployment("hog", "w-1").needs("5Gi")
	db := w.statefulSet("db", "w-2", "").needs("4Gi").local("w-2", "w-1").withPDB("maxUnavailable", "1")
	db.set.Spec.PodManagementPolicy, db.set.Spec.Replicas = "", new(int32(3))
	w.claim("data-db-2", "w-1")
	w.plan(t, exclude("w-3")).blockers()
}

package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
)

// hosted has three control-plane nodes that also take workloads, three workers, and a
// hosted control plane whose etcd has a replica on each of the given nodes.
func hosted(etcd ...string) (*fixture, *app) {
	w := newFixture("cp-1", "cp-2", "cp-3", "w-1", "w-2", "w-3")
	for _, name := range []string{"w-1", "w-2", "w-3"} {
		w.nodes[name].Labels["pool"] = "worker"
	}
	w.deployment("kube-apiserver", "w-1", "w-2", "cp-1").needs("512Mi").withPDB("maxUnavailable", "1")
	return w, w.statefulSet("etcd", etcd...).withPDB("maxUnavailable", "1").
		each(func(s *corev1.PodSpec) { s.NodeSelector = map[string]string{"pool": "worker"} })
}

// blockers leaves out the warnings of downtime that come with a tight cluster.
func (f forecast) blockers(want ...string) forecast {
	f.t.Helper()
	var kept []events.Finding
	for _, finding := range f.Findings {
		if isBlocker(finding) || finding.Reason == "PlacementDependent" {
			kept = append(kept, finding)
		}
	}
	f.Findings = kept
	return f.finds(want...)
}

func TestSiblingPendingForMemoryExhaustsThePDB(t *testing.T) {
	w, etcd := hosted("w-1", "w-2", "")
	etcd.needs("5Gi").unschedulable(2, "0/6 nodes are available: 3 Insufficient memory. preemption: not helpful")
	w.nodes["w-3"].Status.Allocatable = memory("4Gi")
	w.plan(t).blockers("blocker BudgetExhausted shop/etcd").
		says("shop/etcd-0 must leave w-1", "PDB shop/etcd (maxUnavailable: 1) allows none",
			"shop/etcd-2 is Pending: 0/6 nodes are available: 3 Insufficient memory", "or add a node")

	w, etcd = hosted("w-1", "w-2", "")
	etcd.needs("5Gi")
	w.plan(t).blockers()
}

func TestSiblingPendingForAntiAffinityExhaustsThePDB(t *testing.T) {
	w, etcd := hosted("w-1", "w-2", "w-3", "")
	etcd.apart()
	w.plan(t).blockers("blocker BudgetExhausted shop/etcd").
		says("shop/etcd-3 is Pending", "3 node(s) didn't match pod anti-affinity rules", "add a node that runs none of its replicas")
	w.node("w-4").Labels["pool"] = "worker"
	w.plan(t).blockers()
}

func TestSiblingPendingForAVolumeOnACordonedNodeExhaustsThePDB(t *testing.T) {
	w, etcd := hosted("w-1", "w-2", "")
	etcd.local("w-1", "w-2", "w-3")
	w.nodes["w-3"].Spec.Unschedulable = true
	w.plan(t, atOnce("2")).blockers("blocker BudgetExhausted shop/etcd").
		says("shop/etcd-2 is Pending", "volume node affinity conflict", "kubectl uncordon w-3")
	w.plan(t).blockers("blocker BudgetExhausted shop/etcd", "blocker NodeCordoned w-3").says("kubectl uncordon w-3")
	w.nodes["w-3"].Spec.Unschedulable = false
	w.plan(t, atOnce("2")).blockers()
}

func TestSiblingThatRunsButIsNotReadyExhaustsThePDB(t *testing.T) {
	w, etcd := hosted("w-1", "w-2", "w-3")
	etcd.unready(2)
	w.plan(t).blockers("blocker BudgetExhausted shop/etcd").says("shop/etcd-2 runs on w-3 but is not Ready", "describe pod etcd-2")
	etcd.pods[2].Status.Conditions[0].Status = corev1.ConditionTrue
	w.plan(t).blockers()
}

func TestSiblingThatTheDrainItselfStrandsBlocks(t *testing.T) {
	w, etcd := hosted("w-1", "w-1", "w-2")
	etcd.local("w-1", "w-1", "w-2")
	w.plan(t).blockers("blocker NoRoomForReplacement shop/etcd-0").
		says("shop/etcd-1 must leave w-1", "shop/etcd-0 is Pending", "move its volume")
}

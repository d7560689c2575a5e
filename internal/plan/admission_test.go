package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
)

func four() *fixture { return newFixture("w-1", "w-2", "w-3", "w-4") }

func (a *app) only(nodes ...string) *app {
	for _, node := range nodes {
		a.nodes[node].Labels[a.meta.Name] = "yes"
	}
	return a.each(func(s *corev1.PodSpec) { s.NodeSelector = map[string]string{a.meta.Name: "yes"} })
}

func TestNodesWithNothingInCommonGoTogether(t *testing.T) {
	four().plan(t, atOnce("50%")).finds().goes("w-1 w-2 | w-3 w-4")
}

func TestControlPlaneGoesFirstAndAlone(t *testing.T) {
	newFixture("a-1", "a-2", "cp-1", "cp-2", "cp-3").plan(t, atOnce("5")).finds().goes("cp-1 | cp-2 | cp-3 | a-1 a-2")
}

func TestNodesThatWouldExhaustAPDBNeverGoTogether(t *testing.T) {
	w := four()
	w.statefulSet("db", "w-1", "w-2").local("w-1", "w-2").withPDB("maxUnavailable", "1")
	w.plan(t, atOnce("4")).blockers().goes("w-1 w-3 w-4 | w-2")
}

func TestNodesThatAreEachOthersOnlyAlternativeNeverGoTogether(t *testing.T) {
	w := four()
	w.deployment("left", "w-1", "w-1").only("w-1", "w-2").withPDB("maxUnavailable", "1")
	w.deployment("right", "w-2", "w-2").only("w-1", "w-2").withPDB("maxUnavailable", "1")
	w.plan(t, atOnce("4")).finds().goes("w-1 w-3 w-4 | w-2")
}

func TestReplicasThatAreFailingLeaveAPDBLessSlack(t *testing.T) {
	w := newFixture("w-1", "w-2", "spare")
	for name, node := range map[string]string{"left": "w-1", "right": "w-2"} {
		w.deployment(name, node, node, "spare", "spare").only("w-1", "w-2").unready(2).unready(3).withPDB("maxUnavailable", "3")
	}
	w.plan(t, atOnce("2"), exclude("spare")).finds().goes("w-1 | w-2")
}

func TestNodesThatWouldUseUpTheSpareCapacityNeverGoTogether(t *testing.T) {
	w := four()
	w.deployment("vm", "w-1", "w-2", "w-3").needs("5Gi")
	w.plan(t, atOnce("4")).finds().goes("w-1 | w-2 | w-3 | w-4")
}

func TestReplacementThatMovesOnLeavesItsZoneFree(t *testing.T) {
	w := workers()
	for _, n := range w.nodes {
		n.Labels[corev1.LabelTopologyZone] = "a"
	}
	w.deployment("web", "w-1").apart().withPDB("maxUnavailable", "1").pods[0].Spec.Affinity.PodAntiAffinity.
		RequiredDuringSchedulingIgnoredDuringExecution[0].TopologyKey = corev1.LabelTopologyZone
	w.plan(t, atOnce("2")).finds().goes("w-1 w-2 | w-3")
}

func TestNodeThatWouldQueueForAPDBYieldsToOneThatWouldNot(t *testing.T) {
	w := newFixture("w-1", "w-2", "w-3", "w-4", "spare")
	w.deployment("web", "w-1", "w-2").withPDB("maxUnavailable", "1")
	w.deployment("api", "w-3", "w-4").withPDB("maxUnavailable", "1")
	w.plan(t, atOnce("2"), exclude("spare")).finds().goes("w-1 w-3 | w-2 w-4")
}

func TestPoolLimitHoldsOnlyItsOwnNodes(t *testing.T) {
	w := four()
	w.nodes["w-1"].Labels["pool"], w.nodes["w-2"].Labels["pool"] = "db", "db"
	w.plan(t, atOnce("3"), func(s *events.Spec) { s.Pacing.Limits = []events.Limit{{Selector: "pool=db", MaxUnavailable: "1"}} }).finds().
		goes("w-1 w-3 w-4 | w-2")
}

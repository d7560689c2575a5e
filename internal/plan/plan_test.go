package plan

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
)

func TestControlPlaneTakesEveryMinorAndKubeletsMoveOnce(t *testing.T) {
	w := newFixture("cp-1", "w-1")
	w.serves(old)
	f := w.plan(t, to("1.35.1"), func(s *events.Spec) { s.Via = []string{"1.34.3"} })
	want := []Wave{
		{events.PartControlPlane, "1.34.3", []string{"cp-1"}}, {events.PartControlPlane, "1.35.1", []string{"cp-1"}},
		{events.PartKubelet, "1.35.1", []string{"cp-1"}}, {events.PartKubelet, "1.35.1", []string{"w-1"}},
	}
	if !slices.Equal(f.Hops, []string{"1.34.3", "1.35.1"}) || !reflect.DeepEqual(f.Waves, want) {
		t.Errorf("got hops %v and waves %v, want waves %v", f.Hops, f.Waves, want)
	}
}

func TestDowntimeListsWorkloadsLeftWithNoReadyPod(t *testing.T) {
	w := workers()
	w.statefulSet("single", "w-1")
	w.deployment("together", "w-2", "w-2")
	w.deployment("guarded", "w-2", "w-2").withPDB("minAvailable", "1")
	w.deployment("apart", "w-1", "w-2").apart()
	w.app("shop", "report", "Job", "w-3")
	if got, want := w.plan(t).finds().Downtime, []string{"Deployment shop/together", "StatefulSet shop/single"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEstimateAndSlowestPDBFollowFromTheAssumedTimes(t *testing.T) {
	w := newFixture("w-1", "w-2")
	w.deployment("quick", "w-1", "w-1").withPDB("maxUnavailable", "1")
	w.deployment("slow", "w-1", "w-1", "w-1", "w-1").withPDB("maxUnavailable", "1")
	f := w.plan(t).finds()
	// On each node, the last pod of slow waits for three replacements to start, and stops; then the kubelet is upgraded.
	const wait, node = 3 * 20 * time.Second, 3*20*time.Second + 10*time.Second + time.Minute
	if f.SlowestPDB != "shop/slow" || time.Duration(f.SlowestWait) != 2*wait || time.Duration(f.Estimate) != 2*node {
		t.Errorf("PDB %s costs %v of %v, want shop/slow and %v of %v",
			f.SlowestPDB, time.Duration(f.SlowestWait), time.Duration(f.Estimate), 2*wait, 2*node)
	}
	soaked := w.plan(t, func(s *events.Spec) { s.Pacing.Soak = events.Duration(time.Hour) })
	if got := time.Duration(soaked.Estimate); got != 2*(node+10*time.Second+time.Hour)-20*time.Second {
		t.Errorf("with a soak of an hour, the estimate is %v", got)
	}
}

func TestSameInputGivesTheSamePlanInAnyOrder(t *testing.T) {
	w, random := newFixture("w-1", "w-2", "w-3", "w-4", "w-5"), rand.New(rand.NewPCG(1, 1))
	for at := range 8 {
		node := func(replica int) string { return fmt.Sprint("w-", 1+(at+replica*replica)%5) }
		a := w.app("shop", fmt.Sprint("app", at), []string{"Deployment", "StatefulSet"}[at%2], node(0), node(1), node(4)).needs("1500Mi").
			withPDB("maxUnavailable", "1")
		a.each(func(s *corev1.PodSpec) { s.Priority = new(int32(at % 3)) })
	}
	first := w.plan(t, atOnce("2"))
	if len(first.Findings) == 0 || first.Runs < 2 {
		t.Fatalf("the cluster is too easy to show anything: %+v", first.Plan)
	}
	for range 2 {
		random.Shuffle(len(w.objects), reflect.Swapper(w.objects))
		if again := w.plan(t, atOnce("2")); !reflect.DeepEqual(again.Plan, first.Plan) {
			t.Fatalf("got\n%+v\nand then\n%+v", first.Plan, again.Plan)
		}
	}
}

func TestLargeClusterIsPlannedToTheEndAndLeftAsItWas(t *testing.T) {
	w := largeFixture(150)
	s := w.state()
	first := simulate(t, s, atOnce("10%"))
	first.coversAll(150)
	if !reflect.DeepEqual(s.Pods, w.state().Pods) || !reflect.DeepEqual(simulate(t, s, atOnce("10%")).Plan, first.Plan) {
		t.Error("a simulation changed the pods, or a second gave another plan")
	}
}

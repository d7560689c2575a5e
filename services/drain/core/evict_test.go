package core

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

var plain = events.DrainOptions{}

func TestAnAcceptedEvictionIsWaitedOutAndTheNodeLookedAtAfresh(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2", on("spare")))
	s.drain("w-1").want("evict web-1")
	s.drain("w-1").want()
	s.answer("evict web-1", done).want("removed web-1")
	s.change(pod("web-1", s.stopsIn(30*time.Second))).wait(10 * time.Second).want()
	s.change(gone(pod("web-1"))).want("list w-1")
	s.answer("list w-1", done).want("w-1 succeeded")
}

func TestAPDBIsAskedOneAtATimeAndOnlyForWhatItAllows(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2"), pod("web-3", on("w-2")), pod("web-4", on("spare")), pdb("web", 2, 4, 4), pod("api-1"),
		pod("api-2"))
	s.drain("w-1").want("evict api-1", "evict api-2", "evict web-1")
	s.drain("w-2").want()
	s.answer("evict web-1", done, pdb("web", 2, 3, 4)).want("evict web-2", "removed web-1")
	s.answer("evict web-2", done, pdb("web", 2, 2, 4)).want("removed web-2")

	late := pdb("web", 2, 3, 4)
	s.step(decision.Input{Changes: []cluster.Change{late}}).want() // the watch, with what the first eviction left
	s.change(pdb("web", 2, 3, 4)).want("evict web-3")
}

func TestNothingIsEvictedFromANodeThatIsNotSeenCordoned(t *testing.T) {
	s := begin(t, plain, pod("web-1", on("spare")))
	s.drain("spare").wait(time.Minute).want()
	s.change(cluster.Change{Node: &cluster.Node{Name: "spare", UID: "spare", Managed: cluster.Managed{Cordoned: true}}}).want("evict web-1")
}

func TestARefusalByThePDBIsNotRepeatedUntilThePDBOpens(t *testing.T) {
	stale := pdb("web", 1, 2, 2)
	stale.PDB.Stale = true
	for _, c := range []struct {
		fresh         cluster.Change
		told, cleared string
	}{
		{pdb("web", 1, 1, 2), "blocker BudgetExhausted", "[shop/web]"},
		{stale, "warning BudgetStale", "[]"},
	} {
		s := begin(t, plain, pod("web-1"), pod("web-2", unready("")), pdb("web", 1, 2, 2))
		s.drain("w-1").want("evict web-1")
		s.answer("evict web-1", decision.Outcome{Answer: decision.Outdated}, c.fresh).wait(time.Hour).
			want("w-1 changed [shop/web], " + c.told)
		s.change(pdb("web", 1, 2, 2)).want("evict web-1", "w-1 cleared "+c.cleared)
	}
}

func TestARefusalThatNoPDBExplainsIsShownOnceAndBacksOff(t *testing.T) {
	for _, answer := range []decision.Answer{decision.Errored, decision.Forbidden} {
		refusal := decision.Outcome{Answer: answer, Message: "the machine is migrating"}
		s := begin(t, plain, pod("vm-1"))
		s.drain("w-1").want("evict vm-1")
		s.answer("evict vm-1", refusal).wait(999 * time.Millisecond).want("w-1 changed [shop/vm-1], blocker EvictionRefused")
		s.wantReported("the machine is migrating")
		s.wait(time.Millisecond).want("evict vm-1")
		for _, delay := range []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second, maxBackoff, maxBackoff} {
			s.answer("evict vm-1", refusal).wait(delay - 1).want()
			s.wait(1).want("evict vm-1")
		}
		s.answer("evict vm-1", done).wait(time.Second).want("removed vm-1", "w-1 cleared [shop/vm-1]")
	}
}

func TestThrottlingIsWaitedOutForAsLongAsTheServerAsks(t *testing.T) {
	s := begin(t, plain, pod("web-1"))
	s.drain("w-1").want("evict web-1")
	s.answer("evict web-1", decision.Outcome{Answer: decision.Errored, RetryAfter: events.Duration(15 * time.Second)}).
		wait(14 * time.Second).want("w-1 changed [shop/web-1], blocker EvictionRefused")
	s.wait(time.Second).want("evict web-1")
}

func TestAPodWhosePDBWentMidRequestIsAskedAgainAtOnce(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pdb("web", 0, 1, 1))
	s.drain("w-1").want("evict web-1")
	s.answer("evict web-1", decision.Outcome{Answer: decision.Outdated}).change(gone(pdb("web", 0, 1, 1))).wait(firstBackoff).
		want("evict web-1")
}

func TestAPodThatIsGoneIsNotAskedAgainAndItsNamesakeIsAnotherPod(t *testing.T) {
	namesake := func(p *cluster.Pod) { p.Name, p.Node = "db-0", "spare" }
	s := begin(t, plain, pod("db-0"))
	s.drain("w-1").want("evict db-0")
	s.change(pod("db-0b", namesake)).want()
	s.answer("evict db-0", decision.Outcome{Answer: decision.Gone}).want("list w-1")
	s.answer("list w-1", done).want("w-1 succeeded")
}

func TestAPodInATerminatingNamespaceIsWaitedFor(t *testing.T) {
	s := begin(t, plain, pod("web-1"))
	s.drain("w-1").want("evict web-1")
	s.answer("evict web-1", decision.Outcome{Answer: decision.NamespaceEnding}).wait(time.Hour).
		want("w-1 changed [shop/web-1], warning NamespaceTerminating")
	s.change(gone(pod("web-1"))).want("list w-1")
}

func TestAPodUnderTwoPDBsIsNeverAskedFor(t *testing.T) {
	second := pdb("web", 0, 1, 1)
	second.PDB.Name = "also"
	s := begin(t, plain, pod("web-1"), pdb("web", 0, 1, 1), second)
	s.drain("w-1").wait(time.Hour).want("w-1 changed [shop/web-1], blocker BudgetOverlap")
	s.change(gone(second)).want("evict web-1", "w-1 cleared [shop/web-1]")
}

func TestEachGroupLeavesWhenTheOnesBeforeItHaveGone(t *testing.T) {
	rules := events.Rules{Pods: []events.PodRule{
		{Match: events.Match{Name: "early-*"}, Order: -1}, {Match: events.Match{Name: "job-*"}, Action: events.PodWait}, {
			Match: events.Match{Name: "cache-*"}, Action: events.PodSkip,
		},
	}}
	s := begin(t, events.DrainOptions{Rules: rules}, pod("early-1"), pod("web-1"), pod("job-1"), pod("cache-1"),
		pod("dns-1", func(p *cluster.Pod) { p.Priority = 2_000_000_000 }))
	s.drain("w-1").want("evict early-1")
	s.answer("evict early-1", done).want("removed early-1")
	s.change(gone(pod("early-1"))).want("evict web-1")
	s.answer("evict web-1", done).change(gone(pod("web-1"))).wait(time.Hour).
		want("removed web-1", "w-1 changed [shop/job-1], warning PodAwaited")
	s.change(pod("job-1", func(p *cluster.Pod) { p.Phase = "Succeeded" })).want("evict dns-1", "w-1 cleared []")
	s.answer("evict dns-1", done).change(gone(pod("dns-1"))).want("removed dns-1", "list w-1")
	s.answer("list w-1", listing(pod("cache-1"), pod("job-1", func(p *cluster.Pod) { p.Phase = "Succeeded" }))).want("w-1 succeeded")
}

func tolerant(p *cluster.Pod) {
	p.Placement = (&cluster.Constraints{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}).Encode()
}

func TestAPodThatKeepsComingBackIsReportedAndLeftAlone(t *testing.T) {
	s := begin(t, plain, pod("db-a", tolerant))
	s.drain("w-1").want("evict db-a")
	s.answer("evict db-a", done).change(gone(pod("db-a"))).wait(time.Second).want("removed db-a")
	s.change(pod("db-b", tolerant)).want("evict db-b")
	s.answer("evict db-b", done).change(gone(pod("db-b"))).wait(time.Second).want("removed db-b")
	s.change(pod("db-c", tolerant)).wait(time.Hour).want("w-1 changed [shop/db-c], blocker PodReturns")
}

func TestAPodThatCouldComeBackAndDoesNotDelaysTheEndOnlyBriefly(t *testing.T) {
	s := begin(t, plain, pod("db-a", tolerant))
	s.drain("w-1").answer("evict db-a", done).change(gone(pod("db-a"))).want("evict db-a", "removed db-a")
	s.wait(returnTime).want("list w-1")
}

func TestAVolumeMustDetachEvenIfItsPodWentBeforeItsReport(t *testing.T) {
	attached := cluster.Change{Attachment: &cluster.Attachment{Name: "csi", Node: "w-1", Volume: "disk"}}
	s := begin(t, plain, pod("db-0", func(p *cluster.Pod) { p.Claims = []string{"data"} }), attached)
	s.drain("w-1").answer("evict db-0", decision.Outcome{Answer: decision.Gone}).want("evict db-0")
	s.change(gone(pod("db-0"))).wait(10 * time.Second).want("w-1 changed [disk], warning VolumeAttached")
	s.wait(routineDelay).want("w-1 changed [disk], blocker VolumeAttached")
	s.change(gone(attached)).answer("list w-1", done).want("list w-1", "w-1 cleared [disk]", "w-1 succeeded")
}

func TestAPodIsEvictedOnceItsProtectionLapses(t *testing.T) {
	s := begin(t, plain)
	s.change(pod("web-1", func(p *cluster.Pod) { p.DoNotDisrupt, p.DoNotDisruptUntil = true, s.now.Add(time.Hour) }))
	s.drain("w-1").wait(time.Hour - 1).want("w-1 changed [shop/web-1], warning DoNotDisrupt")
	s.wait(1).want("evict web-1", "w-1 cleared []")
}

func TestADeadlineEndsTheDrainWithItsBlockersAndForcesNothing(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pdb("web", 1, 1, 1), pod("api-1"))
	s.event("w-1", &events.DrainRequested{Drain: "d", NodeUID: "w-1", Deadline: s.now.Add(time.Minute)})
	s.wait(time.Hour).want("evict api-1", "w-1 changed [shop/web], blocker BudgetNeverAllows")
	s.answer("evict api-1", done).want("removed api-1", "w-1 timed-out, blocker BudgetNeverAllows")
}

func TestANewLeaderAsksAgainOnlyForWhatDidNotHappen(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pdb("web", 0, 1, 1), pod("api-1"))
	s.drain("w-1").want("evict api-1", "evict web-1")
	s.restart(pod("api-1", s.stopsIn(time.Minute))).want("evict web-1", "removed api-1")
	s.answer("evict web-1", done).want("removed web-1")
	s.change(gone(pod("web-1"))).want()
}

func TestAnEvictionWhoseAnswerWasLostIsLoggedOnceThePodIsFoundGone(t *testing.T) {
	s := begin(t, plain, pod("api-1"), pod("api-2"))
	s.drain("w-1").want("evict api-1", "evict api-2")
	s.restart().want("evict api-1", "evict api-2")
	s.answer("evict api-1", decision.Outcome{Answer: decision.Gone}).want("removed api-1")
	s.change(gone(pod("api-1"))).want()
}

func TestAnEvictionThatTimedOutIsLoggedIfThePodThenLeavesButARefusedOneIsNot(t *testing.T) {
	s := begin(t, plain, pod("api-1"), pod("api-2"), pod("api-3"))
	s.drain("w-1").want("evict api-1", "evict api-2", "evict api-3")
	s.answer("evict api-1", decision.Outcome{Answer: decision.Errored, Lost: true}).want()
	s.answer("evict api-2", decision.Outcome{Answer: decision.Errored}).want()
	s.change(pod("api-1", s.stopsIn(time.Minute)), pod("api-2", s.stopsIn(time.Minute))).want("removed api-1")
	s.change(gone(pod("api-1"))).want()
}

func TestForceDeletesOnlyThePodThatTheUserWasShown(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2", on("spare")), pdb("web", 2, 2, 2))
	force := func(node, name, uid string, expires time.Duration) *transcript {
		return s.event(node, &events.Instruction{Verb: events.VerbForce, Pod: "shop/" + name, PodUID: uid, Expires: s.now.Add(expires)})
	}
	s.drain("w-1").want()
	force("w-1", "web-1", "web-1", -time.Second).want("accepted=false: the instruction expired before the drain service saw it")
	force("spare", "web-2", "web-2", time.Second).want("accepted=false: this rollout does not have spare in progress")
	force("w-1", "web-1", "earlier", time.Second).want("accepted=false: shop/web-1 is no longer on w-1")
	force("w-1", "web-1", "web-1", time.Second).want("delete web-1")
	s.restart().want("delete web-1")
	s.answer("delete web-1", done).want("accepted=true: shop/web-1 is deleted", "removed web-1")
	s.event("w-1", &events.Instruction{Verb: events.VerbForce, Pod: "shop/web-1", PodUID: "web-1", NoGrace: true, Expires: s.now}).
		want("delete web-1 in 0s")
}

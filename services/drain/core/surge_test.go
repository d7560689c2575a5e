package core

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

var (
	one     = cluster.Scale{Replicas: 1}
	surging = events.DrainOptions{Surge: true}
)

func beginSurge(t *testing.T) *transcript {
	t.Helper()
	s := begin(t, surging, pod("web-1"), pdb("web", 1, 1, 1), deployment("web", one))
	s.drain("w-1").want("scale web to 2")
	return s
}

func surged(t *testing.T) *transcript {
	t.Helper()
	s := beginSurge(t)
	s.answer("scale web to 2", done, deployment("web", one.Surged("r"))).want("surge added")
	return s
}

func TestASurgeEvictsOnceTheExtraReplicaIsReadyAndRestoresBeforeTheEnd(t *testing.T) {
	s := surged(t)
	s.change(pod("web-2", unready("")), pdb("web", 1, 1, 2)).wait(time.Second).want()
	s.change(pod("web-2", on("spare")), pdb("web", 1, 2, 2)).want("evict web-1")
	s.answer("evict web-1", done, pdb("web", 1, 1, 2)).want("removed web-1")
	s.change(gone(pod("web-1"))).want("list w-1", "scale web to 1")
	s.answer("list w-1", done).want()
	s.answer("scale web to 1", done, deployment("web", one)).want("surge restored", "w-1 succeeded")
}

func TestACancelledDrainUndoesItsSurgeAndSaysWhenItCannot(t *testing.T) {
	refusal := decision.Outcome{Answer: decision.Errored, Message: "a webhook is down"}
	s := surged(t)
	s.event("w-1", &events.DrainCancelled{Drain: "w-1"}).want("scale web to 1")
	s.answer("scale web to 1", refusal).wait(time.Second).want("surge stuck", "scale web to 1")
	s.answer("scale web to 1", refusal).wait(2 * time.Second).want("scale web to 1")
	s.answer("scale web to 1", done, deployment("web", one)).want("surge restored", "w-1 aborted")
}

func TestASurgeThatTookEffectUnansweredIsNotMadeTwice(t *testing.T) {
	s := beginSurge(t)
	s.restart(deployment("web", one.Surged("r"))).want()
	s.event("w-1", &events.DrainCancelled{Drain: "w-1"}).want("scale web to 1")
}

func TestTheSurgeOfARunThatDiedIsUndoneAndItsReplicaNotCountedOn(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2", on("spare")), pdb("web", 1, 2, 2), deployment("web", one.Surged("dead")))
	s.want("scale web to 1")
	s.answer("scale web to 1", done, deployment("web", one)).want("surge restored")
	s.drain("w-1").wait(time.Second).want()
	s.change(gone(pod("web-2", on("spare"))), pdb("web", 1, 1, 1)).wait(time.Minute).
		want("w-1 changed [shop/web], blocker BudgetNeverAllows")
}

func TestASurplusReplicaThatStaysIsCountedOnInTheEnd(t *testing.T) {
	s := begin(t, plain, pod("web-1"), pod("web-2", on("spare")), pdb("web", 1, 2, 2), deployment("web", one))
	s.drain("w-1").want()
	s.wait(time.Minute).want("evict web-1")
}

func TestACountThatSomeoneElseSetIsLeftAndNotSurgedAgain(t *testing.T) {
	s := surged(t)
	s.change(deployment("web", cluster.Scale{Replicas: 1, SurgedBy: "r", SurgedFrom: 1})).want("scale web to 1")
	s.answer("scale web to 1", done, deployment("web", one)).wait(time.Hour).
		want("surge left", "w-1 changed [shop/web], blocker BudgetNeverAllows")
	s.wantReported("no surge: someone else set its replicas to 1")
}

func TestASurgeThatTheServerRefusesIsABlockerWithItsMessage(t *testing.T) {
	for _, answer := range []decision.Answer{decision.Forbidden, decision.Errored} {
		s := beginSurge(t)
		s.answer("scale web to 2", decision.Outcome{Answer: answer, Message: "replicas are fixed by policy"}).wait(debounce).
			want("w-1 changed [shop/web], blocker BudgetNeverAllows")
		s.wantReported("no surge: replicas are fixed by policy")
	}
}

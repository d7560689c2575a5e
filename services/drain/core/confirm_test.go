package core

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// listing is the API server's answer for a node with these pods.
func listing(changes ...cluster.Change) decision.Outcome {
	var pods []*cluster.Pod
	for _, c := range changes {
		pods = append(pods, c.Pod)
	}
	return decision.Listing(pods)
}

func TestAPodThatTheReportsHideIsEvictedOnTheAPIServersWord(t *testing.T) {
	mirror := func(p *cluster.Pod) { p.Mirror = true }
	for name, reports := range map[string][]cluster.Change{
		"another node claims it as a mirror pod": {pod("web-1", on("spare"), mirror), pod("web-1")},
		"its node calls it a mirror pod":         {pod("web-1", mirror)},
		"its node leaves it out":                 nil,
	} {
		t.Run(name, func(t *testing.T) {
			s := begin(t, plain, reports...)
			s.drain("w-1").want("list w-1")
			s.answer("list w-1", listing(pod("web-1"))).want("evict web-1")
			s.answer("evict web-1", done).want("list w-1", "removed web-1")
			s.answer("list w-1", listing(pod("web-1", s.stopsIn(time.Minute)))).wait(time.Second).want("list w-1")
			s.answer("list w-1", listing()).answer("list w-1", listing()).want("list w-1", "w-1 succeeded")
		})
	}
}

func TestAHiddenPodStillObeysItsPDB(t *testing.T) {
	s := begin(t, plain, pdb("web", 1, 1, 1))
	s.drain("w-1").answer("list w-1", listing(pod("web-1"))).wait(debounce).
		want("list w-1", "w-1 changed [shop/web], blocker BudgetNeverAllows")
	s.event("w-1", &events.DrainCancelled{Drain: "w-1"}).want("w-1 aborted")
	if left := s.core.State.Pods; len(left) > 0 {
		t.Errorf("no report would ever remove %v from the state", left)
	}
}

func TestAnAgentsWordEndsNoDrain(t *testing.T) {
	status := events.KubeletStatus{NodeUID: "w-1", Reporter: events.ReporterAgent, Driver: &events.Driver{}}
	s := begin(t, plain, cluster.Change{Report: &cluster.Report{Node: "w-1", KubeletStatus: status}})
	s.drain("w-1").want("list w-1")
	s.event("w-1", &events.CommandResult{Kind: events.CommandConfirmEmpty, Status: events.CommandSucceeded}).want()
	s.answer("list w-1", decision.Outcome{Answer: decision.Errored, Message: "timeout"}).wait(time.Second).want("list w-1")
	s.answer("list w-1", listing()).want("w-1 succeeded")
}

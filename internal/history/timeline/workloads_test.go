package timeline

import (
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

func (s script) change(second int, changes ...cluster.Change) {
	s.Add(export.Record{At: s.at(second), Service: Journal, Entry: &journal.Entry{Input: decision.Input{Changes: changes}}})
}

// replica returns a Ready pod. Its name up to the hyphen is its controller's.
func replica(kind, name, node string) cluster.Change {
	owner, _, _ := strings.Cut(name, "-")
	if kind == "" {
		owner = ""
	}
	return cluster.Change{Pod: &cluster.Pod{
		Namespace: "shop", Name: name, UID: name, Node: node, OwnerKind: kind, OwnerName: owner, Phase: "Running", Ready: true,
	}}
}

func waiting(name, problem string) cluster.Change {
	c := replica("Deployment", name, "")
	c.Pod.Phase, c.Pod.Ready, c.Pod.Trouble = "Pending", false, problem
	return c
}

func deployment(name string, replicas int) cluster.Change {
	w := &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: name, Scale: cluster.Scale{Replicas: replicas}}
	return cluster.Change{Workload: w}
}

// drained returns a timeline in which w-1 is cordoned, and loses its pods at the tenth second.
func drained(objects ...cluster.Change) script {
	s := newScript()
	s.change(1, objects...)
	s.show(2, cluster.Node{Ready: true, Managed: cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: "r"}}})
	for at, c := range objects {
		if c.Pod == nil || c.Pod.Node != "w-1" {
			continue
		}
		if c.Gone = true; at%2 == 0 {
			s.say(10, "w-1", &events.PodRemoved{UID: c.Pod.UID})
		}
		if s.change(10, c); at%2 == 1 {
			s.say(10, "w-1", &events.PodRemoved{UID: c.Pod.UID})
		}
	}
	return s
}

func (s script) summaryAtTheEnd() string {
	s.say(60, "", &events.RolloutFinished{Outcome: events.Succeeded})
	var p render.Page
	s.Summary().Write(&p)
	return strings.Join(strings.Fields(p.String()), " ")
}

func TestThePostmortemStatesWhatEachWorkloadSuffered(t *testing.T) {
	const full = "0/2 nodes are available: 1 Insufficient memory."
	s := drained(
		replica("Job", "export-1", "w-1"), replica("Deployment", "till-1", "w-1"), replica("Deployment", "cache-1", "w-1"),
		replica("Deployment", "web-1", "w-1"), replica("Deployment", "web-2", "w-2"), replica("", "debug", "w-1"),
		replica("Job", "other-1", "w-2"), deployment("till", 1), deployment("cache", 1), deployment("web", 2),
	)
	s.change(11, waiting("till-2", full), waiting("web-3", full),
		cluster.Change{Job: &cluster.Job{Namespace: "shop", Name: "export", Failure: "Job has reached the specified backoff limit"}},
		cluster.Change{Job: &cluster.Job{Namespace: "shop", Name: "other", Failure: "its own fault"}})
	s.change(25, replica("Deployment", "cache-2", "w-2"))
	summary := s.summaryAtTheEnd()
	for _, text := range []string{summary, s.Markdown()} {
		wantLines(t, text,
			"Job shop/export failed for good, having lost a pod to a drain: Job has reached the specified backoff limit",
			"Deployment shop/till was left at 0 of 1 Ready pods.", full, "Deployment shop/web was left at 1 of 2 Ready pods.",
			"Deployment shop/cache had no Ready pod.", "Pod shop/debug has no controller")
		if strings.Contains(text, "Nothing") || strings.Contains(text, "shop/other") {
			t.Errorf("got:\n%s", text)
		}
	}
	wantLines(t, summary, "HARM WorkloadDown, for 15.0s", "Deployment shop/cache 1 0 15.0s 1 of 1 Ready")
	wantLines(t, s.Markdown(), "| Deployment shop/till | 1 | 0 | 50.0s | 0 of 1 Ready |", "| Job shop/export | 1 | 0 | 50.0s | failed |")
}

func TestDowntimeWhileNoOrchestratorRanIsGivenAsAnUpperBound(t *testing.T) {
	s := newScript()
	input := func(second int, in decision.Input) {
		s.Add(export.Record{At: s.at(second), Service: Journal, Entry: &journal.Entry{Input: in}})
	}
	pod := func(name, node string) cluster.Change { return replica("Deployment", name, node) }
	gone := func(name string) cluster.Change { return cluster.Change{Pod: pod(name, "w-1").Pod, Gone: true} }
	input(1, decision.Input{Synced: true, Changes: []cluster.Change{
		pod("till-1", "w-1"), pod("cache-1", "w-1"), pod("web-1", "w-1"), pod("web-2", "w-2"),
	}})
	s.show(2, cluster.Node{Ready: true, Managed: cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: "r"}}})
	s.say(40, "w-1", &events.PodRemoved{UID: "till-1"})
	input(42, decision.Input{Lead: &decision.Lead{}})
	s.change(42, gone("till-1"), pod("till-2", "w-2"), pod("cache-2", "w-2"), gone("cache-1"), gone("web-1"), pod("web-3", "w-2"))
	input(42, decision.Input{Synced: true})
	wantLines(t, s.summaryAtTheEnd(), "Deployment shop/till 1 0 up to 40.0s", "Deployment shop/cache 1 0 up to 40.0s",
		"Deployment shop/cache may have had no Ready pod.", "Deployment shop/web 1 1 - 2 of 2 Ready")
}

func TestAReplacementThatIsStillStartingIsNoHarm(t *testing.T) {
	s := drained(replica("Deployment", "web-1", "w-1"), replica("Deployment", "web-2", "w-2"), deployment("web", 2))
	s.change(11, waiting("web-3", ""))
	wantLines(t, s.summaryAtTheEnd(), "Nothing went wrong.", "Deployment shop/web 1 1 - 1 of 2 Ready")
}

func TestARefusedRequestIsListed(t *testing.T) {
	s := newScript()
	s.say(5, "w-1", &events.Instruction{Verb: events.VerbRelease, User: "on-call"})
	s.say(6, "w-1", &events.InstructionAnswered{Reason: "w-1 is still draining"})
	wantLines(t, s.summaryAtTheEnd(), "REFUSAL RequestRefused",
		"on-call asked for refit release w-1, which was refused: w-1 is still draining")
}

package status

import (
	"slices"
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestAnAbortShowsFromItsAnswerUntilTheEnd(t *testing.T) {
	r := New("id")
	for at, step := range []struct {
		events.Event
		want bool
	}{
		{events.Event{ID: "1", Data: &events.Instruction{Verb: events.VerbAbort}}, false},
		{events.Event{Cause: "0", Data: &events.InstructionAnswered{Accepted: true}}, false},
		{events.Event{Cause: "1", Data: &events.InstructionAnswered{Accepted: true}}, true},
		{events.Event{Data: &events.RolloutFinished{Outcome: events.Aborted}}, false},
	} {
		if r.Apply(step.Event); r.Aborting != step.want {
			t.Errorf("after event %d, Aborting is %t", at, r.Aborting)
		}
	}
}

func TestNodesThatARolloutHasNotStartedAreNamed(t *testing.T) {
	r := New("id")
	r.Apply(events.Event{Data: &events.StepStarted{Step: events.Step{Nodes: []string{"w-1", "w-2"}}}})
	r.Apply(events.Event{Node: "w-1", Data: &events.NodeChanged{Phase: events.PhaseFailed}})
	if got := r.Untouched(); !slices.Equal(got, []string{"w-2"}) {
		t.Errorf("got %v", got)
	}
}

func TestASecondRequestWithTheSameIDChangesNothing(t *testing.T) {
	r, spec := New("id"), events.Spec{Kind: events.KindUpgrade, Target: "1.34.3"}
	r.Apply(events.Event{Data: &events.RolloutRequested{Spec: spec, User: "first"}})
	r.Apply(events.Event{Data: &events.RolloutStarted{Spec: spec}})
	r.Apply(events.Event{Data: &events.RolloutRequested{Spec: events.Spec{Kind: events.KindDrain}, User: "second"}})
	if r.State != Running || r.User != "first" || r.Title() != "upgrade to 1.34.3" {
		t.Errorf("got %+v", r)
	}
}

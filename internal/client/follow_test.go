package client

import (
	"context"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// decide publishes events of a run as its orchestrator would.
func decide(ctx context.Context, r *Run, cause string, all ...events.Payload) (err error) {
	for _, data := range all {
		if e := events.New(rollout.Name, data); err == nil {
			e.Rollout, e.Cause = r.ID, cause
			err = r.Publish(ctx, e)
		}
	}
	return err
}

func TestOnlyAWaitThatStillHoldsEndsTheFollowing(t *testing.T) {
	ctx, s := installed(t)
	idle, moving := &events.RolloutWaiting{Reason: "Paused", Idle: true}, &events.RolloutWaiting{Reason: "NodesInHand"}
	answer, end := &events.InstructionAnswered{Accepted: true}, &events.RolloutFinished{Outcome: events.Succeeded}
	for name, test := range map[string]struct {
		log      []events.Payload
		finishes bool
	}{
		"it holds":            {[]events.Payload{moving, idle}, false},
		"it has ended":        {[]events.Payload{idle, moving, end}, true},
		"an instruction came": {[]events.Payload{idle, answer, end}, true},
		"it is repeated":      {[]events.Payload{idle, answer, idle}, false},
	} {
		run := &Run{Session: s, ID: events.NewID()}
		must(t, decide(ctx, run, "", test.log...))
		if r, err := run.Follow(ctx); err != nil || (r.Result != nil) != test.finishes {
			t.Errorf("%s: it stopped at %+v: %v", name, r, err)
		}
	}
}

func TestAnInterruptionAbortsOnlyARolloutThatDependsOnThisProcess(t *testing.T) {
	ctx, s := installed(t)
	for name, test := range map[string]struct {
		kind     events.RolloutKind
		programs map[string]Program
		aborts   bool
	}{
		"a drain":                      {events.KindDrain, nil, true},
		"a maintenance with a program": {events.KindMaintain, map[string]Program{"command": nil}, true},
		"an upgrade":                   {events.KindUpgrade, nil, false},
	} {
		run, err := s.request(ctx, events.Spec{Kind: test.kind})
		must(t, err)
		run.programs = test.programs
		caller, interrupt := context.WithCancel(ctx)
		s.client.Progress = func(_ *status.Rollout, e events.Event) {
			if i, is := e.Data.(*events.Instruction); is && i.Verb == events.VerbAbort {
				answer, end := &events.InstructionAnswered{Accepted: true}, &events.RolloutFinished{Outcome: events.Aborted}
				must(t, decide(ctx, run, e.ID, answer, end))
			}
			interrupt()
		}
		r, err := run.Follow(caller)
		if aborted := err == nil && r.State == "aborted"; aborted != test.aborts || (!aborted && statusOf(err) != exit.Unknown) {
			t.Errorf("%s: got %+v, %v", name, r, err)
		}
	}
}

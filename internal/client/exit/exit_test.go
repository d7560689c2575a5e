package exit

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
)

type log []events.Event

func (l log) then(node string, data ...events.Payload) log {
	for _, one := range data {
		l = append(l[:len(l):len(l)], events.Event{Node: node, Data: one})
	}
	return l
}

func (l log) in(node string, phase events.Phase) log {
	return l.then(node, &events.NodeChanged{Phase: phase, Operator: phase == events.PhaseWorking || phase == events.PhaseFailed})
}

func (l log) drained(node string) log {
	return l.in(node, events.PhaseCordoned).then(node, &events.DrainFinished{Outcome: events.Succeeded}).in(node, events.PhaseHandedOver)
}

func (l log) idle() log { return l.then("", &events.RolloutWaiting{Reason: "Operator", Idle: true}) }

func (l log) ends(outcome events.Outcome) log {
	return l.then("", &events.RolloutFinished{Outcome: outcome})
}

func (l log) status() *status.Rollout {
	r := status.New("1")
	for _, e := range l {
		r.Apply(e)
	}
	return r
}

func started(spec events.Spec) log {
	return log{}.then("", &events.RolloutStarted{Spec: spec}, &events.StepStarted{Step: events.Step{Nodes: []string{"w-1", "w-2"}}})
}

var (
	drain   = started(events.Spec{Kind: events.KindDrain})
	upgrade = started(events.Spec{Kind: events.KindUpgrade})
	manual  = started(events.Spec{Kind: events.KindMaintain, Work: []events.Task{{Kind: events.CommandManual}}})
)

func TestOnlyARolloutThatDidEveryNodeExitsWithZero(t *testing.T) {
	for name, test := range map[string]struct {
		log  log
		want Status
	}{
		"both drained":              {drain.drained("w-1").drained("w-2").ends(events.Succeeded), Done},
		"still draining":            {drain.drained("w-1").in("w-2", events.PhaseCordoned), Unknown},
		"one skipped":               {drain.drained("w-1").in("w-2", events.PhaseSkipped).ends(events.Partial), Partial},
		"success with one undone":   {drain.drained("w-1").in("w-2", events.PhaseSkipped).ends(events.Succeeded), Partial},
		"timed out":                 {drain.ends(events.TimedOut), Blocked},
		"aborted":                   {drain.ends(events.Aborted), Failed},
		"refused":                   {log{}.ends(events.Refused), Blocked},
		"invalid":                   {log{}.ends(events.Invalid), Usage},
		"a later release's outcome": {drain.ends("postponed"), Unknown},
		"both await release":        {manual.in("w-1", events.PhaseWorking).in("w-2", events.PhaseWorking).idle(), Done},
		"the last awaits release":   {manual.in("w-1", events.PhaseReturned).in("w-2", events.PhaseWorking).idle(), Done},
		"the first awaits release":  {manual.in("w-1", events.PhaseWorking).idle(), Partial},
		"one awaits, one skipped":   {manual.in("w-1", events.PhaseSkipped).in("w-2", events.PhaseWorking).idle(), Partial},
		"one awaits, one failed":    {manual.in("w-1", events.PhaseFailed).in("w-2", events.PhaseWorking).idle(), Failed},
		"upgraded":                  {upgrade.ends(events.Succeeded), Done},
		"a paused pool is behind":   {upgrade.ends(events.Partial), Partial},
		"an excluded one is behind": {upgrade.then("", &events.RolloutFinished{Outcome: events.Partial, OnlyUnselected: true}), Done},
		"paused by a user":          {upgrade.then("", &events.RolloutPaused{}).idle(), Blocked},
		"paused by a failure":       {upgrade.then("", &events.RolloutPaused{Outcome: events.Failed}).idle(), Failed},
		"waiting for a window":      {upgrade.then("", &events.RolloutWaiting{Idle: true, Deadline: time.Unix(1, 0)}), Unknown},
	} {
		if got := Of(test.log.status()); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestOnlyPausedNodesLeftIsDoneInPart(t *testing.T) {
	inPausedPool := &events.NodeChanged{Phase: events.PhaseSkipped, Outcome: events.Partial}
	for _, l := range []log{upgrade, started(events.Spec{Kind: events.KindMaintain})} {
		r := l.in("w-1", events.PhaseReturned).then("w-2", inPausedPool).ends(events.Partial).status()
		if got := Of(r); got != 4 {
			t.Errorf("%s: got %d, want 4", r.Spec.Kind, got)
		}
	}
}

func TestAReleaseAnswersForItsOwnNode(t *testing.T) {
	for phase, want := range map[events.Phase]Status{
		events.PhaseReturned: Done, events.PhaseRecovering: Done, events.PhaseVerifying: Unknown,
		events.PhaseFailed: Failed, events.PhaseHandedOver: Failed, events.PhaseSkipped: Failed,
	} {
		if got := OfRelease(manual.in("w-1", phase).in("w-2", events.PhaseCordoned).status(), "w-1"); got != want {
			t.Errorf("%s: got %d, want %d", phase, got, want)
		}
	}
	old := manual.then("w-1", &events.NodeChanged{Phase: events.PhaseRecovering, Outcome: events.Partial})
	if got := OfRelease(old.status(), "w-1"); got != Partial {
		t.Errorf("at its old version: got %d, want %d", got, Partial)
	}
}

package plan

import (
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
	"github.com/refit-k8s/refit/internal/plan/simclock"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// epoch is when every rehearsal starts.
var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// run is one play of a rollout, on a virtual clock. The cores borrow its state.
type run struct {
	spec     events.Spec
	times    Times
	state    *cluster.State
	capacity *scheduler.Capacity
	choice   scheduler.Choice

	now      time.Time
	agenda   simclock.Queue
	ids      int
	finished bool

	drain        *drain.Core
	drains       hostedCore
	orchestrator hostedCore

	pods
	record
}

// hostedCore is a core, and what it has yet to be told.
type hostedCore struct {
	decision.Core
	next decision.Input
}

func newRun(start []cluster.Change, spec events.Spec, times Times, choice scheduler.Choice) *run {
	r := &run{spec: spec, times: times, state: cluster.New(start...), now: epoch, choice: choice, pods: newPods(), record: newRecord()}
	r.capacity, r.drain = scheduler.New(r.state), drain.New(r.state)
	orchestrator := rollout.New(r.state)
	orchestrator.Capacity, r.drain.ForPlan = r.capacity, true
	opening := decision.Input{Lead: &decision.Lead{Rollout: "rehearsal", Log: "rehearsal", Epoch: 1}, Synced: true}
	r.drains, r.orchestrator = hostedCore{r.drain, opening}, hostedCore{orchestrator, opening}
	return r
}

func (r *run) simulate() {
	r.adoptPods()
	r.countAttachments()
	r.send("", "", &events.RolloutRequested{Spec: r.spec, Expires: r.now})
	for !r.finished {
		r.schedule()
		// The drains go as far as they can before the orchestrator looks, which saves it many looks.
		if r.turn(&r.drains) || r.turn(&r.orchestrator) || r.advanceClock() {
			continue
		}
		if !r.unblock() {
			return
		}
	}
}

func (r *run) newID() string {
	r.ids++
	return strconv.Itoa(r.ids) + "-00000"
}

// turn lets a core decide, and reports whether it had anything to decide on.
func (r *run) turn(p *hostedCore) bool {
	in := p.next
	wake := p.Wake()
	if in.Timer = !wake.IsZero() && !wake.After(r.now); in.OnlyChanges() && len(in.Changes) == 0 {
		return false
	}
	p.next, in.Time, in.ID = decision.Input{}, r.now, r.newID()
	out := p.Step(in)
	p.next.Outcomes = make([]decision.Outcome, 0, len(out.Effects))
	for _, effect := range out.Effects {
		outcome := r.perform(effect)
		outcome.Effect = effect
		p.next.Outcomes = append(p.next.Outcomes, outcome)
	}
	for _, e := range out.Events {
		r.deliver(e)
		r.note(e)
		r.react(e)
	}
	return true
}

func (r *run) deliver(e events.Event) {
	if drain.Wants(e) {
		r.drains.next.Events = append(r.drains.next.Events, e)
	}
	if rollout.Wants(e) {
		r.orchestrator.next.Events = append(r.orchestrator.next.Events, e)
	}
}

func (r *run) send(node, cause string, data events.Payload) {
	r.deliver(events.Event{ID: r.newID(), Time: r.now, Node: node, Cause: cause, Data: data})
}

// apply changes the cluster. The cores read the state itself, so one change is enough to make them look.
func (r *run) apply(c cluster.Change) {
	r.state.Apply(c)
	r.capacity.Invalidate(c)
	for _, p := range []*hostedCore{&r.drains, &r.orchestrator} {
		if len(p.next.Changes) == 0 {
			p.next.Changes = []cluster.Change{c}
		}
	}
}

// advanceClock moves to the next thing that is due, and reports whether there is one.
// The cores' timers count only if they are soaks or retries: a deadline is what being stuck ends in.
func (r *run) advanceClock() bool {
	next := r.agenda.First()
	horizon := r.now.Add(time.Duration(r.spec.VerifyTimeout) / 2)
	if wake := r.orchestrator.Wake(); !wake.IsZero() && wake.Before(horizon) && (next.IsZero() || wake.Before(next)) {
		next = wake
	}
	if next.IsZero() {
		return false
	}
	for r.now = next; !r.agenda.First().IsZero() && !r.agenda.First().After(r.now); {
		_, do := r.agenda.Next()
		do()
	}
	return true
}

func (r *run) after(d events.Duration, do func()) { r.agenda.Add(r.now.Add(time.Duration(d)), do) }

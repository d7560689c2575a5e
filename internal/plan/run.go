package plan

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/simulator"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// epoch is when every run starts.
var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// run is one simulation of a rollout. The cores read its state directly, and keep no cache of their own.
type run struct {
	spec     events.Spec
	times    Times
	state    *cluster.State
	capacity *scheduler.Capacity
	choice   scheduler.Choice

	simulator.Clock
	finished bool

	drain        *drain.Core
	drains       hostedCore
	orchestrator hostedCore

	pods
	record
}

// hostedCore is a core, and the input that it has yet to be given.
type hostedCore struct {
	decision.Core
	next decision.Input
}

func newRun(start []cluster.Change, spec events.Spec, times Times, choice scheduler.Choice) *run {
	r := &run{spec: spec, times: times, state: cluster.New(start...), choice: choice, record: newRecord()}
	r.neverReady, r.guards, r.missing = map[string]*cluster.Pod{}, map[string][]*cluster.Pod{}, map[cluster.Owner][]missingPod{}
	r.Now, r.capacity, r.drain = epoch, scheduler.New(r.state), drain.New(r.state)
	orchestrator := rollout.New(r.state)
	orchestrator.Capacity, r.drain.ForPlan = r.capacity, true
	opening := decision.Input{Lead: &decision.Lead{Rollout: "plan", Log: "plan", Epoch: 1}, Synced: true}
	r.drains, r.orchestrator = hostedCore{r.drain, opening}, hostedCore{orchestrator, opening}
	return r
}

func (r *run) simulate() {
	r.adoptPods()
	r.countAttachments()
	r.send("", "", &events.RolloutRequested{Spec: r.spec, Expires: r.Now})
	for !r.finished {
		r.schedule()
		// The drains go as far as they can before the orchestrator takes a step, which saves many of its steps.
		if r.turn(&r.drains) || r.turn(&r.orchestrator) || r.advanceClock() {
			continue
		}
		if !r.unblock() {
			return
		}
	}
}

// turn lets a core decide, and reports whether it had anything to decide on.
func (r *run) turn(p *hostedCore) bool {
	in := p.next
	wake := p.Wake()
	if in.Timer = !wake.IsZero() && !wake.After(r.Now); in.OnlyChanges() && len(in.Changes) == 0 {
		return false
	}
	p.next, in.Time, in.ID = decision.Input{}, r.Now, r.NewID()
	out := p.Step(in)
	p.next.Outcomes = make([]decision.Outcome, 0, len(out.Effects))
	for _, effect := range out.Effects {
		// The cores share this state, so they need no fresh copy of an object. By their next step it would be a stale one.
		outcome := simulator.Perform(r.state, r, effect)
		outcome.Effect, outcome.Fresh = effect, nil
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
	r.deliver(events.Event{ID: r.NewID(), Time: r.Now, Node: node, Cause: cause, Data: data})
}

// apply changes the cluster. The cores read the state itself, so one change is enough to have them take a step.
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
// The orchestrator's timer counts if it is for a soak or a retry. One for a timeout, which lies far ahead, means that the run is stuck.
func (r *run) advanceClock() bool {
	next := r.Next()
	horizon := r.Now.Add(time.Duration(r.spec.VerifyTimeout) / 2)
	if wake := r.orchestrator.Wake(); !wake.IsZero() && wake.Before(horizon) && (next.IsZero() || wake.Before(next)) {
		next = wake
	}
	if next.IsZero() {
		return false
	}
	for r.Now = next; r.Next().Equal(next); {
		r.Step()
	}
	return true
}

func (r *run) after(d events.Duration, do func()) { r.After(time.Duration(d), do) }

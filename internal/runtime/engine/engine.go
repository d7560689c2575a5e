// Package engine drives a service's cores through one leader's term: it routes inputs to them,
// records each step in a journal, and only then has the decisions published and the effects performed.
//
// It does all of that through [Ports], on its caller's goroutine. So the same code runs live, and in
// a simulation that can fail it between any two calls. After an error, an Engine must not be used again.
package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// batch bounds the changes, events and outcomes of one step, and so the time for which it holds up the next.
const batch = 200

// Journal is one service's record of one rollout.
type Journal interface {
	Read(ctx context.Context, each func(journal.Entry) error) error
	Append(context.Context, journal.Entry) error
	Long() bool
	Save(context.Context, journal.Checkpoint)
	Resume(ctx context.Context, take func(journal.Checkpoint) error)
}

// Ports are an engine's ways out.
type Ports interface {
	// Stamp returns the time, and a UUID that it has never returned before.
	Stamp() (time.Time, string)
	Journal(rollout string) Journal
	// Publish returns once the event is stored.
	Publish(context.Context, events.Event) error
	// Perform begins an effect. Its outcome comes back in a [Letter], with the same rollout.
	Perform(ctx context.Context, rollout string, e decision.Effect)
}

// Item is one thing for an engine: changes to the cluster, a status event, any other event, or the outcome of a rollout's effect.
type Item struct {
	Changes []cluster.Change
	Status  *events.Event
	Event   *events.Event
	Outcome *decision.Outcome
	Rollout string
}

// Engine is one leader's term.
type Engine struct {
	decision.Role
	ports Ports
	lead  decision.Lead
	// live is the cluster as it is now known. Each core has its own picture, which its journal can rebuild.
	live     *cluster.State
	pages    map[string]*podPages
	machines []*stateMachine
	// closed says, of each rollout that has a journal, whether that is over.
	closed map[string]bool
	cursor map[string]uint64
}

// stateMachine is a core with its journal. The standing one has neither rollout nor journal.
type stateMachine struct {
	rollout string
	core    decision.Core
	journal Journal
	cursor  map[string]uint64
	// synced says that the core knows of this term, and may decide in it.
	synced bool
	// ending says that its rollout has finished. It is closed once its core has nothing left to undo.
	ending bool
	// failed says that the service has given up on its rollout, and that its core decides nothing more.
	failed bool
	// pending is what it has yet to be told.
	pending decision.Input
}

// New returns the engine for a term in some log. Call [Engine.Recover] first.
func New(role decision.Role, ports Ports, log string, epoch uint64) *Engine {
	return &Engine{
		Role: role, ports: ports, lead: decision.Lead{Log: log, Epoch: epoch}, live: cluster.New(),
		pages: map[string]*podPages{}, closed: map[string]bool{}, cursor: map[string]uint64{},
	}
}

func (e *Engine) newStateMachine(rollout string) *stateMachine {
	m := &stateMachine{rollout: rollout, core: e.New(), cursor: maps.Clone(e.cursor)}
	if rollout != "" {
		m.journal = e.ports.Journal(rollout)
	}
	return m
}

func (e *Engine) find(rollout string) *stateMachine {
	if at := slices.IndexFunc(e.machines, func(m *stateMachine) bool { return m.rollout == rollout }); at >= 0 {
		return e.machines[at]
	}
	return nil
}

// Wake returns when the next turn is due if no letter comes, or the zero time.
func (e *Engine) Wake() (first time.Time) {
	for _, m := range e.machines {
		if wake := m.core.Wake(); !wake.IsZero() && (first.IsZero() || wake.Before(first)) {
			first = wake
		}
	}
	return first
}

// Turn has the cores decide on some letters, and on their timers. Letters that came together are recorded together.
func (e *Engine) Turn(ctx context.Context, letters []Item) error {
	for _, l := range letters {
		e.broadcast(e.applyItem(l), nil)
		e.refresh(l)
		if l.Event != nil {
			if err := e.route(ctx, *l.Event); err != nil {
				return err
			}
		} else if m := e.find(l.Rollout); l.Outcome != nil && m != nil {
			m.pending.Outcomes = append(m.pending.Outcomes, *l.Outcome)
		}
		if err := e.flush(ctx, batch); err != nil {
			return err
		}
	}
	now, _ := e.ports.Stamp()
	for _, m := range e.machines {
		m.pending.Timer = !m.core.Wake().IsZero() && !now.Before(m.core.Wake())
	}
	return e.flushAndClose(ctx)
}

// flushAndClose tells each machine all that waits for it, and closes those that are done.
func (e *Engine) flushAndClose(ctx context.Context) error {
	for {
		if err := e.flush(ctx, 1); err != nil {
			return err
		}
		at := slices.IndexFunc(e.machines, func(m *stateMachine) bool {
			undoing, can := m.core.(interface{ Undoing() bool })
			return m.ending && (!can || !undoing.Undoing())
		})
		if at < 0 {
			return e.startStanding(ctx)
		}
		if err := e.close(ctx, e.machines[at]); err != nil {
			return err
		}
	}
}

// flush steps each machine that has at least so much to be told.
func (e *Engine) flush(ctx context.Context, least int) error {
	for {
		at := slices.IndexFunc(e.machines, func(m *stateMachine) bool {
			return m.pending.Timer || len(m.pending.Changes)+len(m.pending.Events)+len(m.pending.Outcomes) >= least
		})
		if at < 0 {
			return nil
		}
		if err := e.stepPending(ctx, e.machines[at]); err != nil {
			return err
		}
	}
}

// stepPending tells a machine what is waiting for it: the changes first, since an event may rest on them.
func (e *Engine) stepPending(ctx context.Context, m *stateMachine) error {
	in := m.pending
	if m.pending = (decision.Input{}); len(in.Changes) > batch {
		m.pending, in = in, decision.Input{Changes: in.Changes[:batch:batch]}
		m.pending.Changes = m.pending.Changes[batch:]
	}
	for _, consumed := range in.Events {
		// The last event stays ahead of the cursor, so that a crash before the journal is closed meets it again.
		if _, last := consumed.Data.(*events.RolloutFinished); !last {
			m.cursor[consumed.Stream] = consumed.Sequence
		}
	}
	if err := e.step(ctx, m, in); err != nil || m.journal == nil || m.failed || !m.journal.Long() {
		return err
	}
	return m.save(ctx)
}

// applyItem takes in what a letter says of the cluster, and returns the changes that made a difference.
func (e *Engine) applyItem(l Item) []cluster.Change {
	if l.Status != nil {
		return e.apply(e.changesOf(*l.Status))
	}
	return e.apply(l.Changes)
}

// refresh takes in the Node that a write has returned. A watch can be many seconds behind after an API server's restart,
// and the next rollout must not start from an older picture than the last one ended with.
func (e *Engine) refresh(l Item) {
	if o := l.Outcome; o != nil && o.Fresh != nil && o.Fresh.Node != nil && e.live.Refresh(*o.Fresh) {
		e.broadcast([]cluster.Change{*o.Fresh}, e.find(l.Rollout))
	}
}

// apply applies changes to the live picture, and returns those that made a difference.
func (e *Engine) apply(changes []cluster.Change) (applied []cluster.Change) {
	for _, change := range changes {
		if !e.live.Apply(change) {
			continue
		}
		applied = append(applied, change)
		if change.Node != nil && change.Gone {
			applied = append(applied, e.apply(e.forgetNode(change.Node.Name, change.Node.UID))...)
		}
	}
	return applied
}

func (e *Engine) broadcast(changes []cluster.Change, except *stateMachine) {
	for _, m := range e.machines {
		if m != except && m.synced {
			m.pending.Changes = append(m.pending.Changes, changes...)
		}
	}
}

func (e *Engine) route(ctx context.Context, event events.Event) error {
	m := e.find(event.Rollout)
	if m == nil && e.Opens(event) && !e.closed[event.Rollout] {
		m = e.newStateMachine(event.Rollout)
		m.cursor[event.Stream] = event.Sequence - 1
		// The journal has no entry, but may have a stray message to append after.
		if err := m.journal.Read(ctx, func(journal.Entry) error { return journal.ErrFenced }); err != nil {
			return err
		}
		e.machines = append(slices.DeleteFunc(e.machines, func(standing *stateMachine) bool { return standing.journal == nil }), m)
		if err := e.resync(ctx, m); err != nil {
			return err
		}
	}
	e.cursor[event.Stream] = max(e.cursor[event.Stream], event.Sequence)
	if m == nil || m.ending || event.Sequence <= m.cursor[event.Stream] {
		return nil
	}
	m.pending.Events = append(m.pending.Events, event)
	if _, m.ending = event.Data.(*events.RolloutFinished); m.ending {
		return e.flushAndClose(ctx)
	}
	return nil
}

func (e *Engine) close(ctx context.Context, m *stateMachine) error {
	e.machines, e.closed[m.rollout] = slices.DeleteFunc(e.machines, func(other *stateMachine) bool { return other == m }), true
	e.broadcast(e.apply([]cluster.Change{{Peer: &cluster.Peer{ID: m.rollout}, Gone: true}}), nil)
	return m.journal.Append(ctx, journal.Entry{Input: e.stamp(decision.Input{}), Closed: true})
}

func (e *Engine) startStanding(ctx context.Context) error {
	if !e.Standing || len(e.machines) > 0 {
		return nil
	}
	e.machines = []*stateMachine{e.newStateMachine("")}
	return e.resync(ctx, e.machines[0])
}

// resync begins a machine's term, and records how the cluster differs from what its core last saw: at first, all of it.
func (e *Engine) resync(ctx context.Context, m *stateMachine) error {
	lead := e.lead
	lead.Rollout, m.synced = m.rollout, true
	inputs := []decision.Input{{Lead: &lead}}
	// The core decides nothing on these, so they can come in larger batches.
	for some := range slices.Chunk(e.live.ChangesFrom(m.core.Cache()), 5*batch) {
		inputs = append(inputs, decision.Input{Changes: some})
	}
	for _, in := range append(inputs, decision.Input{Synced: true}) {
		if err := e.step(ctx, m, in); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) stamp(in decision.Input) decision.Input {
	in.Time, in.ID = e.ports.Stamp()
	return in
}

// step records, and then acts.
func (e *Engine) step(ctx context.Context, m *stateMachine, in decision.Input) error {
	if m.failed {
		return nil
	}
	in = e.stamp(in)
	var out decision.Output
	if err := catchPanic(ctx, func() { out = m.core.Step(in) }); err != nil {
		return e.fail(ctx, m, err)
	}
	if in.Changes = out.Applied; in.OnlyChanges() && len(in.Changes) == 0 {
		return nil
	}
	if m.journal != nil {
		if err := m.journal.Append(ctx, journal.Entry{Input: in, Output: out, Cursor: m.cursor}); err != nil {
			return err
		}
	}
	for _, effect := range out.Effects {
		e.ports.Perform(ctx, m.rollout, effect)
	}
	if err := e.publish(ctx, m, out.Events); err != nil {
		return err
	}
	e.broadcast(e.apply(peerChange(m)), m)
	return nil
}

func (e *Engine) publish(ctx context.Context, m *stateMachine, decided []events.Event) error {
	for _, event := range decided {
		if err := e.ports.Publish(ctx, event); errors.Is(err, events.ErrTooLarge) {
			return e.fail(ctx, m, err) // every later term would try the same event
		} else if err != nil {
			return err
		}
		// The next standing core starts from this, and must not wait for it to come back from the stream.
		if status, ok := event.Data.(*events.ClusterStatus); ok {
			e.live.Apply(cluster.Change{Status: status})
		}
	}
	return nil
}

// peerChange tells the other rollouts of an orchestrator where this one stands.
func peerChange(m *stateMachine) []cluster.Change {
	rollout, ok := m.core.(interface{ Peer() *cluster.Peer })
	if !ok {
		return nil
	}
	if peer := rollout.Peer(); peer != nil {
		return []cluster.Change{{Peer: peer}}
	}
	return []cluster.Change{{Peer: &cluster.Peer{ID: m.rollout}, Gone: true}}
}

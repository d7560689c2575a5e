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

// Journal is one service's record of one rollout. [journal.Journal] documents the methods.
type Journal interface {
	Read(ctx context.Context, each func(journal.Entry) error) error
	Append(context.Context, journal.Entry) error
	Long() bool
	Save(context.Context, journal.Checkpoint)
	Resume(ctx context.Context, take func(journal.Checkpoint) error)
}

// Ports are all of an engine's I/O.
type Ports interface {
	// Stamp returns the time, and a UUID that it has never returned before.
	Stamp() (time.Time, string)
	Journal(rollout string) Journal
	// Publish returns once the event is stored.
	Publish(context.Context, events.Event) error
	// Perform begins an effect. Its outcome comes back in an [Item], with the same rollout.
	Perform(ctx context.Context, rollout string, e decision.Effect)
}

// Item is an entry of the work queue: changes to the cluster, a status event, another event, or the outcome of a rollout's effect.
type Item struct {
	Changes []cluster.Change
	Status  *events.Event
	Event   *events.Event
	Outcome *decision.Outcome
	Rollout string
}

// Engine runs a service's cores for one leader's term.
type Engine struct {
	decision.Role
	ports Ports
	lead  decision.Lead
	// live is the latest known state of the cluster. Each core has its own cache, which its journal can rebuild.
	live     *cluster.State
	pages    map[string]*podPages
	machines []*stateMachine
	// closed has each rollout with a journal, and says whether the journal is closed.
	closed map[string]bool
	// cursor is the last sequence read from each stream.
	cursor map[string]uint64
}

// stateMachine is a core with its journal. The standing one (see [decision.Role]) has neither rollout nor journal.
type stateMachine struct {
	rollout string
	core    decision.Core
	journal Journal
	cursor  map[string]uint64
	// synced is set once the core has been told of this term. Only then does it receive changes.
	synced bool
	// ending is set when the rollout has finished. The journal is closed once the core has nothing left to undo.
	ending bool
	// failed is set when the service has given up on the rollout. The core then decides nothing more.
	failed bool
	// pending collects the input of the next step.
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

// Wake returns when the next turn is due if no item arrives, or the zero time.
func (e *Engine) Wake() (first time.Time) {
	for _, m := range e.machines {
		if wake := m.core.Wake(); !wake.IsZero() && (first.IsZero() || wake.Before(first)) {
			first = wake
		}
	}
	return first
}

// Turn gives the cores some queue items, and their timers that are due. The items are batched into as few steps as possible.
func (e *Engine) Turn(ctx context.Context, items []Item) error {
	for _, item := range items {
		e.broadcast(e.applyItem(item), nil)
		e.refresh(item)
		if item.Event != nil {
			if err := e.route(ctx, *item.Event); err != nil {
				return err
			}
		} else if m := e.find(item.Rollout); item.Outcome != nil && m != nil {
			m.pending.Outcomes = append(m.pending.Outcomes, *item.Outcome)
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

// flushAndClose steps every core until none has pending input, and closes the journals of the rollouts that are over.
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

// flush steps each core that has a timer due, or at least the given number of pending inputs.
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

// stepPending gives a core its pending input. Changes go first, since an event may depend on them.
func (e *Engine) stepPending(ctx context.Context, m *stateMachine) error {
	in := m.pending
	if m.pending = (decision.Input{}); len(in.Changes) > batch {
		m.pending, in = in, decision.Input{Changes: in.Changes[:batch:batch]}
		m.pending.Changes = m.pending.Changes[batch:]
	}
	for _, consumed := range in.Events {
		// The cursor stays before RolloutFinished, so that after a crash the next term reads it again and closes the journal.
		if _, last := consumed.Data.(*events.RolloutFinished); !last {
			m.cursor[consumed.Stream] = consumed.Sequence
		}
	}
	if err := e.step(ctx, m, in); err != nil || m.journal == nil || m.failed || !m.journal.Long() {
		return err
	}
	return m.save(ctx)
}

// route queues an event for its rollout's core. It creates the core if the event opens the rollout.
func (e *Engine) route(ctx context.Context, event events.Event) error {
	m := e.find(event.Rollout)
	if m == nil && e.Opens(event) && !e.closed[event.Rollout] {
		m = e.newStateMachine(event.Rollout)
		m.cursor[event.Stream] = event.Sequence - 1
		// The journal should be empty. Reading it moves the append position past any stray message.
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

// resync starts a core's term, and records how the cluster differs from the core's cache. For a new core, that is a full snapshot.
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

// step runs the core once. It appends the decisions to the journal before it acts on any of them.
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
		// The next standing core starts from this status, which may not have come back from the stream by then.
		if status, ok := event.Data.(*events.ClusterStatus); ok {
			e.live.Apply(cluster.Change{Status: status})
		}
	}
	return nil
}

// peerChange returns the change that tells an orchestrator's other rollouts about this one's state.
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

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
	pages    map[string]*pages
	machines []*machine
	// closed says, of each rollout that has a journal, whether that is over.
	closed map[string]bool
	cursor map[string]uint64
}

// machine is a core with its journal. The standing one has neither rollout nor journal.
type machine struct {
	rollout string
	core    decision.Core
	journal Journal
	cursor  map[string]uint64
	// current says that the core knows of this term, and may decide in it.
	current bool
	// ending says that its rollout has finished. It is closed once its core has nothing left to undo.
	ending bool
	// failed says that the service has given up on its rollout, and that its core decides nothing more.
	failed bool
	// next is what it has yet to be told.
	next decision.Input
}

// New returns the engine for a term in some log. Call [Engine.Recover] first.
func New(role decision.Role, ports Ports, log string, epoch uint64) *Engine {
	return &Engine{
		Role: role, ports: ports, lead: decision.Lead{Log: log, Epoch: epoch}, live: cluster.New(),
		pages: map[string]*pages{}, closed: map[string]bool{}, cursor: map[string]uint64{},
	}
}

func (e *Engine) newMachine(rollout string) *machine {
	m := &machine{rollout: rollout, core: e.New(), cursor: maps.Clone(e.cursor)}
	if rollout != "" {
		m.journal = e.ports.Journal(rollout)
	}
	return m
}

func (e *Engine) machineOf(rollout string) *machine {
	if at := slices.IndexFunc(e.machines, func(m *machine) bool { return m.rollout == rollout }); at >= 0 {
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
		e.spread(e.read(l), nil)
		e.refresh(l)
		if l.Event != nil {
			if err := e.route(ctx, *l.Event); err != nil {
				return err
			}
		} else if m := e.machineOf(l.Rollout); l.Outcome != nil && m != nil {
			m.next.Outcomes = append(m.next.Outcomes, *l.Outcome)
		}
		if err := e.flush(ctx, batch); err != nil {
			return err
		}
	}
	now, _ := e.ports.Stamp()
	for _, m := range e.machines {
		m.next.Timer = !m.core.Wake().IsZero() && !now.Before(m.core.Wake())
	}
	return e.settle(ctx)
}

// settle tells each machine all that waits for it, and closes those that are done.
func (e *Engine) settle(ctx context.Context) error {
	for {
		if err := e.flush(ctx, 1); err != nil {
			return err
		}
		at := slices.IndexFunc(e.machines, func(m *machine) bool {
			undoing, can := m.core.(interface{ Undoing() bool })
			return m.ending && (!can || !undoing.Undoing())
		})
		if at < 0 {
			return e.stand(ctx)
		}
		if err := e.close(ctx, e.machines[at]); err != nil {
			return err
		}
	}
}

// flush steps each machine that has at least so much to be told.
func (e *Engine) flush(ctx context.Context, least int) error {
	for {
		at := slices.IndexFunc(e.machines, func(m *machine) bool {
			return m.next.Timer || len(m.next.Changes)+len(m.next.Events)+len(m.next.Outcomes) >= least
		})
		if at < 0 {
			return nil
		}
		if err := e.stepOn(ctx, e.machines[at]); err != nil {
			return err
		}
	}
}

// stepOn tells a machine what is waiting for it: the changes first, since an event may rest on them.
func (e *Engine) stepOn(ctx context.Context, m *machine) error {
	in := m.next
	if m.next = (decision.Input{}); len(in.Changes) > batch {
		m.next, in = in, decision.Input{Changes: in.Changes[:batch:batch]}
		m.next.Changes = m.next.Changes[batch:]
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

// read takes in what a letter says of the cluster, and returns the changes that made a difference.
func (e *Engine) read(l Item) []cluster.Change {
	if l.Status != nil {
		return e.absorb(e.changesOf(*l.Status))
	}
	return e.absorb(l.Changes)
}

// refresh takes in the Node that a write has returned. A watch can be many seconds behind after an API server's restart,
// and the next rollout must not start from an older picture than the last one ended with.
func (e *Engine) refresh(l Item) {
	if o := l.Outcome; o != nil && o.Fresh != nil && o.Fresh.Node != nil && e.live.Refresh(*o.Fresh) {
		e.spread([]cluster.Change{*o.Fresh}, e.machineOf(l.Rollout))
	}
}

// absorb applies changes to the live picture, and returns those that made a difference.
func (e *Engine) absorb(changes []cluster.Change) (applied []cluster.Change) {
	for _, change := range changes {
		if !e.live.Apply(change) {
			continue
		}
		applied = append(applied, change)
		if change.Node != nil && change.Gone {
			applied = append(applied, e.absorb(e.remains(change.Node.Name, change.Node.UID))...)
		}
	}
	return applied
}

func (e *Engine) spread(changes []cluster.Change, except *machine) {
	for _, m := range e.machines {
		if m != except && m.current {
			m.next.Changes = append(m.next.Changes, changes...)
		}
	}
}

func (e *Engine) route(ctx context.Context, event events.Event) error {
	m := e.machineOf(event.Rollout)
	if m == nil && e.Opens(event) && !e.closed[event.Rollout] {
		m = e.newMachine(event.Rollout)
		m.cursor[event.Stream] = event.Sequence - 1
		// The journal has no entry, but may have a stray message to append after.
		if err := m.journal.Read(ctx, func(journal.Entry) error { return journal.ErrFenced }); err != nil {
			return err
		}
		e.machines = append(slices.DeleteFunc(e.machines, func(standing *machine) bool { return standing.journal == nil }), m)
		if err := e.resync(ctx, m); err != nil {
			return err
		}
	}
	e.cursor[event.Stream] = max(e.cursor[event.Stream], event.Sequence)
	if m == nil || m.ending || event.Sequence <= m.cursor[event.Stream] {
		return nil
	}
	m.next.Events = append(m.next.Events, event)
	if _, m.ending = event.Data.(*events.RolloutFinished); m.ending {
		return e.settle(ctx)
	}
	return nil
}

func (e *Engine) close(ctx context.Context, m *machine) error {
	e.machines, e.closed[m.rollout] = slices.DeleteFunc(e.machines, func(other *machine) bool { return other == m }), true
	e.spread(e.absorb([]cluster.Change{{Peer: &cluster.Peer{ID: m.rollout}, Gone: true}}), nil)
	return m.journal.Append(ctx, journal.Entry{Input: e.stamp(decision.Input{}), Closed: true})
}

func (e *Engine) stand(ctx context.Context) error {
	if !e.Standing || len(e.machines) > 0 {
		return nil
	}
	e.machines = []*machine{e.newMachine("")}
	return e.resync(ctx, e.machines[0])
}

// resync begins a machine's term, and records how the cluster differs from what its core last saw: at first, all of it.
func (e *Engine) resync(ctx context.Context, m *machine) error {
	lead := e.lead
	lead.Rollout, m.current = m.rollout, true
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
func (e *Engine) step(ctx context.Context, m *machine, in decision.Input) error {
	if m.failed {
		return nil
	}
	in = e.stamp(in)
	var out decision.Output
	if err := contain(ctx, func() { out = m.core.Step(in) }); err != nil {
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
	e.spread(e.absorb(peerChange(m)), m)
	return nil
}

func (e *Engine) publish(ctx context.Context, m *machine, decided []events.Event) error {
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
func peerChange(m *machine) []cluster.Change {
	rollout, ok := m.core.(interface{ Peer() *cluster.Peer })
	if !ok {
		return nil
	}
	if peer := rollout.Peer(); peer != nil {
		return []cluster.Change{{Peer: peer}}
	}
	return []cluster.Change{{Peer: &cluster.Peer{ID: m.rollout}, Gone: true}}
}

package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// Past is what the log holds when a term begins.
type Past struct {
	// Closed has each rollout for which the service has a journal, and says whether the journal is closed.
	Closed map[string]bool
	// Last is each stream's latest sequence. It must be read before Unfinished.
	Last map[string]uint64
	// Unfinished gives, for each rollout that has not ended, the sequence of its request.
	Unfinished map[string]uint64
}

// Recover starts a term. It replays the journal of each open rollout, and then tells each core how the cluster has changed since.
// The items must describe the whole cluster. Recover returns, for each stream, the sequence after which to continue reading.
func (e *Engine) Recover(ctx context.Context, items []Item, past Past) (map[string]uint64, error) {
	for _, item := range items {
		e.applyItem(item)
	}
	// The status stream may still hold the pods of a node that was deleted while no leader ran.
	for node, known := range maps.Clone(e.pages) {
		if e.live.Nodes[node] == nil {
			e.apply(e.forgetNode(node, known.nodeUID))
		}
	}
	maps.Copy(e.closed, past.Closed)
	for _, rollout := range slices.Sorted(maps.Keys(past.Closed)) {
		if !past.Closed[rollout] {
			if err := e.replay(ctx, e.newStateMachine(rollout)); err != nil {
				return nil, err
			}
		}
	}
	e.findCursors(past)
	for _, m := range e.machines {
		if err := e.resync(ctx, m); err != nil {
			return nil, err
		}
	}
	return maps.Clone(e.cursor), e.startStanding(ctx)
}

func (m *stateMachine) save(ctx context.Context) error {
	memory, err := json.Marshal(m.core)
	if err == nil {
		m.journal.Save(ctx, journal.Checkpoint{Cursor: maps.Clone(m.cursor), Memory: memory, Cache: m.core.Cache().Contents()})
	}
	return err
}

func (e *Engine) restore(m *stateMachine, saved journal.Checkpoint) error {
	c := e.New()
	if err := cmp.Or(json.Unmarshal(saved.Memory, c), c.Revive()); err != nil {
		return err
	}
	for _, change := range saved.Cache {
		c.Cache().Apply(e.live.Shared(change))
	}
	m.core = c
	maps.Copy(m.cursor, saved.Cursor)
	return nil
}

// findCursors sets where to continue in each stream: after the core that is furthest
// behind, or at the earliest unfinished request for which this service has no journal.
func (e *Engine) findCursors(past Past) {
	for stream, last := range past.Last {
		for _, m := range e.machines {
			last = min(last, m.cursor[stream])
		}
		e.cursor[stream] = last
	}
	for rollout, request := range past.Unfinished {
		if _, journaled := e.closed[rollout]; !journaled {
			e.cursor[events.StreamLog] = min(e.cursor[events.StreamLog], request-1)
		}
	}
}

// replayed is what replaying a journal has found.
type replayed struct {
	// last holds the last entry's events. No others can have gone unpublished.
	last          []events.Event
	begun, closed bool
	// differs says that the core has decided otherwise than the journal records, so that it must adopt the recorded decisions.
	differs bool
}

// replay rebuilds a rollout's core from its journal.
func (e *Engine) replay(ctx context.Context, m *stateMachine) error {
	var r replayed
	m.journal.Resume(ctx, func(saved journal.Checkpoint) error {
		r.begun = true
		return e.restore(m, saved)
	})
	err := m.journal.Read(ctx, func(entry journal.Entry) error {
		r.last, r.begun, r.closed = entry.Output.Events, true, entry.Closed
		maps.Copy(m.cursor, entry.Cursor)
		r.differs = e.replayEntry(ctx, m, entry, r.differs)
		return nil
	})
	if err != nil && !errors.Is(err, journal.ErrIncomplete) {
		return err
	}
	// A stray message, or an entry that a crash cut short, can make a journal look open.
	if e.closed[m.rollout] = r.closed; !r.begun {
		delete(e.closed, m.rollout)
	}
	if r.closed || !r.begun {
		return nil
	}
	e.machines = append(e.machines, m)
	switch published := e.publish(ctx, m, r.last); {
	case published != nil, m.failed:
		return published
	case err != nil:
		return e.fail(ctx, m, err)
	case r.differs:
		if err := e.adopt(ctx, m); err != nil {
			return err
		}
	}
	e.apply(peerChange(m))
	return nil
}

// replayEntry gives a core one entry, and reports whether its memory now differs from what the journal records.
func (e *Engine) replayEntry(ctx context.Context, m *stateMachine, entry journal.Entry, differs bool) bool {
	switch {
	case entry.Failure != "":
		e.abandon(m)
	case entry.Adopted != nil:
		adopted := journal.Checkpoint{Memory: entry.Adopted, Cache: m.core.Cache().Contents()}
		return entry.Cores != decision.Version || e.restore(m, adopted) != nil
	case differs:
		// Only the cache is kept up to date. A later entry may hold a state that an earlier term adopted, which needs that cache.
		_ = catchPanic(ctx, func() { (&decision.Base{State: m.core.Cache()}).Begin(entry.Input) })
	default:
		var out decision.Output
		return catchPanic(ctx, func() { out = m.core.Step(entry.Input) }) != nil || !journal.Agree(out, entry.Output)
	}
	return differs
}

// adopt builds a core from what the journal says was decided, and records its memory so that later terms can start from there.
func (e *Engine) adopt(ctx context.Context, m *stateMachine) error {
	zerolog.Ctx(ctx).Info().Str("rollout", m.rollout).
		Msg("this release would have decided otherwise, and goes on from the recorded decisions")
	var panicked error
	m.core = e.New()
	err := e.ports.Journal(m.rollout).Read(ctx, func(entry journal.Entry) error {
		panicked = catchPanic(ctx, func() { m.core.Adopt(entry.Input, entry.Output) })
		return panicked
	})
	if panicked != nil {
		return e.fail(ctx, m, panicked)
	} else if err != nil {
		return err
	}
	memory, err := json.Marshal(m.core)
	if err != nil {
		return e.fail(ctx, m, err)
	}
	return m.journal.Append(ctx, journal.Entry{Input: e.stamp(decision.Input{}), Adopted: memory})
}

// catchPanic returns a core's panic as an error, and logs its stack.
func catchPanic(ctx context.Context, call func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %.500v", cause)
			zerolog.Ctx(ctx).Error().Err(err).Bytes("stack", debug.Stack()).Msg("a core has panicked: please report this as a bug in Refit")
		}
	}()
	call()
	return nil
}

// fail ends a rollout that no restart could continue, and leaves the cluster as it is. The failure is journaled first,
// like any decision. The standing core has no rollout, so its failure ends the term.
func (e *Engine) fail(ctx context.Context, m *stateMachine, cause error) error {
	if m.journal == nil {
		return cause
	}
	entry := journal.Entry{Input: e.stamp(decision.Input{}), Failure: cause.Error()}
	if !m.ending {
		entry.Output.Events = []events.Event{{
			ID: entry.Input.ID, Time: entry.Input.Time, Source: e.Name, Rollout: m.rollout,
			Data: &events.RolloutFinished{Outcome: events.Failed, Reason: fmt.Sprintf(
				"the %s service cannot go on with this rollout (%v). Work that has begun on a host runs to its end. "+
					"Run refit status to see the nodes that are left, and refit release NODE to verify and uncordon each", e.Name, cause)},
		}}
	}
	e.abandon(m)
	if err := m.journal.Append(ctx, entry); err != nil {
		return err
	}
	return e.publish(ctx, m, entry.Output.Events)
}

// abandon replaces a failed core with an empty one, whose journal is closed at the next turn.
func (e *Engine) abandon(m *stateMachine) { m.core, m.failed, m.ending = e.New(), true, true }

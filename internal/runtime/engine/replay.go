package engine

import (
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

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

package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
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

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
	// Closed has each rollout for which the service has a journal, and says whether that is over.
	Closed map[string]bool
	// Last is each stream's latest sequence. It must be read before Unfinished.
	Last map[string]uint64
	// Unfinished gives, for each rollout that has not ended, the sequence of its request.
	Unfinished map[string]uint64
}

// Recover rebuilds the open rollouts from their journals, and brings them level with the cluster, of
// which the letters must hold all. It returns the sequence after which to read each stream.
func (e *Engine) Recover(ctx context.Context, letters []Item, past Past) (map[string]uint64, error) {
	for _, l := range letters {
		e.applyItem(l)
	}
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

// findCursors finds where to read each stream from: after the machine that is furthest
// behind, or at the earliest request that is unfinished and has no journal here.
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

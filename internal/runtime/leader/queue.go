package leader

import (
	"sync"
	"time"

	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/engine"
)

// queue is the engine's work queue. It is unbounded: a sender must not block, since the engine may be waiting for a watch to sync.
type queue struct {
	mu    sync.Mutex
	items []engine.Item
	// oldest is when the first of the items arrived.
	oldest time.Time
	ready  chan struct{}
}

func newQueue() *queue { return &queue{ready: make(chan struct{}, 1)} }

func (q *queue) add(item engine.Item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.items = append(q.items, item); len(q.items) == 1 {
		q.oldest = time.Now()
	}
	conn.Notify(q.ready)
}

func (q *queue) take() ([]engine.Item, time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items, q.oldest
}

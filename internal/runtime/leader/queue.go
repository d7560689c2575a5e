package leader

import (
	"sync"
	"time"

	"github.com/refit-k8s/refit/internal/runtime/engine"
)

// queue keeps letters in order. A sender never waits, since the engine may itself be waiting for a watch to list.
type queue struct {
	mu    sync.Mutex
	items []engine.Item
	// oldest is when the first of the letters came.
	oldest time.Time
	ready  chan struct{}
}

func newQueue() *queue { return &queue{ready: make(chan struct{}, 1)} }

func (b *queue) add(l engine.Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.items = append(b.items, l); len(b.items) == 1 {
		b.oldest = time.Now()
	}
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

func (b *queue) take() ([]engine.Item, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	letters := b.items
	b.items = nil
	return letters, b.oldest
}

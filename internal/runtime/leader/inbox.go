package leader

import (
	"sync"
	"time"

	"github.com/refit-k8s/refit/internal/runtime/engine"
)

// inbox keeps letters in order. A sender never waits, since the engine may itself be waiting for a watch to list.
type inbox struct {
	mu      sync.Mutex
	letters []engine.Item
	// oldest is when the first of the letters came.
	oldest time.Time
	ready  chan struct{}
}

func newInbox() *inbox { return &inbox{ready: make(chan struct{}, 1)} }

func (b *inbox) add(l engine.Item) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.letters = append(b.letters, l); len(b.letters) == 1 {
		b.oldest = time.Now()
	}
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

func (b *inbox) take() ([]engine.Item, time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	letters := b.letters
	b.letters = nil
	return letters, b.oldest
}

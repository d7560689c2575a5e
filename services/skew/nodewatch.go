package skew

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// nodeWatch is the kubelet version of each node, as far as the watch has told the core.
//
// A watch backs off when its API server restarts, which every hop makes it do. A fresh
// listing cannot be given to the core instead: it could bring back a node that was deleted meanwhile.
type nodeWatch struct {
	put func(...cluster.Change)

	mu       sync.Mutex
	kubelets map[string]string
}

func (w *nodeWatch) note(changes ...cluster.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.put(changes...)
	for _, c := range changes {
		if w.kubelets[c.Node.Name] = c.Node.Kubelet; c.Gone {
			delete(w.kubelets, c.Node.Name)
		}
	}
}

// catchUp waits until the watch has told all that a fresh listing shows.
func (w *nodeWatch) catchUp(ctx context.Context, list func(context.Context) (map[string]string, error)) error {
	// The longest that a watch backs off is a minute.
	const every, patience = 500 * time.Millisecond, 90 * time.Second
	return wait.PollUntilContextTimeout(ctx, every, patience, true, func(ctx context.Context) (bool, error) {
		listed, err := list(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		return err == nil && maps.Equal(listed, w.kubelets), nil
	})
}

package skew

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// nodeWatch passes the node watch's changes to the core, and remembers each node's kubelet version.
//
// A watch backs off when its API server restarts, which happens in every hop, so the core can be behind. Giving the core
// a fresh list instead is unsafe: it could bring back a node that was deleted meanwhile.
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

// catchUp waits until the watch has delivered the kubelet versions that a fresh list shows.
func (w *nodeWatch) catchUp(ctx context.Context, list func(context.Context) (map[string]string, error)) error {
	// The longest that a watch backs off is a minute.
	const every, timeout = 500 * time.Millisecond, 90 * time.Second
	return wait.PollUntilContextTimeout(ctx, every, timeout, true, func(ctx context.Context) (bool, error) {
		listed, err := list(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		return err == nil && maps.Equal(listed, w.kubelets), nil
	})
}

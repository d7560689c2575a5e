package kube

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// trimmed is all that an informer stores of an object.
type trimmed[T any] struct {
	metav1.ObjectMeta
	value T
}

// Watch calls changed for each object of a kind, as trimmed, and then for each change until the context ends.
// It returns once the first list has been delivered, and reports whether the client may watch the kind at all.
func Watch[T any](ctx context.Context, c *Client, k Kind, trim func(runtime.Object) T, changed func(value T, gone bool)) (bool, error) {
	if seen, err := c.canWatch(ctx, k); !seen {
		return false, err
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: c.listWatch(k), ObjectType: k.example,
		Transform: func(object any) (any, error) {
			whole, ok := object.(runtime.Object)
			if !ok {
				return object, nil // trimmed already
			}
			m := object.(metav1.Object)
			key := metav1.ObjectMeta{Namespace: m.GetNamespace(), Name: m.GetName(), UID: m.GetUID()}
			key.ResourceVersion = m.GetResourceVersion()
			return &trimmed[T]{key, trim(whole)}, nil
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) { changed(object.(*trimmed[T]).value, false) },
			UpdateFunc: func(before, after any) {
				old, now := before.(*trimmed[T]), after.(*trimmed[T])
				if old.UID != now.UID { // deleted and recreated while the watch was down
					changed(old.value, true)
				}
				changed(now.value, false)
			},
			DeleteFunc: func(object any) {
				if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
					object = missed.Obj
				}
				if last, ok := object.(*trimmed[T]); ok {
					changed(last.value, true)
				}
			},
		},
	})
	go informer.RunWithContext(ctx)
	synced := func(context.Context) (bool, error) { return informer.HasSynced(), nil }
	return true, wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, synced)
}

// Feed watches some kinds as changes to a state, and returns the cluster's platform once all are listed.
func (c *Client) Feed(ctx context.Context, put func(...cluster.Change), kinds ...Kind) (*cluster.Platform, error) {
	return c.eachKind(ctx, kinds, func(k Kind) (bool, error) {
		return Watch(ctx, c, k, cluster.Trim, func(change cluster.Change, gone bool) {
			change.Gone = gone
			put(change)
		})
	})
}

// eachKind reads the kinds concurrently, and notes in the platform those that could not be seen.
func (c *Client) eachKind(ctx context.Context, kinds []Kind, read func(Kind) (seen bool, err error)) (*cluster.Platform, error) {
	platform, err := c.Platform(ctx)
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	seen := make([]bool, len(kinds))
	for at, k := range kinds {
		group.Go(func() (err error) {
			seen[at], err = read(k)
			return err
		})
	}
	err = group.Wait()
	for at, k := range kinds {
		if !seen[at] {
			platform.Unseen = append(platform.Unseen, k.Name)
		}
	}
	slices.Sort(platform.Unseen)
	return platform, err
}

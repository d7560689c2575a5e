package kubelet

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// watched is a live copy of one resource. An informer would back off for up to
// half a minute after an outage, which would distort every timing in the lab.
type watched[T metav1.Object] struct {
	list    func(context.Context) (runtime.Object, error)
	watch   func(context.Context, metav1.ListOptions) (watch.Interface, error)
	changed func(key string)

	mu      sync.Mutex
	objects map[string]T
}

func (w *watched[T]) run(ctx context.Context) {
	for ctx.Err() == nil {
		if version, err := w.relist(ctx); err == nil {
			w.follow(ctx, version)
		}
		time.Sleep(retryDelay)
	}
}

func (w *watched[T]) relist(ctx context.Context) (resourceVersion string, err error) {
	list, err := w.list(ctx)
	if err != nil {
		return "", err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return "", err
	}
	fresh := make(map[string]T, len(items))
	for _, item := range items {
		fresh[keyOf(item.(T))] = item.(T)
	}
	touched := w.snapshot()
	maps.Copy(touched, fresh)
	w.mu.Lock()
	w.objects = fresh
	w.mu.Unlock()
	for key := range touched {
		w.changed(key)
	}
	return meta.NewAccessor().ResourceVersion(list)
}

func (w *watched[T]) follow(ctx context.Context, resourceVersion string) {
	stream, err := w.watch(ctx, metav1.ListOptions{ResourceVersion: resourceVersion})
	if err != nil {
		return
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		object, ok := event.Object.(T)
		if !ok {
			return // an error event
		}
		key := keyOf(object)
		w.mu.Lock()
		if event.Type == watch.Deleted {
			delete(w.objects, key)
		} else {
			w.objects[key] = object
		}
		w.mu.Unlock()
		w.changed(key)
	}
}

// get returns a shared object, which must be copied before it is changed.
func (w *watched[T]) get(key string) (T, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	object, ok := w.objects[key]
	return object, ok
}

func (w *watched[T]) snapshot() map[string]T {
	w.mu.Lock()
	defer w.mu.Unlock()
	objects := make(map[string]T, len(w.objects))
	maps.Copy(objects, w.objects)
	return objects
}

func keyOf(object metav1.Object) string { return cache.MetaObjectToName(object).String() }

package witness

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	retryDelay = 100 * time.Millisecond
	// patience bounds the wait for an API server to answer again.
	patience = time.Minute
)

type object interface {
	metav1.Object
	runtime.Object
}

// sighting is one version of one object.
type sighting struct {
	time   time.Time
	object object
	gone   bool
	// listed says that versions before this one may have been missed.
	listed bool
}

// feed records every version of one kind of object that it can, across outages.
type feed struct {
	kind  string
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)

	mu   sync.Mutex
	seen []sighting
	live map[types.UID]object
	// revision is the resource version up to which the record is level with the cluster.
	revision uint64
}

type api[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func feedOf[L runtime.Object](kind string, client api[L]) *feed {
	list := func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return client.List(ctx, o) }
	return &feed{kind: kind, list: list, watch: client.Watch}
}

func revisionOf(o interface{ GetResourceVersion() string }) uint64 {
	revision, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64) // etcd's are numbers
	return revision
}

// catchUp brings the record level with the cluster, waiting out an outage.
func (f *feed) catchUp(ctx context.Context) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, retryDelay, patience, true, func(ctx context.Context) (bool, error) {
		var list runtime.Object
		if list, err = f.list(ctx, metav1.ListOptions{}); err == nil {
			err = f.replace(list)
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("listing the lab's %s: %w", f.kind, err)
	}
	return nil
}

func (f *feed) replace(list runtime.Object) error {
	items, err := meta.ExtractList(list)
	f.mu.Lock()
	defer f.mu.Unlock()
	revision := revisionOf(list.(metav1.ListInterface))
	if err != nil || revision <= f.revision {
		return err
	}
	now, live := time.Now(), map[types.UID]object{}
	for _, item := range items {
		live[item.(object).GetUID()] = item.(object)
	}
	for uid, o := range f.live {
		if live[uid] == nil {
			f.seen = append(f.seen, sighting{time: now, object: o, gone: true, listed: true})
		}
	}
	for uid, o := range live {
		if old := f.live[uid]; old == nil || revisionOf(old) != revisionOf(o) {
			f.seen = append(f.seen, sighting{time: now, object: o, listed: true})
		}
	}
	f.live, f.revision = live, revision
	return nil
}

// follow watches until the context ends. It lists again only if the API server has lost its place.
func (f *feed) follow(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		f.mu.Lock()
		from := strconv.FormatUint(f.revision, 10)
		f.mu.Unlock()
		if stream, err := f.watch(ctx, metav1.ListOptions{ResourceVersion: from}); err != nil || !f.consume(stream) {
			_ = f.catchUp(ctx) // the next round tries again, and Check reports an outage that lasts
		}
	}, retryDelay)
}

// consume reports whether the stream ended without an error.
func (f *feed) consume(stream watch.Interface) bool {
	defer stream.Stop()
	for event := range stream.ResultChan() {
		o, ok := event.Object.(object)
		if !ok {
			return false
		}
		f.record(o, event.Type == watch.Deleted)
	}
	return true
}

func (f *feed) record(o object, gone bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if revisionOf(o) <= f.revision {
		return
	}
	f.revision, f.seen = revisionOf(o), append(f.seen, sighting{time: time.Now(), object: o, gone: gone})
	if f.live[o.GetUID()] = o; gone {
		delete(f.live, o.GetUID())
	}
}

func (f *feed) sightings() []sighting {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seen[:len(f.seen):len(f.seen)]
}

package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/internal/nats/stream"
)

const (
	leaseBucket = "REFIT_LEASES"
	// DefaultLease is how long a leader may go unheard before a standby takes over.
	DefaultLease = 3 * time.Second
	leasePoll    = 200 * time.Millisecond
)

// ErrDeposed ends a term whose lease has run out.
var ErrDeposed = errors.New("the leader's lease ran out")

// setupLeases sets the lease's duration as the bucket's TTL, because an update would drop a TTL on the key.
func (c *Client) setupLeases(ctx context.Context, options Options) error {
	config := jetstream.KeyValueConfig{Bucket: leaseBucket, TTL: cmp.Or(options.Lease, DefaultLease), Replicas: max(options.Replicas, 1)}
	_, err := c.JS.CreateKeyValue(ctx, config)
	if errors.Is(err, jetstream.ErrBucketExists) {
		var stream jetstream.Stream
		if stream, err = c.JS.Stream(ctx, "KV_"+leaseBucket); err == nil && stream.CachedInfo().Config.MaxAge != config.TTL {
			config.Replicas = stream.CachedInfo().Config.Replicas
			_, err = c.JS.UpdateKeyValue(ctx, config)
		}
	}
	if c.lease = config.TTL; err != nil {
		return fmt.Errorf("setting up bucket %s: %w", leaseBucket, err)
	}
	return nil
}

// Term is one process's time as the leader of a service.
type Term struct {
	// Epoch is higher than that of every earlier term in this log.
	Epoch uint64

	leases   jetstream.KeyValue
	service  string
	length   time.Duration
	revision uint64
	until    atomic.Pointer[time.Time]
}

// Lead waits until this process leads a service. The client must come from [Setup].
func (c *Client) Lead(ctx context.Context, service string) (*Term, error) {
	leases, err := c.JS.KeyValue(ctx, leaseBucket)
	for err == nil {
		asked := time.Now()
		var revision uint64
		if revision, err = leases.Create(ctx, service, nil); err == nil {
			t := &Term{Epoch: revision, leases: leases, service: service, length: c.lease, revision: revision}
			t.until.Store(new(asked.Add(t.length)))
			return t, nil
		}
		if stream.IsConflict(err) {
			err = Sleep(ctx, leasePoll)
		}
	}
	return nil, fmt.Errorf("taking the lead of %s: %w", service, err)
}

// Leading reports whether the lease still holds, by this process's own clock.
func (t *Term) Leading() bool { return time.Now().Before(*t.until.Load()) }

// Keep renews the lease until the context ends, and then releases it so that a standby takes over at once.
func (t *Term) Keep(ctx context.Context) error {
	// A renewal is not cancelled with the context, or the revision that the release needs would be unknown.
	detached := context.WithoutCancel(ctx)
	for Sleep(ctx, t.length/6) == nil {
		asked := time.Now()
		attempt, cancel := context.WithDeadline(detached, *t.until.Load())
		revision, err := t.leases.Update(attempt, t.service, nil, t.revision)
		cancel()
		if err == nil {
			t.revision = revision
			t.until.Store(new(asked.Add(t.length)))
		} else if stream.IsConflict(err) || !t.Leading() {
			t.until.Store(new(time.Time{}))
			return ErrDeposed
		}
	}
	t.until.Store(new(time.Time{}))
	attempt, cancel := context.WithTimeout(detached, t.length/6)
	defer cancel()
	_ = t.leases.Delete(attempt, t.service, jetstream.LastRevision(t.revision)) // failing that, it expires
	return ctx.Err()
}

// Led reports whether a service has a leader.
func (c *Client) Led(ctx context.Context, service string) (bool, error) {
	leases, err := c.JS.KeyValue(ctx, leaseBucket)
	if err == nil {
		_, err = leases.Get(ctx, service)
	}
	if errors.Is(err, jetstream.ErrKeyNotFound) || errors.Is(err, jetstream.ErrBucketNotFound) {
		return false, nil
	}
	return err == nil, err
}

// Vacate ends a service's term. It is for a caller that knows every earlier leader to be dead.
func (c *Client) Vacate(ctx context.Context, service string) error {
	leases, err := c.JS.KeyValue(ctx, leaseBucket)
	if err != nil {
		return err
	}
	return leases.Delete(ctx, service)
}

// Sleep waits, and returns the context's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// Notify wakes the reader of a channel that has a buffer of one. It never blocks, and calls that the reader has yet to see are merged.
func Notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

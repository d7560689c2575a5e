package kube

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	lockName  = "refit"
	lockTitle = "the cluster's lock (Lease " + metav1.NamespaceSystem + "/" + lockName + ")"
	// LockDuration is how long a Lease must be seen to go unrenewed before it is taken from its holder.
	LockDuration = 15 * time.Second
	lockDeadline = 10 * time.Second
	lockRenewal  = 1500 * time.Millisecond
	// holderAnnotation describes the holder to a person. The Lease's holderIdentity is the id of the holder's NATS log.
	holderAnnotation = "refit.dev/holder"
	// namespaceAnnotation outlasts its holder, so that an installed Refit is found also while its orchestrator is down.
	namespaceAnnotation = "refit.dev/namespace"
)

type HeldError struct{ Holder string }

func (e *HeldError) Error() string { return lockTitle + " is held by " + e.Holder }

// Lock is the Lease that lets one Refit at a time change a cluster. Processes that use the same NATS log share
// the lock, since they elect a leader among themselves. So one that takes over after a crash need not wait.
//
// It uses client-go's leader election, so no machine's clock is compared with another's.
type Lock struct {
	Client *Client
	Log    string
	Holder string
	// Namespace is set by an installed Refit that a CLI can find.
	Namespace string
	// Found, if set, is told of each other holder that Take finds, alive or not.
	Found func(holder string)
	// WaitsFor, if set, says whether Take waits for a holder that is alive.
	WaitsFor func(holder string) bool

	// renewed is when the last renewal that succeeded was sent, and nil while the lock is not this process's.
	renewed atomic.Pointer[time.Time]
}

// Take acquires the lock. It returns a [*HeldError] once it has seen another holder renew it, and waits out one that has died.
func (l *Lock) Take(ctx context.Context) error {
	var last *coordinationv1.Lease
	err := l.elect(ctx, func(lease *coordinationv1.Lease, err error) error {
		switch {
		case err != nil:
			return fmt.Errorf("taking %s: %w", lockTitle, err)
		case l.renewed.Load() != nil:
			return errTaken
		case holderOf(lease) == "" || holderOf(lease) == l.Log:
			return nil
		}
		holder, known := lease.Annotations[holderAnnotation], last != nil && holderOf(last) == holderOf(lease)
		if !known && l.Found != nil {
			l.Found(holder)
		}
		if known && !last.Spec.RenewTime.Equal(lease.Spec.RenewTime) && (l.WaitsFor == nil || !l.WaitsFor(holder)) {
			return &HeldError{Holder: holder}
		}
		last = lease.DeepCopy()
		return nil
	})
	if errors.Is(err, errTaken) {
		return nil
	}
	return err
}

var errTaken = errors.New("the lock is taken")

// Keep renews the lock until the context ends, or someone else has had it, even if they have given it up again.
// An outage of the API server is no loss: nobody else can take the lock then either.
func (l *Lock) Keep(ctx context.Context) error {
	defer l.renewed.Store(nil)
	return l.elect(ctx, func(lease *coordinationv1.Lease, err error) error {
		if err != nil || holderOf(lease) == l.Log {
			return nil
		}
		l.renewed.Store(nil)
		return fmt.Errorf("%s was lost to %s while this process was stopped or cut off, so it changes nothing more",
			lockTitle, lease.Annotations[holderAnnotation])
	})
}

// Held reports whether the lock was renewed so recently that nobody else can have taken it.
func (l *Lock) Held() bool {
	at := l.renewed.Load()
	// The monotonic clock stands still while a machine sleeps, so the wall clock is checked too.
	return at != nil && max(time.Since(*at), time.Since(at.Round(0))) < lockDeadline
}

// elect takes part in the election until observe, which sees each of the API server's responses, returns an error.
func (l *Lock) elect(ctx context.Context, observe func(*coordinationv1.Lease, error) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	config := leaderelection.LeaderElectionConfig{
		LeaseDuration: LockDuration, RenewDeadline: lockDeadline, RetryPeriod: lockRenewal,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	}
	for ctx.Err() == nil {
		config.Lock = &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: lockName},
			LockConfig: resourcelock.ResourceLockConfig{Identity: l.Log},
			Client:     observedLeases{LeaseInterface: l.leases(), lock: l, observe: observe, stop: stop},
		}
		elector, err := leaderelection.NewLeaderElector(config)
		if err != nil {
			return err
		}
		elector.Run(ctx) // it also returns when an outage outlasts the deadline
	}
	return context.Cause(ctx)
}

// observedLeases is the election's Lease client. It adds Refit's annotations to each write, and passes each response to observe.
type observedLeases struct {
	coordinationclient.LeaseInterface
	lock    *Lock
	observe func(*coordinationv1.Lease, error) error
	stop    context.CancelCauseFunc
}

func (c observedLeases) Leases(string) coordinationclient.LeaseInterface { return c }

func (c observedLeases) Get(ctx context.Context, name string, options metav1.GetOptions) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, LockDuration/3)
	defer cancel()
	lease, err := c.LeaseInterface.Get(ctx, name, options)
	if apierrors.IsNotFound(err) {
		return nil, err
	}
	if cause := c.observe(lease, err); cause != nil {
		c.stop(cause)
		return nil, cause
	}
	return lease, err
}

func (c observedLeases) Create(ctx context.Context, lease *coordinationv1.Lease, o metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return c.write(ctx, lease, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.LeaseInterface.Create(ctx, lease, o)
	})
}

func (c observedLeases) Update(ctx context.Context, lease *coordinationv1.Lease, o metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return c.write(ctx, lease, func(ctx context.Context) (*coordinationv1.Lease, error) {
		return c.LeaseInterface.Update(ctx, lease, o)
	})
}

type leaseRequest func(context.Context) (*coordinationv1.Lease, error)

func (c observedLeases) write(ctx context.Context, lease *coordinationv1.Lease, send leaseRequest) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, LockDuration/3)
	defer cancel()
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, holderAnnotation, c.lock.Holder)
	if c.lock.Namespace != "" {
		lease.Annotations[namespaceAnnotation] = c.lock.Namespace
	}
	sent := time.Now()
	written, err := send(ctx)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return nil, err // the election reads the Lease again
	}
	if err == nil {
		c.lock.renewed.Store(&sent)
	}
	if cause := c.observe(written, err); cause != nil {
		c.stop(cause)
	}
	return written, err
}

func (l *Lock) leases() coordinationclient.LeaseInterface {
	return l.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
}

func holderOf(lease *coordinationv1.Lease) string {
	return resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec).HolderIdentity
}

// Release gives the lock up, once Keep has returned. If it cannot, the lock expires.
// The election's own release is not used, since that would also give the lock up after an outage.
func (l *Lock) Release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), LockDuration/5)
	defer cancel()
	for again := true; again; {
		lease, err := l.leases().Get(ctx, lockName, metav1.GetOptions{})
		if err == nil && holderOf(lease) == l.Log {
			lease.Spec.HolderIdentity, lease.Spec.RenewTime = nil, nil
			_, err = l.leases().Update(ctx, lease, metav1.UpdateOptions{})
		}
		again = apierrors.IsConflict(err) // a renewal that was cut short may still land
	}
}

// InstalledIn returns the namespace of the last installed Refit to hold the lock, or "" if there is none that the client may see.
func (c *Client) InstalledIn(ctx context.Context) (string, error) {
	lease, err := c.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, lockName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	return lease.Annotations[namespaceAnnotation], nil
}

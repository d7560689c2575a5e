package kube

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// leaseStore is an API server with one Lease. These tests run on a virtual clock.
type leaseStore struct {
	mu    sync.Mutex
	lease *coordinationv1.Lease
	// cutOff is the log whose requests fail.
	cutOff string
}

type leaseClient struct {
	coordinationclient.LeaseInterface
	*leaseStore
	log string
}

type leaseGroup struct {
	coordinationclient.CoordinationV1Interface
	client leaseClient
}

type leaseClientset struct {
	kubernetes.Interface
	group leaseGroup
}

func (c leaseClientset) CoordinationV1() coordinationclient.CoordinationV1Interface { return c.group }
func (g leaseGroup) Leases(string) coordinationclient.LeaseInterface                { return g.client }

func (c leaseClient) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.cutOff == c.log:
		return nil, errors.New("no route")
	case c.lease == nil:
		return nil, apierrors.NewNotFound(coordinationv1.Resource("leases"), lockName)
	}
	return c.lease.DeepCopy(), nil
}

func (c leaseClient) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return c.Update(ctx, lease, metav1.UpdateOptions{})
}

func (c leaseClient) Update(_ context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.cutOff == c.log:
		return nil, errors.New("no route")
	case c.lease != nil && c.lease.ResourceVersion != lease.ResourceVersion:
		return nil, apierrors.NewConflict(coordinationv1.Resource("leases"), lockName, errors.New("it has changed"))
	}
	version, _ := strconv.Atoi(lease.ResourceVersion)
	c.lease = lease.DeepCopy()
	c.lease.ResourceVersion = strconv.Itoa(version + 1)
	return c.lease.DeepCopy(), nil
}

func (s *leaseStore) lock(log string) *Lock {
	clientset := leaseClientset{group: leaseGroup{client: leaseClient{leaseStore: s, log: log}}}
	return &Lock{Client: &Client{Interface: clientset}, Log: log, Holder: "run " + log}
}

func (s *leaseStore) cut(log string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cutOff = log
}

// renew is a holder whose clock is off by some time.
func (s *leaseStore) renew(skew time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lease = &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{holderAnnotation: "run a"}},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: new("a"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NewMicroTime(time.Now().Add(skew))),
		},
	}
}

func hold(ctx context.Context, t *testing.T, l *Lock) <-chan error {
	t.Helper()
	if err := l.Take(ctx); err != nil || !l.Held() {
		t.Fatalf("%s has not taken the lock: %v", l.Log, err)
	}
	kept := make(chan error, 1)
	go func() { kept <- l.Keep(ctx) }()
	return kept
}

func TestALiveHolderKeepsTheLockThoughItsClockIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store leaseStore
		store.renew(-time.Hour)
		time.AfterFunc(3*time.Second, func() { store.renew(-time.Hour) })
		if held, is := errors.AsType[*HeldError](store.lock("b").Take(t.Context())); !is || held.Holder != "run a" {
			t.Errorf("got %v", held)
		}
	})
}

func TestADeadHoldersLockIsTakenThoughItsClockWasAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store leaseStore
		store.renew(time.Hour)
		began := time.Now()
		if err := store.lock("b").Take(t.Context()); err != nil || time.Since(began) < LockDuration || time.Since(began) > 2*LockDuration {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestTheSameLogTakesTheLockAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store leaseStore
		store.renew(0)
		began := time.Now()
		if err := store.lock("a").Take(t.Context()); err != nil || time.Since(began) > 0 {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestARunThatQueuesGetsTheLockOnlyAfterItsRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store leaseStore
		first, second := store.lock("a"), store.lock("b")
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		kept, began := hold(ctx, t, first), time.Now()
		go func() { <-kept; first.Release(ctx) }()
		second.WaitsFor = func(string) bool { return true }
		if err := second.Take(t.Context()); err != nil || time.Since(began) < time.Minute ||
			time.Since(began) > time.Minute+LockDuration/3 {
			t.Errorf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestAnOutageSuspendsTheLockAndAnotherHolderEndsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store leaseStore
		first, second := store.lock("a"), store.lock("b")
		kept := hold(t.Context(), t, first)
		store.cut("a")
		if time.Sleep(time.Minute); first.Held() {
			t.Error("it may write without having renewed")
		}
		store.cut("")
		if time.Sleep(LockDuration); !first.Held() {
			t.Error("an outage cost it the lock")
		}

		store.cut("a")
		if err := second.Take(t.Context()); err != nil || first.Held() {
			t.Fatalf("both hold the lock, or: %v", err)
		}
		second.Release(t.Context())
		store.cut("")
		if err := <-kept; first.Held() || !strings.Contains(err.Error(), "was lost to run b") {
			t.Errorf("it goes on after another has had the lock: %v", err)
		}
	})
}

package conn

import (
	"context"
	"errors"
	"testing"
	"time"
)

func lead(ctx context.Context, t *testing.T, b *Client, service string) *Term {
	t.Helper()
	term, err := b.Lead(ctx, service)
	must(t, err)
	return term
}

func TestAStandbyLeadsOnlyAfterADeadLeadersLeaseHasRunOut(t *testing.T) {
	ctx, b := start(t)
	dead := lead(ctx, t, b, "drain")
	if next := lead(ctx, t, b, "drain"); dead.Leading() || next.Epoch <= dead.Epoch {
		t.Errorf("epoch %d began while epoch %d was leading: %t", next.Epoch, dead.Epoch, dead.Leading())
	}
}

func TestALeaderThatStopsHandsOnAtOnce(t *testing.T) {
	ctx, b := start(t)
	first := lead(ctx, t, b, "drain")
	lead(ctx, t, b, "skew")
	stopped, stop := context.WithCancel(ctx)
	stop()
	if err := first.Keep(stopped); !errors.Is(err, context.Canceled) || first.Leading() {
		t.Fatalf("got %v, and leading is %t", err, first.Leading())
	}
	if led, err := b.Led(ctx, "drain"); led || err != nil {
		t.Errorf("still led: %t, %v", led, err)
	}
	if next := lead(ctx, t, b, "drain"); next.Epoch <= first.Epoch {
		t.Errorf("epoch %d follows %d", next.Epoch, first.Epoch)
	}
}

func TestALeaderRenewsUntilItIsDeposed(t *testing.T) {
	ctx, b := start(t)
	first := lead(ctx, t, b, "drain")
	granted, kept := *first.until.Load(), make(chan error)
	go func() { kept <- first.Keep(ctx) }()
	for !first.until.Load().After(granted) {
		must(t, Sleep(ctx, leasePoll))
	}
	if led, err := b.Led(ctx, "drain"); !led || err != nil {
		t.Errorf("not led: %t, %v", led, err)
	}
	must(t, b.Vacate(ctx, "drain"))
	lead(ctx, t, b, "drain")
	if err := <-kept; !errors.Is(err, ErrDeposed) || first.Leading() {
		t.Errorf("got %v, and leading is %t", err, first.Leading())
	}
}

func TestTheLeaseCanBeLengthenedLater(t *testing.T) {
	ctx, b := start(t)
	b, err := Setup(ctx, b.Conn, Options{Lease: time.Minute})
	must(t, err)
	stream, err := b.JS.Stream(ctx, "KV_"+leaseBucket)
	must(t, err)
	if left := time.Until(*lead(ctx, t, b, "drain").until.Load()); stream.CachedInfo().Config.MaxAge != time.Minute ||
		left <= DefaultLease {
		t.Errorf("the bucket keeps a lease for %s, and the leader counts on %s", stream.CachedInfo().Config.MaxAge, left)
	}
}

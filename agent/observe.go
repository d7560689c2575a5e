//go:build unix

package agent

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// observed is what the agent last saw of its host, kept so that no report waits for a program.
type observed struct {
	installed     atomic.Pointer[string]
	shape         atomic.Pointer[events.Driver]
	rebootPending atomic.Bool
	// looking and shaping keep an older look at the sentinel, or at the driver's shape, from being stored after a newer one.
	looking, shaping sync.Mutex
}

// observe looks at all that host work may have changed.
func (a *agent) observe(ctx context.Context) {
	a.seen.installed.Store(new(a.Driver.installed(ctx, a.Node)))
	a.observeShape()
	a.observeSentinel(ctx)
}

func (a *agent) observeShape() {
	a.seen.shaping.Lock()
	defer a.seen.shaping.Unlock()
	a.seen.shape.Store(new(a.Driver.Shape()))
}

func (a *agent) observeSentinel(ctx context.Context) (changed bool) {
	a.seen.looking.Lock()
	defer a.seen.looking.Unlock()
	pending, err := a.Driver.rebootPending(ctx, a.Node)
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot tell whether a reboot is pending: check sentinelCommand")
		return false
	}
	rebootPending.Set(map[bool]float64{true: 1}[pending])
	return a.seen.rebootPending.Swap(pending) != pending
}

// watchShape reads the static pods' manifests at every heartbeat, since a user may change etcd's by hand.
func (a *agent) watchShape(ctx context.Context) error {
	for conn.Sleep(ctx, a.Heartbeat) == nil {
		// During host work the manifests are of two versions.
		if *a.working.Load() == "" {
			a.observeShape()
		}
	}
	return ctx.Err()
}

// watchSentinel looks for a file often, so that a reboot can follow the patch that asks for it. A command may be costly.
func (a *agent) watchSentinel(ctx context.Context) error {
	every := min(a.Heartbeat, sentinelFileEvery)
	if a.Driver.Reboot.SentinelCommand != nil {
		every = sentinelEvery
	}
	for conn.Sleep(ctx, every) == nil {
		if a.observeSentinel(ctx) {
			a.reporter.Repeat(a.Node)
		}
	}
	return ctx.Err()
}

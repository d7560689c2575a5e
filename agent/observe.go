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
	// These keep an older observation from being stored after a newer one.
	sentinelMu, shapeMu sync.Mutex
}

// observe reads everything that host work may have changed.
func (a *agent) observe(ctx context.Context) {
	a.observed.installed.Store(new(a.Driver.installed(ctx, a.Node)))
	a.observeShape()
	a.observeSentinel(ctx)
}

func (a *agent) observeShape() {
	a.observed.shapeMu.Lock()
	defer a.observed.shapeMu.Unlock()
	a.observed.shape.Store(new(a.Driver.Shape()))
}

// observeSentinel checks whether a reboot is pending. If the check fails, the previous answer stands.
func (a *agent) observeSentinel(ctx context.Context) (changed bool) {
	a.observed.sentinelMu.Lock()
	defer a.observed.sentinelMu.Unlock()
	pending, err := a.Driver.rebootPending(ctx, a.Node)
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot tell whether a reboot is pending: check sentinelCommand")
		return false
	}
	rebootPending.Set(map[bool]float64{true: 1}[pending])
	return a.observed.rebootPending.Swap(pending) != pending
}

// heartbeat repeats the kubelet's status. It first reads the static pods' manifests again, since a user may edit etcd's by hand.
func (a *agent) heartbeat(ctx context.Context) error {
	for conn.Sleep(ctx, a.Heartbeat) == nil {
		if *a.working.Load() == "" { // during host work the manifests are of two versions
			a.observeShape()
		}
		a.reporter.Repeat(a.Node)
	}
	return ctx.Err()
}

// watchSentinel checks a sentinel file often, so that a reboot can follow a patch at once. A sentinel command may be costly.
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

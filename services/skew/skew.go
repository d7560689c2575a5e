// Package skew runs the skew service.
package skew

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/leader"
	"github.com/refit-k8s/refit/services/skew/core"
)

// pollEvery is how often each API server is asked for its version.
const pollEvery = 500 * time.Millisecond

// Options are the skew service's own settings.
type Options struct {
	// Policy defaults to the platform's.
	Policy *events.Policy
	// Silence is how long an agent may say nothing before the service reports in its place.
	Silence time.Duration
}

// Run runs the service until the context ends.
func Run(ctx context.Context, env process.Env, options Options) {
	leader.Run(ctx, env, leader.Service{
		Role:           core.Role,
		StatusSubjects: []string{"refit.status.*.kubelet", "refit.cluster.status"},
		Start:          func(ctx context.Context, t *leader.Term) error { return start(ctx, t, env, options) },
	})
}

func start(ctx context.Context, t *leader.Term, env process.Env, options Options) error {
	watch, err := startFallbackReporter(ctx, t, env.Kube, options.Silence)
	if err != nil {
		return err
	}
	nodes := &nodeWatch{put: t.Put, kubelets: map[string]string{}}
	platform, err := env.Kube.Feed(ctx, nodes.note, kube.Nodes)
	if err != nil {
		return err
	}
	platform.Policy = new(skew.PolicyFor(cluster.New(cluster.Change{Platform: new(*platform)}), options.Policy))
	t.Put(cluster.Change{Platform: platform})
	if env.Embedded {
		return nil // it runs no upgrade, and its machine may have no way to each API server
	}

	heard := t.OnStatus
	t.OnStatus = func(e events.Event) {
		heard(e)
		if status, ok := e.Data.(*events.ClusterStatus); ok {
			expose(status)
		}
	}
	context.AfterFunc(ctx, func() { expose(nil) })

	prober := env.Kube.NewProber(watch.Endpoints)
	var inOrder sync.Mutex
	poll := func() {
		inOrder.Lock()
		defer inOrder.Unlock()
		t.Put(cluster.Change{APIServers: prober.Versions(ctx)})
	}
	poll()
	t.Group.Go(func() error {
		for conn.Sleep(ctx, pollEvery) == nil {
			poll()
		}
		return ctx.Err()
	})
	// A verdict rests on what the API servers say after it was asked for. Any node can forbid a hop, so that one rests on them all.
	t.BeforeEvent = func(e events.Event) {
		if asked, ok := e.Data.(*events.VerdictRequested); ok {
			if asked.Part == events.PartControlPlane {
				if err := nodes.catchUp(ctx, prober.Kubelets); err != nil {
					zerolog.Ctx(ctx).Warn().Err(err).Msg("the watch on nodes does not match a fresh listing; judging by the watch")
				}
				t.Put(cluster.Change{Deprecations: prober.Deprecations(ctx)})
			}
			poll()
		}
	}
	return nil
}

// Package skew is the shell of the skew service. It feeds the core with nodes and the API servers' versions,
// reports status for nodes whose agents are silent, and authenticates agents and users to NATS.
package skew

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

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
	// Silence is how long an agent may be silent before the service reports its node's status from the API.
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

// RunWithAuth is [Run] for an installed Refit. Leader or standby, it also authenticates users, and the agents in a namespace.
func RunWithAuth(ctx context.Context, env process.Env, options Options, namespace string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { Run(ctx, env, options); return nil })
	if env.Credentials != nil {
		identify := func(ctx context.Context, token string) (string, error) {
			return env.Kube.AgentNode(ctx, namespace, token)
		}
		group.Go(func() error { return env.Credentials.VouchForUsers(ctx, env.NATS, env.Kube.TakeAuthor) })
		group.Go(func() error { return env.Credentials.AdmitAgents(ctx, env.NATS, identify) })
	}
	return group.Wait()
}

func start(ctx context.Context, t *leader.Term, env process.Env, options Options) error {
	fallback, err := startFallbackReporter(ctx, t, env.Kube, options.Silence)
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
		return nil // the CLI runs no upgrade, and may be unable to reach each API server
	}

	onStatus := t.OnStatus
	t.OnStatus = func(e events.Event) {
		onStatus(e)
		if status, ok := e.Data.(*events.ClusterStatus); ok {
			expose(status)
		}
	}
	context.AfterFunc(ctx, func() { expose(nil) })

	prober := env.Kube.NewProber(fallback.Endpoints)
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
	// A verdict must use versions read after it was requested. Any kubelet can forbid a control-plane hop, so that waits for every node.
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

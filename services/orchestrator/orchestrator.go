// Package orchestrator is the shell of the orchestrator. It feeds the core with the cluster's objects and performs its effects.
// The leader also holds the cluster's Lease, prunes the log, saves the pools, and serves the metrics and the webhook.
package orchestrator

import (
	"context"

	"github.com/refit-k8s/refit/internal/history/retention"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/leader"
	"github.com/refit-k8s/refit/services/orchestrator/core"
)

// Options are the orchestrator's own settings.
type Options struct {
	// Namespace, if any, is that of the installation.
	Namespace string
	Retention retention.Policy
	// Webhook may be nil.
	Webhook *Webhook
}

// Run runs the service until the context ends.
func Run(ctx context.Context, env process.Env, options Options) {
	leader.Run(ctx, env, leader.Service{
		Role:  core.Role,
		Start: func(ctx context.Context, t *leader.Term) error { return start(ctx, t, env, options) },
		Perform: func(ctx context.Context, e decision.Effect, leading func() bool) decision.Outcome {
			if e.Query != nil {
				return query(ctx, e)
			}
			return env.Kube.Perform(ctx, e, leading)
		},
	})
}

func start(ctx context.Context, t *leader.Term, env process.Env, options Options) error {
	// Retention and the webhook start first. They need only NATS, and matter most when the store is full or the API server is down.
	t.Group.Go(func() error { options.Retention.Run(ctx, t.Client); return nil })
	if options.Webhook != nil {
		t.Group.Go(func() error { options.Webhook.Run(ctx, t.Log); return nil })
	}
	if !env.Embedded {
		t.Group.Go(func() error { return exposeRollouts(ctx, t.Client) })
		lock := &kube.Lock{Client: env.Kube, Log: t.ID(), Namespace: options.Namespace, Holder: describeHolder(env, options.Namespace)}
		if err := lock.Take(ctx); err != nil {
			return err
		}
		t.Group.Go(func() error { return lock.Keep(ctx) })
		if err := restorePools(ctx, t.Client, env.Kube); err != nil {
			return err
		}
		t.Group.Go(func() error { return savePools(ctx, t.Client, env.Kube) })
	}
	platform, err := env.Kube.Feed(ctx, t.Put, append([]kube.Kind{kube.Nodes, kube.Unscheduled, kube.Jobs}, kube.Surroundings...)...)
	t.Put(cluster.Change{Platform: platform})
	return err
}

// describeHolder returns what a CLI prints when it finds that this installation holds the cluster's Lease.
func describeHolder(env process.Env, namespace string) string {
	if namespace == "" {
		return "an installed Refit: use it with --nats " + conn.Redact(env.NATS.ConnectedUrl())
	}
	return "the Refit that is installed in namespace " + namespace + ": to use it, ask to be bound to its role refit-operator"
}

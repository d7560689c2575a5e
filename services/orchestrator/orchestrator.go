// Package orchestrator is the shell of the orchestrator. It feeds the core with the cluster's objects and performs its effects.
// The leader also holds the cluster's Lease, prunes the log, saves the pools, and serves the metrics and the webhook.
package orchestrator

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/retention"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/leader"
	"github.com/refit-k8s/refit/services/orchestrator/core"
)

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

// restorePools publishes each pool that the ConfigMap has and NATS lacks. It must return before the term reads the pools.
func restorePools(ctx context.Context, log *conn.Client, client *kube.Client) error {
	pools, err := client.Pools(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		e := events.New(core.Name, &pool)
		subject, subjectErr := e.Subject()
		text, err := e.MarshalJSON()
		if err = cmp.Or(subjectErr, err); err == nil {
			_, err = log.JS.Publish(ctx, subject, text, jetstream.WithExpectLastSequencePerSubject(0))
		}
		if err != nil && !stream.IsConflict(err) {
			return err
		}
	}
	return nil
}

// savePools copies each pause and resume to the cluster, until the context ends. It waits out an outage of the API server.
func savePools(ctx context.Context, log *conn.Client, client *kube.Client) error {
	pools := events.Query{Stream: events.StreamStatus, Subjects: []string{"refit.cluster.pool.*"}}
	return log.Follow(ctx, pools, func(e events.Event) error {
		return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
			err := client.SavePool(ctx, *e.Data.(*events.Pool)) // events.Decode allows no other type on this subject
			if err != nil {
				zerolog.Ctx(ctx).Warn().Err(err).Msg("trying again")
			}
			return err == nil, nil
		})
	}, nil)
}

package orchestrator

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/services/orchestrator/core"
)

// restorePools publishes each pool that the cluster has and NATS does not. It must end before the term reads the pools.
func restorePools(ctx context.Context, b *conn.Client, client *kube.Client) error {
	pools, err := client.Pools(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		e := events.New(core.Name, &pool)
		subject, subjectErr := e.Subject()
		text, err := e.MarshalJSON()
		if err = cmp.Or(subjectErr, err); err == nil {
			_, err = b.JS.Publish(ctx, subject, text, jetstream.WithExpectLastSequencePerSubject(0))
		}
		if err != nil && !stream.IsConflict(err) {
			return err
		}
	}
	return nil
}

// savePools copies each pause and resume to the cluster, until the context ends. It waits out an outage of the API server.
func savePools(ctx context.Context, b *conn.Client, client *kube.Client) error {
	return b.Follow(ctx, events.Query{Stream: events.StreamStatus, Subjects: []string{"refit.cluster.pool.*"}}, func(e events.Event) error {
		for pool, is := e.Data.(*events.Pool); is; {
			err := client.SavePool(ctx, *pool)
			if err == nil {
				break
			}
			zerolog.Ctx(ctx).Warn().Err(err).Msg("trying again")
			if err := conn.Sleep(ctx, time.Second); err != nil {
				return err
			}
		}
		return nil
	}, nil)
}

package orchestrator

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/services/orchestrator/core"
)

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

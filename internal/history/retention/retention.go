// Package retention drops finished rollouts from the log, each as a whole. The streams' own
// limits could not: they would also take the start of a rollout that is still open.
package retention

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// Policy bounds the finished rollouts that are kept. The oldest go first.
type Policy struct {
	// Age is how long one is kept after its end.
	Age      time.Duration
	Rollouts int
	// Bytes bounds the streams as a whole. The latest finished rollout is kept whatever its size.
	Bytes uint64
}

// Default is the policy of a Refit that is given no other.
var Default = Policy{Age: 90 * 24 * time.Hour, Rollouts: 1000, Bytes: 4 << 30}

// Run prunes now, after each rollout and every hour, until the context ends.
func (p Policy) Run(ctx context.Context, log *conn.Client) {
	// Without the subscription, the hourly run still prunes.
	ended := make(chan struct{}, 1)
	if subscription, err := log.Conn.Subscribe("refit.log.*._.rollout.finished", func(*nats.Msg) { conn.Notify(ended) }); err == nil {
		defer func() { _ = subscription.Unsubscribe() }()
	}
	for {
		if err := p.Prune(ctx, log); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("old rollouts could not be dropped from the log")
		}
		select {
		case <-ctx.Done():
			return
		case <-ended:
		case <-time.After(time.Hour):
		}
	}
}

// Prune drops what the policy does not keep. A rollout stays until every service has closed its journal of it.
func (p Policy) Prune(ctx context.Context, log *conn.Client) error {
	// The journals are listed before the rollouts, so a journal with no rollout in the second list is an orphan and not a new one.
	journaled, err := journals(ctx, log)
	if err != nil {
		return err
	}
	all, err := log.Rollouts(ctx)
	if err != nil {
		return err
	}
	ended := slices.DeleteFunc(slices.Clone(all), func(r conn.Rollout) bool { return !r.Finished })
	finished := len(ended)
	// Commands and results before horizon belong to no rollout that is kept.
	horizon, keeping, tooLarge := time.Now().Add(-p.Age), false, true
	for at, r := range all {
		closed, listed := journaled[r.ID]
		delete(journaled, r.ID)
		drop := r.Finished && (closed || !listed)
		if drop && finished <= p.Rollouts && time.Since(r.Ended) < p.Age {
			if tooLarge {
				size, err := sizeOf(ctx, log)
				if tooLarge = size > p.Bytes; err != nil {
					return err
				}
			}
			drop = tooLarge && r.ID != ended[len(ended)-1].ID
		}
		switch {
		case drop:
			if err := dropRollout(ctx, log, r.ID); err != nil {
				return err
			}
			if finished--; !keeping && at+1 < len(all) {
				horizon = all[at+1].Began
			}
		case !keeping && r.Began.Before(horizon):
			horizon = r.Began
		}
		keeping = keeping || !drop
	}
	for orphan, closed := range journaled {
		if closed {
			err = errors.Join(err, dropRollout(ctx, log, orphan))
		}
	}
	// A command's and a result's subjects name no rollout, so they go by time.
	return errors.Join(err, dropBefore(ctx, log, events.StreamLog, horizon, "refit.command.>", "refit.log._.>"),
		dropBefore(ctx, log, events.StreamResults, horizon, "refit.result.>"))
}

// journals says, of each rollout that has any, whether all its journals are closed.
func journals(ctx context.Context, log *conn.Client) (map[string]bool, error) {
	all := map[string]bool{}
	for _, service := range export.Services {
		own, err := journal.List(ctx, log.JS, service)
		if err != nil {
			return nil, err
		}
		for rollout, closed := range own {
			others, listed := all[rollout]
			all[rollout] = closed && (others || !listed)
		}
	}
	return all, nil
}

func sizeOf(ctx context.Context, log *conn.Client) (total uint64, _ error) {
	streams := log.JS.ListStreams(ctx, jetstream.WithStreamListSubject("refit.>"))
	for info := range streams.Info() {
		total += info.State.Bytes
	}
	return total, streams.Err()
}

// dropRollout purges the events before the journals. A service that found the events without its closed journal would start them again.
func dropRollout(ctx context.Context, log *conn.Client, id string) error {
	if err := log.Purge(ctx, events.StreamLog, "refit.log."+id+".>"); err != nil {
		return err
	}
	return log.Purge(ctx, events.StreamJournal, journal.Subject("*", id))
}

var errFound = errors.New("found")

func dropBefore(ctx context.Context, log *conn.Client, source string, horizon time.Time, subjects ...string) error {
	info, err := log.JS.Stream(ctx, source)
	if err != nil {
		return err
	}
	state := info.CachedInfo().State
	if state.Msgs == 0 || !state.FirstTime.Before(horizon) {
		return nil
	}
	first := state.LastSeq + 1
	err = stream.Stored(ctx, log.JS, stream.Selection{Stream: source, Since: horizon}, func(m stream.Message) error {
		first = min(first, m.Sequence)
		return errFound
	})
	if errors.Is(err, errFound) {
		err = nil
	}
	for _, subject := range subjects {
		if err == nil {
			err = log.Purge(ctx, source, subject, jetstream.WithPurgeSequence(first))
		}
	}
	return err
}

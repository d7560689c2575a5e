package leader

import (
	"cmp"
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/engine"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// leader runs the engine for one term, and implements its [engine.Ports] on NATS and the API server.
type leader struct {
	Service
	*Term
	lease *conn.Term
	// open holds the journals of the rollouts that the term inherits, until the engine asks for them.
	open map[string]*journal.Journal
}

func (l *leader) run(ctx context.Context) error {
	e := engine.New(l.Role, l, l.ID(), l.lease.Epoch)
	began := time.Now()
	if err := l.takeOver(ctx, e); err != nil {
		return err
	}
	zerolog.Ctx(ctx).Info().Uint64("epoch", l.lease.Epoch).Dur("took", time.Since(began)).Msg("leading")
	leading.WithLabelValues(l.Name).Set(1)
	defer leading.WithLabelValues(l.Name).Set(0)
	for {
		items, oldest := l.queue.take()
		if err := e.Turn(ctx, items); err != nil {
			return err
		}
		if len(items) > 0 {
			decisionDelay.WithLabelValues(l.Name).Observe(time.Since(oldest).Seconds())
		}
		var due <-chan time.Time
		if wake := e.Wake(); !wake.IsZero() {
			due = time.After(time.Until(wake))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
		case <-l.queue.ready:
		}
	}
}

func (l *leader) takeOver(ctx context.Context, e *engine.Engine) error {
	closed, err := l.findJournals(ctx)
	if err != nil {
		return err
	}
	if err := l.Start(ctx, l.Term); err != nil {
		return err
	}
	if err := l.followStatus(ctx); err != nil {
		return err
	}
	past, err := l.past(ctx, closed)
	if err != nil {
		return err
	}
	items, _ := l.queue.take()
	cursors, err := e.Recover(ctx, items, past)
	if err != nil {
		return err
	}
	l.Group.Go(func() error {
		return l.Follow(ctx, events.Query{Subjects: []string{"refit.log.>"}, Sequence: cursors[events.StreamLog] + 1}, l.receive, nil)
	})
	results := stream.Selection{Stream: events.StreamResults, Sequence: cursors[events.StreamResults] + 1}
	l.Group.Go(func() error { return l.FollowAgents(ctx, results, l.receive, nil) })
	return nil
}

// findJournals says of each journal whether it is closed. The checkpoints of the open ones load while the cluster is listed.
func (l *leader) findJournals(ctx context.Context) (map[string]bool, error) {
	closed, err := journal.List(ctx, l.JS, l.Name)
	l.open = map[string]*journal.Journal{}
	for rollout, over := range closed {
		if !over {
			l.open[rollout] = journal.Of(l.JS, l.Name, rollout)
			l.open[rollout].Prefetch(ctx)
		}
	}
	return closed, err
}

func (l *leader) past(ctx context.Context, closed map[string]bool) (past engine.Past, err error) {
	past = engine.Past{Closed: closed, Last: map[string]uint64{}, Unfinished: map[string]uint64{}}
	for _, stream := range []string{events.StreamLog, events.StreamResults} {
		if past.Last[stream], err = l.LastSequence(ctx, stream); err != nil {
			return past, err
		}
	}
	rollouts, err := l.Rollouts(ctx)
	for _, r := range rollouts {
		if !r.Finished {
			past.Unfinished[r.ID] = r.Sequence
		}
	}
	return past, err
}

func (l *leader) followStatus(ctx context.Context) error {
	caughtUp := make(chan struct{})
	l.Group.Go(func() error {
		return l.FollowAgents(ctx, stream.Selection{Stream: events.StreamStatus, Subjects: l.StatusSubjects}, func(e events.Event) error {
			if l.OnStatus != nil {
				l.OnStatus(e)
			}
			l.queue.add(engine.Item{Status: &e})
			return nil
		}, func() { close(caughtUp) })
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-caughtUp:
	}
	if l.OnCaughtUp != nil {
		l.OnCaughtUp()
	}
	return nil
}

func (l *leader) receive(e events.Event) error {
	if l.Takes(e) {
		if l.BeforeEvent != nil {
			l.BeforeEvent(e)
		}
		l.queue.add(engine.Item{Event: &e})
	}
	return nil
}

func (*leader) Stamp() (time.Time, string) { return time.Now().UTC(), events.NewID() }

func (l *leader) Journal(rollout string) engine.Journal {
	defer delete(l.open, rollout)
	return cmp.Or(l.open[rollout], journal.Of(l.JS, l.Name, rollout))
}

func (l *leader) Publish(ctx context.Context, e events.Event) error {
	if err := l.Client.Publish(ctx, e); err != nil {
		return err
	}
	zerolog.Ctx(ctx).Debug().Str("type", e.Type()).Str("node", e.Node).Str("rollout", e.Rollout).Msg("decided")
	decisions.WithLabelValues(l.Name, e.Type()).Inc()
	if notice, worth := status.NoticeOf(e); worth && e.Node != "" {
		l.Group.Go(func() error {
			if err := l.kube.CreateNodeEvent(ctx, e, notice.Reason, notice.Text, notice.Kind != status.Routine); err != nil {
				zerolog.Ctx(ctx).Debug().Err(err).Msg("no Kubernetes Event was made")
			}
			return nil
		})
	}
	return nil
}

func (l *leader) Perform(ctx context.Context, rollout string, e decision.Effect) {
	l.Group.Go(func() error {
		outcome := l.Service.Perform(ctx, e, l.lease.Leading)
		effects.WithLabelValues(l.Name, e.Kind(), string(outcome.Answer)).Inc()
		l.queue.add(engine.Item{Outcome: &outcome, Rollout: rollout})
		return nil
	})
}

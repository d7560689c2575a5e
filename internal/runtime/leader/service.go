// Package leader is the shell around an engine: it elects a leader, and gives the engine its ways to NATS and the API server.
//
// One goroutine owns the engine. Watches, consumers and effects reach it through an inbox. Any error ends the
// leader's term, and the next term starts from the journals: there is one way to recover, and every restart exercises it.
package leader

import (
	"context"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/engine"
)

// Service is what sets one service apart from the others.
type Service struct {
	decision.Role
	// StatusSubjects are the subjects of the status stream that it consumes.
	StatusSubjects []string
	// Start begins a term's watches, and returns when they have listed everything.
	Start func(context.Context, *Term) error
	// Perform carries out one effect.
	Perform func(ctx context.Context, e decision.Effect, leading func() bool) decision.Outcome
}

// Term is what a service's own code gets of one leader's term.
type Term struct {
	*conn.Client
	// Group holds the term's goroutines. An error from one ends the term.
	Group *errgroup.Group
	// Before, if Start sets it, runs before an event reaches the core, to refresh what the answer will rest on.
	BeforeEvent func(events.Event)
	// Heard, if Start sets it, is told of each status event, and CaughtUp when the stored ones are through.
	OnStatus   func(events.Event)
	OnCaughtUp func()

	queue *queue
	kube  *kube.Client
}

// Put hands changes to the cores.
func (t *Term) Put(changes ...cluster.Change) { t.queue.add(engine.Item{Changes: changes}) }

// Run stands by, leads, and stands by again, until the context ends.
func Run(ctx context.Context, env process.Env, s Service) {
	const breather = 500 * time.Millisecond
	log := zerolog.Ctx(ctx).With().Str("service", s.Name).Logger()
	ctx = log.WithContext(ctx)
	leading.WithLabelValues(s.Name).Set(0)
	failures := termsFailed.WithLabelValues(s.Name)
	for {
		err := lead(ctx, env, s)
		if ctx.Err() != nil {
			return
		}
		failures.Inc()
		log.Warn().Err(err).Msg("not leading; trying again")
		if conn.Sleep(ctx, breather) != nil {
			return
		}
	}
}

func lead(ctx context.Context, env process.Env, s Service) error {
	b, err := conn.Setup(ctx, env.NATS, env.Streams)
	if err != nil {
		return err
	}
	b.SigningKey = env.SigningKey
	lease, err := b.Lead(ctx, s.Name)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return lease.Keep(ctx) })
	l := &leader{Service: s, Term: &Term{Client: b, Group: group, queue: newQueue(), kube: env.Kube}, lease: lease}
	group.Go(func() error { return l.run(ctx) })
	return group.Wait()
}

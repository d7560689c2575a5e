// Package leader is the shell of a service: it elects a leader, runs the engine in it, and does the engine's I/O.
//
// One goroutine owns the engine. Watches, consumers and effects reach it through a queue. Any error ends the
// leader's term, and the next term starts from the journals: there is one way to recover, and every restart exercises it.
package leader

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/engine"
)

// Service is the part of a shell that differs between the three services.
type Service struct {
	decision.Role
	// StatusSubjects are the subjects of the status stream that it consumes.
	StatusSubjects []string
	// Start begins a term's watches, and returns when they have listed everything.
	Start   func(context.Context, *Term) error
	Perform func(ctx context.Context, e decision.Effect, leading func() bool) decision.Outcome
}

// Term is one leader's term, as [Service.Start] sees it.
type Term struct {
	*conn.Client
	// Group holds the term's goroutines. An error from one ends the term.
	Group *errgroup.Group
	// BeforeEvent, if Start sets it, runs before an event reaches the core, to refresh the facts that the core will answer from.
	BeforeEvent func(events.Event)
	// OnStatus, if Start sets it, is called for each status event, and OnCaughtUp once the stored ones have been delivered.
	OnStatus   func(events.Event)
	OnCaughtUp func()

	queue *queue
	kube  *kube.Client
}

// Put queues changes to the cluster for the cores.
func (t *Term) Put(changes ...cluster.Change) { t.queue.add(engine.Item{Changes: changes}) }

// Run waits to be elected, leads until an error ends the term, and repeats that until the context ends.
func Run(ctx context.Context, env process.Env, s Service) {
	log := zerolog.Ctx(ctx).With().Str("service", s.Name).Logger()
	ctx = log.WithContext(ctx)
	leading.WithLabelValues(s.Name).Set(0)
	failures := termsFailed.WithLabelValues(s.Name)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := lead(ctx, env, s); ctx.Err() == nil {
			failures.Inc()
			log.Warn().Err(err).Msg("not leading; trying again")
		}
	}, 500*time.Millisecond)
}

func lead(ctx context.Context, env process.Env, s Service) error {
	client, err := conn.Setup(ctx, env.NATS, env.Streams)
	if err != nil {
		return err
	}
	client.SigningKey = env.SigningKey
	lease, err := client.Lead(ctx, s.Name)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return lease.Keep(ctx) })
	l := &leader{Service: s, Term: &Term{Client: client, Group: group, queue: newQueue(), kube: env.Kube}, lease: lease}
	group.Go(func() error { return l.run(ctx) })
	return group.Wait()
}

// queue is the engine's work queue. It is unbounded: a sender must not block, since the engine may be waiting for a watch to sync.
type queue struct {
	mu    sync.Mutex
	items []engine.Item
	// oldest is when the first of the items arrived.
	oldest time.Time
	ready  chan struct{}
}

func newQueue() *queue { return &queue{ready: make(chan struct{}, 1)} }

func (q *queue) add(item engine.Item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.items = append(q.items, item); len(q.items) == 1 {
		q.oldest = time.Now()
	}
	conn.Notify(q.ready)
}

func (q *queue) take() ([]engine.Item, time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.items
	q.items = nil
	return items, q.oldest
}

var (
	leading = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "refit_leader", Help: "1 while this process leads its service and has taken over, and 0 on a standby.",
	}, []string{"part"})
	termsFailed = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_terms_failed_total", Help: "How often this process has lost the lead, or failed to take it, through an error.",
	}, []string{"part"})
	decisions = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_decisions_total", Help: "The events that this process has decided and published.",
	}, []string{"part", "type"})
	effects = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_effects_total", Help: "This process's calls to the API server and to Prometheus, by how they were answered.",
	}, []string{"part", "effect", "answer"})
	decisionDelay = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "refit_decision_delay_seconds", Help: "From the arrival of the oldest input of a turn until its decisions were stored.",
	}, []string{"part"})
)

package orchestrator

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

var (
	rolloutInfo  = describe("refit_rollout_info", "1 for each open rollout.", "kind", "state")
	waiting      = describe("refit_rollout_waiting", "1 for the reason why an open rollout starts no further node.", "reason")
	nodesByPhase = describe("refit_rollout_nodes", "The nodes that an open rollout has touched, by phase.", "phase")
	blockers     = describe("refit_node_blockers", "The blockers of a node's drain, by reason.", "node", "reason")
	lastEnded    = describe("refit_last_rollout_end_timestamp_seconds", "When the latest rollout that started came to its end.", "outcome")
)

// describe returns a metric whose first label is "rollout".
func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"rollout"}, labels...), nil)
}

// gauges expose the state of the rollouts. It is read from the log, so that a new leader reports the same values as the last.
type gauges struct {
	mu    sync.Mutex
	open  map[string]*status.Rollout
	last  *status.Rollout
	ended time.Time
}

func exposeRollouts(ctx context.Context, log *conn.Client) error {
	from, err := log.LastSequence(ctx, events.StreamLog)
	all, listErr := log.Rollouts(ctx)
	if err := cmp.Or(err, listErr); err != nil {
		return err
	}
	// Reading starts at the oldest rollout that is open, or that is the latest to have started and finished.
	seenLast := false
	for _, r := range slices.Backward(all) {
		if !r.Finished || (r.Started && !seenLast) {
			from, seenLast = min(from, r.Sequence), seenLast || r.Finished
		}
	}
	g := &gauges{open: map[string]*status.Rollout{}}
	defer prometheus.Unregister(g)
	subjects := []string{"refit.log.*._.rollout.*", "refit.log.*.*.node.changed", "refit.log.*.*.drain.*"}
	return log.Follow(ctx, events.Query{Subjects: subjects, Sequence: from}, g.apply, func() { _ = prometheus.Register(g) })
}

func (g *gauges) apply(e events.Event) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, first := e.Data.(*events.RolloutStarted); first && g.open[e.Rollout] == nil {
		g.open[e.Rollout] = status.New(e.Rollout)
	}
	if r := g.open[e.Rollout]; r != nil {
		if r.Apply(e); r.Result != nil {
			g.last, g.ended = &status.Rollout{ID: r.ID, State: r.State}, e.Time
			delete(g.open, e.Rollout)
		}
	}
	return nil
}

func (*gauges) Describe(to chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{rolloutInfo, waiting, nodesByPhase, blockers, lastEnded} {
		to <- d
	}
}

func (g *gauges) Collect(to chan<- prometheus.Metric) {
	g.mu.Lock()
	defer g.mu.Unlock()
	set := func(d *prometheus.Desc, value int, labels ...string) {
		to <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	if g.last != nil {
		set(lastEnded, int(g.ended.Unix()), g.last.ID, g.last.State)
	}
	for id, r := range g.open {
		set(rolloutInfo, 1, id, string(r.Spec.Kind), r.State)
		if r.Waiting != nil && r.Waiting.Reason != "" {
			set(waiting, 1, id, r.Waiting.Reason)
		}
		phases, blocked := map[events.Phase]int{}, map[[2]string]int{}
		for _, n := range r.Nodes {
			phases[n.Phase]++
			for _, f := range n.Findings {
				if f.Severity == events.Blocker && n.InProgress() {
					blocked[[2]string{n.Name, f.Reason}]++
				}
			}
		}
		for phase, count := range phases {
			set(nodesByPhase, count, id, string(phase))
		}
		for key, count := range blocked {
			set(blockers, count, id, key[0], key[1])
		}
	}
}

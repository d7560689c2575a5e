// Package skew is the shell of the skew service. It feeds the core with nodes and the API servers' versions,
// reports status for nodes whose agents are silent, and authenticates agents and users to NATS.
package skew

import (
	"context"
	"maps"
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
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/leader"
	"github.com/refit-k8s/refit/services/skew/core"
)

// pollEvery is how often each API server is asked for its version.
const pollEvery = 500 * time.Millisecond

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

// nodeWatch passes the node watch's changes to the core, and remembers each node's kubelet version.
//
// A watch backs off when its API server restarts, which happens in every hop, so the core can be behind. Giving the core
// a fresh list instead is unsafe: it could bring back a node that was deleted meanwhile.
type nodeWatch struct {
	put func(...cluster.Change)

	mu       sync.Mutex
	kubelets map[string]string
}

func (w *nodeWatch) note(changes ...cluster.Change) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.put(changes...)
	for _, c := range changes {
		if w.kubelets[c.Node.Name] = c.Node.Kubelet; c.Gone {
			delete(w.kubelets, c.Node.Name)
		}
	}
}

// catchUp waits until the watch has delivered the kubelet versions that a fresh list shows.
func (w *nodeWatch) catchUp(ctx context.Context, list func(context.Context) (map[string]string, error)) error {
	// The longest that a watch backs off is a minute.
	const every, timeout = 500 * time.Millisecond, 90 * time.Second
	return wait.PollUntilContextTimeout(ctx, every, timeout, true, func(ctx context.Context) (bool, error) {
		listed, err := list(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		return err == nil && maps.Equal(listed, w.kubelets), nil
	})
}

var (
	versionInfo = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "refit_version_info", Help: `The oldest version that a component, or the "cluster", runs, and the one that it is to reach.`,
	}, []string{"component", "current", "desired"})
	conditionInfo = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "refit_condition_info", Help: "The status of each of the cluster's conditions.",
	}, []string{"type", "status", "reason"})
)

// expose sets the metrics from a published status. With nil, as on a standby, it clears them.
func expose(s *events.ClusterStatus) {
	versionInfo.Reset()
	conditionInfo.Reset()
	if s == nil {
		return
	}
	versionInfo.WithLabelValues("cluster", s.Current, s.Desired).Set(1)
	for _, c := range s.Components {
		versionInfo.WithLabelValues(c.Name, c.Current, c.Desired).Set(1)
	}
	for _, c := range s.Conditions {
		conditionInfo.WithLabelValues(c.Type, c.Status, c.Reason).Set(1)
	}
}

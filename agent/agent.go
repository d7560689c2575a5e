//go:build unix

// Package agent runs on each node. It reports the node's status, and runs host commands one at a time from a journal on disk.
// It never decides which node goes next. Its decisions about a single command are in the pure package agent/command.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/agent/status"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
)

const source = "agent"

// DefaultHeartbeat is long, since each heartbeat is written to disk and read by every service. The skew service pings a quiet agent sooner.
const DefaultHeartbeat = time.Minute

type Options struct {
	Node      string
	StateDir  string
	Driver    *Driver
	Heartbeat time.Duration
	// Pods, if set, reads the node's Pods in place of the agent's own client.
	Pods *kube.Client
	// Reported, if set, is called after each report of the kubelet.
	Reported func()
}

// Check says what is wrong with the options that come from flags.
func (o Options) Check() error {
	_, err := events.Event{Node: o.Node, Data: &events.KubeletStatus{}}.Subject()
	switch {
	case err != nil:
		return fmt.Errorf("--node is %q: give this node's name, as kubectl get nodes prints it", o.Node)
	case o.StateDir == "":
		return errors.New("--state-dir is empty: give a folder that outlasts a reboot")
	case o.Heartbeat <= 0:
		return errors.New("give a --heartbeat above zero")
	}
	return nil
}

type agent struct {
	Options
	env      process.Env
	log      *conn.Client
	journal  *journal
	reporter *status.Reporter
	// wake tells the worker that the journal has changed.
	wake chan struct{}
	// pendingMu keeps an older read of the journal from setting working after a newer one.
	pendingMu sync.Mutex
	// working is the id of the pending command that disturbs the node, or "".
	working  atomic.Pointer[string]
	observed observed
}

// Run runs an agent until the context ends. Work that is under way then goes on, and the next run reports it.
func Run(ctx context.Context, env process.Env, options Options) error {
	var err error
	if options.StateDir, err = filepath.Abs(options.StateDir); err != nil {
		return err
	}
	options.Pods = cmp.Or(options.Pods, env.Kube)
	j, err := openJournal(options.StateDir)
	if err != nil {
		return fmt.Errorf("opening the journal (check --state-dir): %w", err)
	}
	defer j.close()
	if options.Driver.inPod() {
		if err := shareState(options.Driver.host, options.StateDir); err != nil {
			return fmt.Errorf("sharing --state-dir with the host: %w", err)
		}
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		a := &agent{Options: options, env: env, journal: j, wake: make(chan struct{}, 1)}
		if err := a.run(ctx); ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("starting over")
		}
	}, 500*time.Millisecond)
	return nil
}

func (a *agent) run(ctx context.Context) (err error) {
	if a.log, err = conn.Open(ctx, a.env.NATS); err != nil {
		return err
	}
	ping, err := a.env.NATS.Subscribe(conn.PingSubject(a.Node), a.answerPings(ctx))
	if err != nil {
		return err
	}
	defer func() { _ = ping.Unsubscribe() }()
	ctx, cancel := context.WithCancel(ctx) // it stops the watches if this returns before group.Wait
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)

	// The first report must already show work that an earlier run began.
	if _, err := a.pending(); err != nil {
		return err
	}
	a.observe(ctx)
	var exists atomic.Bool
	a.reporter = &status.Reporter{Log: a.log.Log, Source: source, Pods: a.Pods, Decorate: a.decorate, Reported: a.Reported}
	a.reporter.Noticed = func(_ string, gone bool) { exists.Store(!gone) }
	if err := a.reporter.WatchNode(ctx, a.env.Kube, a.Node); err != nil {
		return err
	}
	if !exists.Load() {
		zerolog.Ctx(ctx).Warn().Str("node", a.Node).Msg("the cluster has no such node yet: check --node")
	}
	a.reporter.Cover(a.Node, true)
	group.Go(func() error { return a.reporter.Run(ctx) })
	group.Go(func() error { return a.listen(ctx) })
	group.Go(func() error { return a.work(ctx) })
	group.Go(func() error { return a.watchSentinel(ctx) })
	group.Go(func() error { return a.heartbeat(ctx) })
	zerolog.Ctx(ctx).Info().Str("node", a.Node).Msg("reporting")
	return group.Wait()
}

func (a *agent) decorate(status *events.KubeletStatus) {
	status.Reporter, status.Driver = events.ReporterAgent, a.observed.shape.Load()
	status.Installed, status.RebootPending = *a.observed.installed.Load(), a.observed.rebootPending.Load()
	status.Working = *a.working.Load()
}

// pending returns the journal's unreported commands, and puts the first that disturbs the node into the kubelet's status.
func (a *agent) pending() ([]*entry, error) {
	a.pendingMu.Lock()
	defer a.pendingMu.Unlock()
	pending, err := a.journal.pending()
	if err != nil {
		return nil, err
	}
	commandsPending.Set(float64(len(pending)))
	id := ""
	if at := slices.IndexFunc(pending, func(e *entry) bool { return e.Command.Kind != events.CommandStage }); at >= 0 {
		id = pending[at].Command.ID
	}
	if old := a.working.Swap(&id); old != nil && *old != id {
		a.reporter.Repeat(a.Node)
	}
	return pending, nil
}

// publish publishes a command's progress or result.
func (a *agent) publish(ctx context.Context, d delivery, data events.Payload) error {
	e := events.New(source, data)
	e.Node, e.Rollout, e.Cause = a.Node, d.Rollout, d.Event
	return a.log.Publish(ctx, e)
}

package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/embedded"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

var (
	// ErrNoLog means that no installed Refit is in use, and that the state folder has no log for the cluster.
	ErrNoLog = errors.New("no rollout has run from here")
	// ErrStop is what an event handler returns when it has read enough.
	ErrStop = errors.New("stop reading")
)

// Session is a connection to a log.
type Session struct {
	*conn.Client
	// Close ends the session, and stops any services that it runs.
	Close func()

	client *Client
	// server is set if the log is in this process.
	server *embedded.Server
	// lifetime ends on Close, or when the cluster's lock is lost. It outlasts the caller's context, so that an abort can still be sent.
	lifetime context.Context
	end      context.CancelCauseFunc
}

func (c *Client) newSession(ctx context.Context, log *conn.Client, server *embedded.Server, disconnect func()) *Session {
	lifetime, end := context.WithCancelCause(context.WithoutCancel(ctx))
	return &Session{Client: log, Close: func() { end(nil); disconnect() }, client: c, server: server, lifetime: lifetime, end: end}
}

// Embedded reports whether the log is in this process. If so, no other process is running its rollouts.
func (s *Session) Embedded() bool { return s.server != nil }

// Attach connects to the installed Refit, or to an embedded run in another process. It returns nil if there is neither.
func (c *Client) Attach(ctx context.Context) (*Session, error) {
	nc, err := c.dial()
	if nc == nil {
		return nil, err
	}
	log, err := conn.Open(ctx, nc)
	if err != nil {
		nc.Close()
		return nil, err
	}
	return c.newSession(ctx, log, nil, nc.Close), nil
}

func (c *Client) dial() (*nats.Conn, error) {
	if c.Installed == nil {
		dir, err := c.logDir()
		if err != nil {
			return nil, err
		}
		return embedded.Attach(dir), nil
	}
	nc, err := conn.Dial(c.Installed.URL, "refit", c.Installed.Options...)
	if err != nil && c.Installed.Discovered {
		const advice = "A rollout goes on once it does. To run without the installed Refit, as check and why can, add --no-lock"
		err = fmt.Errorf("the installed Refit's NATS server does not answer: %w\n%s", cmp.Or(errors.Unwrap(err), err), advice)
	} else if errors.Is(err, nats.ErrAuthorization) || errors.As(err, new(*tls.CertificateVerificationError)) {
		err = fmt.Errorf("%w; give this Refit's --credentials, or leave out --nats to have it found by your kubeconfig", err)
	}
	return nc, err
}

// Open is like Attach, but with nothing running it opens the log that earlier embedded runs left.
func (c *Client) Open(ctx context.Context) (*Session, error) {
	for deadline := time.Now().Add(folderWait); ; time.Sleep(pollInterval) {
		if s, err := c.Attach(ctx); s != nil || err != nil {
			return s, err
		}
		dir, err := c.logDir()
		switch {
		case err != nil:
			return nil, err
		case c.Unreachable != nil: // this machine's log would pass for that of an installed Refit
			advice := "A rollout goes on meanwhile. Try again once the API server answers, or use --nats"
			if embedded.Exists(dir) {
				advice += ". To read the log of the runs on this machine, add --no-lock"
			}
			return nil, exit.Unknown.Errorf("%w\n%s", c.Unreachable, advice)
		case !embedded.Exists(dir) && c.NoLock:
			return nil, fmt.Errorf("%w: check --state-dir, or leave out --no-lock to look for an installed Refit", ErrNoLog)
		case !embedded.Exists(dir):
			return nil, fmt.Errorf("found no installed Refit, and %w: check --context, --nats or --state-dir", ErrNoLog)
		}
		if s, err := c.openFolder(ctx, dir); !errors.Is(err, embedded.ErrBusy) || time.Now().After(deadline) {
			return s, err
		}
	}
}

// connectInstalled connects to the installed Refit in order to start a rollout, which needs a leader for each service.
func (c *Client) connectInstalled(ctx context.Context) (*Session, error) {
	const failover = 4 * time.Second // a standby takes over within this
	s, err := c.Attach(ctx)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(failover)
	down, err := s.ServicesDown(ctx)
	for ; len(down) > 0 && time.Now().Before(deadline); down, err = s.ServicesDown(ctx) {
		time.Sleep(pollInterval)
	}
	if len(down) > 0 {
		err = fmt.Errorf("no %s service is running on %s: start refit-%[1]s, or read its log", down[0], conn.Redact(c.Installed.URL))
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// ServicesDown returns the services that have no leader.
func (s *Session) ServicesDown(ctx context.Context) (down []string, _ error) {
	for _, service := range export.Services {
		led, err := s.Led(ctx, service)
		if err != nil {
			return nil, err
		}
		if !led {
			down = append(down, service)
		}
	}
	return down, nil
}

func (s *Session) openRollouts(ctx context.Context) (open []*status.Rollout, err error) {
	all, err := s.Rollouts(ctx)
	for _, r := range slices.Backward(all) {
		if err == nil && !r.Finished {
			var loaded *status.Rollout
			loaded, err = status.Load(ctx, s.Log, r.ID)
			open = append(open, loaded)
		}
	}
	return open, err
}

// Pick returns the rollout with an id. For "" it returns the latest that is open, else the latest that started, else the latest.
// If the log has no rollout, the result has no id.
func (s *Session) Pick(ctx context.Context, id string) (conn.Rollout, error) {
	all, err := s.Rollouts(ctx)
	if err != nil {
		return conn.Rollout{}, err
	}
	preferences := []func(conn.Rollout) bool{
		func(r conn.Rollout) bool { return !r.Finished },
		func(r conn.Rollout) bool { return r.Started },
		func(conn.Rollout) bool { return true },
	}
	if id != "" {
		preferences = []func(conn.Rollout) bool{func(r conn.Rollout) bool { return strings.EqualFold(r.ID, strings.TrimSpace(id)) }}
		err = exit.Usage.Errorf("the log has no rollout %q, or keeps it no longer: see refit events --all --type rollout.started", id)
	}
	slices.Reverse(all)
	for _, preferred := range preferences {
		if at := slices.IndexFunc(all, preferred); at >= 0 {
			return all[at], nil
		}
	}
	return conn.Rollout{}, err
}

// Read runs readers concurrently, until one fails or returns [ErrStop], or the embedded run that serves the log exits.
func (s *Session) Read(ctx context.Context, readers ...func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, reading := errgroup.WithContext(ctx)
	for _, read := range readers {
		group.Go(func() error { return read(reading) })
	}
	go func() { s.AwaitClosed(ctx); stop() }()
	if err := group.Wait(); !s.Conn.IsClosed() && !errors.Is(err, ErrStop) {
		return err
	}
	return nil
}

// AddStatus adds to a state what the API server does not know: the agents' drivers, the pools, and the skew service's status.
func (s *Session) AddStatus(ctx context.Context, state *cluster.State) error {
	query := events.Query{Stream: events.StreamStatus, Subjects: []string{"refit.status.*.kubelet", "refit.cluster.>"}}
	return s.Replay(ctx, query, func(e events.Event) error {
		switch data := e.Data.(type) {
		case *events.Pool:
			state.Apply(cluster.Change{Pool: data})
		case *events.ClusterStatus:
			state.Apply(cluster.Change{Status: data})
		case *events.KubeletStatus:
			if seen := state.ReportOf(e.Node); seen != nil && seen.NodeUID == data.NodeUID {
				report := *seen
				report.Reporter, report.Driver, report.RebootPending = data.Reporter, data.Driver, data.RebootPending
				state.Apply(cluster.Change{Report: &report})
			}
		}
		return nil
	})
}

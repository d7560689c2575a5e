package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/client/embedded"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// session is a connection to a log.
type session struct {
	*conn.Client
	// server is set if the log is in this process. Then no rollout runs unless this process runs it.
	server *embedded.Server
	close  func()
}

var errNoLog = errors.New("no rollout has run from here: name an installed Refit with --nats, or check --state-dir")

func (a *app) newClient() (*kube.Client, error) {
	raw, err := a.kube.ToRawKubeConfigLoader().RawConfig()
	config, configErr := a.kube.ToRESTConfig()
	// With no kubeconfig, the library would fall back on a local port that may be anybody's.
	if err = cmp.Or(err, configErr); err == nil && len(raw.Clusters) == 0 && *a.kube.APIServer == "" && config.BearerTokenFile == "" {
		err = clientcmd.ErrEmptyConfig
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, usage(errors.New("there is no kubeconfig: give --kubeconfig, or set KUBECONFIG"))
	}
	if err != nil {
		return nil, usage(fmt.Errorf("reading the kubeconfig: %w", err))
	}
	return kube.New(config)
}

// logDir is the state folder's part for the cluster in the kubeconfig.
func (a *app) logDir() (string, error) {
	root := a.stateDir
	if root == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", usage(fmt.Errorf("%w: give --state-dir", err))
		}
		root = filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "refit")
	}
	client, err := a.client()
	if err != nil {
		// A log can be read with no cluster, if there is no doubt which.
		if only, _ := filepath.Glob(filepath.Join(root, "cluster-*")); len(only) == 1 {
			return only[0], nil
		}
		return "", err
	}
	sum := sha256.Sum256([]byte(client.Config.Host))
	return filepath.Join(root, "cluster-"+hex.EncodeToString(sum[:6])), nil
}

func connected(ctx context.Context, nc *nats.Conn) (*session, error) {
	b, err := conn.Open(ctx, nc)
	if err != nil {
		nc.Close()
		return nil, err
	}
	return &session{Client: b, close: nc.Close}, nil
}

// running connects to an installed Refit, or to an embedded run that is going on now. It returns nil if there is neither.
func (a *app) running(ctx context.Context) (*session, error) {
	if a.nats != "" {
		nc, err := conn.Dial(a.nats, "refit", a.route.options...)
		if untrusted := new(tls.CertificateVerificationError); err != nil && a.route.found {
			err = fmt.Errorf("the installed Refit does not answer, and --no-lock does without it: %w", err)
		} else if errors.Is(err, nats.ErrAuthorization) || errors.As(err, &untrusted) {
			err = fmt.Errorf("%w; give this Refit's --credentials, or leave out --nats to have it found by your kubeconfig", err)
		}
		if err != nil {
			return nil, err
		}
		return connected(ctx, nc)
	}
	dir, err := a.logDir()
	if err != nil {
		return nil, err
	}
	if nc := embedded.Attach(dir); nc != nil {
		return connected(ctx, nc)
	}
	return nil, nil
}

// open is running, or failing that the log that earlier embedded runs left.
func (a *app) open(ctx context.Context) (*session, error) {
	for deadline := time.Now().Add(folderPatience); ; time.Sleep(folderPoll) {
		if s, err := a.running(ctx); s != nil || err != nil {
			return s, err
		}
		dir, err := a.logDir()
		if err != nil || !embedded.Exists(dir) {
			return nil, cmp.Or(err, errNoLog)
		}
		server, err := startLog(ctx, dir)
		if err == nil {
			return &session{Client: server.Client, server: server, close: server.Close}, nil
		}
		if !errors.Is(err, embedded.ErrBusy) || time.Now().After(deadline) {
			return nil, err
		}
	}
}

// startLog opens the log in a state folder, and says so if that took a new one.
func startLog(ctx context.Context, dir string) (*embedded.Server, error) {
	server, err := embedded.Start(ctx, dir)
	if err == nil && server.Damage != nil {
		say("The log in %s was damaged (%v).\nIt is set aside as %s, and a new one begins.", dir, server.Damage.Cause, server.Damage.SetAside)
		say("The next rollout recovers from the annotations on the cluster's objects.")
	}
	return server, err
}

// Another command may have the state folder for a moment.
const (
	folderPatience = 5 * time.Second
	folderPoll     = 50 * time.Millisecond
)

// unfinished returns the open rollouts, newest first.
func (s *session) unfinished(ctx context.Context) ([]*status.Rollout, error) {
	all, err := s.Rollouts(ctx)
	var open []*status.Rollout
	for _, r := range slices.Backward(all) {
		if err == nil && !r.Finished {
			var loaded *status.Rollout
			loaded, err = status.Load(ctx, s.Log, r.ID)
			open = append(open, loaded)
		}
	}
	return open, err
}

// holding returns the open rollout that has a node in hand, or nil.
func holding(open []*status.Rollout, node string) *status.Rollout {
	for _, r := range open {
		if n := r.Node(node); n != nil && n.InProgress() {
			return r
		}
	}
	return nil
}

// pick returns the named rollout, or else the latest: an open one first, and one that was refused last. With none, it has no id.
func (s *session) pick(ctx context.Context, id string) (conn.Rollout, error) {
	all, err := s.Rollouts(ctx)
	if err != nil {
		return conn.Rollout{}, err
	}
	preferences := []func(conn.Rollout) bool{
		func(r conn.Rollout) bool { return !r.Finished }, func(r conn.Rollout) bool { return r.Started }, func(conn.Rollout) bool { return true },
	}
	if id != "" {
		preferences = []func(conn.Rollout) bool{func(r conn.Rollout) bool { return strings.EqualFold(r.ID, strings.TrimSpace(id)) }}
		err = usage(fmt.Errorf("the log has no rollout %q, or keeps it no longer: see refit events --all --type rollout.started", id))
	}
	for _, wanted := range preferences {
		for _, r := range slices.Backward(all) {
			if wanted(r) {
				return r, nil
			}
		}
	}
	return conn.Rollout{}, err
}

// whileOpen runs readers side by side, until one fails or finds what it wants, or an embedded run ends and takes its log with it.
func (s *session) whileOpen(ctx context.Context, readers ...func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, reading := errgroup.WithContext(ctx)
	for _, read := range readers {
		group.Go(func() error { return read(reading) })
	}
	go func() { s.AwaitClosed(ctx); stop() }()
	if err := group.Wait(); !s.Conn.IsClosed() && !errors.Is(err, errFound) {
		return err
	}
	return nil
}

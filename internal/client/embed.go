package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/embedded"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/kube"
)

const (
	// folderWait is how long to wait for a state folder. A command that only reads the log holds the folder for a moment.
	folderWait   = 5 * time.Second
	pollInterval = 50 * time.Millisecond
)

// logDir returns the state folder of the kubeconfig's cluster.
func (c *Client) logDir() (string, error) {
	root := c.StateDir
	if root == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", exit.Usage.Errorf("%w: give --state-dir", err)
		}
		root = filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "refit")
	}
	api, err := c.Kube()
	if err != nil {
		// With only one cluster's log here, it can be read without a kubeconfig.
		if only, _ := filepath.Glob(filepath.Join(root, "cluster-*")); len(only) == 1 {
			return only[0], nil
		}
		return "", err
	}
	return filepath.Join(root, fmt.Sprintf("cluster-%.6x", sha256.Sum256([]byte(api.Config.Host)))), nil
}

// openFolder serves the log of a state folder in this process, with no service running.
func (c *Client) openFolder(ctx context.Context, dir string) (*Session, error) {
	server, err := embedded.Start(ctx, dir)
	if err != nil {
		return nil, err
	}
	if d := server.Damage; d != nil {
		c.Notify("The log in %s was damaged (%v).\nIt is set aside as %s, and a new one begins.", dir, d.Cause, d.SetAside)
		c.Notify("The next rollout recovers from the annotations on the cluster's objects.")
	}
	return c.newSession(ctx, server.Client, server, server.Close), nil
}

// embed takes the state folder and the cluster's lock, and starts the services in this process.
func (c *Client) embed(ctx context.Context, spec events.Spec) (*Session, error) {
	api, err := c.Kube()
	if err == nil {
		err = api.Reach(ctx)
	}
	if err != nil {
		return nil, err
	}
	rights := make(chan error, 1) // checked while the log opens
	go func() { rights <- api.MayRun(ctx, spec) }()
	holder := fmt.Sprintf("%s%s (pid %d)", holderPrefix(spec.Kind), localAccount(), os.Getpid())
	s, err := c.takeFolder(ctx, spec.Kind)
	if err != nil {
		return nil, cmp.Or(<-rights, err)
	}
	s.server.Claim(holder)
	mayWrite := func() bool { return true }
	if err = <-rights; err == nil && !spec.NoLock {
		mayWrite, err = s.takeLock(ctx, api, spec.Kind, holder)
	}
	if err == nil {
		err = s.server.Serve(s.lifetime, api, mayWrite)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func holderPrefix(kind events.RolloutKind) string { return fmt.Sprintf("refit %s, run by ", kind) }

// queuesBehind reports whether a run waits for the holder of the folder or the lock, instead of failing. Parallel drains take turns.
func queuesBehind(kind events.RolloutKind, holder string) bool {
	return kind == events.KindDrain && strings.HasPrefix(holder, holderPrefix(events.KindDrain))
}

func (c *Client) takeFolder(ctx context.Context, kind events.RolloutKind) (*Session, error) {
	dir, err := c.logDir()
	if err != nil {
		return nil, err
	}
	for deadline, announced := time.Now().Add(folderWait), ""; ctx.Err() == nil; time.Sleep(pollInterval) {
		s, err := c.openFolder(ctx, dir)
		if !errors.Is(err, embedded.ErrBusy) {
			return s, err
		}
		switch holder := embedded.Holder(dir); {
		case queuesBehind(kind, holder):
			if holder != announced {
				c.Notify("Waiting for %s.", holder)
			}
			deadline, announced = time.Now().Add(folderWait), holder
		case time.Now().Before(deadline):
		case holder != "":
			return nil, exit.Blocked.Errorf("the state folder is held by %s: let it finish, or end it with refit abort", holder)
		default:
			return nil, exit.Blocked.Wrap(err)
		}
	}
	return nil, ctx.Err()
}

// takeLock acquires the cluster's Lease, and renews it until the session closes. Losing it ends the session's lifetime.
func (s *Session) takeLock(ctx context.Context, api *kube.Client, kind events.RolloutKind, holder string) (held func() bool, _ error) {
	lock := &kube.Lock{Client: api, Log: s.ID(), Holder: holder, WaitsFor: func(other string) bool { return queuesBehind(kind, other) }}
	const waiting = "Waiting for the cluster's lock, which is held by %s. If that has died, the lock is free in %s."
	lock.Found = func(other string) { s.client.Notify(waiting, other, kube.LockDuration) }
	if err := lock.Take(ctx); errors.As(err, new(*kube.HeldError)) {
		return nil, exit.Blocked.Wrap(err)
	} else if err != nil {
		return nil, err
	}
	stopped := make(chan struct{})
	go func() { s.end(lock.Keep(s.lifetime)); close(stopped) }()
	// Release the Lease before the folder. The folder's next run has the same holder identity, and a later release would be of its Lease.
	s.server.OnClose(func() { <-stopped; lock.Release(s.lifetime) })
	return lock.Held, nil
}

// abortDeadRuns undoes the embedded runs whose process died. A rollout that only waits for refit release stays open.
// Evictions are allowed only afterwards, because a dead run's drain goes on until it learns of the abort.
func (s *Session) abortDeadRuns(ctx context.Context) error {
	if !s.Embedded() {
		return nil
	}
	open, err := s.openRollouts(ctx)
	for _, r := range open {
		if err != nil || r.AwaitsRelease() {
			continue
		}
		s.client.Notify("An earlier %s did not finish. Undoing its changes first.", r.Spec.Kind)
		run := &Run{Session: s, ID: r.ID}
		if run.After, err = run.abort(); err == nil {
			_, err = run.Follow(ctx)
		}
	}
	if err == nil {
		s.server.AllowEvictions()
	}
	return err
}

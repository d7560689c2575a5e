package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/embedded"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// installed connects to an installed Refit whose services are all there.
func (a *app) installed(ctx context.Context) (*session, error) {
	const handOver = 4 * time.Second // a standby takes over within this
	if err := a.mayAsk(); err != nil {
		return nil, err
	}
	s, err := a.running(ctx)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(handOver)
	for _, service := range export.Services {
		for led := false; !led && err == nil; {
			if led, err = s.Led(ctx, service); err == nil && !led {
				if err = conn.Sleep(ctx, folderPoll); time.Now().After(deadline) {
					err = fmt.Errorf("no %s service is running on %s: start refit-%[1]s, or read its log", service, conn.Redact(a.nats))
				}
			}
		}
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// host returns a session in which a rollout can run: an installed Refit's, or else one with the services in this process.
// The context that it returns ends if the cluster's lock is lost.
func (a *app) host(ctx context.Context, client *kube.Client, spec events.Spec) (context.Context, *session, error) {
	if err := client.Reach(ctx); err != nil {
		return nil, nil, err
	}
	if a.nats != "" {
		s, err := a.installed(ctx)
		return ctx, s, err
	}
	waiting, done := a.interruption().bound(ctx)
	defer done()
	// The rights are asked about while the log opens.
	lacking := make(chan error, 1)
	go func(ctx context.Context) { lacking <- client.MayRun(ctx, spec) }(ctx)
	me := fmt.Sprintf("%s%s (pid %d)", holderPrefix(spec.Kind), account(), os.Getpid())
	server, err := a.takeFolder(waiting, spec.Kind, me)
	if err = cmp.Or(<-lacking, err); err != nil {
		if server != nil {
			server.Close()
		}
		return nil, nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	s := &session{Client: server.Client, server: server, close: func() { stop(nil); server.Close() }}
	mayWrite := func() bool { return true }
	if !spec.NoLock {
		lock := &kube.Lock{Client: client, Log: server.ID(), Holder: me, WaitsFor: func(holder string) bool { return queues(spec.Kind, holder) }}
		lock.Found = func(holder string) {
			say("Waiting for the cluster's lock, which is held by %s. If that has died, the lock is free in %s.", holder, kube.LockDuration)
		}
		if err = lock.Take(waiting); err == nil {
			kept := make(chan struct{})
			go func() { stop(lock.Keep(ctx)); close(kept) }()
			// The lock goes before the folder, or the next run from this folder, which shares it, would lose it.
			server.OnClose(func() { <-kept; lock.Release(ctx) })
			mayWrite = lock.Held
		}
	}
	if err == nil {
		err = server.Serve(ctx, client, mayWrite)
	}
	if err == nil {
		return ctx, s, nil
	}
	if s.close(); errors.As(err, new(*kube.HeldError)) {
		err = blocked(err)
	}
	return nil, nil, err
}

func holderPrefix(kind events.RolloutKind) string { return fmt.Sprintf("refit %s, run by ", kind) }

// queues reports whether a run waits for another, and is not refused: drains that are run in parallel take turns.
func queues(kind events.RolloutKind, holder string) bool {
	return kind == events.KindDrain && strings.HasPrefix(holder, holderPrefix(events.KindDrain))
}

func (a *app) takeFolder(ctx context.Context, kind events.RolloutKind, me string) (*embedded.Server, error) {
	dir, err := a.logDir()
	if err != nil {
		return nil, err
	}
	for deadline, awaited := time.Now().Add(folderPatience), ""; ctx.Err() == nil; _ = conn.Sleep(ctx, folderPoll) {
		server, err := startLog(ctx, dir)
		if err == nil {
			server.Claim(me)
		}
		if !errors.Is(err, embedded.ErrBusy) {
			return server, err
		}
		switch holder := embedded.Holder(dir); {
		case queues(kind, holder):
			if deadline = time.Now().Add(folderPatience); holder != awaited {
				say("Waiting for %s.", holder)
			}
			awaited = holder
		case time.Now().Before(deadline):
		case holder != "":
			return nil, blocked(fmt.Errorf("the state folder is held by %s: let it finish, or end it with refit abort", holder))
		default:
			return nil, blocked(err)
		}
	}
	return nil, context.Cause(ctx)
}

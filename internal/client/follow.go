package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

var errIdle = errors.New("the rollout is idle")

// Follow reports the rollout's events to [Client.Progress] and runs its local programs, until it finishes or waits for a user.
//
// Cancelling ctx aborts a rollout that needs this process, or a drain that this process requested, and Follow returns once
// the changes are undone. Any other rollout goes on, and Follow returns an error with the status [exit.Unknown].
func (r *Run) Follow(ctx context.Context) (*status.Rollout, error) {
	return r.follow(ctx, func(*follower) bool { return false })
}

// needsProcess reports whether the rollout cannot go on without this process.
func (r *Run) needsProcess() bool { return r.Embedded() || len(r.programs) > 0 }

// follower is the state of one call of follow.
type follower struct {
	*Run
	rollout *status.Rollout
	// unread selects the rollout's events that have not been applied.
	unread events.Query
	// done is asked after each new event whether to stop following.
	done func(*follower) bool
	// sendAbort aborts the rollout in the background, once.
	sendAbort func()
	local     localRunner
}

func (r *Run) follow(caller context.Context, done func(*follower) bool) (*status.Rollout, error) {
	ctx, stop := context.WithCancelCause(r.lifetime)
	defer stop(nil)
	f := &follower{Run: r, rollout: status.New(r.ID), unread: status.Query(r.ID), done: done, local: localRunner{run: r}}
	f.sendAbort = sync.OnceFunc(func() {
		go func() {
			if _, err := r.abort(); err != nil {
				stop(fmt.Errorf("aborting the rollout: %w", err))
			}
		}()
	})
	defer context.AfterFunc(caller, func() {
		if !r.needsProcess() && !r.ownDrain {
			stop(exit.Unknown.Errorf("stopped following before the end. The rollout goes on. Get back with: %s", r.FollowCommand()))
			return
		}
		r.client.Notify("Undoing Refit's changes. Press Ctrl-C again to stop waiting for that.")
		f.sendAbort()
	})()
	go func() {
		r.AwaitClosed(ctx)
		stop(exit.Unknown.Errorf("the run that was being followed has exited: see refit status"))
	}()
	go r.reportOutages(ctx)
	defer f.local.running.Wait()
	// A NATS request times out while NATS elects a leader, which a rollout causes when it drains NATS's own nodes.
	timedOut := func(err error) bool { return errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil }
	for {
		err := f.readUntilIdle(ctx)
		// The log may already hold the event that ends the wait, so read to its end before acting on the wait.
		for again := errors.Is(err, errIdle); again; again = timedOut(err) {
			err = r.Replay(ctx, f.unread, func(e events.Event) error { return f.apply(ctx, e) })
			if err == nil && exit.Idle(f.rollout) && f.stopsWhenIdle(caller) {
				err = ErrStop
			}
		}
		switch {
		case errors.Is(err, ErrStop):
			return f.rollout, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil && !timedOut(err):
			return nil, err
		}
	}
}

// reportOutages explains a silence that comes from a lost connection, as while the only API server restarts.
func (r *Run) reportOutages(ctx context.Context) {
	const patience = 5 // seconds, so that a failover passes without a word
	for lost := 0; conn.Sleep(ctx, time.Second) == nil; {
		if r.Conn.IsReconnecting() {
			if lost++; lost == patience {
				r.client.Notify("The connection to Refit is lost, as it is while the API server or NATS restarts. Reconnecting.")
			}
			continue
		}
		if lost >= patience && r.Conn.IsConnected() {
			r.client.Notify("Connected again. What happened meanwhile follows.")
		}
		lost = 0
	}
}

func (f *follower) readUntilIdle(ctx context.Context) error {
	return f.Log.Follow(ctx, f.unread, func(e events.Event) error {
		err := f.apply(ctx, e)
		if _, waits := e.Data.(*events.RolloutWaiting); err == nil && waits && exit.Idle(f.rollout) {
			return errIdle
		}
		return err
	}, nil)
}

// stopsWhenIdle reports whether to stop following a rollout that waits for a user.
// One that needs this process is aborted at its first failure instead, because nothing would be left to resume it.
func (f *follower) stopsWhenIdle(caller context.Context) bool {
	r := f.rollout
	if !f.needsProcess() {
		return true
	}
	if failed := (r.Pause != nil && r.Pause.Outcome != "") || (r.Pause == nil && !r.AwaitsRelease()); failed || caller.Err() != nil {
		f.sendAbort()
		return false
	}
	return r.AwaitsRelease() && len(f.programs) == 0
}

func (f *follower) apply(ctx context.Context, e events.Event) error {
	if change, is := e.Data.(*events.NodeChanged); is && f.needsProcess() {
		change.Fix = "" // its commands need an open rollout, and this one is aborted on failure
	}
	f.rollout.Apply(e)
	f.unread.Sequence = e.Sequence + 1
	isNew := e.Sequence > f.After
	// The orchestrator repeats its wait after each instruction if it still holds, so an earlier wait does not count.
	if _, answer := e.Data.(*events.InstructionAnswered); (answer && e.Source == rollout.Name) || (!isNew && exit.Idle(f.rollout)) {
		f.rollout.Waiting = nil
	}
	if isNew {
		f.client.Progress(f.rollout, e)
	}
	if cmd, is := e.Data.(*events.Command); is && isNew && cmd.Kind == events.CommandLocal && f.needsProcess() {
		f.local.start(ctx, e, cmd)
	}
	if (isNew && f.done(f)) || f.rollout.Result != nil {
		return ErrStop
	}
	return nil
}

// Program does a local task for a node, in the process that requested the rollout. It is never cancelled: half-done work is worse.
type Program func(node string) error

// localRunner answers a rollout's local commands, as an agent answers the others. A command only picks a Program, by its action.
type localRunner struct {
	run     *Run
	started []string
	running sync.WaitGroup
}

// start runs a command in the background, once however often it arrives, and publishes its result.
func (l *localRunner) start(ctx context.Context, e events.Event, cmd *events.Command) {
	if slices.Contains(l.started, cmd.ID) {
		return
	}
	l.started = append(l.started, cmd.ID)
	l.running.Go(func() {
		status, err := l.execute(ctx, e, cmd)
		result := &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Finished: time.Now().UTC()}
		if err != nil {
			result.Reason = err.Error()
		}
		for l.answer(ctx, e, result) != nil && conn.Sleep(ctx, time.Second) == nil {
			continue
		}
	})
}

func (l *localRunner) execute(ctx context.Context, e events.Event, cmd *events.Command) (events.CommandStatus, error) {
	program := l.run.programs[cmd.Action]
	if program == nil {
		return events.CommandRefused, fmt.Errorf("the refit that was given the program for %q is no longer running", cmd.Action)
	}
	api, _ := l.run.client.Kube() // Prepare has already read the cluster with it
	node, err := api.CoreV1().Nodes().Get(ctx, e.Node, metav1.GetOptions{})
	if err == nil {
		err = cluster.Fence(*cmd, cluster.Trim(node).Node, time.Now())
	}
	if err == nil {
		err = l.answer(ctx, e, &events.CommandProgress{Command: cmd.ID})
	}
	if err != nil {
		return events.CommandRefused, err
	}
	ctx, ended := context.WithCancel(ctx)
	defer ended()
	l.running.Go(func() {
		for conn.Sleep(ctx, events.LocalProgressEvery) == nil {
			_ = l.answer(ctx, e, &events.CommandProgress{Command: cmd.ID}) // the next heartbeat makes up for a lost one
		}
	})
	if err := program(e.Node); err != nil {
		return events.CommandFailed, err
	}
	return events.CommandSucceeded, nil
}

func (l *localRunner) answer(ctx context.Context, to events.Event, data events.Payload) error {
	e := events.New(source, data)
	e.Node, e.Rollout, e.Cause = to.Node, to.Rollout, to.ID
	return l.run.Publish(ctx, e)
}

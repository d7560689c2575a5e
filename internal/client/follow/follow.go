// Package follow shows a rollout as it runs, and does the work that it asks of the operator's machine.
package follow

import (
	"context"
	"errors"
	"io"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// Display shows a rollout's progress.
type Display interface {
	Show(r *status.Rollout, latest events.Event)
	Close()
}

// Lines shows progress as plain lines.
type Lines struct{ To io.Writer }

// Show implements [Display].
func (l Lines) Show(_ *status.Rollout, e events.Event) {
	if render.Notable(e) {
		var page render.Page
		page.Event(e)
		_, _ = io.WriteString(l.To, page.String()) // what a closed terminal means is for the writer to say
	}
}

// Close implements [Display].
func (Lines) Close() {}

// Follower follows one rollout.
type Follower struct {
	NATS    *conn.Client
	Display Display
	// After is the sequence in the log up to which events are old news.
	After uint64
	// Local, if set, is given each command for the operator's machine.
	Local func(events.Event, *events.Command)
	// EndsOnFailure is set if the first failure ends the rollout. A failed node's fix, which needs an open one, is then not shown.
	EndsOnFailure bool
	// Idle is asked, when the rollout can do nothing until its operator acts, whether to stop following.
	Idle func(*status.Rollout) (stop bool)
	// Reached, if set, is asked after each new event whether to stop following.
	Reached func(*status.Rollout) (stop bool)
}

var (
	errStop = errors.New("stop following")
	errIdle = errors.New("the rollout is idle")
)

// Follow returns when the rollout has finished, or Idle or Reached says so, or the context ends.
func (f *Follower) Follow(ctx context.Context, id string) (*status.Rollout, error) {
	defer f.Display.Close()
	r, rest := status.New(id), status.Query(id)
	take := func(e events.Event) error {
		rest.Sequence = e.Sequence + 1
		return f.take(r, e)
	}
	for {
		err := f.NATS.Follow(ctx, rest, func(e events.Event) error {
			err := take(e)
			if _, waits := e.Data.(*events.RolloutWaiting); err == nil && waits && exit.Idle(r) {
				return errIdle
			}
			return err
		}, nil)
		// The log may already hold the end of the wait.
		for idle := errors.Is(err, errIdle); idle; idle = errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			if err = f.NATS.Replay(ctx, rest, take); err == nil && exit.Idle(r) && f.Idle(r) {
				err = errStop
			}
		}
		if errors.Is(err, errStop) {
			return r, nil
		}
		// A request goes unanswered while NATS elects a leader, which a rollout over its own nodes brings about.
		if err != nil && (!errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil) {
			return r, err
		}
	}
}

func (f *Follower) take(r *status.Rollout, e events.Event) error {
	if change, is := e.Data.(*events.NodeChanged); is && f.EndsOnFailure {
		change.Fix = ""
	}
	r.Apply(e)
	fresh := e.Sequence > f.After
	// After each instruction, the orchestrator says again what it waits for.
	if _, answer := e.Data.(*events.InstructionAnswered); (answer && e.Source == rollout.Name) || (!fresh && exit.Idle(r)) {
		r.Waiting = nil
	}
	if fresh {
		f.Display.Show(r, e)
	}
	if cmd, is := e.Data.(*events.Command); is && fresh && cmd.Kind == events.CommandLocal && f.Local != nil {
		f.Local(e, cmd)
	}
	if (fresh && f.Reached != nil && f.Reached(r)) || r.Result != nil {
		return errStop
	}
	return nil
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/client/follow"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
)

// watch says which rollout to follow, from where, and how far.
type watch struct {
	id   string
	kind events.RolloutKind
	// after is the sequence in the log up to which events are not shown.
	after uint64
	// reached, if set, ends the following before the rollout ends.
	reached func(*status.Rollout) bool
	// hopeless, if set, says when to abort the rollout.
	hopeless func(*status.Rollout) bool
}

// tied reports whether the rollout cannot go on without this process.
func (d *driver) tied() bool { return d.server != nil || len(d.programs) > 0 }

// follow follows a rollout. An interruption aborts one that is tied to this process, and a drain
// that this process started, as with kubectl drain. It leaves any other running.
func (d *driver) follow(ctx context.Context, w watch) (*status.Rollout, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	abort := sync.OnceFunc(func() {
		_, _, err := d.instruct(ctx, w.id, "", events.Instruction{Verb: events.VerbAbort})
		if err != nil && !errors.Is(err, errRefused) {
			stop(fmt.Errorf("aborting the rollout: %w", err))
		}
	})
	defer context.AfterFunc(d.interruption(), func() {
		if !d.tied() && (d.started != w.id || w.kind != events.KindDrain) {
			stop(exitError{exit.Unknown, fmt.Errorf("stopped following before the end. The rollout goes on. Get back with: %s", d.wayBack(w.id))})
			return
		}
		say("Undoing Refit's changes. Press Ctrl-C again to stop waiting for that.")
		abort()
	})()
	go func() {
		d.AwaitClosed(ctx)
		stop(exitError{exit.Unknown, errors.New("the run that was being followed has exited: see refit status")})
	}()
	f := follow.Follower{NATS: d.Client, Display: follow.Lines{To: d.interruption()}, After: w.after, EndsOnFailure: d.tied()}
	if w.kind == events.KindUpgrade {
		f.Display = follow.Live(os.Stderr, f.Display)
	}
	f.Reached = func(r *status.Rollout) bool {
		if w.hopeless != nil && w.hopeless(r) {
			w.hopeless = nil
			go abort()
		}
		return w.reached != nil && w.reached(r)
	}
	f.Idle = func(r *status.Rollout) bool {
		// Nobody would be left to resume it, so the first failure ends it.
		failed := (r.Pause != nil && r.Pause.Outcome != "") || (r.Pause == nil && !r.AwaitsRelease())
		if d.tied() && (failed || d.interruption().Err() != nil) {
			go abort()
			return false
		}
		return !d.tied() || (r.AwaitsRelease() && len(d.programs) == 0)
	}
	if d.tied() {
		local := &follow.Local{NATS: d.Client, Kube: d.client, Programs: d.programs, Stdout: os.Stdout}
		if d.output != "" {
			local.Stdout = os.Stderr
		}
		defer local.Wait()
		f.Local = func(e events.Event, cmd *events.Command) { local.Start(ctx, e, cmd) }
	}
	r, err := f.Follow(ctx, w.id)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return r, err
}

// see follows a rollout, prints its result, and returns its exit status.
func (d *driver) see(ctx context.Context, w watch) error {
	r, err := d.follow(ctx, w)
	if err == nil {
		err = d.showResult(r)
	}
	if err != nil {
		return err
	}
	return exitOf(r)
}

func (a *app) showResult(r *status.Rollout) error {
	return show(a, r, func(p *render.Page) { p.Result(r) })
}

func (a *app) wayBack(id string) string {
	if a.nats == "" || a.route.found {
		return "refit status --follow " + id
	}
	return "refit status --follow --nats " + conn.Redact(a.nats) + " " + id
}

// exitOf says what to do about a rollout that waits for its operator, and returns its exit status.
func exitOf(r *status.Rollout) error {
	status := exit.Of(r)
	switch {
	case r.Pause != nil && r.Pause.Outcome != "":
		say("The rollout is paused. Run refit why for the ways to go on, or refit abort.")
	case status == exit.Partial && r.AwaitsRelease():
		say("%d of the nodes are not drained. Work only on those that await release: each refit release lets the next one start.",
			exit.Unfinished(r))
	}
	return exitWith(status)
}

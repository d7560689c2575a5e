package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/render/plantext"
)

type rolloutID struct {
	ID string `json:"id"`
}

// runRollout is the body of upgrade, maintain and drain: it prepares a request, shows the plan, starts the rollout and follows it.
func (a *app) runRollout(ctx context.Context, request client.Request, ask, detach bool) error {
	p, err := a.client.Prepare(ctx, request)
	if err != nil {
		return err
	}
	if p.Plan != nil {
		fmt.Fprint(os.Stderr, render.Text(func(page *render.Page) { plantext.Forecast(page, request.Spec.Kind, p.Plan) }))
	}
	if p.Result == nil && ask {
		if err := confirm("Upgrade to " + p.Plan.Target + "?"); err != nil {
			return err
		}
	}
	if p.Result != nil {
		err = a.printNotStarted(p)
	} else {
		err = a.start(a.interruptible(ctx), p, detach)
	}
	if err == nil && p.Incomplete {
		return exit.Partial.Err()
	}
	return err
}

// printNotStarted prints the result in the same form as that of a rollout that ran, so that a script can read both alike.
func (a *app) printNotStarted(p *client.Prepared) error {
	if p.Err() != nil && a.output == "" {
		return p.Err()
	}
	r := status.New("")
	r.Spec, r.State, r.Result = p.Spec(), string(p.Result.Outcome), p.Result
	return cmp.Or(a.print(r, line("%s", p.Result.Reason)), p.Err(), exit.OfOutcome(p.Result.Outcome).Err())
}

func (a *app) start(ctx context.Context, p *client.Prepared, detach bool) error {
	run, err := a.client.Start(ctx, p)
	if err != nil {
		return err
	}
	defer run.Close()
	if detach {
		if started, err := run.AwaitStart(ctx); err != nil {
			return err
		} else if started {
			notify("Started. Follow it with: %s", run.FollowCommand())
			return a.print(rolloutID{run.ID}, line("%s", run.ID))
		}
	}
	return a.follow(ctx, run, "")
}

// follow follows a rollout, after the instruction with the given verb if there was one, and prints its result.
func (a *app) follow(ctx context.Context, run *client.Run, verb events.Verb) error {
	r, err := run.Follow(ctx)
	switch {
	case err != nil:
		return err
	case verb == events.VerbAbort && r.Result != nil:
		return a.printResult(r, exit.Done) // an unfinished rollout is what was asked for
	}
	return a.printResult(r, exit.Of(r))
}

func (a *app) printResult(r *status.Rollout, result exit.Status) error {
	a.progress.Close()
	return cmp.Or(a.print(r, func(p *render.Page) { p.Result(r) }), advise(r, result))
}

// advise says how to go on with a rollout that waits for the user, and returns the exit status as an error.
func advise(r *status.Rollout, result exit.Status) error {
	switch {
	case result != exit.Done && r.Pause != nil && r.Pause.Outcome != "":
		notify("The rollout is paused. Run refit why for the ways to go on, or refit abort.")
	case result == exit.Partial && r.AwaitsRelease():
		notify("%d of the nodes are not drained. Work only on those that await release: each refit release lets the next one start.",
			exit.Unfinished(r))
	}
	return result.Err()
}

// interruptible returns a context that ends on Ctrl-C, SIGTERM or SIGHUP, or when the pipe that takes the progress lines closes.
// Until it is called those end the process, and so does a second Ctrl-C or SIGTERM.
func (a *app) interruptible(ctx context.Context) context.Context {
	ctx, interrupt := context.WithCancel(ctx)
	a.progress.OnBrokenPipe = interrupt
	stops, hangups := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(hangups, syscall.SIGHUP)
	}
	// Make a write to a closed pipe fail instead of ending the process. The user's programs would inherit signal.Ignore.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		select {
		case <-stops:
		case <-hangups:
		case <-ctx.Done():
		}
		interrupt()
		time.Sleep(time.Second) // GNU timeout signals its child and then the whole process group, which must count as one signal
		signal.Stop(stops)
	}()
	return ctx
}

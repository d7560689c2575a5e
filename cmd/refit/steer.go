package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/view"
)

var errNoRollout = errors.New("no rollout is open: see refit status")

// steering returns the commands that only pass a verb to the open rollout.
func (a *app) steering() []*cobra.Command {
	pause := a.verb(events.VerbPause, "Let the nodes in hand finish, and start no other; or pause a pool")
	resume := a.verb(events.VerbResume, "Go on after a pause; or resume a pool")
	a.addPoolFlags(pause, true)
	a.addPoolFlags(resume, false)
	return []*cobra.Command{
		pause, resume,
		a.verb(events.VerbAbort, "Let work in flight finish, then undo Refit's changes"),
		a.verb(events.VerbRetry, "Try a failed or skipped node again"),
		a.verb(events.VerbSkip, "Go on without a node"),
	}
}

func (a *app) verb(verb events.Verb, short string) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{Use: string(verb), Short: short, Args: cobra.NoArgs}
	if verb == events.VerbRetry || verb == events.VerbSkip {
		cmd.Use, cmd.Args = cmd.Use+" NODE", cobra.ExactArgs(1)
	}
	cmd.Flags().BoolVar(&wait, "follow", false, "follow the rollout afterwards")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		node := nodeName(optional(args))
		d, ctx, err := a.reach(cmd.Context(), verb == events.VerbAbort)
		if err != nil {
			return err
		}
		defer d.close()
		open, err := d.unfinished(ctx)
		if err != nil || len(open) == 0 {
			return errors.Join(err, usage(errNoRollout))
		}
		r := holding(open, node)
		if r == nil {
			r = open[0]
		}
		return d.steer(ctx, r, node, verb, wait || d.server != nil)
	}
	return cmd
}

// reach connects to the running services. With none, revive starts them here, on the log that an earlier run left.
func (a *app) reach(ctx context.Context, revive bool) (*driver, context.Context, error) {
	d := &driver{app: a}
	var err error
	if d.session, err = a.running(ctx); d.session != nil || err != nil {
		return d, ctx, err
	}
	if !revive {
		return nil, nil, usage(errors.New("no rollout is running from here: name an installed Refit with --nats"))
	}
	ctx, err = d.connect(ctx, a, events.Spec{Kind: events.KindRelease, NoLock: a.noLock})
	return d, ctx, err
}

func (d *driver) steer(ctx context.Context, r *view.Rollout, node string, verb events.Verb, wait bool) error {
	answer, after, err := d.instruct(ctx, r.ID, node, events.Instruction{Verb: verb})
	if errors.Is(err, errRefused) {
		return blocked(err)
	}
	if err != nil {
		return err
	}
	if fmt.Println(answer); !wait {
		return nil
	}
	err = d.see(ctx, r.ID, after, r.Spec.Kind)
	if exit := (exitError{}); verb == events.VerbAbort && errors.As(err, &exit) && exit.cause == nil {
		return nil // that it ended unfinished is what was asked for
	}
	return err
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/render"
)

var errNoRollout = errors.New("no rollout is open: see refit status")

// steering returns the commands that only pass a verb to an open rollout.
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
	cmd := &cobra.Command{Use: string(verb) + " [ROLLOUT]", Short: short, Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeRollouts}
	aboutNode := verb == events.VerbRetry || verb == events.VerbSkip
	if aboutNode {
		cmd.Use, cmd.Args = string(verb)+" NODE [ROLLOUT]", cobra.RangeArgs(1, 2)
	}
	cmd.Flags().BoolVar(&wait, "follow", false, "follow the rollout afterwards")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var node string
		if aboutNode {
			node, args = nodeName(args[0]), args[1:]
		}
		d, ctx, err := a.reach(cmd.Context(), verb == events.VerbAbort)
		if err != nil {
			return err
		}
		defer d.close()
		open, err := d.unfinished(ctx)
		if err != nil {
			return err
		}
		r, err := addressee(open, optional(args), verb, node)
		if err != nil {
			return usage(err)
		}
		return d.steer(ctx, r, node, verb, wait || d.server != nil)
	}
	return cmd
}

// addressee returns the open rollout that is named, or else the only one that the instruction can be meant for.
func addressee(open []*status.Rollout, id string, verb events.Verb, node string) (*status.Rollout, error) {
	if id = strings.TrimSpace(id); id != "" {
		if at := slices.IndexFunc(open, func(r *status.Rollout) bool { return strings.EqualFold(r.ID, id) }); at >= 0 {
			return open[at], nil
		}
		return nil, fmt.Errorf("no open rollout has the id %q: see refit status", id)
	}
	if len(open) == 0 {
		return nil, errNoRollout
	}
	if r := holding(open, node); r != nil {
		return r, nil
	}
	likely := slices.DeleteFunc(slices.Clone(open), func(r *status.Rollout) bool {
		if node != "" {
			return r.Node(node) == nil && (r.Step == nil || !slices.Contains(r.Step.Nodes, node))
		}
		return (verb == events.VerbResume && r.Pause == nil) || (verb == events.VerbPause && r.Pause != nil)
	})
	if len(likely) == 0 {
		likely = open
	}
	if len(likely) == 1 {
		return likely[0], nil
	}
	var choices strings.Builder
	for _, r := range likely {
		what := strings.Fields(fmt.Sprint(r.Spec.Kind, " ", r.Spec.Target, " ", r.Spec.Selector, " ", skew.List(r.Spec.Nodes)))
		fmt.Fprintf(&choices, "\n  refit %s %s   # %s, %s", strings.TrimSpace(string(verb)+" "+node), r.ID, strings.Join(what, " "), r.State)
	}
	return nil, fmt.Errorf("%d rollouts are open, so name one:%s", len(likely), &choices)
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

type steerResult struct {
	ID     string `json:"id"`
	Answer string `json:"answer"`
}

func (d *driver) steer(ctx context.Context, r *status.Rollout, node string, verb events.Verb, wait bool) error {
	answer, after, err := d.instruct(ctx, r.ID, node, events.Instruction{Verb: verb})
	if err != nil {
		return err
	}
	if !wait {
		return show(d.app, steerResult{r.ID, answer}, func(p *render.Page) { p.Line("%s", answer) })
	}
	say("%s", answer)
	if r, err = d.follow(ctx, watch{id: r.ID, kind: r.Spec.Kind, after: after}); err == nil {
		err = d.showResult(r)
	}
	switch {
	case err != nil:
		return err
	case verb == events.VerbAbort && r.Result != nil:
		return exitWith(exit.Done) // that it ended unfinished is what was asked for
	}
	return exitOf(r)
}

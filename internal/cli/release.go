package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (a *app) release() *cobra.Command {
	spec := events.Spec{Kind: events.KindRelease}
	cmd := &cobra.Command{
		Use: "release NODE", Short: "Say that the work on a node is done, so that it is verified and uncordoned", Args: cobra.ExactArgs(1),
		Long: "Say that the work on a node is done, so that it is verified and uncordoned.\n" +
			"It ends manual maintenance, and returns a node that a failed or interrupted run left cordoned, from any machine.",
		RunE: func(cmd *cobra.Command, args []string) error {
			spec.Nodes, spec.NoLock = nodeNames(args), a.noLock
			if _, err := rollout.Check(spec); err != nil {
				return usage(err)
			}
			d, ctx, err := a.reach(cmd.Context(), true)
			if err != nil {
				return err
			}
			defer d.close()
			if err := d.clearLeftovers(ctx); err != nil {
				return err
			}
			open, err := d.unfinished(ctx)
			if err != nil {
				return err
			}
			if r := holding(open, spec.Nodes[0]); r != nil {
				err := d.releaseFrom(ctx, r, spec.Nodes[0])
				// A rollout that is revived may end at once, because its node was released from another machine.
				if !errors.Is(err, errEnded) {
					return err
				}
			}
			return d.run(ctx, spec)
		},
	}
	cmd.Flags().DurationVar((*time.Duration)(&spec.VerifyTimeout), "verify-timeout", 15*time.Minute, "how long a node that no open rollout holds may take to be verified")
	return cmd
}

// releaseFrom releases a node of an open rollout, and returns when the node is back in service or has failed.
func (d *driver) releaseFrom(ctx context.Context, r *status.Rollout, node string) error {
	answer, after, err := d.instruct(ctx, r.ID, node, events.Instruction{Verb: events.VerbRelease})
	if err != nil {
		return err
	}
	say("%s", answer)
	w, current := watch{id: r.ID, kind: r.Spec.Kind, after: after}, exit.Unknown
	w.reached = func(r *status.Rollout) bool {
		// An upgrade's node is in service once it is recovering, and may then soak for hours.
		if current == exit.Unknown && (r.Node(node).Phase != events.PhaseRecovering || r.Spec.Kind == events.KindUpgrade) {
			current = exit.OfRelease(r, node)
		}
		// After the last node the rollout ends at once, and the operator's next command should not meet it.
		last := r.Spec.Kind != events.KindUpgrade && exit.Unfinished(r) == 0 && holdsNone(r)
		return current != exit.Unknown && !last && d.server == nil
	}
	// With nothing installed, this process also takes the rollout to its next node. It does not wait for one that cannot go on.
	w.hopeless = func(r *status.Rollout) bool {
		if d.server == nil || current == exit.Unknown || !stuck(r) {
			return false
		}
		say("The next node cannot go on, so the rest of the rollout is undone.")
		say("Remove the cause, and run refit maintain again for the nodes that are left.")
		return true
	}
	if r, err = d.follow(ctx, w); err == nil {
		err = d.showResult(r)
	}
	if err != nil {
		return err
	}
	if current == exit.Unknown {
		current = exit.OfRelease(r, node)
	}
	if current == exit.Partial {
		say("%s is back in service at its old version. The upgrade counts it as failed, and it still has to be upgraded.", node)
	}
	return exitWith(current)
}

func holdsNone(r *status.Rollout) bool {
	return !slices.ContainsFunc(r.Nodes, (*status.Node).InProgress)
}

// stuck reports whether a rollout waits for something that seldom passes unless someone acts.
func stuck(r *status.Rollout) bool {
	return (r.Waiting != nil && status.Stuck(r.Waiting.Reason)) ||
		slices.ContainsFunc(r.Nodes, func(n *status.Node) bool { return n.Phase == events.PhaseCordoned && blocks(n.Findings) })
}

package client

import (
	"context"
	"errors"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// Release has a node verified and uncordoned: by the rollout that has it in progress, or else by a rollout of its own.
// It returns that rollout, and the status for this node alone.
func (c *Client) Release(ctx context.Context, node string, verifyTimeout events.Duration) (*status.Rollout, exit.Status, error) {
	spec := events.Spec{Kind: events.KindRelease, Nodes: []string{node}, VerifyTimeout: verifyTimeout, NoLock: c.NoLock}
	if _, err := rollout.Check(spec); err != nil {
		return nil, 0, exit.Usage.Wrap(err)
	}
	s, err := c.Connect(ctx, events.VerbRelease)
	if err != nil {
		return nil, 0, err
	}
	defer s.Close()
	if err := s.abortDeadRuns(ctx); err != nil {
		return nil, 0, err
	}
	open, err := s.openRollouts(ctx)
	if err != nil {
		return nil, 0, err
	}
	if r := workingOn(open, node); r != nil {
		// A rollout from an earlier embedded run may end as soon as it resumes, if its node was released from another machine.
		if r, result, err := (&Run{Session: s, ID: r.ID}).release(ctx, node); !errors.Is(err, errEnded) {
			return r, result, err
		}
	}
	run, err := s.request(ctx, spec)
	if err != nil {
		return nil, 0, err
	}
	r, err := run.Follow(ctx)
	if err != nil {
		return nil, 0, err
	}
	return r, exit.Of(r), nil
}

// release returns when the node is back in service or has failed. An embedded session also takes the rollout to its next wait.
func (r *Run) release(ctx context.Context, node string) (*status.Rollout, exit.Status, error) {
	answer, err := r.Instruct(ctx, node, events.Instruction{Verb: events.VerbRelease})
	if err != nil {
		return nil, 0, err
	}
	r.client.Notify("%s", answer)
	result, gaveUp := exit.Unknown, false
	last, err := r.follow(ctx, func(f *follower) bool {
		now, upgrade := f.rollout, f.rollout.Spec.Kind == events.KindUpgrade
		if r.Embedded() && result != exit.Unknown && !gaveUp && stuck(now) {
			r.client.Notify("The next node cannot go on, so the rest of the rollout is undone.")
			r.client.Notify("Remove the cause, and run refit maintain again for the nodes that are left.")
			gaveUp = true
			f.sendAbort()
		}
		// An upgrade's node is in service once it is recovering, and may then soak for hours.
		if result == exit.Unknown && (upgrade || now.Node(node).Phase != events.PhaseRecovering) {
			result = exit.OfRelease(now, node)
		}
		// After its last node the rollout ends at once. Wait for that, or the user's next rollout could be refused.
		ending := !upgrade && exit.Unfinished(now) == 0 && !slices.ContainsFunc(now.Nodes, (*status.Node).InProgress)
		return result != exit.Unknown && !ending && !r.Embedded()
	})
	if err == nil && result == exit.Unknown {
		result = exit.OfRelease(last, node)
	}
	if result == exit.Partial {
		r.client.Notify("%s is back in service at its old version. The upgrade counts it as failed, and it still has to be upgraded.", node)
	}
	return last, result, err
}

// stuck reports whether a rollout waits for something that seldom clears unless someone acts.
func stuck(r *status.Rollout) bool {
	return (r.Waiting != nil && status.Stuck(r.Waiting.Reason)) ||
		slices.ContainsFunc(r.Nodes, func(n *status.Node) bool {
			return n.Phase == events.PhaseCordoned && exit.OfFindings(n.Findings) != exit.Done
		})
}

// Package exit maps a rollout's status to a command's exit status. It does no I/O, so that the simulation can check it.
//
// Only [Done] is zero, and it means that the work is done on every node that the command named.
package exit

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
)

type Status int

const (
	Done   Status = 0
	Failed Status = 1
	Usage  Status = 2
	// Blocked means that the request was refused, timed out, or waits for a user.
	Blocked Status = 3
	// Partial means that some of the nodes that were asked for are not done, though nothing failed.
	Partial Status = 4
	// Unknown means that Refit cannot tell: the rollout is still going on, or a plan rests on something that is not modelled.
	Unknown Status = 5
)

// Error is an error with an exit status. With no Cause, the command has already printed the reason.
type Error struct {
	Status Status
	Cause  error
}

func (e Error) Error() string { return fmt.Sprint(e.Cause) }
func (e Error) Unwrap() error { return e.Cause }

// Wrap gives an error this status. It returns nil for nil.
func (s Status) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return Error{s, err}
}

func (s Status) Errorf(format string, args ...any) error {
	return Error{s, fmt.Errorf(format, args...)}
}

// Err returns an error with this status and no message, or nil for [Done].
func (s Status) Err() error {
	if s == Done {
		return nil
	}
	return Error{Status: s}
}

// OfFindings returns [Blocked] if one of the findings is a blocker, and otherwise [Done].
func OfFindings(findings []events.Finding) Status {
	if slices.ContainsFunc(findings, func(f events.Finding) bool { return f.Severity == events.Blocker }) {
		return Blocked
	}
	return Done
}

// Of returns the status of a command that stops following a rollout now.
func Of(r *status.Rollout) Status {
	switch {
	case r.Result != nil && r.Result.Outcome == events.Partial && r.Result.OnlyUnselected:
		return Done
	case r.Result != nil && r.Result.Outcome == events.Succeeded && r.Spec.Kind != events.KindUpgrade && Unfinished(r) > 0:
		return Partial
	case r.Result != nil:
		return OfOutcome(r.Result.Outcome)
	case r.Pause != nil && r.Pause.Outcome != "":
		return OfOutcome(r.Pause.Outcome)
	case !Idle(r):
		return Unknown
	case !r.AwaitsRelease():
		return Blocked
	case slices.ContainsFunc(r.Nodes, func(n *status.Node) bool { return n.Phase == events.PhaseFailed }):
		return Failed
	case Unfinished(r) > 0:
		return Partial
	}
	return Done
}

// OfRelease returns the status of refit release for one node of an open rollout, whatever the rollout's other nodes do.
func OfRelease(r *status.Rollout, node string) Status {
	switch n := r.Node(node); {
	case n == nil:
		return Failed
	case n.Phase == events.PhaseRecovering && n.Outcome == events.Partial: // it is back in service at its old version
		return Partial
	case n.Phase == events.PhaseRecovering || n.Phase == events.PhaseReturned:
		return Done
	case n.Phase == events.PhaseFailed || !n.InProgress() || r.Result != nil:
		return Failed
	case Idle(r):
		return Blocked
	}
	return Unknown
}

// Idle reports whether an open rollout can do nothing until a user acts. A wait with a deadline, as for a window, ends by itself.
func Idle(r *status.Rollout) bool {
	return r.Result == nil && r.Waiting != nil && r.Waiting.Idle && r.Waiting.Deadline.IsZero()
}

// Unfinished counts the nodes of a drain or a maintenance that are not done. One that is drained for manual work is done.
func Unfinished(r *status.Rollout) int {
	if r.Step == nil {
		return len(r.Spec.Nodes)
	}
	left := len(r.Step.Nodes) + r.Step.MoreNodes
	for _, n := range r.Nodes {
		manual := r.AwaitsRelease() && n.Phase == events.PhaseWorking && n.Operator
		if r.LeftDrained(n) || manual || n.Phase == events.PhaseReturned || n.Outcome == events.Succeeded {
			left--
		}
	}
	return left
}

func OfOutcome(outcome events.Outcome) Status {
	switch outcome {
	case events.Succeeded:
		return Done
	case events.Partial:
		return Partial
	case events.Failed, events.Aborted:
		return Failed
	case events.Invalid:
		return Usage
	case events.Refused, events.TimedOut:
		return Blocked
	}
	return Unknown
}

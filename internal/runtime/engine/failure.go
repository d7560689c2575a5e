package engine

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// catchPanic returns a core's panic as an error, and logs its stack.
func catchPanic(ctx context.Context, call func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %.500v", cause)
			zerolog.Ctx(ctx).Error().Err(err).Bytes("stack", debug.Stack()).Msg("a core has panicked: please report this as a bug in Refit")
		}
	}()
	call()
	return nil
}

// fail ends a rollout that no restart could continue, and leaves the cluster as it is. The failure is journaled first,
// like any decision. The standing core has no rollout, so its failure ends the term.
func (e *Engine) fail(ctx context.Context, m *stateMachine, cause error) error {
	if m.journal == nil {
		return cause
	}
	entry := journal.Entry{Input: e.stamp(decision.Input{}), Failure: cause.Error()}
	if !m.ending {
		entry.Output.Events = []events.Event{{
			ID: entry.Input.ID, Time: entry.Input.Time, Source: e.Name, Rollout: m.rollout,
			Data: &events.RolloutFinished{Outcome: events.Failed, Reason: fmt.Sprintf(
				"the %s service cannot go on with this rollout (%v). Work that has begun on a host runs to its end. "+
					"Run refit status to see the nodes that are left, and refit release NODE to verify and uncordon each", e.Name, cause)},
		}}
	}
	e.abandon(m)
	if err := m.journal.Append(ctx, entry); err != nil {
		return err
	}
	return e.publish(ctx, m, entry.Output.Events)
}

// abandon replaces a failed core with an empty one, whose journal is closed at the next turn.
func (e *Engine) abandon(m *stateMachine) { m.core, m.failed, m.ending = e.New(), true, true }

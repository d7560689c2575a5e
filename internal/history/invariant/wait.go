package invariant

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
)

// inProgress reports whether a rollout is working on a node in the given phase. It does not use package status, on purpose.
func inProgress(phase events.Phase) bool {
	idle := []events.Phase{events.PhasePending, events.PhaseStaged, events.PhaseReturned, events.PhaseSkipped, events.PhaseHandedOver}
	return !slices.Contains(idle, phase)
}

func (f NodeWaits) apply(c *checker) {
	if !inProgress(f.Phase) {
		return
	}
	wrong := ""
	switch {
	case f.Reason == "":
		wrong = fmt.Sprintf("it is %s with no reason", f.Phase)
	case f.Deadline.IsZero() && !f.Operator:
		wrong = fmt.Sprintf("it is %s (%s) with no deadline, and does not wait for a user", f.Phase, f.Reason)
	}
	c.judge(NoSilentWait, f.Node, wrong)
}

func (f RolloutWaits) apply(c *checker) {
	if f.RolloutWaiting == (events.RolloutWaiting{}) {
		return // the end of a wait
	}
	wrong := ""
	if f.Reason == "" || f.Message == "" {
		wrong = fmt.Sprintf("it waits with reason %q and message %q, and needs both", f.Reason, f.Message)
	}
	c.judge(NoSilentWait, f.Rollout, wrong)
}

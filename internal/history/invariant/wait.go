package invariant

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
)

// inHand reports whether a node in some phase is in a rollout's hands, and so waits for something.
func inHand(phase events.Phase) bool {
	idle := []events.Phase{events.PhasePending, events.PhaseStaged, events.PhaseReturned, events.PhaseSkipped, events.PhaseHandedOver}
	return !slices.Contains(idle, phase)
}

func (f NodeWaits) apply(c *checker) {
	if !inHand(f.Phase) {
		return
	}
	wrong := ""
	switch {
	case f.Reason == "":
		wrong = fmt.Sprintf("it is %s with no reason", f.Phase)
	case f.Deadline.IsZero() && !f.Operator:
		wrong = fmt.Sprintf("it is %s (%s) with no deadline, and does not await the operator", f.Phase, f.Reason)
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

package status

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestAChangeThatAnEarlierReleaseStoredHasAnActivity(t *testing.T) {
	for change, want := range map[events.NodeChanged]events.Activity{
		{Phase: events.PhaseCordoned, Reason: "draining"}:                                   events.ActivityDraining,
		{Phase: events.PhaseVerifying, Reason: "waiting for a new boot id"}:                 events.ActivityWaiting,
		{Phase: events.PhaseVerifying, Reason: "waiting for kubelet to run 1.34.3"}:         events.ActivityAwaitingVersion,
		{Phase: events.PhaseSkipped, Reason: "the node was deleted"}:                        events.ActivityDeleted,
		{Phase: events.PhaseReturned, Reason: "in service"}:                                 "",
		{Phase: events.PhaseWorking, Reason: "running x", Activity: events.ActivityWaiting}: events.ActivityWaiting,
	} {
		if got := ActivityOf(&change); got != want {
			t.Errorf("%+v has activity %q, want %q", change, got, want)
		}
	}
}

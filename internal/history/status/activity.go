package status

import (
	"strings"

	"github.com/refit-k8s/refit/events"
)

// releasedWording is how the reasons begin in logs from before node.changed had an activity. Their wording can no longer change.
var releasedWording = []struct {
	prefix   string
	activity events.Activity
}{
	{"waiting for ", events.ActivityWaiting}, {"draining", events.ActivityDraining}, {"the drain is complete", events.ActivityDrained},
	{"someone ", events.ActivityRedraining}, {"running ", events.ActivityRunning}, {"soaking", events.ActivitySoaking},
}

// ActivityOf returns a change's activity, also for an event that an earlier release stored.
func ActivityOf(change *events.NodeChanged) events.Activity {
	switch {
	case change.Activity != "":
		return change.Activity
	case change.Phase == events.PhaseSkipped && change.Reason == "the node was deleted":
		return events.ActivityDeleted
	case change.Phase == events.PhaseVerifying && strings.Contains(change.Reason, " to run "):
		return events.ActivityAwaitingVersion
	}
	for _, wording := range releasedWording {
		if strings.HasPrefix(change.Reason, wording.prefix) {
			return wording.activity
		}
	}
	return ""
}

package sim

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
)

// A command expires if it has not started within three minutes, and an agent runs one at a time.
func TestASlowDownloadDoesNotMakeTheNextOneExpire(t *testing.T) {
	run, outcome := Simulate(1, Options{Workers: 2, Download: 4 * time.Minute}), events.Outcome("")
	for _, record := range run.Logs[0].Records {
		if record.Event == nil {
			continue
		}
		switch data := record.Event.Data.(type) {
		case *events.CommandResult:
			if data.Status == events.CommandRefused {
				t.Errorf("%s refused %s: %s", record.Event.Node, data.Kind, data.Reason)
			}
		case *events.RolloutFinished:
			outcome = data.Outcome
		}
	}
	if outcome != events.Succeeded || len(run.Problems) > 0 {
		t.Errorf("the rollout ended as %q, with the problems %q", outcome, run.Problems)
	}
}

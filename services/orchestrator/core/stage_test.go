package core

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestADownloadThatExpiredInTheAgentsQueueIsSentAgainAFewTimes(t *testing.T) {
	for name, test := range map[string]struct {
		refusedAfter time.Duration
		sent         int
	}{
		"behind other work":         {commandLife + time.Second, 1 + maxRefusals},
		"refused for another cause": {time.Second, 1},
	} {
		state := cluster.New()
		state.Apply(cluster.Change{Node: &cluster.Node{Name: "w-1", UID: "1"}})
		c := New(state)
		c.Order, c.Now, c.Staging.Todo = &Order{}, time.Unix(0, 0), []staged{{"w-1", "1", "1.34.3"}}
		c.Spec.WorkTimeout = events.Duration(time.Hour)
		sent := 0
		for _, busy := c.stage(); busy && sent < 10; _, busy = c.stage() {
			sent, c.Now = sent+1, c.Now.Add(test.refusedAfter)
			c.Staging.Running[0].settle(&events.CommandResult{Status: events.CommandRefused})
		}
		if sent != test.sent || c.Ending == nil || c.Ending.Outcome != events.Failed {
			t.Errorf("%s: sent %d times, want %d, and the rollout ends as %+v", name, sent, test.sent, c.Ending)
		}
	}
}

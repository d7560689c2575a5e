package follow

import (
	"io"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/natstest"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func TestOnlyAWaitThatStillHoldsEndsTheFollowing(t *testing.T) {
	ctx := natstest.Context(t)
	b, err := conn.Setup(ctx, natstest.Start(t).Connect(), conn.Options{})
	if err != nil {
		t.Fatal(err)
	}
	idle, moving := &events.RolloutWaiting{Reason: "Paused", Idle: true}, &events.RolloutWaiting{Reason: "NodesInHand"}
	answer, end := &events.InstructionAnswered{Accepted: true}, &events.RolloutFinished{Outcome: events.Succeeded}
	for name, test := range map[string]struct {
		log      []events.Payload
		finishes bool
	}{
		"it holds":              {[]events.Payload{moving, idle}, false},
		"it has ended":          {[]events.Payload{idle, moving, end}, true},
		"an instruction came":   {[]events.Payload{idle, answer, end}, true},
		"it is said once again": {[]events.Payload{idle, answer, idle}, false},
	} {
		id := events.NewID()
		for _, data := range test.log {
			e := events.New(rollout.Name, data)
			e.Rollout = id
			if err := b.Publish(ctx, e); err != nil {
				t.Fatal(err)
			}
		}
		f := Follower{NATS: b, Display: Lines{io.Discard}, Idle: func(*status.Rollout) bool { return true }}
		if r, err := f.Follow(ctx, id); err != nil || (r.Result != nil) != test.finishes {
			t.Errorf("%s: it stopped at %+v: %v", name, r.Waiting, err)
		}
	}
}

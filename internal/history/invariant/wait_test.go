package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestNoSilentWait(t *testing.T) {
	node := func(change events.NodeChanged) func(*scenario) {
		change.Phase = events.PhaseVerifying
		return func(s *scenario) {
			s.add(NodeWaits{"w-1", change}, NodeWaits{"w-1", events.NodeChanged{Phase: events.PhaseReturned}})
		}
	}
	whole := func(wait events.RolloutWaiting) func(*scenario) {
		return func(s *scenario) { s.add(RolloutWaits{rollout, wait}, RolloutWaits{Rollout: rollout}) }
	}
	judgeTales(t, NoSilentWait, []testCase{
		{name: "a deadline", build: node(events.NodeChanged{Reason: "a heartbeat", Deadline: dawn})},
		{name: "the operator", build: node(events.NodeChanged{Reason: "a release", Operator: true})},
		{name: "no reason", build: node(events.NodeChanged{Deadline: dawn}), want: "verifying with no reason"},
		{name: "no end", build: node(events.NodeChanged{Reason: "a heartbeat"}), want: "no deadline"},
		{name: "a rollout says why", build: whole(events.RolloutWaiting{Reason: "QuorumAtRisk", Message: "etcd on cp-1 is not healthy"})},
		{name: "a rollout has no message", build: whole(events.RolloutWaiting{Reason: "QuorumAtRisk"}), want: "needs both"},
		{name: "a rollout has no reason", build: whole(events.RolloutWaiting{Idle: true}), want: "needs both"},
	})
}

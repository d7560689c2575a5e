package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestNoSilentWait(t *testing.T) {
	node := func(change events.NodeChanged) func(*story) {
		change.Phase = events.PhaseVerifying
		return func(s *story) {
			s.add(NodeWaits{"w-1", change}, NodeWaits{"w-1", events.NodeChanged{Phase: events.PhaseReturned}})
		}
	}
	whole := func(wait events.RolloutWaiting) func(*story) {
		return func(s *story) { s.add(RolloutWaits{rollout, wait}, RolloutWaits{Rollout: rollout}) }
	}
	judgeTales(t, NoSilentWait, []tale{
		{name: "a deadline", tell: node(events.NodeChanged{Reason: "a heartbeat", Deadline: dawn})},
		{name: "the operator", tell: node(events.NodeChanged{Reason: "a release", Operator: true})},
		{name: "no reason", tell: node(events.NodeChanged{Deadline: dawn}), want: "verifying with no reason"},
		{name: "no end", tell: node(events.NodeChanged{Reason: "a heartbeat"}), want: "no deadline"},
		{name: "a rollout says why", tell: whole(events.RolloutWaiting{Reason: "QuorumAtRisk", Message: "etcd on cp-1 is not healthy"})},
		{name: "a rollout has no message", tell: whole(events.RolloutWaiting{Reason: "QuorumAtRisk"}), want: "needs both"},
		{name: "a rollout has no reason", tell: whole(events.RolloutWaiting{Idle: true}), want: "needs both"},
	})
}

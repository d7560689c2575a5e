package engine

import (
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// After an API server's restart, a whole rollout can pass on the answers to its writes before the watch is back.
func TestTheNextRolloutStartsFromTheNodesThatWritesHaveReturned(t *testing.T) {
	e := New(rollout.Role, nil, "log", 1)
	watched := Item{Changes: []cluster.Change{{Node: &cluster.Node{Name: "w-1", Revision: 1, Kubelet: "v1.33.4"}}}}
	e.applyItem(watched)
	for _, name := range []string{"w-1", "deleted"} {
		e.refresh(Item{
			Outcome: &decision.Outcome{Fresh: &cluster.Change{Node: &cluster.Node{Name: name, Revision: 9, Kubelet: "v1.34.3"}}},
		})
	}
	if e.applyItem(watched); len(e.live.Nodes) != 1 || e.live.Nodes["w-1"].Kubelet != "v1.34.3" {
		t.Errorf("the engine knows %v, with w-1 at %s", e.live.NodeNames(), e.live.Nodes["w-1"].Kubelet)
	}
}

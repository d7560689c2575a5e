package skew

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestANodeThatARolloutHasLeftBehindIsDegraded(t *testing.T) {
	for want, mark := range map[string]cluster.Ownership{
		"False AsExpected []":     {Rollout: "r", Work: true},
		"True NodeFailed [w]":     {Rollout: "r", Work: true, Failed: true},
		"True NodeUnverified [w]": {Rollout: "r", Work: true, HandedOver: true},
	} {
		s := clusterOf(controlPlane("cp", "1.34.3"), worker("w", "1.34.3"))
		n := *s.Nodes["w"]
		n.Managed = cluster.Managed{Cordoned: true, Owner: mark}
		s.Apply(cluster.Change{Node: &n})
		if got := brief(Survey(s).Health(&events.ClusterStatus{Policy: Upstream}, nil)); got != want {
			t.Errorf("with %+v: got %q, want %q", mark, got, want)
		}
	}
}

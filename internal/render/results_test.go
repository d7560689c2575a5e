package render

import (
	"strings"
	"testing"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestANodeOfAnOpenRolloutIsNoLeftover(t *testing.T) {
	owned := func(node, rollout string) cluster.Change {
		n := &cluster.Node{Name: node}
		n.Managed.Owner.Rollout, n.Managed.Owner.Work = rollout, true
		return cluster.Change{Node: n}
	}
	left := Leftovers([]cluster.Change{owned("w-1", "open"), owned("w-2", "ended")}, func(id string) bool { return id == "open" })
	if len(left) != 1 || !strings.Contains(left[0], "refit release w-2") {
		t.Errorf("got %q, want only the advice to release w-2", left)
	}
}

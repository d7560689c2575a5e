package simulator

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

type countingCluster struct{ writes int }

func (c *countingCluster) PatchNode(*decision.PatchNode)                  { c.writes++ }
func (c *countingCluster) SetScale(*cluster.Workload, *decision.SetScale) { c.writes++ }
func (c *countingCluster) RemovePod(*cluster.Pod, *decision.RemovePod)    { c.writes++ }

func TestOnlyAWriteThatTheAPIServerWouldAcceptReachesTheCluster(t *testing.T) {
	pdb := &cluster.PDB{Namespace: "shop", Name: "web", MinAvailable: "1", Selector: &metav1.LabelSelector{}}
	s := cluster.New(
		cluster.Change{Node: &cluster.Node{Name: "w-1", UID: "1"}},
		cluster.Change{Workload: &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: "web"}},
		cluster.Change{PDB: pdb.WithCounts(1, 2)},
		cluster.Change{Pod: &cluster.Pod{Namespace: "shop", UID: "ready", Ready: true}},
		cluster.Change{Pod: &cluster.Pod{Namespace: "shop", UID: "unready"}},
	)
	patch := func(uid string, cordoned bool) decision.Effect {
		return decision.Effect{PatchNode: &decision.PatchNode{Node: "w-1", UID: uid, From: cluster.Managed{Cordoned: cordoned}}}
	}
	scale := func(from int) decision.Effect {
		return decision.Effect{Scale: &decision.SetScale{Namespace: "shop", Name: "web", From: cluster.Scale{Replicas: from}}}
	}
	remove := func(uid string, outright bool) decision.Effect {
		return decision.Effect{Remove: &decision.RemovePod{UID: uid, Delete: outright}}
	}
	for want, effects := range map[decision.Answer][]decision.Effect{
		decision.Done:     {patch("1", false), scale(0), remove("unready", false), remove("ready", true)},
		decision.Outdated: {patch("1", true), scale(3), remove("ready", false)},
		decision.Gone:     {patch("earlier", false), remove("earlier", false)},
	} {
		for at, e := range effects {
			var c countingCluster
			if got := Perform(s, &c, e).Answer; got != want || (c.writes == 1) != (want == decision.Done) {
				t.Errorf("effect %d of those that are %s: got %s, and %d writes", at, want, got, c.writes)
			}
		}
	}
}

func TestTheClockRunsFunctionsByTimeAndThenInOrder(t *testing.T) {
	c, start := Clock{Now: time.Unix(0, 0)}, time.Unix(0, 0)
	var ran []int
	for at, delay := range []time.Duration{2, 1, 2, 1} {
		c.After(delay, func() { ran = append(ran, at) })
	}
	for !c.Next().IsZero() {
		c.Step()
	}
	if !slices.Equal(ran, []int{1, 3, 0, 2}) || c.Now.Sub(start) != 2 {
		t.Errorf("ran %v in %s", ran, c.Now.Sub(start))
	}
}

package skew

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func byKubeadm(nodes ...node) *cluster.State {
	for at := range nodes {
		nodes[at] = nodes[at].driven(events.Driver{
			Name: Kubeadm, MaxMinorJump: 1, Versions: []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"},
		})
	}
	return clusterOf(nodes...)
}

func TestNoWorkerRunsAKubeadmOlderThanTheCluster(t *testing.T) {
	cp, w := controlPlane("cp", "1.32.3"), worker("w", "1.32.3")
	annotated := func(nodes ...node) *cluster.State {
		s := clusterOf(nodes...)
		s.Nodes["cp"].Kubeadm = true
		return s
	}
	own := events.Driver{Name: "exec", Commands: []events.CommandKind{events.CommandUpgradeKubelet}}
	level := []string{"control-plane 1.33.4 [cp]", "kubelet 1.33.4 [cp w]", "control-plane 1.34.3 [cp]", "kubelet 1.34.3 [cp w]"}
	twoHops := via(goal(Upstream, "1.34.3"), "1.33.4")
	checkRoutes(t, map[string]routeCase{
		"level after each hop":           {byKubeadm(cp, w), goal(Upstream, "1.34"), level},
		"with no agents":                 {annotated(cp, w), twoHops, level},
		"with agents that only reboot":   {annotated(cp.driven(events.Driver{Name: "reboot"}), w), twoHops, level},
		"with one agent missing":         {clusterOf(cp.driven(events.Driver{Name: Kubeadm}), w), twoHops, level},
		"not with a user's own programs": {annotated(cp.driven(own), w), twoHops, []string{level[0], level[2], level[3]}},
		"one behind goes first": {
			byKubeadm(cp, worker("w", "1.31.4")), goal(Upstream, "1.33.4"), []string{"kubelet 1.32.3 [w]", level[0], level[1]},
		},
		"two behind cannot be upgraded": {byKubeadm(cp, worker("w", "1.30.3")), goal(Upstream, "1.32.3"), []string{"SkewViolation w"}},
		"but can be left out": {
			byKubeadm(cp, worker("w", "1.30.3")), goal(Upstream, "1.33.4", "w"), []string{level[0], "kubelet 1.33.4 [cp]"},
		},
		"one left out may fall one minor": {
			byKubeadm(cp, w), goal(Upstream, "1.34.3", "w"), []string{level[0], "kubelet 1.33.4 [cp]", "SkewViolation w"},
		},
		"the first node of a hop moves the cluster": {
			byKubeadm(node{name: "a", kubelet: "1.32.3", api: "1.33.4"}, cp, worker("w", "1.31.4")), goal(Upstream, "1.33.4"),
			[]string{level[0], "kubelet 1.33.4 [a cp]", "SkewViolation w"},
		},
		"a control-plane node's kubelet catches up": {
			byKubeadm(node{name: "cp", kubelet: "1.30.3", api: "1.32.3"}), goal(Upstream, "1.32.3"),
			[]string{"kubelet 1.31.4 [cp]", "kubelet 1.32.3 [cp]"},
		},
	})
}

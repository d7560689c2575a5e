package skew_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// TestMain fixes the seed. To search further, give -rapid.seed=0 and -rapid.checks.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// minorCluster is a cluster as minors alone, judged by package invariant, which shares no rule with the planner.
type minorCluster struct {
	policy events.Policy
	// servers and controllers are by control-plane node, and kubelets and jumps by node.
	servers, controllers, kubelets, jumps map[string]int
	leftOut                               map[string]bool
}

func (w minorCluster) breaches() (found []string) {
	servers := slices.Collect(maps.Values(w.servers))
	for component, minors := range map[string]map[string]int{events.APIServer: w.servers, events.Kubelet: w.kubelets} {
		for node, minor := range minors {
			if invariant.ExcessOf(w.policy, component, minor, servers) != (invariant.Excess{}) {
				found = append(found, "the "+component+" on "+node)
			}
		}
	}
	for node, minor := range w.controllers {
		if invariant.ExcessOf(w.policy, events.ControllerManager, minor, []int{w.servers[node]}) != (invariant.Excess{}) {
			found = append(found, "the controller-manager on "+node)
		}
	}
	return found
}

func (w minorCluster) fits(kubelet int, servers ...int) bool {
	return invariant.ExcessOf(w.policy, events.Kubelet, kubelet, servers) == invariant.Excess{}
}

func release(minor int) string { return fmt.Sprintf("1.%d.0", minor) }

func (w minorCluster) state() *cluster.State {
	s := cluster.New()
	for name, minor := range w.kubelets {
		n := &cluster.Node{Name: name, Kubelet: release(minor), Ready: true, ControlPlane: w.servers[name] != 0}
		status := n.Status(nil)
		if n.ControlPlane {
			status.Components = []events.Component{
				{Name: events.APIServer, Version: release(w.servers[name])}, {
					Name: events.ControllerManager, Version: release(w.controllers[name]),
				},
			}
		}
		status.Reporter, status.Driver = events.ReporterAgent, &events.Driver{MaxMinorJump: w.jumps[name]}
		s.Apply(cluster.Change{Node: n})
		s.Apply(cluster.Change{Report: &cluster.Report{Node: name, KubeletStatus: status}})
	}
	return s
}

// legalWorld draws a cluster within its policy, which may be in the middle of a hop.
func legalWorld(t *rapid.T) minorCluster {
	w := minorCluster{
		servers: map[string]int{}, controllers: map[string]int{}, kubelets: map[string]int{}, jumps: map[string]int{},
		leftOut: map[string]bool{},
	}
	w.policy = rapid.SampledFrom([]events.Policy{skew.Upstream, skew.OpenShift}).Draw(t, "base")
	w.policy.Kubelet = rapid.SampledFrom([]int{0, 0, 0, 1, 2, 5}).Draw(t, "own limit")
	base := rapid.IntRange(20, 40).Draw(t, "minor")
	var names []string
	for i := range rapid.IntRange(1, 3).Draw(t, "control-plane nodes") {
		name := fmt.Sprint("cp-", i)
		names, w.servers[name] = append(names, name), base+rapid.IntRange(0, 1).Draw(t, "hopped")
		w.controllers[name] = rapid.IntRange(base, w.servers[name]).Draw(t, "controller-manager")
	}
	for i := range rapid.IntRange(0, 4).Draw(t, "workers") {
		names = append(names, fmt.Sprint("w-", i))
	}
	var legal []int
	for minor := base - 5; minor <= base+1; minor++ {
		if w.fits(minor, slices.Collect(maps.Values(w.servers))...) {
			legal = append(legal, minor)
		}
	}
	for _, name := range names {
		w.kubelets[name] = rapid.SampledFrom(legal).Draw(t, "kubelet")
		w.jumps[name] = rapid.IntRange(0, 3).Draw(t, "jump")
		w.leftOut[name] = rapid.IntRange(0, 9).Draw(t, "left out") == 5
	}
	return w
}

// fewestDrains tries every way of moving one kubelet while the API servers go from one minor to another.
func (w minorCluster) fewestDrains(node string, from, to int) int {
	cost := map[int]int{w.kubelets[node]: 0}
	for api := from; api <= to; api++ {
		maps.DeleteFunc(cost, func(minor, _ int) bool { return !w.fits(minor, api) })
		for minor := w.kubelets[node]; minor < api; minor++ {
			drains, reachable := cost[minor]
			for next := minor + 1; reachable && next <= api && (w.jumps[node] == 0 || next-minor <= w.jumps[node]); next++ {
				if best, known := cost[next]; !known || drains+1 < best {
					cost[next] = drains + 1
				}
			}
		}
	}
	return cost[to]
}

// obstacle reports whether some node that is left out makes the target illegal.
func (w minorCluster) obstacle(target int) bool {
	for node, out := range w.leftOut {
		api, serves := w.servers[node]
		if out && (!w.fits(w.kubelets[node], target) || (serves && api < target)) {
			return true
		}
	}
	return false
}

// move takes one node through a step, a component at a time, and fails at any state that is illegal.
func (w minorCluster) move(t *rapid.T, node string, step events.Step) {
	to := version.Read(step.Version)
	if verdict := skew.Judge(w.state(), w.policy, node, step.Part, to); !verdict.Allowed || w.leftOut[node] {
		t.Fatalf("%s is in %+v: left out %t, verdict %+v", node, step, w.leftOut[node], verdict)
	}
	moved, limit := []map[string]int{w.kubelets}, w.jumps[node]
	if step.Part == events.PartControlPlane {
		moved, limit = []map[string]int{w.servers, w.controllers}, 1
	}
	for _, minors := range moved {
		if jump := to.Minor() - minors[node]; jump < 0 || (limit > 0 && jump > limit) {
			t.Fatalf("%+v moves %s by %d minors", step, node, jump)
		}
		minors[node] = to.Minor()
		if breaches := w.breaches(); len(breaches) > 0 {
			t.Fatalf("after %+v on %s: %v", step, node, breaches)
		}
	}
}

func TestEveryStateAlongEveryRouteIsLegalAndTheDrainsAreFewest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := legalWorld(t)
		servers := slices.Collect(maps.Values(w.servers))
		target := slices.Max(servers) + rapid.IntRange(0, 8).Draw(t, "hops")
		route := skew.Plan(w.state(),
			skew.Goal{Target: version.Read(release(target)), Policy: w.policy, Movable: func(node string) bool { return !w.leftOut[node] }})
		blocked := len(route.Blockers) > 0
		if blocked != w.obstacle(target) || slices.ContainsFunc(route.Blockers, func(f events.Finding) bool { return !w.leftOut[f.Node] }) {
			t.Fatalf("an obstacle: %t; the blockers: %+v", w.obstacle(target), route.Blockers)
		}
		spare := map[string]int{}
		for node := range w.kubelets {
			spare[node] = w.fewestDrains(node, slices.Min(servers), target)
		}
		for _, step := range route.Steps {
			for _, node := range rapid.Permutation(step.Nodes).Draw(t, "order") {
				if w.move(t, node, step); step.Part == events.PartKubelet {
					spare[node]--
				}
			}
		}
		for node, minor := range w.kubelets {
			if !blocked && !w.leftOut[node] &&
				(minor != target || spare[node] != 0 || (w.servers[node] != 0 && w.controllers[node] != target)) {
				t.Fatalf("%s ends at 1.%d, after %d drains too many: %+v", node, minor, -spare[node], route.Steps)
			}
		}
	})
}

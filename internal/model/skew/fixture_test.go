package skew

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// node describes a node of a test cluster. One with an API server is of the
// control plane, and runs a controller-manager and a scheduler of that version too.
type node struct {
	name, kubelet, api string
	// runs adds or overrides components. A version that ends in "!" is of one that is not ready.
	runs     map[string]string
	driver   *events.Driver
	notReady bool
	inHand   bool
}

func controlPlane(name, v string) node { return node{name: name, kubelet: v, api: v} }
func worker(name, v string) node       { return node{name: name, kubelet: v} }

func (n node) with(component, v string) node {
	n.runs = map[string]string{component: v}
	return n
}

func (n node) driven(d events.Driver) node {
	n.driver = &d
	return n
}

func (n node) changes() []cluster.Change {
	object := &cluster.Node{Name: n.name, UID: n.name, Kubelet: n.kubelet, Ready: !n.notReady, ControlPlane: n.api != ""}
	if n.inHand {
		object.Managed.Owner.Rollout = "some-rollout"
	}
	var components []events.Component
	for _, name := range []string{events.APIServer, events.ControllerManager, events.Scheduler, events.Etcd, events.KubeProxy} {
		v, runs := n.runs[name]
		if !runs && n.api != "" && name != events.Etcd && name != events.KubeProxy {
			v, runs = n.api, true
		}
		if v, down := strings.CutSuffix(v, "!"); runs {
			components = append(components, events.Component{Name: name, Version: v, Ready: !down})
		}
	}
	status := object.Status(components)
	status.Reporter, status.Driver = events.ReporterAgent, n.driver
	return []cluster.Change{{Node: object}, {Report: &cluster.Report{Node: n.name, KubeletStatus: status}}}
}

// clusterOf returns a cluster whose API servers are known by their pods.
func clusterOf(nodes ...node) *cluster.State {
	s := cluster.New()
	for _, n := range nodes {
		for _, change := range n.changes() {
			s.Apply(change)
		}
	}
	return s
}

// answering has the API servers give their own versions.
func answering(s *cluster.State, instances ...events.APIServerInstance) *cluster.State {
	s.Apply(cluster.Change{APIServers: &cluster.APIServers{Instances: instances}})
	return s
}

func goal(p events.Policy, target string, leftOut ...string) Goal {
	return Goal{Target: version.Read(target), Policy: p, Movable: func(node string) bool { return !slices.Contains(leftOut, node) }}
}

func brief(c events.Condition) string { return fmt.Sprint(c.Status, " ", c.Reason, " ", c.Nodes) }

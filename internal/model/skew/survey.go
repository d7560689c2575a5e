// Package skew knows which version runs where, and which may.
//
// survey.go lists the running components. policy.go has the version skew policies, and the verdict on one node's step.
// From those follow the cluster's conditions (conditions.go), and the hops to a target (route.go).
package skew

import (
	"iter"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
)

// Instance is one running copy of a component.
type Instance struct {
	Component string
	// Node is empty for an API server that runs on none of the cluster's nodes.
	Node    string
	Version version.Version
	// Text is the version as the instance prints it.
	Text  string
	Ready bool
	// Pinned says that it talks only to the API server on its own node.
	Pinned bool
	// Serves is the minor by which skew is judged: an older one, for an API server that emulates it.
	Serves int
}

// Where the API servers' versions came from.
const (
	FromAPIServers = "each instance's /version"
	fromFront      = "the kubeconfig's server, which answers for one instance only"
	FromFlag       = "--api-server-version"
	FromPods       = "the kube-apiserver pods"
	FromKubelets   = "the control-plane nodes' kubelets"
	FromNowhere    = "no source, so it is unknown"
)

// Inventory is every instance in a cluster.
type Inventory struct {
	APIServers []Instance
	// Clients are the rest, in the order of their nodes' names.
	Clients []Instance
	Source  string

	state *cluster.State
	// ownControlPlane caches whether the control plane runs on the cluster's nodes.
	ownControlPlane *bool
}

// Survey lists what runs in a cluster.
func Survey(s *cluster.State) *Inventory { return SurveyNodes(s, s.NodeNames()...) }

// SurveyNodes lists the API servers, and what else runs on the given nodes.
func SurveyNodes(s *cluster.State, nodes ...string) *Inventory {
	inv := &Inventory{state: s, Clients: make([]Instance, 0, 2*len(nodes))}
	inv.findAPIServers()
	for _, name := range nodes {
		n := s.Nodes[name]
		if n == nil {
			continue
		}
		kubelet := inv.instance(events.Kubelet, name, n.Kubelet, n.Ready)
		r := s.ReportOf(name)
		if r == nil {
			inv.Clients = append(inv.Clients, kubelet)
			continue
		}
		// The agent reads the same Node. While the two differ, the older version is the safe one to believe.
		if reported := inv.instance(events.Kubelet, name, r.Version, r.Ready); version.Compare(reported.Version, kubelet.Version) < 0 {
			kubelet = reported
		}
		kubelet.Pinned = r.Driver != nil && r.Driver.Combined && n.ControlPlane
		inv.Clients = append(inv.Clients, kubelet)
		for _, c := range r.Components {
			if c.Name != events.APIServer {
				i := inv.instance(c.Name, name, c.Version, c.Ready)
				i.Pinned = c.Name == events.ControllerManager || c.Name == events.Scheduler
				inv.Clients = append(inv.Clients, i)
			}
		}
	}
	return inv
}

func (inv *Inventory) instance(component, node, text string, ready bool) Instance {
	v := version.Read(text)
	if component != events.Etcd && !v.Kubernetes() {
		v = version.Version{}
	}
	return Instance{Component: component, Node: node, Version: v, Text: text, Ready: ready, Serves: v.Minor()}
}

func (inv *Inventory) findAPIServers() {
	s := inv.state
	switch asked := s.APIServers.Instances; {
	case s.APIServers.Given:
		inv.Source = FromFlag
	case len(asked) == 1 && asked[0].Endpoint == "" && asked[0].Node == "":
		inv.Source = fromFront
	default:
		inv.Source = FromAPIServers
	}
	for _, a := range s.APIServers.Instances {
		i := inv.instance(events.APIServer, a.Node, a.Version, a.Version != "")
		if pod, found := component(s, a.Node, events.APIServer); found {
			i.Ready = i.Ready && pod.Ready
		}
		if emulated := version.Read(a.Emulates); emulated.Known() {
			i.Serves = emulated.Minor()
		}
		inv.APIServers = append(inv.APIServers, i)
	}
	if len(inv.APIServers) > 0 {
		return
	}
	var kubelets []Instance
	for _, name := range s.NodeNames() {
		if c, found := component(s, name, events.APIServer); found {
			inv.APIServers = append(inv.APIServers, inv.instance(events.APIServer, name, c.Version, c.Ready))
		}
		if n := s.Nodes[name]; n.ControlPlane {
			kubelets = append(kubelets, inv.instance(events.APIServer, name, n.Kubelet, n.Ready))
		}
	}
	switch {
	case len(inv.APIServers) > 0:
		inv.Source = FromPods
	case len(kubelets) > 0:
		inv.APIServers, inv.Source = kubelets, FromKubelets
	default:
		inv.APIServers, inv.Source = []Instance{{Component: events.APIServer}}, FromNowhere
	}
}

func component(s *cluster.State, node, name string) (events.Component, bool) {
	if r := s.ReportOf(node); r != nil {
		for _, c := range r.Components {
			if c.Name == name {
				return c, true
			}
		}
	}
	return events.Component{}, false
}

// IsControlPlane reports whether a node is one of the control plane, as one with nothing but an etcd member is too.
func IsControlPlane(s *cluster.State, node string) bool {
	return MovesWithControlPlane(s, node) || hasEtcdRole(s, node)
}

// MovesWithControlPlane reports whether a node is labelled as one of the control plane, or runs one of its pods.
// An etcd-only k3s server does neither. It is upgraded with the kubelets, since its own may not be newer than the API servers.
func MovesWithControlPlane(s *cluster.State, node string) bool {
	if n := s.Nodes[node]; n == nil || n.ControlPlane {
		return n != nil
	}
	_, api := component(s, node, events.APIServer)
	_, etcd := component(s, node, events.Etcd)
	return api || etcd
}

// All yields the API servers, then their clients. It makes no copy, since the skew service scans them many times a second.
func (inv *Inventory) All() iter.Seq[*Instance] {
	return func(yield func(*Instance) bool) {
		for _, some := range [][]Instance{inv.APIServers, inv.Clients} {
			for at := range some {
				if !yield(&some[at]) {
					return
				}
			}
		}
	}
}

func (inv *Inventory) where(keep func(Instance) bool) (kept []Instance) {
	for i := range inv.All() {
		if keep(*i) {
			kept = append(kept, *i)
		}
	}
	return kept
}

func (inv *Inventory) Of(component string) []Instance {
	return inv.where(func(i Instance) bool { return i.Component == component })
}

// First returns one instance of a component, or the zero one.
func (inv *Inventory) First(component string) Instance {
	for i := range inv.All() {
		if i.Component == component {
			return *i
		}
	}
	return Instance{}
}

// Oldest returns the oldest Kubernetes release still running, which is unknown if any instance's is.
func (inv *Inventory) Oldest() version.Version {
	found := inv.OldestAPIServer()
	for at := range inv.Clients {
		if i := &inv.Clients[at]; i.Component != events.Etcd && version.Compare(i.Version, found) < 0 {
			found = i.Version
		}
	}
	return found.Release()
}

// OldestAPIServer returns the version of the API server that is furthest behind.
func (inv *Inventory) OldestAPIServer() version.Version { return oldest(inv.APIServers) }

func oldest(instances []Instance) version.Version {
	if len(instances) == 0 {
		return version.Version{}
	}
	return slices.MinFunc(instances, func(a, b Instance) int { return version.Compare(a.Version, b.Version) }).Version
}

// Components counts each component's instances by version.
func (inv *Inventory) Components() []events.ComponentVersions {
	var all []events.ComponentVersions
	names := []string{events.APIServer, events.ControllerManager, events.Scheduler, events.Etcd, events.KubeProxy, events.Kubelet}
	for _, name := range names {
		running, oldest := map[string]int{}, inv.First(name).Version
		for i := range inv.All() {
			if i.Component != name {
				continue
			}
			if running[i.Version.String()]++; version.Compare(i.Version, oldest) < 0 {
				oldest = i.Version
			}
		}
		if len(running) > 0 {
			all = append(all, events.ComponentVersions{Name: name, Current: oldest.Release().String(), Running: running})
		}
	}
	return all
}

func filter(instances []Instance, keep func(Instance) bool) []Instance {
	return slices.DeleteFunc(slices.Clone(instances), func(i Instance) bool { return !keep(i) })
}

// NodesOf returns the nodes that the instances run on, in order, each once.
func NodesOf(instances []Instance) []string {
	nodes := make([]string, 0, len(instances))
	for _, i := range instances {
		if i.Node != "" {
			nodes = append(nodes, i.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func versionsOf(instances []Instance) string {
	var texts []string
	for _, i := range instances {
		if i.Version.Known() && !slices.Contains(texts, i.Version.String()) {
			texts = append(texts, i.Version.String())
		}
	}
	slices.Sort(texts)
	return prose.List(texts)
}

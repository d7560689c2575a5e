package skew

import (
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// Expected returns what an instance must run once the cluster is at the target,
// or the unknown version if nothing is expected of it.
func (inv *Inventory) Expected(i Instance, target version.Version) version.Version {
	if own, stated := inv.stated(i, target); stated {
		return own
	}
	switch {
	case i.Component == events.Etcd:
		return version.Version{}
	case i.Component == events.Kubelet:
		return target
	case !inv.hasControlPlane():
		return version.OfMinor(target.Minor()) // a provider's control plane has patches of its own
	}
	return target.Release() // an image's tag does not spell the vendor's suffix as the kubelet does
}

// stated returns what the driver of an instance's node says of it. "unmanaged" reads as unknown.
func (inv *Inventory) stated(i Instance, target version.Version) (version.Version, bool) {
	if d := inv.state.DriverOf(i.Node); d != nil && len(d.Expect) > 0 {
		for _, key := range slices.Sorted(maps.Keys(d.Expect)) {
			if own, stated := d.Expect[key][i.Component]; stated && target.Reached(version.Read(key)) {
				return version.Read(own), true
			}
		}
	}
	return version.Version{}, false
}

func (inv *Inventory) hasControlPlane() bool {
	if inv.ownControlPlane == nil {
		inv.ownControlPlane = new(slices.ContainsFunc(inv.APIServers, func(i Instance) bool { return i.Node != "" }) ||
			slices.ContainsFunc(inv.state.NodeNames(), func(node string) bool { return MovesWithControlPlane(inv.state, node) }))
	}
	return *inv.ownControlPlane
}

// Lagging returns the instances that do not run what the target expects of them.
func (inv *Inventory) Lagging(target version.Version) []Instance {
	return inv.where(func(i Instance) bool {
		want := inv.Expected(i, target)
		return want.Known() && !i.Version.Reached(want)
	})
}

// partOf returns the instances on a node that a step for the part moves.
func (inv *Inventory) partOf(node string, part events.Part) []Instance {
	return inv.where(func(i Instance) bool { return i.Node == node && i.movesWith(part) })
}

func (i Instance) movesWith(part events.Part) bool {
	switch i.Component {
	case events.KubeProxy:
		return false
	case events.Kubelet:
		return part == events.PartKubelet || i.Pinned
	}
	return part == events.PartControlPlane
}

// Running returns the names of the components on a node, to be given to [Shortfall] after the work.
func Running(s *cluster.State, node string) []string {
	var names []string
	for i := range SurveyNodes(s, node).All() {
		if i.Node == node && i.Component != events.KubeProxy {
			names = append(names, i.Component)
		}
	}
	return names
}

// Shortfall says what keeps a node from being verified, or "" if nothing does.
// Each of the components that it ran before must be back and ready, and those
// that the part moves must run what the target, if there is one, expects.
// The boolean says that what is missing is a version.
func Shortfall(s *cluster.State, node string, before []string, part events.Part, target version.Version) (string, bool) {
	inv := SurveyNodes(s, node)
	here := inv.where(func(i Instance) bool { return i.Node == node && i.Component != events.KubeProxy })
	for _, name := range before {
		if !slices.ContainsFunc(here, func(i Instance) bool { return i.Component == name }) {
			return name + " to come back", false
		}
	}
	for _, i := range here {
		if target.Known() && i.movesWith(part) {
			if want := inv.Expected(i, target); want.Known() && !i.Version.Reached(want) {
				return fmt.Sprintf("%s to run %s (it runs %s)", i.Component, want, i.Version), true
			}
		}
		if !i.Ready {
			return i.Component + " to be ready", false
		}
	}
	if part == events.PartControlPlane && !slices.ContainsFunc(here, func(i Instance) bool { return i.movesWith(part) }) {
		return "a control-plane component to be seen on it", false
	}
	return "", false
}

// EtcdMembers returns the nodes that run etcd, and those among them whose member fails its readiness probe.
// Where no etcd pod is visible, the nodes with etcd's role label stand for the members, or else all control-plane nodes do.
func EtcdMembers(s *cluster.State, controlPlane []string) (members, unhealthy []string) {
	visible := slices.ContainsFunc(controlPlane, func(node string) bool {
		_, found := component(s, node, events.Etcd)
		return found
	})
	labelled := slices.ContainsFunc(controlPlane, func(node string) bool { return hasEtcdRole(s, node) })
	for _, node := range controlPlane {
		c, found := component(s, node, events.Etcd)
		if (visible || labelled) && !found && !hasEtcdRole(s, node) {
			continue
		}
		members = append(members, node)
		if n := s.Nodes[node]; n == nil || !n.Ready || (visible && !c.Ready) {
			unhealthy = append(unhealthy, node)
		}
	}
	return members, unhealthy
}

// ControlPlane returns the control-plane nodes, in order.
func ControlPlane(s *cluster.State) []string {
	return slices.DeleteFunc(slices.Clone(s.NodeNames()), func(node string) bool { return !IsControlPlane(s, node) })
}

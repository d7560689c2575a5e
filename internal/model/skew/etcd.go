package skew

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file guards etcd's move from 3.5 to 3.6. The two read the list of members from different stores, which may
// disagree: removed members then come back, and can cost quorum. From 3.5.26, etcd repairs that when it starts.

// etcdLabel marks the k3s and RKE2 servers that are etcd members. k3s runs its member in no pod.
const etcdLabel = "node-role.kubernetes.io/etcd"

// etcdEarlier stands for whatever comes before [version.EtcdSafeFor36], as [version.Etcd36] does for whatever comes after 3.5.
var etcdEarlier = version.Read("3.5")

// bundledEtcd gives, for k3s and RKE2, the releases from which on a minor has etcd 3.5.26, and one that is its last with 3.5.
var bundledEtcd = map[int]struct{ first, last string }{
	32: {"1.32.11+%s3", "1.32.13+%s1"},
	33: {"1.33.7+%s3", "1.33.10+%s1"},
}

// bundledNext is the first release of k3s and RKE2 with etcd 3.6, and kubeadmNext is kubeadm's. No kubeadm brings 3.5.26.
var bundledNext, kubeadmNext = version.Read("1.33.11"), version.Read("1.34")

// member is an etcd member on one of the cluster's nodes. An external etcd has none: no driver upgrades it.
type member struct {
	Instance
	// bundle is "k3s" or "rke2r", as those spell their revisions, or else empty.
	bundle string
}

func hasEtcdRole(s *cluster.State, node string) (labelled bool) {
	if n := s.Nodes[node]; n != nil {
		_, labelled = n.Labels[etcdLabel]
	}
	return labelled
}

func isNext(etcd version.Version) bool { return etcd.Known() && !etcd.Older(version.Etcd36) }

func isSafe(etcd version.Version) bool {
	return isNext(etcd) || (etcd.Exact() && !etcd.Older(version.EtcdSafeFor36))
}

func (inv *Inventory) memberOn(node string) (m member, is bool) {
	n := inv.state.Nodes[node]
	for _, bundle := range []string{"k3s", "rke2r"} {
		if strings.Contains(n.Kubelet, bundle) {
			m.bundle = bundle
		}
	}
	if c, found := component(inv.state, node, events.Etcd); found {
		m.Instance = inv.instance(events.Etcd, node, c.Version, c.Ready)
		return m, true
	}
	if !hasEtcdRole(inv.state, node) || m.bundle == "" {
		return m, false
	}
	m.Instance = Instance{Component: events.Etcd, Node: node, Version: m.shipped(version.Read(n.Kubelet))}
	return m, true
}

func (r *router) etcdMembers() (members []member) {
	for _, node := range r.state.NodeNames() {
		if m, is := r.memberOn(node); is && r.Movable(node) {
			members = append(members, m)
		}
	}
	return members
}

// shipped returns the etcd that a release comes with, as closely as matters here.
func (m member) shipped(release version.Version) version.Version {
	if m.bundle == "" {
		if release.Older(kubeadmNext) {
			return etcdEarlier
		}
		return version.Etcd36
	}
	// A bare minor stands for its newest patch, and equals every patch in a comparison.
	if !release.Older(bundledNext) {
		return version.Etcd36
	}
	if known, has := bundledEtcd[release.Minor()]; has && !release.Older(version.Read(fmt.Sprintf(known.first, m.bundle))) {
		return version.EtcdSafeFor36
	}
	return etcdEarlier
}

// etcdAfter returns what a member runs once its node's control plane is at a version.
func (inv *Inventory) etcdAfter(m member, to version.Version) version.Version {
	if stated, is := inv.stated(m.Instance, to); is && stated.Known() {
		return stated
	} else if is {
		return m.Version
	}
	shipped := m.shipped(to)
	if m.bundle == "" && (!isNext(shipped) || isNext(m.Version)) {
		return m.Version // kubeadm never downgrades etcd
	}
	return shipped
}

// EtcdOn returns the version of a node's etcd member, if it has one. It may name only a minor.
func EtcdOn(s *cluster.State, node string) (version.Version, bool) {
	m, is := (&Inventory{state: s}).memberOn(node)
	return m.Version, is
}

// EtcdAfter returns the version of a node's etcd member once its control plane is at a version. It may name only a minor.
func EtcdAfter(s *cluster.State, node string, to version.Version) version.Version {
	inv := &Inventory{state: s}
	m, _ := inv.memberOn(node)
	return inv.etcdAfter(m, to)
}

func (r *router) moveEtcd(nodes []string, to version.Version) {
	for at, m := range r.members {
		if slices.Contains(nodes, m.Node) {
			r.members[at].Version = r.etcdAfter(m, to)
		}
	}
}

// unrepairedMembers returns the members that a version would take to 3.6 unrepaired.
func (r *router) unrepairedMembers(to version.Version) []member {
	return slices.DeleteFunc(slices.Clone(r.members), func(m member) bool {
		// A member whose version cannot be read is taken to run what came with its control plane.
		return isSafe(m.Version) || !isNext(r.etcdAfter(m, to)) || (!m.Version.Known() && isNext(m.shipped(r.api)))
	})
}

func (r *router) etcdNeedsRepair() bool { return len(r.unrepairedMembers(r.Target)) > 0 }

// repairing returns the newest version on offer in a minor that leaves etcd ready for 3.6, or the unknown one.
func (r *router) repairing(o offers, minor int) version.Version {
	candidates, members := o.common(), r.unrepairedMembers(r.Target)
	if known, has := bundledEtcd[minor]; has && len(candidates) > 0 && len(members) > 0 && members[0].bundle != "" {
		if last := version.Read(fmt.Sprintf(known.last, members[0].bundle)); o.allHave(last) {
			candidates = append(candidates, last) // a channel names only its newest
		}
	}
	if at := slices.IndexFunc(candidates, func(v version.Version) bool { return r.repairs(members, v) }); at >= 0 {
		return candidates[at]
	}
	return version.Version{}
}

func (r *router) repairs(members []member, v version.Version) bool {
	return v.Known() && !v.Older(r.api) && !r.Target.Older(v) && !slices.ContainsFunc(members, func(m member) bool {
		etcd := r.etcdAfter(m, v)
		return !isSafe(etcd) || isNext(etcd) || !MovesWithControlPlane(r.state, m.Node)
	})
}

// prepareEtcd reports whether etcd is ready for a hop. If a patch of the present minor makes it so, it adds the step to that patch.
func (r *router) prepareEtcd(to version.Version) bool {
	members := r.unrepairedMembers(to)
	if len(members) == 0 || r.hoppedAlready(members, to) {
		return true
	}
	var instances []Instance
	for _, m := range members {
		instances = append(instances, m.Instance)
	}
	if unknown := filter(instances, func(i Instance) bool { return !i.Version.Known() }); len(unknown) > 0 {
		r.block("VersionUnknown", unknown,
			fmt.Sprintf("The version of etcd on %s cannot be read, and %s takes it to 3.6.", prose.List(NodesOf(unknown)), to),
			"Check that it is running, from an image whose tag is its version.")
		return false
	}
	minor := r.api.Minor()
	patch := r.via(minor)
	if !patch.Known() {
		patch = r.repairing(r.offers(minor), minor)
	}
	// A minor has one version on a route, which an earlier step may have settled. And where the patch
	// is there and has not brought its etcd, as with a pinned image, installing it again would not either.
	tried := slices.ContainsFunc(members, func(m member) bool { return r.runs(m.Node, patch) })
	if r.repairs(members, patch) && len(r.route.Steps) == 0 && !tried {
		if minor != r.Target.Minor() {
			r.pinned[minor] = patch
		}
		return r.moveControlPlane(NodesOf(instances), patch)
	}
	fix := fmt.Sprintf("On one node at a time, set the image in /etc/kubernetes/manifests/etcd.yaml to %s or a later 3.5, and wait until "+
		"the member is healthy. If etcd is to stay at 3.5, say so under expect in the agent's configuration.", version.EtcdSafeFor36)
	if bundle := members[0].bundle; bundle != "" && tried {
		fix = fmt.Sprintf("%s should have brought etcd %s: remove any setting that pins etcd's image.", patch, version.EtcdSafeFor36)
	} else if bundle != "" {
		known := bundledEtcd[min(max(minor, 32), 33)]
		fix = fmt.Sprintf("Go through a release with etcd %s, as in --via %s.", version.EtcdSafeFor36, fmt.Sprintf(known.last, bundle))
	}
	r.block("EtcdTooOld", instances, fmt.Sprintf("%s takes etcd to 3.6, and the members on %s would come from below %s. "+
		"Members that were removed long ago can then come back, and cost quorum.",
		to, r.describeMembers(instances), version.EtcdSafeFor36), fix)
	return false
}

// runs reports whether a node's control plane, etcd aside, is at a version.
func (r *router) runs(node string, v version.Version) bool {
	parts := filter(r.partOf(node, events.PartControlPlane), func(i Instance) bool { return i.Component != events.Etcd })
	if len(parts) == 0 {
		parts = r.APIServers
	}
	return v.Known() && !slices.ContainsFunc(parts, func(i Instance) bool {
		want := r.Expected(i, v)
		return want.Known() && !i.Version.Reached(want)
	})
}

// hoppedAlready reports whether no step to a version would touch any of the members.
func (r *router) hoppedAlready(members []member, to version.Version) bool {
	return !slices.ContainsFunc(members, func(m member) bool {
		if !MovesWithControlPlane(r.state, m.Node) {
			return !r.kubelets[m.Node].Reached(to)
		}
		return !r.hasHopped(m.Node, to)
	})
}

// describeMembers names members with what they run now.
func (r *router) describeMembers(members []Instance) string {
	var names []string
	for _, i := range members {
		if i.Text == "" {
			i.Text = "built into " + r.state.Nodes[i.Node].Kubelet
		}
		names = append(names, fmt.Sprintf("%s (now %s)", i.Node, i.Text))
	}
	return prose.List(names)
}

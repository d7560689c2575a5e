package skew

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file holds kubeadm's own skew policy. The kubeadm that upgrades a node is at most one minor newer than the one
// that last did, and is never older than the cluster. A worker that is two minors behind can meet only one of the two.

const Kubeadm = "kubeadm"

// KubeadmNodes returns the nodes that kubeadm upgrades. A node's own driver decides. Without one that
// upgrades, the other nodes' drivers do, and without any, the annotations that kubeadm leaves in a cluster.
func KubeadmNodes(s *cluster.State) map[string]bool {
	upgrades := func(d *events.Driver) bool {
		return d != nil && (d.Name == Kubeadm || slices.Contains(d.Commands, events.CommandUpgradeKubelet))
	}
	var anyDriver, byDriver, annotated bool
	for _, node := range s.NodeNames() {
		if d := s.DriverOf(node); upgrades(d) {
			anyDriver, byDriver = true, byDriver || d.Name == Kubeadm
		}
		api, _ := component(s, node, events.APIServer)
		annotated = annotated || s.Nodes[node].Kubeadm || api.Endpoint != ""
	}
	nodes := map[string]bool{}
	if !byDriver && (anyDriver || !annotated) {
		return nodes
	}
	for _, node := range s.NodeNames() {
		if d := s.DriverOf(node); !upgrades(d) || d.Name == Kubeadm {
			nodes[node] = true
		}
	}
	return nodes
}

// clusterMinor is the minor of kubeadm's configuration in the cluster, which the first node of a hop raises.
func (r *router) clusterMinor() int { return max(r.api.Minor(), r.newestMinor()) }

// stranded reports whether no kubeadm may upgrade a node in a cluster of some minor.
// On a control-plane node kubeadm runs with each hop, whatever its kubelet's version.
func (r *router) stranded(node string, minor int) bool {
	return r.kubeadm[node] && r.kubelets[node].Minor() < minor-1 && !MovesWithControlPlane(r.state, node)
}

func (r *router) kubeletsWhere(keep func(node string) bool) []Instance {
	return r.where(func(i Instance) bool { return i.Component == events.Kubelet && keep(i.Node) })
}

// blockStranded records the workers that the rollout should move, and cannot.
func (r *router) blockStranded() {
	minor := r.clusterMinor()
	if late := r.kubeletsWhere(func(node string) bool { return r.Movable(node) && r.stranded(node, minor) }); len(late) > 0 {
		r.block("SkewViolation", late,
			fmt.Sprintf("kubeadm cannot upgrade %s: it takes a node one minor at a time, and may not be older than the cluster, at 1.%d.",
				Describe(late), minor),
			fmt.Sprintf("Replace those nodes, or drain and reset them and join them again with kubeadm 1.%d. Or --exclude them.", minor))
	}
}

// keepsKubeadmUpgradable reports whether kubeadm could still upgrade, after a hop, every worker that it can now.
// If not, it records the blockers.
func (r *router) keepsKubeadmUpgradable(to version.Version) bool {
	minor := r.clusterMinor()
	left := r.kubeletsWhere(func(node string) bool { return r.stranded(node, to.Minor()) && !r.stranded(node, minor) })
	if len(left) > 0 {
		r.block("SkewViolation", left,
			fmt.Sprintf("With the cluster at %s, kubeadm could no longer upgrade %s, which the rollout may not move.", to, Describe(left)),
			fmt.Sprintf("Include those nodes, resume their pool, or stop at 1.%d.", to.Minor()-1))
	}
	return len(left) == 0
}

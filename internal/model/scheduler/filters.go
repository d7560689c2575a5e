package scheduler

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// This file has the filters that look at one node alone: taints, host ports and volumes.

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
var notReadyTaint = corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}

func tolerates(tolerations []corev1.Toleration, taint *corev1.Taint) bool {
	// A toleration that compares numbers exists only where the cluster has that feature on.
	const comparisons = true
	return slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, taint, comparisons) })
}

// barringTaint returns the first taint that keeps a pod off the node, or nil.
func (n *node) barringTaint(tolerations []corev1.Toleration) *corev1.Taint {
	if !n.tainted {
		return nil
	}
	for i := range n.object.Taints {
		if t := &n.object.Taints[i]; t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(tolerations, t) {
			return t
		}
	}
	return nil
}

func (n *node) cordonedTo(tolerations []corev1.Toleration) bool {
	return n.unschedulable() && !tolerates(tolerations, &cordonTaint)
}

// toleratedBy takes in the taints that Kubernetes derives from a cordon and from readiness.
func (n *node) toleratedBy(tolerations []corev1.Toleration) bool {
	return !n.cordonedTo(tolerations) && (n.ready || tolerates(tolerations, &notReadyTaint)) && n.barringTaint(tolerations) == nil
}

// avoidedBy reports whether a pod is scheduled to the node only if no other fits.
func (n *node) avoidedBy(tolerations []corev1.Toleration) bool {
	return n.upcoming || n.tainted && slices.ContainsFunc(n.object.Taints, func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectPreferNoSchedule && !tolerates(tolerations, &t)
	})
}

const anyAddress = "0.0.0.0"

func (n *node) hasPortsFree(wanted []corev1.ContainerPort) bool {
	for _, want := range wanted {
		for _, o := range n.pods {
			for _, taken := range o.constraints.Ports {
				if o.present && clash(want, taken) {
					return false
				}
			}
		}
	}
	return true
}

func clash(a, b corev1.ContainerPort) bool {
	if a.HostPort != b.HostPort || cmp.Or(a.Protocol, corev1.ProtocolTCP) != cmp.Or(b.Protocol, corev1.ProtocolTCP) {
		return false
	}
	x, y := cmp.Or(a.HostIP, anyAddress), cmp.Or(b.HostIP, anyAddress)
	return x == y || x == anyAddress || y == anyAddress
}

// volumesOf returns the sets that a node must be in to reach a pod's volumes, and the claims that cannot be followed.
func (r *Capacity) volumesOf(p *cluster.Pod) (sets []nodeSet, unmodelled []string) {
	for _, name := range p.Claims {
		key := p.Namespace + "/" + name
		switch claim := r.state.Claims[key]; {
		case claim == nil:
			unmodelled = append(unmodelled, "claim "+key+", which was not seen")
		case claim.Volume == "":
			unmodelled = append(unmodelled, "claim "+key+", which is not bound")
		case r.state.Volumes[claim.Volume] == nil:
			unmodelled = append(unmodelled, "volume "+claim.Volume+", which was not seen")
		case r.state.Volumes[claim.Volume].Nodes != nil:
			sets = append(sets, r.nodesReaching(r.state.Volumes[claim.Volume]))
		}
	}
	return sets, unmodelled
}

func (r *Capacity) nodesReaching(v *cluster.Volume) nodeSet {
	if r.pools.byVolume[v.Nodes] == nil {
		r.pools.byVolume[v.Nodes] = r.pool(v.Nodes)
	}
	return r.pools.byVolume[v.Nodes]
}

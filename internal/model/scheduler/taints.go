package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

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

// avoidedBy reports whether a pod goes to the node only for want of another.
func (n *node) avoidedBy(tolerations []corev1.Toleration) bool {
	return n.upcoming || n.tainted && slices.ContainsFunc(n.object.Taints, func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectPreferNoSchedule && !tolerates(tolerations, &t)
	})
}

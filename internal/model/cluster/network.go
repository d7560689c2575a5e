package cluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
)

// systemPriority is that of system-cluster-critical. Only system-node-critical is higher.
const systemPriority = 2_000_000_000

// NetworkPodOf reports whether other pods' networking may depend on a pod: it is kube-proxy, or it looks like a CNI's pod,
// which belongs to a DaemonSet, uses the host's network, and is in kube-system or has a system priority.
func NetworkPodOf(o *corev1.Pod, p *Pod) (events.NetworkPod, bool) {
	component, _ := ComponentOf(o)
	proxy := component.Name == events.KubeProxy
	system := p.Namespace == metav1.NamespaceSystem || p.Priority >= systemPriority
	daemon := p.OwnerKind == "DaemonSet" && (proxy || (o.Spec.HostNetwork && system))
	if wanted := daemon || (proxy && p.Mirror); !wanted || p.Labels[PartLabel] != "" {
		return events.NetworkPod{}, false
	}
	n := events.NetworkPod{Namespace: p.Namespace, Name: p.Name, KubeProxy: proxy, Ready: Healthy(p), Trouble: p.Trouble}
	if daemon {
		n.DaemonSet = p.OwnerName
	}
	if len(o.Status.ContainerStatuses) > 0 {
		n.Container = Clip(o.Status.ContainerStatuses[0].ContainerID)
	}
	return n, true
}

// MaxNetworkPods is the most that one node's report names.
const MaxNetworkPods = 32

// SortNetworkPods puts pods in a report's order, and drops those past its limit.
func SortNetworkPods(pods []events.NetworkPod) []events.NetworkPod {
	slices.SortFunc(pods, func(a, b events.NetworkPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods[:min(len(pods), MaxNetworkPods)]
}

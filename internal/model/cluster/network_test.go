package cluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichPodsCarryANodesNetwork(t *testing.T) {
	const nodeCritical = systemPriority + 1000
	for _, test := range []struct {
		name, namespace, owner string
		labels                 map[string]string
		priority               int32
		hostNetwork, want      bool
	}{
		{"kube-proxy", "kube-system", "DaemonSet", map[string]string{"k8s-app": "kube-proxy"}, nodeCritical, true, true},
		{"a static kube-proxy", "kube-system", "Node", map[string]string{"component": "kube-proxy"}, 0, true, true},
		{"flannel", "kube-flannel", "DaemonSet", nil, nodeCritical, true, true},
		{"kindnet", "kube-system", "DaemonSet", nil, 0, true, true},
		{"an API server", "kube-system", "Node", map[string]string{"component": "kube-apiserver"}, nodeCritical, true, false},
		{"a CNI's operator", "kube-system", "ReplicaSet", nil, nodeCritical, true, false},
		{"node-exporter", "monitoring", "DaemonSet", nil, 0, true, false},
		{"a log shipper", "kube-system", "DaemonSet", nil, nodeCritical, false, false},
		{"Refit's agent", "refit-system", "DaemonSet", map[string]string{PartLabel: "agent"}, nodeCritical, true, false},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: test.namespace, Labels: test.labels,
				OwnerReferences: []metav1.OwnerReference{{Kind: test.owner, Controller: new(true)}},
			},
			Spec: corev1.PodSpec{
				NodeName: "w-1", HostNetwork: test.hostNetwork, Priority: &test.priority, Containers: []corev1.Container{{}},
			},
		}
		if test.owner == "Node" {
			pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
		}
		if _, got := NetworkPodOf(pod, TrimPod(pod)); got != test.want {
			t.Errorf("%s: got %t, want %t", test.name, got, test.want)
		}
	}
}

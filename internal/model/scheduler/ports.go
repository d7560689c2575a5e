package scheduler

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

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

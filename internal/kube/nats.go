package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// NATSPod is one of the chart's NATS servers.
type NATSPod struct {
	Name, HostIP, PodIP string
	// Port is where it takes clients. HostPort is the port on its node that leads there, or 0.
	Port, HostPort int32
}

// NATSPods returns the NATS pods that are Ready or, if none is, those that run.
func (c *Client) NATSPods(ctx context.Context, namespace string) ([]NATSPod, error) {
	// The API server's cache will do, and every agent may ask at once.
	options := metav1.ListOptions{LabelSelector: cluster.PartLabel + "=" + cluster.PartNATS, ResourceVersion: "0"}
	pods, err := c.CoreV1().Pods(namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("listing the NATS pods in namespace %s: %w", namespace, err)
	}
	var running, ready []NATSPod
	for _, p := range pods.Items {
		if p.Status.Phase != corev1.PodRunning || p.DeletionTimestamp != nil {
			continue
		}
		found := NATSPod{Name: p.Name, HostIP: p.Status.HostIP, PodIP: p.Status.PodIP, Port: 4222}
		ports := p.Spec.Containers[0].Ports
		if at := slices.IndexFunc(ports, func(port corev1.ContainerPort) bool { return port.Name == "client" }); at >= 0 {
			found.Port, found.HostPort = ports[at].ContainerPort, ports[at].HostPort
		}
		if running = append(running, found); cluster.TrimPod(&p).Ready {
			ready = append(ready, found)
		}
	}
	if len(ready) > 0 {
		return ready, nil
	}
	return running, nil
}

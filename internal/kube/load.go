package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Load reads the nodes and some other kinds once, with read-only permissions, and asks each API server for its version.
func (c *Client) Load(ctx context.Context, kinds ...Kind) (*cluster.State, *Prober, error) {
	if err := c.Reach(ctx); err != nil {
		return nil, nil, err
	}
	var mu sync.Mutex
	s, components := cluster.New(), map[string][]events.Component{}
	platform, err := c.eachKind(ctx, append([]Kind{Nodes}, kinds...), func(k Kind) (bool, error) {
		err := c.each(ctx, k, func(object runtime.Object) {
			change := cluster.Trim(object)
			mu.Lock()
			defer mu.Unlock()
			s.Apply(change)
			if pod, ok := object.(*corev1.Pod); ok {
				if component, is := cluster.ComponentOf(pod); is {
					components[pod.Spec.NodeName] = append(components[pod.Spec.NodeName], component)
				}
			}
		})
		return err == nil, k.listError(err)
	})
	if err != nil {
		return nil, nil, err
	}
	s.Apply(cluster.Change{Platform: platform})
	endpoints := map[string]string{}
	for name, n := range s.Nodes {
		s.Apply(cluster.Change{Listing: &cluster.Listing{Node: name}})
		s.Apply(cluster.Change{Report: &cluster.Report{Node: name, KubeletStatus: n.Status(components[name])}})
		for _, component := range components[name] {
			if component.Endpoint != "" {
				endpoints[name] = component.Endpoint
			}
		}
	}
	prober := c.NewProber(func() map[string]string { return endpoints })
	s.Apply(cluster.Change{APIServers: prober.Versions(ctx)})
	return s, prober, nil
}

// PausedMachineConfigPools names the OpenShift pools that are paused.
func (c *Client) PausedMachineConfigPools(ctx context.Context) ([]string, error) {
	text, err := c.Discovery().RESTClient().Get().AbsPath("/apis/machineconfiguration.openshift.io/v1/machineconfigpools").
		SetHeader("Accept", runtime.ContentTypeJSON).Timeout(requestTimeout).Do(ctx).Raw()
	if err != nil {
		return nil, err
	}
	var list struct {
		Items []struct {
			Metadata struct{ Name string }
			Spec     struct{ Paused bool }
		}
	}
	err = json.Unmarshal(text, &list)
	var paused []string
	for _, pool := range list.Items {
		if pool.Spec.Paused {
			paused = append(paused, pool.Metadata.Name)
		}
	}
	return paused, err
}

// OwnedNodes returns the nodes and the Deployments that Refit has annotated, tainted or surged.
func (c *Client) OwnedNodes(ctx context.Context) (owned []cluster.Change, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = c.each(ctx, Nodes, func(object runtime.Object) {
		if change := cluster.Trim(object); change.Node.Managed.Owned() {
			owned = append(owned, change)
		}
	})
	if err != nil {
		return nil, err
	}
	surged, err := c.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: cluster.SurgedByLabel})
	for at := 0; err == nil && at < len(surged.Items); at++ {
		owned = append(owned, cluster.Trim(&surged.Items[at]))
	}
	return owned, err
}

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

package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// Host returns a node's simulated host, or nil if the lab has no such node.
func (l *Lab) Host(node string) *host.Host { return l.site.Host(node) }

// HostNames returns the name of every node, in order.
func (l *Lab) HostNames() (names []string) {
	for _, h := range l.Hosts() {
		names = append(names, h.Name())
	}
	return names
}

// Hosts returns every simulated host, by name.
func (l *Lab) Hosts() []*host.Host { return l.site.Hosts() }

// HostAddress is the first argument of lab-host.
func (l *Lab) HostAddress() string { return l.site.Address() }

// AddNodes adds simulated nodes, with agents if Refit runs, and returns their
// names once they are schedulable. A control-plane node that is added here has the
// label and the taint, but no processes and no mirror pods.
func (l *Lab) AddNodes(ctx context.Context, group scenario.Group) ([]string, error) {
	if err := group.Validate(); err != nil {
		return nil, fmt.Errorf("adding nodes: %w", err)
	}
	names, err := l.addNodes(ctx, group)
	if err != nil {
		return nil, err
	}
	return names, l.startAgents(ctx, names)
}

// DeleteNode ends a node's agent and simulated kubelet, and deletes its Node and
// then its pods, which the cluster itself would collect only after a minute.
func (l *Lab) DeleteNode(ctx context.Context, node string) error {
	if agent := l.Process(Agent(node)); agent != nil {
		agent.Kill()
	}
	if instance := l.plane.Instance(node); instance != nil {
		instance.Stop(ctx)
	}
	l.site.Remove(node)
	if err := l.Client.CoreV1().Nodes().Delete(ctx, node, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("deleting node %s: %w", node, err)
	}
	pods, err := l.podsOn(ctx, node)
	for _, pod := range pods {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}}
		if e := l.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options); !apierrors.IsNotFound(e) && !apierrors.IsConflict(e) {
			err = errors.Join(err, e)
		}
	}
	if err != nil {
		return fmt.Errorf("deleting the pods of node %s: %w", node, err)
	}
	return nil
}

func (l *Lab) addNodes(ctx context.Context, groups ...scenario.Group) ([]string, error) {
	var names []string
	for _, group := range groups {
		for i, name := range group.NodeNames() {
			config, err := l.kubeletConfig(group, i, name)
			if err != nil {
				return nil, err
			}
			if _, err := l.site.Add(ctx, config, group.Host.Or(l.Scenario.Timings.Host)); err != nil {
				return nil, err
			}
			names = append(names, name)
		}
	}
	for _, name := range names {
		if err := workload.Await(ctx, "node "+name, func(ctx context.Context) error { return l.checkJoined(ctx, name) }); err != nil {
			return nil, err
		}
	}
	return names, nil
}

func (l *Lab) kubeletConfig(group scenario.Group, index int, name string) (kubelet.Config, error) {
	allocatable, err := workload.Resources(cmp.Or(group.CPU, "4"), cmp.Or(group.Memory, "16Gi"))
	if err != nil {
		return kubelet.Config{}, err
	}
	allocatable[corev1.ResourcePods] = resource.MustParse("110")
	config := kubelet.Config{
		Name: name, Version: cmp.Or(group.Kubelet, l.Scenario.Version), Allocatable: allocatable,
		Labels: map[string]string{corev1.LabelHostname: hostname(name), corev1.LabelOSStable: "linux"},
	}
	if len(group.Zones) > 0 {
		config.Labels[corev1.LabelTopologyZone] = group.Zones[index%len(group.Zones)]
	}
	if group.Role == scenario.ControlPlane {
		config.Labels[controlPlaneLabel] = ""
		if !group.Schedulable {
			config.Taints = []corev1.Taint{{Key: controlPlaneLabel, Effect: corev1.TaintEffectNoSchedule}}
		}
	}
	maps.Copy(config.Labels, group.Labels)
	return config, nil
}

// hostname cuts a node's name to what a label can hold.
func hostname(node string) string { return strings.TrimRight(node[:min(len(node), 63)], "-.") }

// checkJoined requires the node to be untainted and its system pods to be ready.
func (l *Lab) checkJoined(ctx context.Context, name string) error {
	node, err := l.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeNotReady {
			return fmt.Errorf("it has the taint %s", taint.Key)
		}
	}
	pods, err := l.podsOn(ctx, name)
	if err != nil {
		return err
	}
	missing := 1 // kube-proxy
	if l.plane.Instance(name) != nil {
		missing += 4 // the mirror pods
	}
	for _, pod := range pods {
		if statuses := pod.Status.ContainerStatuses; pod.Namespace == metav1.NamespaceSystem && len(statuses) > 0 && statuses[0].Ready {
			missing--
		}
	}
	if missing > 0 {
		return fmt.Errorf("%d of its system pods are not ready", missing)
	}
	return nil
}

func (l *Lab) podsOn(ctx context.Context, node string) ([]corev1.Pod, error) {
	pods, err := l.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

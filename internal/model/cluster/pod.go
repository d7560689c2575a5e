package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// TrimPod keeps what a drain needs: no environment, command, image or annotation.
func TrimPod(o *corev1.Pod) *Pod {
	p := &Pod{
		Namespace: o.Namespace, Name: o.Name, UID: string(o.UID), Node: o.Spec.NodeName, Labels: nonEmpty(o.Labels),
		Phase: string(o.Status.Phase), Ready: podReady(o), Mirror: isMirror(o),
	}
	p.UID = cmp.Or(p.UID, p.Key()) // a dump written by hand has no UIDs
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		p.OwnerKind, p.OwnerName = owner.Kind, owner.Name
		name, hashed := strings.CutSuffix(owner.Name, "-"+o.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		if owner.Kind == "ReplicaSet" && hashed {
			p.OwnerKind, p.OwnerName = "Deployment", name
		}
		// To kubectl too, another group's DaemonSet is an ordinary controller.
		if group, _, _ := strings.Cut(owner.APIVersion, "/"); owner.Kind == "DaemonSet" && strings.Contains(group, ".") {
			p.OwnerKind += "." + group
		}
	}
	if o.DeletionTimestamp != nil {
		p.Deleted, p.Finalizers = o.DeletionTimestamp.UTC(), o.Finalizers
	}
	p.DoNotDisrupt, p.DoNotDisruptUntil = doNotDisruptOf(o)
	if o.Spec.Priority != nil {
		p.Priority = *o.Spec.Priority
	}
	for _, v := range o.Spec.Volumes {
		switch {
		case v.EmptyDir != nil:
			p.EmptyDir = true
		case v.PersistentVolumeClaim != nil:
			p.Claims = append(p.Claims, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			p.EphemeralClaims = append(p.EphemeralClaims, o.Name+"-"+v.Name)
		}
	}
	if !p.Ready && !Finished(p) {
		p.Trouble = Clip(whyNotReady(o))
	}
	p.Placement = unique.Make(constraintsOf(o, p.OwnerKind).Encode()).Value()
	return p
}

// doNotDisruptOf reads Karpenter's annotation as Karpenter does: "true", or a duration that counts from the pod's start.
func doNotDisruptOf(o *corev1.Pod) (protected bool, until time.Time) {
	value := o.Annotations[DoNotDisruptAnnotation]
	if value == "" || value == "true" {
		return value != "", until
	}
	lasts, err := time.ParseDuration(value)
	if protected = err == nil && lasts > 0; protected && o.Status.StartTime != nil {
		until = o.Status.StartTime.UTC().Add(lasts)
	}
	return protected, until
}

func isMirror(o *corev1.Pod) bool {
	return metav1.HasAnnotation(o.ObjectMeta, corev1.MirrorPodAnnotationKey)
}

func podReady(o *corev1.Pod) bool {
	return slices.ContainsFunc(o.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// whyNotReady is empty for a pod that may simply be starting. It leaves out a container's own message, which may hold secrets.
func whyNotReady(o *corev1.Pod) string {
	for _, c := range o.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			why, _, _ := strings.Cut(c.Message, " preemption: ")
			why = strings.TrimSuffix(why, " no new claims to deallocate,") // the scheduler adds this even for a pod with no claims
			return cmp.Or(why, c.Reason)
		}
	}
	for _, c := range slices.Concat(o.Status.InitContainerStatuses, o.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			return fmt.Sprintf("container %s is in %s", c.Name, w.Reason)
		}
	}
	return ""
}

// Clip bounds text that comes from the cluster, and keeps it on one line of a terminal.
func Clip(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.600s", text))
}

const endpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"

// ComponentOf returns the control-plane component, or the kube-proxy, that a pod is.
func ComponentOf(o *corev1.Pod) (events.Component, bool) {
	name := cmp.Or(o.Labels["component"], o.Labels["k8s-app"])
	tracked := []string{events.APIServer, events.ControllerManager, events.Scheduler, events.Etcd, events.KubeProxy}
	if o.Namespace != metav1.NamespaceSystem || !slices.Contains(tracked, name) || len(o.Spec.Containers) == 0 ||
		o.Spec.NodeName == "" || o.Status.Phase == corev1.PodFailed || o.Status.Phase == corev1.PodSucceeded {
		return events.Component{}, false
	}
	c := events.Component{Name: name, Ready: podReady(o)}
	if name == events.APIServer && isMirror(o) {
		c.Endpoint = o.Annotations[endpointAnnotation]
	}
	main := o.Spec.Containers[max(0, slices.IndexFunc(o.Spec.Containers, func(c corev1.Container) bool { return c.Name == name }))]
	for _, status := range o.Status.ContainerStatuses {
		if status.Name == main.Name && status.State.Running != nil {
			c.Version = version.OfImage(status.Image)
			// Some runtimes give only a digest. The spec's tag is then the best evidence, once the container is ready.
			if c.Version == "" && status.Ready {
				c.Version = version.OfImage(main.Image)
			}
		}
	}
	return c, true
}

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

// The labels that the chart puts on Refit's own pods.
const (
	PartLabel = "refit.dev/part"
	// PinnedLabel marks the pod that has the only copy of the log.
	PinnedLabel = "refit.dev/pinned"
)

// PartNATS is the [PartLabel] of a NATS server.
const PartNATS = "nats"

// IsRefit reports whether a pod is one of Refit's services or NATS servers.
func IsRefit(p *Pod) bool {
	return strings.HasPrefix(p.OwnerName, "refit-") && p.OwnerKind != "DaemonSet" && p.Labels[PartLabel] != ""
}

// Immovable reports whether a pod is Refit's own, and evicting it would stop Refit: it is pinned, or no other node is available.
func (s *State) Immovable(p *Pod) bool {
	if !IsRefit(p) || p.Labels[PinnedLabel] == "true" {
		return IsRefit(p)
	}
	for name, n := range s.Nodes {
		if name != p.Node && !n.Unavailable() {
			return false
		}
	}
	return true
}

// ImmovableOn names the pods on a node that are [State.Immovable].
func (s *State) ImmovableOn(node string) (names []string) {
	for _, p := range s.PodsOn(node) {
		if !Finished(p) && s.Immovable(p) {
			names = append(names, p.Key())
		}
	}
	return names
}

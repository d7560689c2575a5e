// Package cluster is the cache that every decision reads: API objects, trimmed
// to the fields that a rollout needs, and the status that the nodes report.
//
// A [State] changes only through [State.Apply], and the objects in it are never
// altered in place, so states may share them. A State is not safe for concurrent use.
package cluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
)

// Pod is a trimmed pod, as agents report it.
type Pod = events.Pod

// Resources are amounts by resource name: millicores for CPU, and whole units for the rest.
type Resources map[string]int64

// Node is a trimmed Node.
type Node struct {
	Name string `json:"name"`
	UID  string `json:"uid,omitempty"`
	// Revision is the resource version, by which a late update is told from a new one.
	Revision     uint64            `json:"revision,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	ControlPlane bool              `json:"controlPlane,omitempty"`
	Ready        bool              `json:"ready,omitempty"`
	Unreachable  bool              `json:"unreachable,omitempty"`
	Kubelet      string            `json:"kubelet,omitempty"`
	BootID       string            `json:"bootID,omitempty"`
	Allocatable  Resources         `json:"allocatable,omitempty"`
	// Taints leaves out the two that Managed describes: the cordon's, and Refit's own.
	Taints  []corev1.Taint `json:"taints,omitempty"`
	Managed Managed        `json:"hold,omitzero"`
	// Trouble is the message of the Ready condition, unless the node is Ready.
	Trouble string `json:"trouble,omitempty"`
	// Upgrader names another tool that is draining or rebooting this node.
	Upgrader string `json:"upgrader,omitempty"`
	// Kubeadm says that the Node has the annotation that kubeadm wrote until 1.34.
	Kubeadm bool `json:"kubeadm,omitempty"`
}

// Unavailable reports whether the node counts toward maxUnavailable, whoever took it down.
func (n *Node) Unavailable() bool { return n.Managed.Cordoned || !n.Ready }

func (n *Node) Karpenter() bool {
	return n.Labels["karpenter.sh/nodepool"] != "" || n.Labels["karpenter.sh/provisioner-name"] != ""
}

// Report is a node's latest kubelet status.
type Report struct {
	Node string `json:"node"`
	events.KubeletStatus
	// Offers are what the node's agent answered for each minor. Only planning fills them in: a rollout gets exact versions.
	Offers map[int]Offer `json:"offers,omitempty"`
}

// Offer is what one node can install of one minor, as its agent last found.
type Offer struct {
	Versions []string `json:"versions,omitempty"`
	// AndOlder says that a release channel named only its newest release, and that the source keeps the earlier ones.
	AndOlder bool `json:"andOlder,omitempty"`
	// Error is why nothing was found, with the fix.
	Error string `json:"error,omitempty"`
}

// Listing says that all of a node's pods have been reported.
type Listing struct {
	Node string `json:"node"`
}

// PDB is a trimmed PodDisruptionBudget.
type PDB struct {
	Namespace string                `json:"namespace"`
	Name      string                `json:"name"`
	UID       string                `json:"uid,omitempty"`
	Revision  uint64                `json:"revision,omitempty"`
	Labels    map[string]string     `json:"labels,omitempty"`
	OwnerKind string                `json:"ownerKind,omitempty"`
	Selector  *metav1.LabelSelector `json:"selector,omitempty"`
	// MinAvailable and MaxUnavailable are a number or a percentage. At most one is set.
	MinAvailable   string `json:"minAvailable,omitempty"`
	MaxUnavailable string `json:"maxUnavailable,omitempty"`
	// AlwaysAllow is the unhealthyPodEvictionPolicy of that name: a pod that is not Ready may always be evicted.
	AlwaysAllow bool `json:"alwaysAllow,omitempty"`

	// Stale means that the status below is not for the present spec.
	Stale    bool `json:"stale,omitempty"`
	Allowed  int  `json:"allowed"`
	Healthy  int  `json:"healthy"`
	Desired  int  `json:"desired"`
	Expected int  `json:"expected"`
	// SyncError is why the disruption controller cannot compute the status.
	SyncError string `json:"syncError,omitempty"`
}

// Workload is a trimmed Deployment, StatefulSet or DaemonSet.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	UID       string `json:"uid,omitempty"`
	Revision  uint64 `json:"revision,omitempty"`
	Recreate  bool   `json:"recreate,omitempty"`
	// Ordered means that it creates a pod only while all those with lower ordinals are Ready.
	Ordered bool  `json:"ordered,omitempty"`
	Scale   Scale `json:"scale,omitzero"`
	// Refusal is the API server's reason for not creating a Deployment's pods.
	Refusal string `json:"refusal,omitempty"`
	// Outdated counts the pods that a rolling update has yet to replace, and Unavailable the nodes that lack an available pod.
	// They are kept only for kube-proxy's DaemonSet.
	Outdated    int `json:"outdated,omitempty"`
	Unavailable int `json:"unavailable,omitempty"`
}

// Job is a trimmed Job.
type Job struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Failure is why it has failed for good, if it has.
	Failure string `json:"failure,omitempty"`
}

// Scaler is a HorizontalPodAutoscaler, and the workload whose count it owns.
type Scaler struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Workload  string `json:"workload"`
}

// Quota is a ResourceQuota that applies to every pod of its namespace.
type Quota struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Left      Resources `json:"left,omitempty"`
}

// Claim is a trimmed PersistentVolumeClaim.
type Claim struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Volume    string `json:"volume,omitempty"`
	// OneNode means that only one node at a time can mount it, and OnePod only one pod.
	OneNode bool `json:"oneNode,omitempty"`
	OnePod  bool `json:"onePod,omitempty"`
}

// Volume is a PersistentVolume, and the nodes that can reach it.
type Volume struct {
	Name  string               `json:"name"`
	Nodes *corev1.NodeSelector `json:"nodes,omitempty"`
	// Driver is its CSI driver, if it has one.
	Driver string `json:"driver,omitempty"`
}

// Attachment is a VolumeAttachment.
type Attachment struct {
	Name   string `json:"name"`
	Node   string `json:"node"`
	Volume string `json:"volume"`
}

// Peer is another open rollout of the same orchestrator.
type Peer struct {
	ID   string             `json:"id"`
	Kind events.RolloutKind `json:"kind"`
	// Idle means that it waits for the user. Moving means that it has a node in progress that does not.
	Idle   bool `json:"idle,omitempty"`
	Moving bool `json:"moving,omitempty"`
	// Nodes are those that it has in progress.
	Nodes []string `json:"nodes,omitempty"`
	// Work is what an idle maintenance has yet to do on the nodes in Queue.
	Work  []events.Task `json:"work,omitempty"`
	Queue []string      `json:"queue,omitempty"`
}

// APIServers are the API server instances, as each last answered for itself.
type APIServers struct {
	Instances []events.APIServerInstance `json:"instances"`
	// Given says that the user named the versions, and no instance was asked.
	Given bool `json:"given,omitempty"`
}

// Deprecations are the deprecated APIs that clients have called since the API servers started.
type Deprecations struct {
	// Unchecked is why they could not be read, or could be read only in part.
	Unchecked string          `json:"unchecked,omitempty"`
	APIs      []DeprecatedAPI `json:"apis,omitempty"`
}

// DeprecatedAPI is a resource, as "resource.version.group", and the minor that removes it.
type DeprecatedAPI struct {
	Resource  string `json:"resource"`
	RemovedIn string `json:"removedIn"`
}

// Platform is what is known of the cluster as a whole.
type Platform struct {
	// ID is the UID of the kube-system namespace.
	ID        string `json:"id,omitempty"`
	OpenShift bool   `json:"openShift,omitempty"`
	// Policy is the one that the skew service was configured with. Only its own state has it.
	Policy *events.Policy `json:"policy,omitempty"`
	// Unseen lists the kinds that are absent from a dump, or that Refit may not read.
	Unseen []string `json:"unseen,omitempty"`
}

// Key returns "Kind/namespace/name".
func (w *Workload) Key() string { return WorkloadKey(w.Kind, w.Namespace, w.Name) }

// WorkloadKey returns the key of a workload in [State.Workloads].
func WorkloadKey(kind, namespace, name string) string { return kind + "/" + namespace + "/" + name }

// Finished reports whether a pod has run to its end.
func Finished(p *Pod) bool {
	return p.Phase == string(corev1.PodSucceeded) || p.Phase == string(corev1.PodFailed)
}

// Terminating reports whether a pod has a deletionTimestamp.
func Terminating(p *Pod) bool { return !p.Deleted.IsZero() }

// Healthy reports whether a pod counts toward its PDB.
func Healthy(p *Pod) bool { return p.Ready && !Terminating(p) }

// Status returns a node's status as far as the API shows it, without an agent. It sorts the components in place.
func (n *Node) Status(components []events.Component) events.KubeletStatus {
	slices.SortFunc(components, func(a, b events.Component) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version, b.Version))
	})
	return events.KubeletStatus{
		NodeUID: n.UID, Reporter: events.ReporterStandIn, Version: n.Kubelet, BootID: n.BootID, Ready: n.Ready, Components: components,
	}
}

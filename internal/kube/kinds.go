package kube

import (
	"context"
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Kind is a set of API objects to list or watch.
type Kind struct {
	Name      string
	group     string
	resource  string
	namespace string
	fields    string
	example   runtime.Object
	// Optional says that Refit can do without it, and says what it could not see.
	Optional bool
}

// The kinds that Refit reads.
var (
	Nodes       = Kind{Name: "Node", resource: "nodes", example: &corev1.Node{}}
	Pods        = Kind{Name: "Pod", resource: "pods", example: &corev1.Pod{}}
	SystemPods  = Kind{Name: "Pod", resource: "pods", namespace: metav1.NamespaceSystem, example: &corev1.Pod{}, Optional: true}
	Unscheduled = Pods.Where("spec.nodeName=")
	NodeLeases  = Kind{Name: "Lease", group: coordinationv1.GroupName, resource: "leases", namespace: corev1.NamespaceNodeLease, example: &coordinationv1.Lease{}, Optional: true}
	// Jobs decide nothing. The orchestrator records those that fail, for the postmortem.
	Jobs = Kind{Name: "Job", group: batchv1.GroupName, resource: "jobs", example: &batchv1.Job{}, Optional: true}

	// Surroundings are what decides whether, and where, a pod can go.
	Surroundings = []Kind{
		{Name: "PodDisruptionBudget", group: policyv1.GroupName, resource: "poddisruptionbudgets", example: &policyv1.PodDisruptionBudget{}},
		{Name: "DaemonSet", group: appsv1.GroupName, resource: "daemonsets", example: &appsv1.DaemonSet{}, Optional: true},
		{Name: "Deployment", group: appsv1.GroupName, resource: "deployments", example: &appsv1.Deployment{}, Optional: true},
		{Name: "StatefulSet", group: appsv1.GroupName, resource: "statefulsets", example: &appsv1.StatefulSet{}, Optional: true},
		{Name: "HorizontalPodAutoscaler", group: autoscalingv1.GroupName, resource: "horizontalpodautoscalers", example: &autoscalingv1.HorizontalPodAutoscaler{}, Optional: true},
		{Name: "ResourceQuota", resource: "resourcequotas", example: &corev1.ResourceQuota{}, Optional: true},
		{Name: "PersistentVolumeClaim", resource: "persistentvolumeclaims", example: &corev1.PersistentVolumeClaim{}, Optional: true},
		{Name: "PersistentVolume", resource: "persistentvolumes", example: &corev1.PersistentVolume{}, Optional: true},
		{Name: "VolumeAttachment", group: storagev1.GroupName, resource: "volumeattachments", example: &storagev1.VolumeAttachment{}, Optional: true},
		{
			Name: cluster.ValidatingWebhooks, group: registrationv1.GroupName, resource: "validatingwebhookconfigurations",
			example: &registrationv1.ValidatingWebhookConfiguration{}, Optional: true,
		},
		{
			Name: cluster.MutatingWebhooks, group: registrationv1.GroupName, resource: "mutatingwebhookconfigurations",
			example: &registrationv1.MutatingWebhookConfiguration{}, Optional: true,
		},
	}
)

// Where narrows a kind by a field selector.
func (k Kind) Where(fields string) Kind {
	k.fields = fields
	return k
}

func (c *Client) listWatch(k Kind) *cache.ListWatch {
	group := map[string]rest.Interface{
		corev1.GroupName: c.CoreV1().RESTClient(), appsv1.GroupName: c.AppsV1().RESTClient(), policyv1.GroupName: c.PolicyV1().RESTClient(),
		autoscalingv1.GroupName: c.AutoscalingV1().RESTClient(), storagev1.GroupName: c.StorageV1().RESTClient(),
		coordinationv1.GroupName: c.CoordinationV1().RESTClient(), batchv1.GroupName: c.BatchV1().RESTClient(),
		registrationv1.GroupName: c.AdmissionregistrationV1().RESTClient(),
	}[k.group]
	return cache.NewFilteredListWatchFromClient(group, k.resource, k.namespace, func(o *metav1.ListOptions) { o.FieldSelector = k.fields })
}

func forbiddenOrMissing(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
}

// listError returns nil for an optional kind that cannot be seen, and otherwise says what was being read.
func (k Kind) listError(err error) error {
	if err == nil || (k.Optional && forbiddenOrMissing(err)) {
		return nil
	}
	return fmt.Errorf("listing %s: %w", k.resource, err)
}

// canWatch reports whether the client may both list and watch a kind. An informer would retry a refusal for ever.
func (c *Client) canWatch(ctx context.Context, k Kind) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lw := c.listWatch(k)
	list, err := lw.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return false, k.listError(err)
	}
	w, err := lw.WatchWithContext(ctx, metav1.ListOptions{ResourceVersion: list.(metav1.ListInterface).GetResourceVersion()})
	if err != nil {
		return false, k.listError(err)
	}
	w.Stop()
	return true, nil
}

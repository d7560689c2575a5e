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
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

// Kind is a set of API objects to list or watch.
type Kind struct {
	Name      string
	group     string
	resource  string
	namespace string
	fields    string
	example   runtime.Object
	// Optional kinds may be forbidden or missing. Refit then goes on, and lists them in [cluster.Platform.Unseen].
	Optional bool
}

var (
	Nodes       = kindOf(&corev1.Node{})
	Pods        = kindOf(&corev1.Pod{})
	SystemPods  = optional(&corev1.Pod{}).in(metav1.NamespaceSystem)
	Unscheduled = Pods.Where("spec.nodeName=")
	NodeLeases  = optional(&coordinationv1.Lease{}).in(corev1.NamespaceNodeLease)
	// Jobs affect no decision. The orchestrator records those that fail, for the postmortem.
	Jobs = optional(&batchv1.Job{})

	// Surroundings are the kinds that determine whether a pod can be evicted, and where its replacement can run.
	Surroundings = []Kind{
		kindOf(&policyv1.PodDisruptionBudget{}), optional(&appsv1.DaemonSet{}), optional(&appsv1.Deployment{}),
		optional(&appsv1.StatefulSet{}), optional(&autoscalingv1.HorizontalPodAutoscaler{}), optional(&corev1.ResourceQuota{}),
		optional(&corev1.PersistentVolumeClaim{}), optional(&corev1.PersistentVolume{}), optional(&storagev1.VolumeAttachment{}),
		optional(&registrationv1.ValidatingWebhookConfiguration{}), optional(&registrationv1.MutatingWebhookConfiguration{}),
	}
)

func kindOf(example runtime.Object) Kind {
	kinds, _, _ := scheme.Scheme.ObjectKinds(example) // client-go registers every built-in type
	plural, _ := meta.UnsafeGuessKindToResource(kinds[0])
	return Kind{Name: kinds[0].Kind, group: plural.Group, resource: plural.Resource, example: example}
}

func optional(example runtime.Object) Kind {
	k := kindOf(example)
	k.Optional = true
	return k
}

func (k Kind) in(namespace string) Kind {
	k.namespace = namespace
	return k
}

// Where narrows a kind by a field selector.
func (k Kind) Where(fields string) Kind {
	k.fields = fields
	return k
}

func (c *Client) listWatch(k Kind) *cache.ListWatch {
	group := map[string]rest.Interface{
		corev1.GroupName: c.CoreV1().RESTClient(), appsv1.GroupName: c.AppsV1().RESTClient(),
		autoscalingv1.GroupName: c.AutoscalingV1().RESTClient(), storagev1.GroupName: c.StorageV1().RESTClient(),
		coordinationv1.GroupName: c.CoordinationV1().RESTClient(), batchv1.GroupName: c.BatchV1().RESTClient(),
		policyv1.GroupName: c.PolicyV1().RESTClient(), registrationv1.GroupName: c.AdmissionregistrationV1().RESTClient(),
	}[k.group]
	return cache.NewFilteredListWatchFromClient(group, k.resource, k.namespace, func(o *metav1.ListOptions) { o.FieldSelector = k.fields })
}

// each lists a kind in pages, and calls handle for each object.
func (c *Client) each(ctx context.Context, k Kind, handle func(runtime.Object)) error {
	pages := pager.New(c.listWatch(k).ListWithContext)
	pages.PageSize = c.PageSize
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error { handle(object); return nil })
}

func forbiddenOrMissing(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsNotFound(err)
}

// listError returns nil for an optional kind that is forbidden or missing, and otherwise says what was being read.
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

package labtest

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/refit-k8s/refit/test/lab/workload"
)

// wiped are the resources that tests create, owners before what they own.
var wiped = []schema.GroupVersionResource{
	{Group: "admissionregistration.k8s.io", Version: "v1", Resource: "validatingwebhookconfigurations"},
	{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
	{Group: "autoscaling", Version: "v2", Resource: "horizontalpodautoscalers"},
	{Group: "apps", Version: "v1", Resource: "deployments"},
	{Group: "apps", Version: "v1", Resource: "statefulsets"},
	{Group: "apps", Version: "v1", Resource: "daemonsets"},
	{Group: "apps", Version: "v1", Resource: "replicasets"},
	{Group: "batch", Version: "v1", Resource: "jobs"},
	{Group: "policy", Version: "v1", Resource: "poddisruptionbudgets"},
	{Version: "v1", Resource: "resourcequotas"},
	{Version: "v1", Resource: "pods"},
	{Group: "storage.k8s.io", Version: "v1", Resource: "volumeattachments"},
	{Version: "v1", Resource: "persistentvolumeclaims"},
	{Version: "v1", Resource: "persistentvolumes"},
}

// wipe leaves the shared lab as the next test expects it. Namespaces and RBAC stay.
func (c *Cluster) wipe() error {
	ctx := context.Background()
	var err error
	if c.installed {
		err = c.RemoveRefit()
	}
	client, clientErr := metadata.NewForConfig(c.Config)
	if err = errors.Join(err, clientErr); err != nil {
		return err
	}
	err = workload.Await(ctx, "the test's objects to go", func(ctx context.Context) (err error) {
		for _, resource := range wiped {
			err = errors.Join(err, deleteAll(ctx, client.Resource(resource)))
		}
		return err
	})
	for _, h := range c.Hosts() {
		leases := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
		err = errors.Join(err, c.DeleteNode(ctx, h.Name()), gone(leases.Delete(ctx, h.Name(), metav1.DeleteOptions{})))
	}
	err = errors.Join(err, gone(c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, "refit-pools", metav1.DeleteOptions{})))
	return errors.Join(err, gone(c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, "refit", metav1.DeleteOptions{})))
}

// deleteAll returns nil only if there was nothing to delete.
func deleteAll(ctx context.Context, resource metadata.Getter) error {
	list, err := resource.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, object := range list.Items {
		if object.Namespace == metav1.NamespaceSystem {
			continue
		}
		in := resource.Namespace(object.Namespace)
		if len(object.Finalizers) > 0 {
			// If this fails, the caller tries again.
			_, _ = in.Patch(ctx, object.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		}
		now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(metav1.DeletePropagationBackground)}
		err = errors.Join(fmt.Errorf("%s/%s was left", object.Namespace, object.Name), gone(in.Delete(ctx, object.Name, now)))
	}
	return err
}

func gone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

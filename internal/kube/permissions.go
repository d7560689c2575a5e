package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
)

type permission = authorizationv1.ResourceAttributes

func permissions(group, resource, namespace string, verbs ...string) []permission {
	resource, sub, _ := strings.Cut(resource, "/")
	all := make([]permission, len(verbs))
	for at, verb := range verbs {
		all[at] = permission{Group: group, Resource: resource, Subresource: sub, Namespace: namespace, Verb: verb}
	}
	return all
}

// MayRun returns an error that lists every permission that the client lacks for a rollout.
func (c *Client) MayRun(ctx context.Context, spec events.Spec) error {
	needed := slices.Concat(
		permissions("", "nodes", "", "get", "list", "watch", "patch"), permissions("", "pods", "", "get", "list", "watch"),
		permissions("policy", "poddisruptionbudgets", "", "get", "list", "watch"),
	)
	if spec.Drain.DisableEviction {
		needed = append(needed, permissions("", "pods", "", "delete")...)
	} else {
		needed = append(needed, permissions("", "pods/eviction", "", "create")...)
	}
	if spec.Drain.Surge {
		needed = append(needed, permissions("apps", "deployments", "", "get", "list", "watch", "patch")...)
		// Without these, a surge could not tell where it must decline.
		needed = slices.Concat(needed, permissions("autoscaling", "horizontalpodautoscalers", "", "list", "watch"),
			permissions("", "resourcequotas", "", "list", "watch"), permissions("", "persistentvolumeclaims", "", "list", "watch"))
	}
	if spec.Kind != events.KindDrain {
		needed = append(needed, permissions("coordination.k8s.io", "leases", corev1.NamespaceNodeLease, "list", "watch")...)
	}
	if !spec.NoLock {
		// A Role can limit get and update with resourceNames, but not create.
		lock := permissions("coordination.k8s.io", "leases", metav1.NamespaceSystem, "get", "update", "create")
		lock[0].Name, lock[1].Name = lockName, lockName
		needed = append(needed, lock...)
	}
	missing, err := c.missingPermissions(ctx, needed)
	if err != nil || len(missing) == 0 {
		return err
	}
	fix := "ask for them"
	if strings.HasSuffix(missing[len(missing)-1], metav1.NamespaceSystem) {
		fix += "; --no-lock does without those in " + metav1.NamespaceSystem
	}
	return fmt.Errorf("nothing was changed, because you lack the rights to %s: %s", strings.Join(missing, ", "), fix)
}

func (c *Client) missingPermissions(ctx context.Context, needed []permission) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	missing := make([]string, len(needed))
	var group errgroup.Group
	for at, r := range needed {
		group.Go(func() error {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r}}
			answer, err := c.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
			if err != nil {
				return fmt.Errorf("checking your permissions: %w", err)
			}
			if !answer.Status.Allowed {
				resource := strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/")
				missing[at] = strings.TrimSuffix(r.Verb+" "+resource+" in "+r.Namespace, " in ")
			}
			return nil
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(missing, func(text string) bool { return text == "" }), err
}

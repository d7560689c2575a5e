package cluster

import (
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// The kinds that configure admission webhooks.
const (
	ValidatingWebhooks = "ValidatingWebhookConfiguration"
	MutatingWebhooks   = "MutatingWebhookConfiguration"
)

// Admission is a webhook configuration, trimmed to its webhooks that are called for evictions.
type Admission struct {
	Kind     string    `json:"kind"`
	Name     string    `json:"name"`
	Webhooks []Webhook `json:"webhooks,omitempty"`
}

// Key returns "Kind/name".
func (a *Admission) Key() string { return a.Kind + "/" + a.Name }

// Webhook is an admission webhook that is called for evictions.
type Webhook struct {
	Name string `json:"name"`
	// General says that its rules have a wildcard for resources, as those of a policy engine do.
	General    bool                  `json:"general,omitempty"`
	Namespaces *metav1.LabelSelector `json:"namespaces,omitempty"`
}

// MayCover reports whether the webhook may be called in a namespace.
// Refit does not read namespaces, so of their labels only the one that holds the name can rule that out.
func (w Webhook) MayCover(namespace string) bool {
	selector, err := metav1.LabelSelectorAsSelector(w.Namespaces)
	if err != nil || w.Namespaces == nil {
		return true
	}
	requirements, _ := selector.Requirements()
	return !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == corev1.LabelMetadataName && !r.Matches(labels.Set{corev1.LabelMetadataName: namespace})
	})
}

// SeesWebhooks reports whether the state would hold every admission webhook that the cluster has.
func (s *State) SeesWebhooks() bool { return s.Sees(ValidatingWebhooks) && s.Sees(MutatingWebhooks) }

func trimValidating(o *registrationv1.ValidatingWebhookConfiguration) *Admission {
	a := &Admission{Kind: ValidatingWebhooks, Name: o.Name}
	for _, w := range o.Webhooks {
		a.add(w.Name, w.Rules, w.NamespaceSelector)
	}
	return a
}

func trimMutating(o *registrationv1.MutatingWebhookConfiguration) *Admission {
	a := &Admission{Kind: MutatingWebhooks, Name: o.Name}
	for _, w := range o.Webhooks {
		a.add(w.Name, w.Rules, w.NamespaceSelector)
	}
	return a
}

func (a *Admission) add(name string, rules []registrationv1.RuleWithOperations, namespaces *metav1.LabelSelector) {
	if slices.ContainsFunc(rules, matchesEvictions) {
		general := slices.ContainsFunc(rules, func(r registrationv1.RuleWithOperations) bool {
			return slices.ContainsFunc(r.Resources, func(resource string) bool { return strings.Contains(resource, "*") })
		})
		a.Webhooks = append(a.Webhooks, Webhook{Name: name, General: general, Namespaces: namespaces})
	}
}

// matchesEvictions follows the API server, where the resource "*" does not match subresources.
func matchesEvictions(r registrationv1.RuleWithOperations) bool {
	return hasAny(r.Operations, registrationv1.Create, registrationv1.OperationAll) && hasAny(r.APIGroups, corev1.GroupName, "*") &&
		hasAny(r.Resources, "pods/eviction", "pods/*", "*/eviction", "*/*") && (r.Scope == nil || *r.Scope != registrationv1.ClusterScope)
}

func hasAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(wanted, item) })
}

package scheduler

import (
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// selector picks pods by namespace and labels. It reads the API's form directly,
// because converting that validates every label, which costs more than all the matching.
type selector struct {
	namespaces []string // only metav1.NamespaceAll, or any number of names
	labels     *metav1.LabelSelector
}

var everyNamespace = []string{metav1.NamespaceAll}

// selectorOf returns the pods that a term is about. Namespaces' labels are not in
// the state, so a namespaceSelector that names any is taken to match the pod's own namespace.
func selectorOf(term *corev1.PodAffinityTerm, own string) selector {
	namespaces := slices.Clone(term.Namespaces)
	switch {
	case needsNamespaceLabels(term), term.NamespaceSelector == nil && len(namespaces) == 0:
		namespaces = append(namespaces, own)
	case term.NamespaceSelector != nil:
		return selector{everyNamespace, term.LabelSelector}
	}
	slices.Sort(namespaces)
	return selector{slices.Compact(namespaces), term.LabelSelector}
}

func needsNamespaceLabels(term *corev1.PodAffinityTerm) bool {
	return term.NamespaceSelector != nil && !empty(term.NamespaceSelector)
}

func empty(s *metav1.LabelSelector) bool { return len(s.MatchLabels)+len(s.MatchExpressions) == 0 }

func (s selector) key() string {
	if s.labels == nil {
		return ""
	}
	return strings.Join(s.namespaces, ",") + "/" + wireForm(s.labels)
}

func (s selector) matches(namespace string, labels map[string]string) bool {
	return (s.namespaces[0] == metav1.NamespaceAll || slices.Contains(s.namespaces, namespace)) && s.matchesLabels(labels)
}

func (s selector) matchesLabels(labels map[string]string) bool {
	if s.labels == nil {
		return false
	}
	for key, want := range s.labels.MatchLabels {
		if value, ok := labels[key]; !ok || value != want {
			return false
		}
	}
	return !slices.ContainsFunc(s.labels.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return !meets(labels, e) })
}

func meets(labels map[string]string, e metav1.LabelSelectorRequirement) bool {
	value, ok := labels[e.Key]
	switch e.Operator {
	case metav1.LabelSelectorOpIn:
		return ok && slices.Contains(e.Values, value)
	case metav1.LabelSelectorOpNotIn:
		return !ok || !slices.Contains(e.Values, value)
	case metav1.LabelSelectorOpExists:
		return ok
	case metav1.LabelSelectorOpDoesNotExist:
		return !ok
	}
	return false
}

// labelKey is a label in a namespace. With no key, it stands for all of the namespace's pods.
type labelKey struct{ namespace, key, value string }

// indexKeys returns label keys of which every matching pod has exactly one. Of the
// selector's required labels it takes the one with the least weight.
func (s selector) indexKeys(weight func(labelKey) int) []labelKey {
	if s.labels == nil {
		return nil
	}
	best, least := s.keysAt("", ""), -1
	consider := func(keys []labelKey) {
		sum := 0
		for _, a := range keys {
			sum += weight(a)
		}
		if least < 0 || sum < least {
			best, least = keys, sum
		}
	}
	for key, value := range s.labels.MatchLabels {
		consider(s.keysAt(key, value))
	}
	for _, e := range s.labels.MatchExpressions {
		if e.Operator == metav1.LabelSelectorOpIn {
			consider(s.keysAt(e.Key, slices.Compact(slices.Sorted(slices.Values(e.Values)))...))
		}
	}
	return best
}

func (s selector) keysAt(key string, values ...string) []labelKey {
	var keys []labelKey
	for _, namespace := range s.namespaces {
		for _, value := range values {
			keys = append(keys, labelKey{namespace, key, value})
		}
	}
	return keys
}

// selectorIndex finds the few selectors that may match a pod without trying them all.
type selectorIndex[T any] struct {
	entries map[labelKey][]T
	// keys are the label keys that index any selector, by namespace.
	keys map[string][]string
}

func newSelectorIndex[T any]() selectorIndex[T] {
	return selectorIndex[T]{entries: map[labelKey][]T{}, keys: map[string][]string{}}
}

func (x selectorIndex[T]) add(s selector, entry T) {
	for _, a := range s.indexKeys(func(a labelKey) int { return len(x.entries[a]) }) {
		x.entries[a] = append(x.entries[a], entry)
		if !slices.Contains(x.keys[a.namespace], a.key) {
			x.keys[a.namespace] = append(x.keys[a.namespace], a.key)
		}
	}
}

// near yields, once each and in no order, the entries whose selectors may match a pod.
func (x selectorIndex[T]) near(p *cluster.Pod) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, namespace := range [...]string{p.Namespace, metav1.NamespaceAll} {
			for _, key := range x.keys[namespace] {
				for _, entry := range x.entries[labelKey{namespace, key, p.Labels[key]}] {
					if !yield(entry) {
						return
					}
				}
			}
			if p.Namespace == metav1.NamespaceAll {
				return
			}
		}
	}
}

package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// affinity is a pod's required pod affinity. As in the scheduler, only a pod that matches every term counts for any.
type affinity struct {
	matching *tally
	views    []*domainCounts // by term
}

func (r *Capacity) affinityOf(namespace string, s *constraints) affinity {
	if len(s.Affinity) == 0 {
		return affinity{}
	}
	var selectors []selector
	for i := range s.Affinity {
		selectors = append(selectors, selectorOf(&s.Affinity[i], namespace))
	}
	a := affinity{matching: r.tallyOf(false, selectors...)}
	for _, term := range s.Affinity {
		a.views = append(a.views, a.matching.counts.by(r.layoutOf(term.TopologyKey)))
	}
	return a
}

// first reports whether p would be the first of a group that wants its own company, and so may go anywhere.
func (a *affinity) first(p *cluster.Pod) bool {
	return a.matching != nil && !slices.ContainsFunc(a.views, func(v *domainCounts) bool { return len(v.counts) > 0 }) &&
		a.matching.matches(p.Namespace, p.Labels)
}

func (a *affinity) allows(n *node, first bool) bool {
	for _, v := range a.views {
		if v.layout.domainOf(n) == noDomain || !first && !v.occupied(n) {
			return false
		}
	}
	return true
}

func unmodelledOf(s *constraints) []string {
	unmodelled := slices.Clone(s.Unmodelled)
	if slices.ContainsFunc(slices.Concat(s.Affinity, s.AntiAffinity), func(t corev1.PodAffinityTerm) bool { return needsNamespaceLabels(&t) }) {
		unmodelled = append(unmodelled, "a namespaceSelector in its pod affinity or anti-affinity")
	}
	return unmodelled
}

// antiAffinityOf returns, by term, where the pods are that a shape keeps away from.
func (r *Capacity) antiAffinityOf(namespace string, s *constraints) []*domainCounts {
	var views []*domainCounts
	for i := range s.AntiAffinity {
		term := &s.AntiAffinity[i]
		views = append(views, r.tallyOf(false, selectorOf(term, namespace)).counts.by(r.layoutOf(term.TopologyKey)))
	}
	return views
}

func anyOccupied(views []*domainCounts, n *node) bool {
	return slices.ContainsFunc(views, func(v *domainCounts) bool { return v.occupied(n) })
}

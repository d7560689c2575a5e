package scheduler

import (
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// spread is one topology spread constraint with DoNotSchedule.
type spread struct {
	selector            selector
	domains             *domainCounts
	maxSkew, minDomains int
}

func (r *Capacity) spreadOf(p *cluster.Pod, s *constraints, pools []nodeSet) []spread {
	var all []spread
	for i := range s.Spread {
		c := &s.Spread[i]
		one := spread{selector: spreadSelector(c, p), maxSkew: int(c.MaxSkew), minDomains: 1}
		if c.MinDomains != nil {
			one.minDomains = int(*c.MinDomains)
		}
		counted := one.selector
		if counted.labels != nil && empty(counted.labels) {
			counted.labels = nil // the scheduler counts no pod for an empty selector
		}
		one.domains = r.tallyOf(true, counted).counts.by(r.spreadLayout(c, s, pools))
		all = append(all, one)
	}
	return all
}

func spreadSelector(c *corev1.TopologySpreadConstraint, p *cluster.Pod) selector {
	labels := c.LabelSelector.DeepCopy()
	for _, key := range c.MatchLabelKeys {
		if value, ok := p.Labels[key]; ok && labels != nil {
			labels.MatchExpressions = append(labels.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
		}
	}
	return selector{[]string{p.Namespace}, labels}
}

// spreadLayout returns the domains that a constraint counts. A node needs the keys of all the
// pod's constraints. By default it must match the node affinity, while its taints and cordon do not matter.
func (r *Capacity) spreadLayout(c *corev1.TopologySpreadConstraint, s *constraints, pools []nodeSet) *layout {
	byAffinity := c.NodeAffinityPolicy == nil || *c.NodeAffinityPolicy == corev1.NodeInclusionPolicyHonor
	byTaints := c.NodeTaintsPolicy != nil && *c.NodeTaintsPolicy == corev1.NodeInclusionPolicyHonor
	key := spreadLayoutKey(c.TopologyKey, s, byAffinity, byTaints)
	if known := r.layouts.byKey[key]; known != nil {
		return known
	}
	l := r.newLayout(c.TopologyKey, func(n *node) bool {
		return (!byAffinity || inAll(pools, n)) && (!byTaints || n.toleratedBy(s.Tolerations)) && n.hasKeysOf(s.Spread)
	})
	for i := range r.nodes {
		l.domainOf(&r.nodes[i]) // empty domains count too
	}
	r.layouts.byKey[key] = l
	if byTaints {
		r.layouts.byTaints = append(r.layouts.byTaints, l)
	}
	return l
}

// spreadLayoutKey lets pods share a layout if they agree on all that decides it.
func spreadLayoutKey(topologyKey string, s *constraints, byAffinity, byTaints bool) string {
	var deciding cluster.Constraints
	for _, c := range s.Spread {
		deciding.Spread = append(deciding.Spread, corev1.TopologySpreadConstraint{TopologyKey: c.TopologyKey})
	}
	if byAffinity {
		deciding.NodeSelector, deciding.NodeAffinity = s.NodeSelector, s.NodeAffinity
	}
	if byTaints {
		deciding.Tolerations = s.Tolerations
	}
	return topologyKey + " " + strconv.FormatBool(byTaints) + deciding.Encode()
}

func (n *node) hasKeysOf(constraints []corev1.TopologySpreadConstraint) bool {
	return !slices.ContainsFunc(constraints, func(c corev1.TopologySpreadConstraint) bool {
		_, ok := n.object.Labels[c.TopologyKey]
		return !ok
	})
}

// ceiling returns how many pods a domain may already have, and still take p.
func (s *spread) ceiling(p *cluster.Pod) int {
	if s.domains.version != s.domains.layout.version {
		s.domains.recount()
	}
	ceiling := s.fewest() + s.maxSkew
	if s.selector.matchesLabels(p.Labels) {
		ceiling--
	}
	return ceiling
}

// fewest returns the count in the emptiest domain, or zero while there are too few domains.
func (s *spread) fewest() int {
	if domains := len(s.domains.layout.sizes); domains < max(s.minDomains, 1) || len(s.domains.counts) < domains {
		return 0
	}
	fewest := math.MaxInt
	for _, count := range s.domains.counts {
		fewest = min(fewest, count)
	}
	return fewest
}

func (s *spread) check(n *node, ceiling int) reason {
	switch d := s.domains.layout.domainOf(n); {
	case d == noDomain:
		return spreadLabelMissing
	case s.domains.counts[d] > ceiling:
		return spreadTooUneven
	}
	return fits
}

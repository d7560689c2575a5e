package scheduler

import (
	"strings"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// constraints is a [cluster.Constraints] with its requests numbered.
type constraints struct {
	*cluster.Constraints
	requests []request
}

func (r *Capacity) constraintsOf(p *cluster.Pod) *constraints {
	given := r.state.ConstraintsOf(p)
	s := r.constraints[given]
	if s == nil {
		s = &constraints{Constraints: given, requests: r.resources.requestsOf(given.Requests)}
		r.constraints[given] = s
	}
	return s
}

// rules are constraints in the form that the filters use, prepared once for all the replicas that share them.
type rules struct {
	pools        []nodeSet
	affinity     affinity
	antiAffinity []*domainCounts
	spread       []spread
	unmodelled   []string
}

var noRules rules

type rulesKey struct {
	constraints *constraints
	namespace   string
	// labels are the pod's values for the matchLabelKeys of its spread constraints.
	labels string
}

func (r *Capacity) rulesOf(p *cluster.Pod, s *constraints) *rules {
	if len(s.NodeSelector)+len(s.Affinity)+len(s.AntiAffinity)+len(s.Spread)+len(s.Unmodelled) == 0 && s.NodeAffinity == nil {
		return &noRules
	}
	key := rulesKey{constraints: s, namespace: p.Namespace, labels: matchedLabels(p, s)}
	if r.rules[key] == nil {
		pools := r.poolsOf(s)
		r.rules[key] = &rules{
			pools: pools, affinity: r.affinityOf(p.Namespace, s), antiAffinity: r.antiAffinityOf(p.Namespace, s),
			spread: r.spreadOf(p, s, pools), unmodelled: unmodelledOf(s),
		}
	}
	return r.rules[key]
}

func matchedLabels(p *cluster.Pod, s *constraints) string {
	var text strings.Builder
	for i := range s.Spread {
		for _, key := range s.Spread[i].MatchLabelKeys {
			if value, ok := p.Labels[key]; ok {
				text.WriteString(key + "=" + value + ",")
			}
		}
	}
	return text.String()
}

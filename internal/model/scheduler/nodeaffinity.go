package scheduler

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// pools caches the nodes that node selectors match.
type pools struct {
	byText   map[string]nodeSet
	byVolume map[*corev1.NodeSelector]nodeSet
	// labelled has the nodes by label key and then value, for the keys asked for so far.
	labelled map[string]map[string][]int
}

// poolsOf returns the sets that a node must be in to satisfy a pod's nodeSelector and node affinity.
func (r *Capacity) poolsOf(s *constraints) (sets []nodeSet) {
	if len(s.NodeSelector) > 0 {
		var term corev1.NodeSelectorTerm
		for _, key := range slices.Sorted(maps.Keys(s.NodeSelector)) {
			term.MatchExpressions = append(term.MatchExpressions,
				corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{s.NodeSelector[key]}})
		}
		sets = append(sets, r.pool(&corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}))
	}
	if s.NodeAffinity != nil {
		sets = append(sets, r.pool(s.NodeAffinity))
	}
	return sets
}

func (r *Capacity) pool(selector *corev1.NodeSelector) nodeSet {
	key := wireForm(selector)
	if set, known := r.pools.byText[key]; known {
		return set
	}
	set := newNodeSet(len(r.nodes))
	matcher, probe := nodeaffinity.NewLazyErrorNodeSelector(selector), &corev1.Node{}
	for _, term := range selector.NodeSelectorTerms {
		for _, i := range r.candidatesFor(term) {
			probe.ObjectMeta = metav1.ObjectMeta{Name: r.names[i], Labels: r.nodes[i].object.Labels}
			matches, _ := matcher.Match(probe) // as in the scheduler, a term that cannot be parsed matches nothing
			set.put(i, matches)
		}
	}
	r.pools.byText[key] = set
	return set
}

// candidatesFor narrows a term down by one of its labels, so that a volume on one node costs one match.
func (r *Capacity) candidatesFor(term corev1.NodeSelectorTerm) []int {
	isIn := func(e corev1.NodeSelectorRequirement) bool { return e.Operator == corev1.NodeSelectorOpIn }
	at := slices.IndexFunc(term.MatchExpressions, isIn)
	if at < 0 {
		return slices.Collect(r.all.from(0))
	}
	var candidates []int
	byValue := r.nodesByLabel(term.MatchExpressions[at].Key)
	for _, value := range term.MatchExpressions[at].Values {
		candidates = append(candidates, byValue[value]...)
	}
	return candidates
}

func (r *Capacity) nodesByLabel(key string) map[string][]int {
	byValue := r.pools.labelled[key]
	if byValue == nil {
		byValue = map[string][]int{}
		for i := range r.nodes {
			if value, ok := r.nodes[i].object.Labels[key]; ok {
				byValue[value] = append(byValue[value], i)
			}
		}
		r.pools.labelled[key] = byValue
	}
	return byValue
}

func inAll(sets []nodeSet, n *node) bool {
	return !slices.ContainsFunc(sets, func(set nodeSet) bool { return !set.has(n.index) })
}

// wireForm returns a key that equal API values share. Protobuf is canonical here, and needs no reflection.
func wireForm(value interface{ Marshal() ([]byte, error) }) string {
	data, _ := value.Marshal() // generated code fails only on a value that no API type holds
	return string(data)
}

package scheduler

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// This file has the filters that look at one node alone: taints, host ports, volumes and node affinity.

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
var notReadyTaint = corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}

func tolerates(tolerations []corev1.Toleration, taint *corev1.Taint) bool {
	// A toleration that compares numbers exists only where the cluster has that feature on.
	const comparisons = true
	return slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, taint, comparisons) })
}

// barringTaint returns the first taint that keeps a pod off the node, or nil.
func (n *node) barringTaint(tolerations []corev1.Toleration) *corev1.Taint {
	if !n.tainted {
		return nil
	}
	for i := range n.object.Taints {
		if t := &n.object.Taints[i]; t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(tolerations, t) {
			return t
		}
	}
	return nil
}

func (n *node) cordonedTo(tolerations []corev1.Toleration) bool {
	return n.unschedulable() && !tolerates(tolerations, &cordonTaint)
}

// toleratedBy takes in the taints that Kubernetes derives from a cordon and from readiness.
func (n *node) toleratedBy(tolerations []corev1.Toleration) bool {
	return !n.cordonedTo(tolerations) && (n.ready || tolerates(tolerations, &notReadyTaint)) && n.barringTaint(tolerations) == nil
}

// avoidedBy reports whether a pod is scheduled to the node only if no other fits.
func (n *node) avoidedBy(tolerations []corev1.Toleration) bool {
	return n.upcoming || n.tainted && slices.ContainsFunc(n.object.Taints, func(t corev1.Taint) bool {
		return t.Effect == corev1.TaintEffectPreferNoSchedule && !tolerates(tolerations, &t)
	})
}

const anyAddress = "0.0.0.0"

func (n *node) hasPortsFree(wanted []corev1.ContainerPort) bool {
	for _, want := range wanted {
		for _, o := range n.pods {
			for _, taken := range o.constraints.Ports {
				if o.present && clash(want, taken) {
					return false
				}
			}
		}
	}
	return true
}

func clash(a, b corev1.ContainerPort) bool {
	if a.HostPort != b.HostPort || cmp.Or(a.Protocol, corev1.ProtocolTCP) != cmp.Or(b.Protocol, corev1.ProtocolTCP) {
		return false
	}
	x, y := cmp.Or(a.HostIP, anyAddress), cmp.Or(b.HostIP, anyAddress)
	return x == y || x == anyAddress || y == anyAddress
}

// volumesOf returns the sets that a node must be in to reach a pod's volumes, and the claims that cannot be followed.
func (r *Capacity) volumesOf(p *cluster.Pod) (sets []nodeSet, unmodelled []string) {
	for _, name := range p.Claims {
		key := p.Namespace + "/" + name
		switch claim := r.state.Claims[key]; {
		case claim == nil:
			unmodelled = append(unmodelled, "claim "+key+", which was not seen")
		case claim.Volume == "":
			unmodelled = append(unmodelled, "claim "+key+", which is not bound")
		case r.state.Volumes[claim.Volume] == nil:
			unmodelled = append(unmodelled, "volume "+claim.Volume+", which was not seen")
		case r.state.Volumes[claim.Volume].Nodes != nil:
			sets = append(sets, r.nodesReaching(r.state.Volumes[claim.Volume]))
		}
	}
	return sets, unmodelled
}

func (r *Capacity) nodesReaching(v *cluster.Volume) nodeSet {
	if r.pools.byVolume[v.Nodes] == nil {
		r.pools.byVolume[v.Nodes] = r.pool(v.Nodes)
	}
	return r.pools.byVolume[v.Nodes]
}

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

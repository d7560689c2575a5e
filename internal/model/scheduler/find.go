package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Choice says how to choose among the nodes that a pod fits.
type Choice struct {
	// Rand breaks ties and picks where the scan starts. Without it the choice is fixed.
	Rand *rand.Rand
	// WorstCase picks the node that is worst for the pods that come later, instead of the scheduler's favourite.
	WorstCase bool
	// Noisy adds noise to the scores, to stand for the scoring plugins that are not modelled. It needs Rand.
	Noisy bool
}

// Result is where a pod would go.
type Result struct {
	// Node is empty if the pod fits nowhere.
	Node string
	// Victims are the pods of lower priority that preemption would remove from Node, whatever their PDBs allow.
	Victims []*cluster.Pod
	// Why says, in the scheduler's words, why the pod fits nowhere.
	Why string
	// Full says that the pod fits nowhere, and that some node is ruled out for lack of resources.
	Full bool
	// Unmodelled names what else affects this pod's scheduling.
	Unmodelled []string
}

// query is one pod's search for a node.
type query struct {
	capacity    *Capacity
	pod         *cluster.Pod
	constraints *constraints
	*rules
	volumes               []nodeSet
	attractors, repellers []*domainCounts

	// These two follow from the counts of pods, so recount must be called when those change.
	firstOfGroup bool
	ceilings     []int
}

// Find returns where a pod like p would be scheduled. Its node and UID are ignored. Find changes nothing.
func (r *Capacity) Find(p *cluster.Pod, c Choice) Result {
	r.catchUp()
	q, unmodelled := r.queryFor(p)
	result := Result{Unmodelled: unmodelled}
	n := q.choose(c)
	if n == nil {
		n, result.Victims = q.preempt(c)
	}
	if n == nil {
		result.Why, result.Full = q.explain()
	} else {
		result.Node = n.object.Name
	}
	return result
}

func (r *Capacity) queryFor(p *cluster.Pod) (q *query, unmodelled []string) {
	q = &r.query
	*q = query{capacity: r, pod: p, constraints: r.constraintsOf(p), ceilings: q.ceilings}
	q.rules = r.rulesOf(p, q.constraints)
	q.volumes, unmodelled = r.volumesOf(p)
	var uncertain bool
	if q.attractors, q.repellers, uncertain = r.affinitiesTo(p); uncertain {
		unmodelled = append(unmodelled, "a namespaceSelector in another pod's anti-affinity")
	}
	q.recount()
	return q, slices.Concat(q.unmodelled, unmodelled)
}

func (q *query) recount() {
	q.firstOfGroup, q.ceilings = q.affinity.first(q.pod), q.ceilings[:0]
	for i := range q.spread {
		q.ceilings = append(q.ceilings, q.spread[i].ceiling(q.pod))
	}
}

// candidates returns the nodes that the pod's selectors and volumes leave. The set is good until the next call.
func (q *query) candidates() nodeSet {
	set := q.capacity.scratch[0].copyOf(q.capacity.all)
	for _, pool := range q.pools {
		set.keep(pool)
	}
	for _, reach := range q.volumes {
		set.keep(reach)
	}
	return set
}

// check runs the filters in the scheduler's order, and returns the first that fails.
func (q *query) check(n *node) reason {
	if why := q.checkNode(n); why != fits {
		return why
	}
	q.capacity.read(n)
	switch {
	case !n.hasPortsFree(q.constraints.Ports):
		return portsTaken
	case !n.usage.fits(q.constraints.requests):
		return tooSmall
	case !inAll(q.volumes, n):
		return volumeOutOfReach
	}
	return q.checkNeighbours(n)
}

// checkNode keeps every pod off a node that is not ready: one that tolerates it would be bound, but not run.
func (q *query) checkNode(n *node) reason {
	switch {
	case n.cordonedTo(q.constraints.Tolerations):
		return cordoned
	case !n.ready:
		return notReady
	case n.barringTaint(q.constraints.Tolerations) != nil:
		return tainted
	case !inAll(q.pools, n):
		return notSelected
	}
	return fits
}

func (q *query) checkNeighbours(n *node) reason {
	for i := range q.spread {
		if why := q.spread[i].check(n, q.ceilings[i]); why != fits {
			return why
		}
	}
	switch {
	case !q.affinity.allows(n, q.firstOfGroup):
		return affinityUnmet
	case anyOccupied(q.antiAffinity, n):
		return antiAffinityUnmet
	case anyOccupied(q.repellers, n):
		return existingAntiAffinity
	}
	return fits
}

// reason is why a pod does not fit a node.
type reason uint8

const (
	fits reason = iota
	cordoned
	notReady
	tainted
	notSelected
	portsTaken
	tooSmall
	volumeOutOfReach
	spreadLabelMissing
	spreadTooUneven
	affinityUnmet
	antiAffinityUnmet
	existingAntiAffinity
)

// wording follows the scheduler's, which users know and search for.
var wording = [...]string{
	cordoned:             "node(s) were unschedulable",
	notReady:             "node(s) were not ready",
	notSelected:          "node(s) didn't match Pod's node affinity/selector",
	portsTaken:           "node(s) didn't have free ports for the requested pod ports",
	volumeOutOfReach:     "node(s) had volume node affinity conflict",
	spreadLabelMissing:   "node(s) didn't match pod topology spread constraints (missing required label)",
	spreadTooUneven:      "node(s) didn't match pod topology spread constraints",
	affinityUnmet:        "node(s) didn't match pod affinity rules",
	antiAffinityUnmet:    "node(s) didn't match pod anti-affinity rules",
	existingAntiAffinity: "node(s) didn't satisfy existing pods anti-affinity rules",
}

// explain says why the pod fits no node, the commonest reason first.
func (q *query) explain() (why string, full bool) {
	counts, full := q.countReasons()
	if len(counts) == 0 {
		return "no nodes available to schedule pods", false
	}
	texts := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for i, text := range texts {
		texts[i] = fmt.Sprintf("%d %s", counts[text], text)
	}
	return fmt.Sprintf("0/%d nodes are available: %s", len(q.capacity.nodes), strings.Join(texts, ", ")), full
}

// countReasons counts the nodes that selectors and volumes rule out under that reason alone: to free memory there would not help.
func (q *query) countReasons() (counts map[string]int, full bool) {
	counts, left := map[string]int{}, q.capacity.scratch[0].copyOf(q.capacity.all)
	for why, sets := range [...][]nodeSet{notSelected: q.pools, volumeOutOfReach: q.volumes} {
		for _, set := range sets {
			before := left.size()
			left.keep(set)
			adjust(counts, wording[why], before-left.size())
		}
	}
	for i := range left.from(0) {
		n := &q.capacity.nodes[i]
		switch why := q.check(n); why {
		case tooSmall:
			full = true
			for _, text := range n.usage.shortages(q.constraints.requests, q.capacity.resources) {
				counts[text]++
			}
		case tainted:
			t := n.barringTaint(q.constraints.Tolerations)
			counts["node(s) had untolerated taint {"+t.Key+": "+t.Value+"}"]++
		default:
			counts[wording[why]]++
		}
	}
	return counts, full
}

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

package scheduler

import (
	"math/rand/v2"
	"slices"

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

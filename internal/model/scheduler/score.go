package scheduler

import (
	"math"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	// smallCluster is the most nodes at which all are scored. Beyond it, as in the scheduler, a sample is.
	smallCluster = 128
	sampleSize   = 8
	// patience is how many nodes a scan tries in order to fill its sample, once it has one that fits.
	patience = 256

	// An empty node scores 100, so a sibling outweighs half a node's room, and a steer outweighs everything.
	siblingPenalty = 50
	shunPenalty    = 1 << 20
	// The scheduler draws a pod to those that require its company.
	admirerBonus = 200
)

// choose returns the best node that the pod fits as things are, or nil.
func (q *query) choose(c Choice) *node {
	set := q.candidates()
	if len(q.room.nodes) <= smallCluster {
		return q.best(set, c)
	}
	// The scheduler's sample is hundreds of nodes, and so has some that have just returned empty. A small one has to look for them.
	roomy := q.room.scratch[1].copyOf(set)
	roomy.keep(q.room.roomy)
	if n := q.best(roomy, c); n != nil {
		return n
	}
	if c.Unlucky {
		return q.best(set, c)
	}
	// Early in a rollout nearly every node is steered, and a sample would miss the few that are not.
	favoured := q.room.scratch[1].copyOf(set)
	favoured.drop(q.room.shunned)
	if n := q.best(favoured, c); n != nil {
		return n
	}
	set.keep(q.room.shunned)
	return q.best(set, c)
}

// start returns the member of a set at which its scan begins. Even a fixed
// choice moves it about, or all pods would go to the same few nodes.
func (q *query) start(set nodeSet, c Choice) int {
	switch members := set.size(); {
	case members > 0 && c.Rand != nil:
		return set.nth(c.Rand.IntN(members))
	case members == 0 || len(q.room.nodes) <= smallCluster:
		return 0
	default:
		return set.nth(int(hash(familyOf(q.pod), q.pod.Name) % uint32(members)))
	}
}

// enough reports whether a scan may stop.
func (q *query) enough(tried, found int) bool {
	return len(q.room.nodes) > smallCluster && (found >= sampleSize || found > 0 && tried >= patience)
}

func (q *query) best(set nodeSet, c Choice) (best *node) {
	var tried, found, ties int
	top, family := math.Inf(-1), familyOf(q.pod)
	for i := range set.from(q.start(set, c)) {
		if tried++; q.enough(tried, found) {
			break
		}
		n := &q.room.nodes[i]
		if q.check(n) != fits {
			continue
		}
		found++
		switch score := q.score(n, family, top, c); {
		case score > top:
			best, top, ties = n, score, 1
		case score == top && c.Rand != nil:
			if ties++; c.Rand.IntN(ties) == 0 {
				best = n
			}
		}
	}
	return best
}

// score may return too high a score for a node that is below top even so.
func (q *query) score(n *node, family uint32, top float64, c Choice) float64 {
	if c.Unlucky {
		return n.usage.hole(q.shape.requests)
	}
	score := 0
	if n.shunnedBy(q.shape.Tolerations) {
		score -= shunPenalty
	}
	if anyOccupied(q.attractors, n) {
		score += admirerBonus
	}
	penalty := siblingPenalty
	if c.Wayward {
		score, penalty = score+c.Rand.IntN(q.blur()), siblingPenalty/2
	}
	score += (n.usage.percentLeft(cpu, q.shape.requests) + n.usage.percentLeft(memory, q.shape.requests)) / 2
	if float64(score) >= top {
		score -= penalty * n.members(family)
	}
	return float64(score)
}

// blur stands for the scheduler's balance of resources and its default spread, or for a pod's own preferences, which weigh more.
func (q *query) blur() int {
	if q.shape.Prefers {
		return 200
	}
	return 30
}

// percentLeft is how much of a resource would be free after the requests. On a
// node of unknown size, each pod stands for one percent.
func (u *usage) percentLeft(resource int, requests []request) int {
	s := u.common[resource]
	if s.allocatable <= 0 {
		return 100 - int(u.common[podCount].requested)
	}
	for _, r := range requests {
		if r.resource == resource {
			s.requested += r.amount
		}
	}
	return int(max(0, s.allocatable-s.requested) * 100 / s.allocatable)
}

// hole is the size of a node's spare room, in pods like this one. Taking the largest
// hole leaves the least for a large pod later. The pod count decides only for a pod that requests nothing.
func (u *usage) hole(requests []request) float64 {
	size := math.Inf(1)
	for _, r := range requests {
		if r.resource != podCount || len(requests) == 1 {
			size = min(size, float64(u.free(r.resource))/float64(r.amount))
		}
	}
	return size
}

func (n *node) members(family uint32) (count int) {
	for i := range n.residents {
		if o := &n.residents[i]; o.family == family && o.present {
			count++
		}
	}
	return count
}

// familyOf is the same for replicas: pods with one owner, or without one, with equal labels.
// A collision only nudges a score.
func familyOf(p *cluster.Pod) uint32 {
	family := hash(0, p.Namespace)
	if p.OwnerName != "" {
		return hash(hash(family, p.OwnerKind), p.OwnerName)
	}
	for key, value := range p.Labels {
		family += hash(hash(0, key), value)
	}
	return family
}

// hash is FNV-1a from a seed. Unlike maphash, it is the same in every process.
func hash(seed uint32, text string) uint32 {
	h := seed ^ 2166136261
	for i := range len(text) {
		h = (h ^ uint32(text[i])) * 16777619
	}
	return h
}

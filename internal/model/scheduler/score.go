package scheduler

import (
	"math"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	// smallCluster is the most nodes at which all are scored. Beyond it, as in the scheduler, a sample is.
	smallCluster = 128
	sampleSize   = 8
	// maxScan is how many nodes a scan tries in order to fill its sample, once it has one that fits.
	maxScan = 256

	// An empty node scores 100. So another replica on a node outweighs half its capacity, and a PreferNoSchedule taint everything.
	siblingPenalty = 50
	avoidPenalty   = 1 << 20
	// The scheduler prefers a node with pods whose required affinity matches the new one.
	affinityBonus = 200
)

// choose returns the best node that the pod fits as things are, or nil.
func (q *query) choose(c Choice) *node {
	set := q.candidates()
	if len(q.capacity.nodes) <= smallCluster {
		return q.best(set, c)
	}
	// The scheduler's sample is hundreds of nodes, and so includes some that were just drained.
	// This sample is small, so it looks among those first.
	underused := q.capacity.scratch[1].copyOf(set)
	underused.keep(q.capacity.underused)
	if n := q.best(underused, c); n != nil {
		return n
	}
	if c.WorstCase {
		return q.best(set, c)
	}
	// Early in a rollout nearly every node has Refit's taint, and a sample would miss the few that do not.
	favoured := q.capacity.scratch[1].copyOf(set)
	favoured.drop(q.capacity.avoided)
	if n := q.best(favoured, c); n != nil {
		return n
	}
	set.keep(q.capacity.avoided)
	return q.best(set, c)
}

// start returns the member of a set at which its scan begins. Even a fixed
// choice moves it about, or all pods would go to the same few nodes.
func (q *query) start(set nodeSet, c Choice) int {
	switch members := set.size(); {
	case members > 0 && c.Rand != nil:
		return set.nth(c.Rand.IntN(members))
	case members == 0 || len(q.capacity.nodes) <= smallCluster:
		return 0
	default:
		return set.nth(int(hash(replicaSetOf(q.pod), q.pod.Name) % uint32(members)))
	}
}

// enough reports whether a scan may stop.
func (q *query) enough(tried, found int) bool {
	return len(q.capacity.nodes) > smallCluster && (found >= sampleSize || found > 0 && tried >= maxScan)
}

func (q *query) best(set nodeSet, c Choice) (best *node) {
	var tried, found, ties int
	top, replicaSet := math.Inf(-1), replicaSetOf(q.pod)
	for i := range set.from(q.start(set, c)) {
		if tried++; q.enough(tried, found) {
			break
		}
		n := &q.capacity.nodes[i]
		if q.check(n) != fits {
			continue
		}
		found++
		switch score := q.score(n, replicaSet, top, c); {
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
func (q *query) score(n *node, replicaSet uint32, top float64, c Choice) float64 {
	if c.WorstCase {
		return n.usage.spareReplicas(q.constraints.requests)
	}
	score := 0
	if n.avoidedBy(q.constraints.Tolerations) {
		score -= avoidPenalty
	}
	if anyOccupied(q.attractors, n) {
		score += affinityBonus
	}
	penalty := siblingPenalty
	if c.Noisy {
		score, penalty = score+c.Rand.IntN(q.noise()), siblingPenalty/2
	}
	score += (n.usage.percentLeft(cpu, q.constraints.requests) + n.usage.percentLeft(memory, q.constraints.requests)) / 2
	if float64(score) >= top {
		score -= penalty * n.countReplicas(replicaSet)
	}
	return float64(score)
}

// noise stands for the scheduler's balance of resources and its default spread, or for a pod's own preferences, which weigh more.
func (q *query) noise() int {
	if q.constraints.Prefers {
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

// spareReplicas is how many pods like this one still fit on a node. Taking the node where most do leaves
// the least for a large pod later. The pod count decides only for a pod that requests nothing.
func (u *usage) spareReplicas(requests []request) float64 {
	size := math.Inf(1)
	for _, r := range requests {
		if r.resource != podCount || len(requests) == 1 {
			size = min(size, float64(u.free(r.resource))/float64(r.amount))
		}
	}
	return size
}

func (n *node) countReplicas(replicaSet uint32) (count int) {
	for i := range n.pods {
		if o := &n.pods[i]; o.replicaSet == replicaSet && o.present {
			count++
		}
	}
	return count
}

// replicaSetOf is the same for replicas: pods with one owner, or without one, with equal labels.
// A collision only nudges a score.
func replicaSetOf(p *cluster.Pod) uint32 {
	replicaSet := hash(0, p.Namespace)
	if p.OwnerName != "" {
		return hash(hash(replicaSet, p.OwnerKind), p.OwnerName)
	}
	for key, value := range p.Labels {
		replicaSet += hash(hash(0, key), value)
	}
	return replicaSet
}

// hash is FNV-1a from a seed. Unlike maphash, it is the same in every process.
func hash(seed uint32, text string) uint32 {
	h := seed ^ 2166136261
	for i := range len(text) {
		h = (h ^ uint32(text[i])) * 16777619
	}
	return h
}

package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// preemption is what it costs to free capacity on one node.
type preemption struct {
	node    *node
	victims []*cluster.Pod
	// pdbViolations counts the victims whose PDBs would not allow their eviction.
	pdbViolations int
	highest, sum  int64
}

func (a *preemption) cheaperThan(b *preemption) bool {
	return cmp.Or(cmp.Compare(a.pdbViolations, b.pdbViolations), cmp.Compare(a.highest, b.highest), cmp.Compare(a.sum, b.sum)) < 0
}

// preempt returns the node where removing pods of lower priority costs least, or nil.
func (q *query) preempt(c Choice) (*node, []*cluster.Pod) {
	if q.constraints.NeverPreempts {
		return nil, nil
	}
	var best *preemption
	var tried, found int
	set := q.candidates()
	for i := range set.from(q.start(set, c)) {
		if tried++; q.enough(tried, found) {
			break
		}
		if p := q.preemptOn(&q.capacity.nodes[i], c); p != nil {
			if found++; best == nil || p.cheaperThan(best) {
				best = p
			}
		}
	}
	if best == nil {
		return nil, nil
	}
	return best.node, best.victims
}

// preemptOn does as the scheduler does: it takes away every pod of lower priority, and then
// spares each that it can, first those whose PDB is exhausted and otherwise the most important.
func (q *query) preemptOn(n *node, c Choice) *preemption {
	if why := q.check(n); !why.yieldsToPreemption() {
		return nil
	}
	lower := n.below(q.pod.Priority, c)
	if len(lower) == 0 {
		return nil
	}
	for _, o := range lower {
		q.capacity.leave(n, o)
	}
	defer q.restore(n, lower)
	if q.recount(); q.check(n) != fits {
		return nil
	}
	p := &preemption{node: n, highest: math.MinInt32}
	violating, others := q.splitByPDB(lower)
	for i, o := range slices.Concat(violating, others) {
		if !q.reprieve(n, o) {
			p.add(o.pod, i < len(violating))
		}
	}
	return p
}

func (why reason) yieldsToPreemption() bool {
	return why == portsTaken || why == tooSmall || why == spreadTooUneven || why == antiAffinityUnmet || why == existingAntiAffinity
}

// below returns the pods of lower priority, the highest first. A static pod would not go.
// Among equals the scheduler goes by age, which the model leaves to chance.
func (n *node) below(priority int32, c Choice) []*nodePod {
	var lower []*nodePod
	for i := range n.pods {
		if o := &n.pods[i]; o.present && o.pod.Priority < priority && !o.pod.Mirror {
			lower = append(lower, o)
		}
	}
	if c.Rand != nil {
		c.Rand.Shuffle(len(lower), func(i, j int) { lower[i], lower[j] = lower[j], lower[i] })
	}
	slices.SortStableFunc(lower, func(a, b *nodePod) int { return cmp.Compare(b.pod.Priority, a.pod.Priority) })
	return lower
}

func (q *query) splitByPDB(pods []*nodePod) (violating, others []*nodePod) {
	evicted := map[*cluster.PDB]int{}
	for _, o := range pods {
		violates := false
		for _, b := range q.capacity.state.PDBsOf(o.pod) {
			evicted[b]++
			violates = violates || evicted[b] > b.Allowed
		}
		if violates {
			violating = append(violating, o)
		} else {
			others = append(others, o)
		}
	}
	return violating, others
}

// reprieve puts a victim back if the new pod still fits.
func (q *query) reprieve(n *node, o *nodePod) bool {
	q.capacity.enter(n, o)
	if q.recount(); q.check(n) == fits {
		return true
	}
	q.capacity.leave(n, o)
	return false
}

func (q *query) restore(n *node, pods []*nodePod) {
	for _, o := range pods {
		if !o.present {
			q.capacity.enter(n, o)
		}
	}
	q.recount()
}

func (p *preemption) add(victim *cluster.Pod, violates bool) {
	p.victims = append(p.victims, victim)
	p.highest = max(p.highest, int64(victim.Priority))
	// The offset makes every victim add to the sum, so that fewer victims cost less.
	p.sum += int64(victim.Priority) + math.MaxInt32 + 2
	if violates {
		p.pdbViolations++
	}
}

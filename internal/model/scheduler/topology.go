package scheduler

import "github.com/refit-k8s/refit/internal/model/cluster"

// domain numbers one value of a topology key.
type domain int32

const (
	notLookedUp domain = 0
	noDomain    domain = -1
)

// layout divides nodes into the domains of a topology key.
type layout struct {
	key    string
	admits func(*node) bool // nil admits all

	domains []domain // by node
	numbers map[string]domain
	sizes   map[domain]int // of the nodes looked up so far
	// version moves whenever a node changes its domain.
	version int
}

type layouts struct {
	byKey map[string]*layout
	// byTaints are those that admit nodes by their taints, which change during a rollout.
	byTaints []*layout
}

func newLayouts() layouts { return layouts{byKey: map[string]*layout{}} }

func (r *Capacity) newLayout(key string, admits func(*node) bool) *layout {
	return &layout{key: key, admits: admits, domains: make([]domain, len(r.nodes)), numbers: map[string]domain{}, sizes: map[domain]int{}}
}

// layoutOf returns the layout of all the nodes that have a label.
func (r *Capacity) layoutOf(key string) *layout {
	if r.layouts.byKey[key] == nil {
		r.layouts.byKey[key] = r.newLayout(key, nil)
	}
	return r.layouts.byKey[key]
}

func (l *layout) domainOf(n *node) domain {
	if l.domains[n.index] == notLookedUp {
		l.assign(n, l.lookUp(n))
	}
	return l.domains[n.index]
}

func (l *layout) lookUp(n *node) domain {
	value, ok := n.object.Labels[l.key]
	if !ok || l.admits != nil && !l.admits(n) {
		return noDomain
	}
	if l.numbers[value] == notLookedUp {
		l.numbers[value] = domain(len(l.numbers) + 1)
	}
	return l.numbers[value]
}

func (l *layout) assign(n *node, d domain) {
	if old := l.domains[n.index]; old > 0 {
		adjust(l.sizes, old, -1)
	}
	if d > 0 {
		adjust(l.sizes, d, 1)
	}
	l.domains[n.index] = d
}

// reconsider follows a change to a node's taints, cordon or readiness.
func (ls *layouts) reconsider(n *node) {
	for _, l := range ls.byTaints {
		if d := l.lookUp(n); d != l.domains[n.index] {
			l.assign(n, d)
			l.version++
		}
	}
}

// nodeCounts counts some pods by node.
type nodeCounts struct {
	skipTerminating bool // terminating pods are left out
	onNode          map[*node]int
	views           []*domainCounts
}

func (c *nodeCounts) add(n *node, p *cluster.Pod, delta int) {
	if c.skipTerminating && cluster.Terminating(p) {
		return
	}
	if c.onNode == nil {
		c.onNode = map[*node]int{}
	}
	adjust(c.onNode, n, delta)
	for _, v := range c.views {
		v.add(n, delta)
	}
}

// by returns the census by a layout's domains.
func (c *nodeCounts) by(l *layout) *domainCounts {
	for _, v := range c.views {
		if v.layout == l {
			return v
		}
	}
	v := &domainCounts{source: c, layout: l}
	v.recount()
	c.views = append(c.views, v)
	return v
}

// domainCounts is a census by domain. Only domains that have pods are in counts.
type domainCounts struct {
	source  *nodeCounts
	layout  *layout
	version int
	counts  map[domain]int
}

func (v *domainCounts) add(n *node, delta int) {
	if d := v.layout.domainOf(n); d != noDomain {
		adjust(v.counts, d, delta)
	}
}

func (v *domainCounts) recount() {
	v.version, v.counts = v.layout.version, map[domain]int{}
	for n, count := range v.source.onNode {
		v.add(n, count)
	}
}

// occupied reports whether a node's domain has any of the pods.
func (v *domainCounts) occupied(n *node) bool { return v.counts[v.layout.domainOf(n)] > 0 }

// adjust changes a count, and keeps no zeros.
func adjust[K comparable](counts map[K]int, key K, delta int) {
	if sum := counts[key] + delta; sum != 0 {
		counts[key] = sum
	} else {
		delete(counts, key)
	}
}

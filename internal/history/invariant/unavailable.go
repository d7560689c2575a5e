package invariant

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
)

// admissionLag is how long before its write to a node Refit may have decided on it.
const admissionLag = 3 * time.Second

func (f EtcdHealth) apply(c *checker) { c.node(f.Node).etcdUnhealthy = !f.Healthy }

func (c *checker) judgeAdmission(f Admitted) {
	spec, known := c.specs[f.Rollout]
	if !known || spec.Kind == events.KindRelease {
		return
	}
	c.judge(UnavailableNodesCount, f.Node, c.overLimit(f, spec), c.risksQuorum(f, spec))
}

func (c *checker) overLimit(f Admitted, spec events.Spec) string {
	_, down := c.down[f.Node]
	costsNothing := spec.Kind != events.KindDrain && (down || c.tooRecent(c.node(f.Node).cameBack, admissionLag))
	if f.InPlace || costsNothing {
		return ""
	}
	counted, limit := c.unavailable(f.Rollout, spec.Kind), limitOf(spec.MaxUnavailable, c.peak)
	// With a limit above one, up to that many uncordoned nodes that only wait for their evicted pods to recover do not count.
	recovering := slices.DeleteFunc(slices.Clone(counted), func(name string) bool {
		_, down := c.down[name]
		stillDown := down && !c.tooRecent(c.down[name], admissionLag)
		return limit == 1 || c.inProgress[name] != f.Rollout || !c.node(name).uncordonedAgain || stillDown
	})
	if len(counted)-min(len(recovering), limit) >= limit {
		return fmt.Sprintf("admitted with %s unavailable, and a limit of %d", strings.Join(counted, ", "), limit)
	}
	for _, pool := range spec.Pacing.Limits {
		if len(c.within(pool.Selector, []string{f.Node})) == 0 || c.tooRecent(c.relabelled, admissionLag) {
			continue
		}
		out := c.within(pool.Selector, counted)
		limit := limitOf(pool.MaxUnavailable, len(c.within(pool.Selector, c.state.NodeNames())))
		if len(out) >= limit {
			return fmt.Sprintf("admitted with %s unavailable, and a limit of %d for %s", strings.Join(out, ", "), limit, pool.Selector)
		}
	}
	return ""
}

// unavailable lists the nodes that count against a rollout's limits.
func (c *checker) unavailable(rollout string, kind events.RolloutKind) []string {
	var counted []string
	for name, by := range c.inProgress {
		if by == rollout {
			counted = append(counted, name)
		}
	}
	for name, since := range c.down {
		if kind != events.KindDrain && c.inProgress[name] != rollout && !c.tooRecent(since, admissionLag) {
			counted = append(counted, name)
		}
	}
	// Deleting a Node does not bring its machine back into service.
	for name, by := range c.deleted {
		n := c.node(name)
		if w := n.work; by == rollout && w != nil && w.orphaned && w.started() && !w.verified && !w.released && !n.givenUp {
			counted = append(counted, name)
		}
	}
	slices.Sort(counted)
	return slices.Compact(counted)
}

func (c *checker) within(selector string, nodes []string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(name string) bool {
		return c.state.Nodes[name] == nil || !selects(selector, c.state.Nodes[name].Labels)
	})
}

// limitOf reads a number or a percentage, which rounds down but not to zero.
func limitOf(text string, total int) int {
	digits, percent := strings.CutSuffix(cmp.Or(strings.TrimSpace(text), "1"), "%")
	n, _ := strconv.Atoi(strings.TrimSpace(digits)) // a rollout with an unreadable limit should take no node
	if percent {
		return max(1, n*total/100)
	}
	return n
}

func (c *checker) risksQuorum(f Admitted, spec events.Spec) string {
	if !c.controlPlane(f.Node) {
		return ""
	}
	for _, other := range c.state.NodeNames() {
		switch {
		case other == f.Node || !c.controlPlane(other):
		case c.inProgress[other] == f.Rollout:
			return "admitted while another control-plane node, " + other + ", was in progress"
		case c.node(other).etcdUnhealthy && spec.Kind != events.KindDrain: // a plain drain leaves etcd running
			return "admitted while the etcd member on " + other + " was not healthy"
		}
	}
	return ""
}

func (c *checker) controlPlane(name string) bool {
	_, api := c.node(name).runs.Versions[events.APIServer]
	_, etcd := c.node(name).runs.Versions[events.Etcd]
	_, member := c.state.Nodes[name].Labels["node-role.kubernetes.io/etcd"]
	return api || etcd || member || c.state.Nodes[name].ControlPlane
}

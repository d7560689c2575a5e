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

func (f EtcdHealth) apply(c *checker) { c.node(f.Node).etcdSick = !f.Healthy }

func (c *checker) judgeAdmission(f Taken) {
	spec, known := c.specs[f.Rollout]
	if !known || spec.Kind == events.KindRelease {
		return
	}
	c.judge(OneLedger, f.Node, c.overLimit(f, spec), c.risksQuorum(f, spec))
}

func (c *checker) overLimit(f Taken, spec events.Spec) string {
	_, down := c.down[f.Node]
	costsNothing := spec.Kind != events.KindDrain && (down || c.tooRecent(c.node(f.Node).cameBack, admissionLag))
	if f.InPlace || costsNothing {
		return ""
	}
	ledger, limit := c.ledger(f.Rollout, spec.Kind), limitOf(spec.MaxUnavailable, c.peak)
	// Above a limit of one, as many nodes again may be in service and wait only for what they displaced.
	recovering := slices.DeleteFunc(slices.Clone(ledger), func(name string) bool {
		_, down := c.down[name]
		return limit == 1 || c.inHand[name] != f.Rollout || !c.node(name).back || (down && !c.tooRecent(c.down[name], admissionLag))
	})
	if len(ledger)-min(len(recovering), limit) >= limit {
		return fmt.Sprintf("taken with %s unavailable, and a limit of %d", strings.Join(ledger, ", "), limit)
	}
	for _, pool := range spec.Pacing.Limits {
		if len(c.within(pool.Selector, []string{f.Node})) == 0 || c.tooRecent(c.relabelled, admissionLag) {
			continue
		}
		out, limit := c.within(pool.Selector, ledger), limitOf(pool.MaxUnavailable, len(c.within(pool.Selector, c.state.NodeNames())))
		if len(out) >= limit {
			return fmt.Sprintf("taken with %s unavailable, and a limit of %d for %s", strings.Join(out, ", "), limit, pool.Selector)
		}
	}
	return ""
}

// ledger lists the nodes that count against a rollout's limits.
func (c *checker) ledger(rollout string, kind events.RolloutKind) []string {
	var ledger []string
	for name, by := range c.inHand {
		if by == rollout {
			ledger = append(ledger, name)
		}
	}
	for name, since := range c.down {
		if kind != events.KindDrain && c.inHand[name] != rollout && !c.tooRecent(since, admissionLag) {
			ledger = append(ledger, name)
		}
	}
	// Deleting a Node does not bring its machine back into service.
	for name, by := range c.deleted {
		n := c.node(name)
		if w := n.work; by == rollout && w != nil && w.orphaned && (w.begun || len(w.out) > 0) && !w.proven && !w.released && !n.givenUp {
			ledger = append(ledger, name)
		}
	}
	slices.Sort(ledger)
	return slices.Compact(ledger)
}

func (c *checker) within(selector string, nodes []string) []string {
	return slices.DeleteFunc(slices.Clone(nodes), func(name string) bool {
		return c.state.Nodes[name] == nil || !selects(selector, c.state.Nodes[name].Labels)
	})
}

// limitOf reads a number or a percentage, which rounds down but not to nothing.
func limitOf(text string, total int) int {
	digits, percent := strings.CutSuffix(cmp.Or(strings.TrimSpace(text), "1"), "%")
	n, _ := strconv.Atoi(strings.TrimSpace(digits)) // a rollout with an unreadable limit should take no node
	if percent {
		return max(1, n*total/100)
	}
	return n
}

func (c *checker) risksQuorum(f Taken, spec events.Spec) string {
	if !c.controlPlane(f.Node) {
		return ""
	}
	for _, other := range c.state.NodeNames() {
		switch {
		case other == f.Node || !c.controlPlane(other):
		case c.inHand[other] == f.Rollout:
			return "taken while another control-plane node, " + other + ", was in hand"
		case c.node(other).etcdSick && spec.Kind != events.KindDrain: // a plain drain leaves etcd running
			return "taken while the etcd member on " + other + " was not healthy"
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

package core

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

const (
	// lookahead is how many nodes are weighed for each free place.
	lookahead     = 8
	denialHoldOff = 2 * time.Second
)

func waitFor(reason, format string, names ...string) events.RolloutWaiting {
	if len(names) > 0 {
		format = fmt.Sprintf(format, skew.List(names))
	}
	return events.RolloutWaiting{Reason: reason, Message: format}
}

// admit takes nodes in hand while it is safe, and returns why it stopped.
func (c *Core) admit() events.RolloutWaiting {
	var t *trial
	for len(c.Queue) > 0 {
		if wait := c.mayAdmit(); wait.Reason != "" {
			return wait
		}
		if t == nil && c.drains(c.State, c.Current.Part, c.Queue[0]) && c.crowded() {
			t = c.newTrial()
			defer t.room.Rollback(t.start) // runs once: t is made once
		}
		n, wait := c.choose(t)
		if len(c.Queue) == 0 {
			break
		}
		if n == nil {
			return c.unableToAdmit(wait)
		}
		if wait := c.gatesOpen(); wait.Reason != "" {
			return wait
		}
		c.dequeue(n.Name)
		c.take(n, fmt.Sprintf("it fits under the limit of %d unavailable", c.Limit(c.State)))
	}
	if len(c.Operations) == 0 {
		c.Due(c.Now.Add(time.Nanosecond)) // the queue held only nodes that have gone
	}
	return c.waitForOperations()
}

// unableToAdmit has an upgrade plan again when nothing is in hand: the way on may be another step.
func (c *Core) unableToAdmit(wait events.RolloutWaiting) events.RolloutWaiting {
	if len(c.Operations) > 0 || c.Spec.Kind != events.KindUpgrade {
		return wait
	}
	route := c.nextRoute()
	if len(route.Steps) > 0 && route.Steps[0].Part == c.Current.Part && route.Steps[0].Version == c.Current.Version &&
		!slices.ContainsFunc(route.Steps[0].Nodes, func(node string) bool { return !c.Queued[node] }) {
		return wait
	}
	c.setQueue(nil)
	c.Due(c.Now.Add(time.Nanosecond))
	wait.Idle = false // the new plan may go on, and an idle wait tells whoever follows to stop
	return wait
}

func (c *Core) crowded() bool {
	return slices.ContainsFunc(c.Operations, func(v *operation) bool { return v.Drains })
}

// mayAdmit checks what holds for every node alike.
func (c *Core) mayAdmit() events.RolloutWaiting {
	// Twice the limit bounds the harm, should the pods that are starting never become Ready.
	if limit := c.Limit(c.State); len(c.Operations) >= min(2*limit, MaxInProgress) || count(c.Operations, func(v *operation) bool { return !v.Aside }) >= limit {
		return c.waitForOperations()
	}
	for _, id := range slices.Sorted(maps.Keys(c.State.Peers)) {
		// A release takes nothing out of service, and may be what the other rollout needs.
		if id != c.Rollout && c.State.Peers[id].Moving && c.Spec.Kind != events.KindRelease {
			return waitFor("AnotherRollout", "rollout %s has a node on the move", id)
		}
	}
	if c.Waiting(c.Schedule.HoldOff) {
		return waitFor("SkewViolation", "the skew service says no: %s", c.Schedule.Denial)
	}
	// The control plane goes alone, one node at a time, and so do canaries.
	if len(c.Operations) > 0 && (c.isControlPlane(c.Queue[0]) || c.inCanary() || c.isControlPlane(c.Operations[0].Node)) {
		return c.waitForOperations()
	}
	return c.windowOpen()
}

func (c *Core) isControlPlane(node string) bool { return skew.IsControlPlane(c.State, node) }

// choose returns the best node that may start: the first that need not queue behind
// the nodes in hand for a budget, or else the first at all. With none, it returns the first one's reason.
// The trial, if there is one, keeps the drain of the node that is returned.
func (c *Core) choose(t *trial) (*cluster.Node, events.RolloutWaiting) {
	var wait events.RolloutWaiting
	passes := func(why events.RolloutWaiting) bool {
		wait = cmp.Or(wait, why)
		return why.Reason == ""
	}
	var contending []*cluster.Node
	down, weighed := c.ledger(nil), 0
	for name := range c.candidates(down) {
		n := c.State.Nodes[name]
		if n == nil {
			c.dropDeleted(name)
			return c.choose(t)
		}
		if reason := c.needless(n); reason != "" {
			c.passOver(name, events.Succeeded, reason)
			return c.choose(t)
		}
		switch why := c.objectTo(n, down); {
		case !passes(why) && (why.Reason == "PoolPaused" || why.Reason == "PoolLimit" || why.Reason == "AgentSilent"):
			continue
		case why.Reason != "":
		case t != nil && t.contends(name):
			contending = append(contending, n)
		case t == nil || passes(t.admit(name)):
			return n, events.RolloutWaiting{}
		}
		if weighed++; weighed == lookahead {
			break
		}
	}
	for _, n := range contending {
		if passes(t.admit(n.Name)) {
			return n, events.RolloutWaiting{}
		}
	}
	return nil, wait
}

// candidates yields the queued nodes that might start next. One that is already
// out of service costs the ledger nothing, so it is never stuck behind the others.
func (c *Core) candidates(down []string) iter.Seq[string] {
	full := c.Current.Part != events.PartControlPlane && c.Spec.Kind != events.KindRelease && len(down) >= c.Limit(c.State)
	return func(yield func(string) bool) {
		for _, name := range down {
			if c.Queued[name] && !yield(name) {
				return
			}
		}
		for _, name := range c.Queue {
			alike := c.State.Nodes[name] == nil || c.isControlPlane(name) == c.isControlPlane(c.Queue[0])
			if !alike || !yield(name) || full {
				return
			}
		}
	}
}

// ledger lists the nodes that count against the limits: those in hand, and those down or
// cordoned for any other reason. A plain drain, which leaves its cordons, counts only its own in progress.
func (c *Core) ledger(counts func(int, *operation) bool) []string {
	var down []string
	if c.Spec.Kind != events.KindDrain {
		down = c.State.Unavailable()
	}
	for at, v := range c.Operations {
		if !v.Aside && (counts == nil || counts(at, v)) {
			down = append(down, v.Node)
		}
	}
	slices.Sort(down)
	return slices.Compact(down)
}

// objectTo says why one node may not start now.
func (c *Core) objectTo(n *cluster.Node, down []string) events.RolloutWaiting {
	if pool := c.PausedPool(c.State, n); pool != "" {
		return poolPaused(pool)
	}
	if c.holder(n) != "" {
		return waitFor("AnotherRollout", "another rollout has %s in hand", n.Name)
	}
	// Without its driver there is also no telling whether the step has to drain the node.
	if c.State.DriverOf(n.Name) == nil && len(c.needs(c.State, c.Current.Part, n.Name)) > 0 {
		return waitFor("AgentSilent", "%s", silentAgents(n.Name))
	}
	if c.Spec.Kind == events.KindRelease {
		return events.RolloutWaiting{}
	}
	drains := c.drains(c.State, c.Current.Part, n.Name)
	switch {
	case drains && c.State.Listings[n.Name] == nil:
		return waitFor("NodeUnreported", "nothing has reported the pods on %s: check that the skew service is running", n.Name)
	case len(c.Operations) > 0 && (c.isControlPlane(n.Name) || (drains && c.Spec.Pacing.OneZone && c.zoneOf(c.Operations[0].Node) != c.zoneOf(n.Name))):
		return c.waitForOperations()
	}
	if wait := c.risk(n, drains, down); wait.Reason != "" {
		return wait
	}
	if c.Current.Part != "" {
		if verdict := skew.Judge(c.State, skew.PolicyFor(c.State, c.Spec.Policy), n.Name, c.Current.Part, version.Read(c.Current.Version)); !verdict.Allowed {
			return waitFor("SkewViolation", "%s", n.Name+" may not move yet: "+verdict.Reason)
		}
	}
	return events.RolloutWaiting{}
}

// risk says why the cluster cannot spare a node, beside those that are down.
func (c *Core) risk(n *cluster.Node, drains bool, down []string) (wait events.RolloutWaiting) {
	if drains {
		wait = c.overLimit(n, down)
	}
	// A plain drain leaves etcd's static pod running.
	if wait.Reason != "" || !c.isControlPlane(n.Name) || c.Spec.Kind == events.KindDrain {
		return wait
	}
	_, unhealthy := skew.EtcdMembers(c.State, skew.ControlPlane(c.State))
	if unhealthy = slices.DeleteFunc(unhealthy, func(node string) bool { return node == n.Name }); len(unhealthy) > 0 {
		return waitFor("QuorumAtRisk", "the etcd member on %s is not healthy, so no other control-plane node may go down", unhealthy...)
	}
	return wait
}

// secondThoughts says why a node that was admitted, and is not yet marked, can no longer be spared.
// A verdict or an API server can take minutes, in which another node may go down.
func (c *Core) secondThoughts(v *operation, n *cluster.Node) string {
	switch mark := n.Managed.Owner; {
	case mark.Rollout == c.Rollout || v.Begun || c.Holds.InFlight[n.Name]:
		return ""
	case mark.Work || c.isPeer(mark.Rollout): // the watch had yet to show that when the node was admitted
		return "rollout " + mark.Rollout + " has marked it"
	case c.Spec.Kind == events.KindRelease:
		return ""
	}
	ahead := slices.Index(c.Operations, v)
	return c.risk(n, v.Drains, c.ledger(func(at int, other *operation) bool {
		return (at < ahead || (at > ahead && other.Marked)) && (other.Phase != recovering || !c.mayOverlap())
	})).Message
}

func (c *Core) overLimit(n *cluster.Node, down []string) events.RolloutWaiting {
	if slices.Contains(down, n.Name) {
		return events.RolloutWaiting{}
	}
	if len(down) >= c.Limit(c.State) {
		others := slices.DeleteFunc(slices.Clone(down), func(node string) bool { return c.operationOf(node) != nil })
		if len(others) == 0 {
			return c.waitForOperations()
		}
		return c.unavailable(others)
	}
	for _, pool := range c.limits {
		in := pool.holds(c.State)
		deleted := count(c.Operations, func(v *operation) bool { return v.Deleted && pool.selector.Matches(labels.Set(v.Labels)) })
		if in(n.Name) && count(down, in)+deleted >= c.poolLimit(pool, in) {
			return waitFor("PoolLimit", "the nodes with %s are at their limit", pool.selector.String())
		}
	}
	return events.RolloutWaiting{}
}

func (c *Core) poolLimit(pool poolLimit, in func(string) bool) int {
	if !pool.limit.percent {
		return pool.limit.n
	}
	if c.Schedule.PoolSizes == nil {
		c.Schedule.PoolSizes = map[string]int{}
	}
	size, known := c.Schedule.PoolSizes[pool.selector.String()]
	if !known {
		size = count(c.State.NodeNames(), in)
		c.Schedule.PoolSizes[pool.selector.String()] = size
	}
	return pool.limit.of(size)
}

func count[T any](all []T, counts func(T) bool) (n int) {
	for _, one := range all {
		if counts(one) {
			n++
		}
	}
	return n
}

// passOver lets a node that is not in progress go without its step.
func (c *Core) passOver(node string, outcome events.Outcome, reason string) {
	c.dequeue(node)
	c.Holds.Again = append(c.Holds.Again, node)
	c.Emit(node, &events.NodeChanged{Phase: skipped, Reason: reason, Outcome: outcome})
}

// dequeue shifts the few nodes ahead of the given one, and not the many behind it.
func (c *Core) dequeue(node string) {
	if at := slices.Index(c.Queue, node); at >= 0 {
		copy(c.Queue[1:], c.Queue[:at])
		c.Queue = c.Queue[1:]
	}
	delete(c.Queued, node)
}

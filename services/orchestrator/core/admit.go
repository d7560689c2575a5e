package core

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// MaxInProgress is the most nodes that a rollout works on at a time, whatever maxUnavailable allows.
const MaxInProgress = 256

// lookahead is how many queued nodes are considered for each admission.
const lookahead = 8

// admit starts queued nodes for as long as that is safe, and returns why it stopped. A node is admitted when it passes
// checkRollout, checkNode, the capacity check of capacity.go, and the gates. recheckAdmission looks again just before the cordon.
// Each check returns the reason to wait, which is empty if it passes. An operation is a node in progress.
func (c *Core) admit() events.RolloutWaiting {
	var check *capacityCheck
	for len(c.Queue) > 0 {
		if wait := c.checkRollout(); wait.Reason != "" {
			return wait
		}
		if check == nil && c.drainsNow(c.Queue[0]) && slices.ContainsFunc(c.Operations, func(op *operation) bool { return op.Drains }) {
			check = c.newCapacityCheck()
			defer check.close()
		}
		n, wait := c.chooseNode(check)
		if len(c.Queue) == 0 {
			break
		}
		if n == nil {
			if len(c.Operations) == 0 && c.kind.planner.outdated(c) {
				c.setQueue(nil)
				c.decideAgain()
				wait.Idle = false // the new plan may go on
			}
			return wait
		}
		if wait := c.checkGates(); wait.Reason != "" {
			return wait
		}
		c.dequeue(n.Name)
		c.startOperation(n, fmt.Sprintf("it fits under the limit of %d unavailable", c.Limit(c.State)))
	}
	if len(c.Operations) == 0 {
		c.decideAgain() // every queued node was deleted, or needed no work
	}
	return c.waitForOperations()
}

// checkRollout says why no node at all may start now.
func (c *Core) checkRollout() events.RolloutWaiting {
	limit, counted := c.Limit(c.State), count(c.Operations, func(op *operation) bool { return !op.Recovery.Overlaps })
	// An uncordoned node that only waits for its evicted pods to start is not counted: it overlaps the next.
	// Twice the limit bounds the harm if those pods never become Ready.
	if counted >= limit || len(c.Operations) >= min(2*limit, MaxInProgress) {
		return c.waitForOperations()
	}
	if p := find(c.peers(), func(p *cluster.Peer) bool { return p.Moving }); p != nil && c.kind.drains {
		return waitFor("AnotherRollout", "rollout %s has a node in progress", p.ID)
	}
	if c.Waiting(c.Pacing.DeniedUntil) {
		return waitFor("SkewViolation", "%s", c.Pacing.Denial)
	}
	// A control-plane node goes alone, and so does a canary.
	if len(c.Operations) > 0 && (c.isControlPlane(c.Queue[0]) || c.inCanary() || c.isControlPlane(c.Operations[0].Node)) {
		return c.waitForOperations()
	}
	if wait := c.checkWindow(); wait.Reason != "" {
		return wait
	}
	return c.checkKubeProxy()
}

// chooseNode returns the first node that may start, and prefers one that shares no exhausted PDB with the nodes in progress.
// With none, it returns why the first must wait. The chosen node is added to the capacity check, if there is one.
func (c *Core) chooseNode(check *capacityCheck) (*cluster.Node, events.RolloutWaiting) {
	var first events.RolloutWaiting
	passes := func(wait events.RolloutWaiting) bool {
		first = cmp.Or(first, wait)
		return wait.Reason == ""
	}
	var contending []*cluster.Node
	unavailable, considered := c.unavailableNodes(c.Operations), 0
	for name := range c.candidates(unavailable) {
		n := c.State.Nodes[name]
		if n == nil {
			c.dropDeleted(name)
			return c.chooseNode(check)
		}
		if reason := c.needsNoWork(n); reason != "" {
			c.skipIdle(name, events.NodeChanged{Outcome: events.Succeeded, Reason: reason})
			return c.chooseNode(check)
		}
		switch wait := c.checkNode(n, unavailable); {
		// These can hold back a whole pool, so they do not use up the lookahead.
		case !passes(wait) && (wait.Reason == "PoolPaused" || wait.Reason == "PoolLimit" || wait.Reason == "AgentSilent"):
			continue
		case wait.Reason != "":
		case check != nil && check.contends(name):
			contending = append(contending, n)
		case check == nil || passes(check.add(name)):
			return n, events.RolloutWaiting{}
		}
		if considered++; considered == lookahead {
			break
		}
	}
	if n := find(contending, func(n *cluster.Node) bool { return passes(check.add(n.Name)) }); n != nil {
		return n, events.RolloutWaiting{}
	}
	return nil, first
}

// candidates yields the queued nodes that might start next. Those that are unavailable already come first: they add nothing to the count.
func (c *Core) candidates(unavailable []string) iter.Seq[string] {
	atLimit := c.Current.Part != events.PartControlPlane && c.kind.drains && len(unavailable) >= c.Limit(c.State)
	return func(yield func(string) bool) {
		for _, name := range unavailable {
			if c.Queued[name] && !yield(name) {
				return
			}
		}
		for _, name := range c.Queue {
			sameRole := c.State.Nodes[name] == nil || c.isControlPlane(name) == c.isControlPlane(c.Queue[0])
			if !sameRole || !yield(name) || atLimit {
				return
			}
		}
	}
}

// unavailableNodes lists the nodes that count toward the limits: those of the given operations, and any that is not Ready or cordoned.
func (c *Core) unavailableNodes(operations []*operation) (nodes []string) {
	if c.kind.uncordons {
		nodes = c.State.Unavailable()
	}
	for _, op := range operations {
		if !op.Recovery.Overlaps {
			nodes = append(nodes, op.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// needsNoWork says why a node no longer needs its step, or returns "". The step may have been planned long ago, or from a stale cache.
func (c *Core) needsNoWork(n *cluster.Node) string {
	switch r, target := c.State.ReportOf(n.Name), version.Read(c.Current.Version); {
	case r == nil || n.Managed.Owner.Work:
	case c.Spec.IfRebootPending && !c.simulated() && r.Reporter == events.ReporterAgent && !r.RebootPending:
		return "no reboot is pending any more"
	case c.Current.Part == events.PartKubelet && version.Read(n.Kubelet).Reached(target) && version.Read(r.Version).Reached(target):
		return "it already runs " + c.Current.Version
	}
	return ""
}

// checkNode says why one node may not start now.
func (c *Core) checkNode(n *cluster.Node, unavailable []string) (none events.RolloutWaiting) {
	drains := c.drainsNow(n.Name)
	otherZone := drains && c.Spec.Pacing.OneZone && len(c.Operations) > 0 && c.zoneOf(c.Operations[0].Node) != c.zoneOf(n.Name)
	switch pool := c.PausedPool(c.State, n); {
	case pool != "":
		return waitForPool(pool)
	case c.otherOwner(n) != "":
		return waitFor("AnotherRollout", "another rollout is working on %s", n.Name)
	case c.State.DriverOf(n.Name) == nil && len(c.agentTasks(c.State, c.Current.Part, n.Name)) > 0:
		return waitFor("AgentSilent", "%s", silentAgents(n.Name))
	case !c.kind.drains:
		return none
	case drains && c.State.Listings[n.Name] == nil:
		return waitFor("NodeUnreported", "nothing has reported the pods on %s: check that the skew service is running", n.Name)
	case otherZone || (len(c.Operations) > 0 && c.isControlPlane(n.Name)):
		return c.waitForOperations()
	}
	if wait := c.checkAvailability(n, drains, unavailable); wait.Reason != "" || c.Current.Part == "" {
		return wait
	}
	verdict := skew.Judge(c.State, skew.PolicyFor(c.State, c.Spec.Policy), n.Name, c.Current.Part, version.Read(c.Current.Version))
	if !verdict.Allowed {
		return waitFor("SkewViolation", "%s may not be upgraded yet: %s", n.Name, verdict.Reason)
	}
	return none
}

// checkAvailability says why the cluster cannot do without a node, beside those that are unavailable.
func (c *Core) checkAvailability(n *cluster.Node, drains bool, unavailable []string) (wait events.RolloutWaiting) {
	if drains && !slices.Contains(unavailable, n.Name) {
		wait = c.checkLimits(n, unavailable)
	}
	// A drain alone leaves etcd's static pod running.
	if wait.Reason != "" || !c.isControlPlane(n.Name) || !c.kind.works {
		return wait
	}
	_, unhealthy := skew.EtcdMembers(c.State, skew.ControlPlane(c.State))
	if unhealthy = filter(unhealthy, func(node string) bool { return node != n.Name }); len(unhealthy) > 0 {
		const message = "the etcd member on %s is not healthy, so no other control-plane node may go down"
		wait = waitFor("QuorumAtRisk", message, prose.List(unhealthy))
	}
	return wait
}

// checkLimits applies maxUnavailable, for the cluster and for each pool that the node is in.
func (c *Core) checkLimits(n *cluster.Node, unavailable []string) (none events.RolloutWaiting) {
	if len(unavailable) >= c.Limit(c.State) {
		if others := filter(unavailable, func(node string) bool { return c.operationOf(node) == nil }); len(others) > 0 {
			return c.waitForUnavailable(others)
		}
		return c.waitForOperations()
	}
	for _, pool := range c.limits {
		in := pool.contains(c.State)
		deleted := count(c.Operations, func(op *operation) bool {
			return op.Object == nodeDeleted && pool.selector.Matches(labels.Set(op.Labels))
		})
		if in(n.Name) && count(unavailable, in)+deleted >= c.limitOf(pool) {
			return waitFor("PoolLimit", "the nodes with %s are at their limit", pool.selector)
		}
	}
	return none
}

func (c *Core) limitOf(pool poolLimit) int {
	key := pool.selector.String()
	if _, known := c.Pacing.PoolSizes[key]; !known && pool.limit.percent {
		c.Pacing.PoolSizes[key] = count(c.State.NodeNames(), pool.contains(c.State))
	}
	return pool.limit.of(c.Pacing.PoolSizes[key])
}

// recheckAdmission says why an admitted node that is not annotated yet must be queued again, or returns "".
// The skew service or the API server can take minutes to answer, and another node may go down meanwhile.
func (c *Core) recheckAdmission(op *operation, n *cluster.Node) string {
	switch owner := n.Managed.Owner; {
	case owner.Rollout == c.Rollout || op.Work.begun() || c.Patches.InFlight[n.Name]:
		return ""
	case owner.Work || c.isPeer(owner.Rollout): // the cache did not show that at admission
		return "rollout " + owner.Rollout + " has annotated it"
	case !c.kind.drains:
		return ""
	}
	// Nodes that were admitted later count only once they are annotated.
	at := slices.Index(c.Operations, op)
	later := filter(c.Operations[at+1:], func(other *operation) bool { return other.Object == nodeOwned })
	overlaps := func(other *operation) bool { return other.Phase == recovering && c.mayOverlap() }
	others := slices.DeleteFunc(slices.Concat(c.Operations[:at], later), overlaps)
	return c.checkAvailability(n, op.Drains, c.unavailableNodes(others)).Message
}

func count[T any](all []T, matches func(T) bool) (n int) {
	for _, one := range all {
		if matches(one) {
			n++
		}
	}
	return n
}

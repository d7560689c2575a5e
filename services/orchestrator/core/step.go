package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// progress is what a rollout remembers from one step to the next.
type progress struct {
	// OnlyStep is the step of a [oneStep] rollout, until it is opened.
	OnlyStep *events.Step
	// PausedAtStart are the pools that the user meant to leave out. A pool that is paused later is waited for.
	PausedAtStart []string
	// Disrupted says that some node has been admitted.
	Disrupted bool
	// Drained holds the UIDs of the nodes that a plain drain has finished. Unverified are the nodes handed over with work begun.
	Drained    map[string]string
	Unverified []string

	// Hop is the latest control-plane version that an upgrade has begun, and ConfirmedHop the latest that it has paused before.
	Hop, ConfirmedHop string
	// Confirmed holds, by node, the work of an upgrade that the user has been shown.
	Confirmed map[string][]string
	// Deadline bounds an upgrade's last wait, for the cluster to show the target.
	Deadline time.Time
}

// oneStep is the planner that takes each selected node once.
type oneStep struct{}

func (oneStep) forecast(_ *ParsedSpec, _ *cluster.State, selected []string) skew.Route {
	return skew.Route{Steps: []events.Step{{Nodes: selected}}}
}

func (oneStep) begin(c *Core, route skew.Route)      { c.Progress.OnlyStep = &route.Steps[0] }
func (oneStep) outdated(*Core) bool                  { return false }
func (oneStep) needsLater(*Core, *cluster.Node) bool { return false }

func (oneStep) nextStep(c *Core) (none events.RolloutWaiting) {
	if step := c.Progress.OnlyStep; step != nil {
		c.openStep(*step)
	}
	for _, node := range slices.Clone(c.Queue) {
		if n := c.State.Nodes[node]; n != nil && slices.Contains(c.Progress.PausedAtStart, c.PausedPool(c.State, n)) {
			c.giveUp(node, "pool "+c.PausedPool(c.State, n)+" is paused")
		}
	}
	if len(c.Queue) == 0 {
		c.conclude(nil)
	}
	return none
}

func (oneStep) adopt(c *Core, recorded events.Payload) {
	if _, is := recorded.(*events.StepStarted); is && c.Progress.OnlyStep != nil {
		c.openStep(*c.Progress.OnlyStep)
	}
}

func (c *Core) isCurrent(step events.Step) bool {
	return c.Current != nil && c.Current.Part == step.Part && c.Current.Version == step.Version
}

// openStep queues a step's nodes: the control plane's first, and then the workers, zone by zone under oneZone.
func (c *Core) openStep(step events.Step) {
	if !c.isCurrent(step) {
		c.Pacing.Canaries = 0
		c.Emit("", &events.StepStarted{Step: truncated(step)})
	}
	c.Current, c.Progress.OnlyStep = &step, nil
	workers := filter(step.Nodes, func(node string) bool { return !c.isControlPlane(node) })
	if c.Spec.Pacing.OneZone {
		slices.SortStableFunc(workers, func(a, b string) int { return cmp.Compare(c.zoneOf(a), c.zoneOf(b)) })
	}
	c.setQueue(append(filter(step.Nodes, c.isControlPlane), workers...))
}

// truncated returns a step with as many of its nodes as an event may list.
func truncated(step events.Step) events.Step {
	step.Nodes, step.MoreNodes = decision.Listed(step.Nodes)
	return step
}

func (c *Core) isControlPlane(node string) bool { return skew.IsControlPlane(c.State, node) }

func (c *Core) zoneOf(node string) string {
	if n := c.State.Nodes[node]; n != nil {
		return n.Labels[corev1.LabelTopologyZone]
	}
	return ""
}

func (c *Core) setQueue(nodes []string) {
	c.Queue, c.Queued = nodes, setOf(nodes)
	c.resyncIdleNodes()
}

// dequeue shifts the few nodes ahead of the given one, and not the many behind it.
func (c *Core) dequeue(node string) {
	if at := slices.Index(c.Queue, node); at >= 0 {
		copy(c.Queue[1:], c.Queue[:at])
		c.Queue = c.Queue[1:]
	}
	delete(c.Queued, node)
}

// requeue puts a node at the back of the queue. A control-plane node stays ahead of the workers, unless its drain has timed out.
func (c *Core) requeue(node string) {
	at := len(c.Queue)
	if c.isControlPlane(node) && !c.Deferred[node] {
		if worker := slices.IndexFunc(c.Queue, func(other string) bool { return !c.isControlPlane(other) }); worker >= 0 {
			at = worker
		}
	}
	c.Queue, c.Queued[node] = slices.Insert(c.Queue, at, node), true
	c.resyncIdleNode(node)
}

// skipIdle skips a node that is not in progress.
func (c *Core) skipIdle(node string, why events.NodeChanged) {
	c.dequeue(node)
	c.resyncIdleNode(node)
	why.Phase = skipped
	c.Emit(node, &why)
}

// giveUp skips a node that is not in progress, for good, which makes the rollout's result partial.
func (c *Core) giveUp(node, reason string) {
	delete(c.Progress.Drained, node)
	c.GivenUp[node] = events.Partial
	c.skipIdle(node, events.NodeChanged{Outcome: events.Partial, Reason: reason})
}

// conclude ends a rollout that has done all that it could, with the worst outcome among its nodes.
func (c *Core) conclude(leftBehind []skew.Instance) {
	by, atOldVersion := map[events.Outcome][]string{}, true
	for _, node := range slices.Sorted(maps.Keys(c.GivenUp)) {
		outcome := c.published(c.GivenUp[node])
		by[outcome], atOldVersion = append(by[outcome], node), atOldVersion && c.GivenUp[node] == rolledBack
	}
	switch {
	case len(by[events.Failed]) > 0:
		c.end(events.Failed, "the work failed on "+prose.List(by[events.Failed]))
	case len(by[events.TimedOut]) > 0:
		c.end(events.TimedOut, "the drain timed out on "+prose.List(by[events.TimedOut]))
	case len(leftBehind) > 0:
		c.end(events.Partial, "left behind: "+skew.Describe(leftBehind))
		selected := func(i skew.Instance) bool { return c.Selects(c.State.Nodes[i.Node]) }
		c.Ending.OnlyUnselected = len(c.GivenUp) == 0 && !slices.ContainsFunc(leftBehind, selected)
	case len(by[events.Partial]) == 0:
		c.end(events.Succeeded, c.kind.succeeded(c.ParsedSpec))
	case atOldVersion:
		c.end(events.Partial, prose.List(by[events.Partial])+" is back in service, and still has to be upgraded")
	default:
		c.end(events.Partial, "skipped: "+prose.List(by[events.Partial]))
	}
}

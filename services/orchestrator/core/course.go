package core

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// course is how far the rollout has come from step to step.
type course struct {
	// Only is the one step of a rollout that is no upgrade, until it is taken.
	Only *events.Step
	// Hop is the latest control-plane version begun, and Cleared the one that the operator has been asked about.
	Hop, Cleared string
	// PausedAtStart are the pools that the operator meant to leave behind. One paused since is waited for.
	PausedAtStart []string
	Disrupted     bool
	// RolledBack is set when a release has found its node at the version from before an upgrade.
	RolledBack bool
	// Confirmed holds, by node, the work of an upgrade that the user has been shown.
	Confirmed map[string][]string
	// Drained holds the UIDs of the nodes that a plain drain is done with, and Unverified the nodes handed over with work begun.
	Drained    map[string]string
	Unverified []string
	// Deadline bounds the last wait, for the cluster to show the target.
	Deadline time.Time
}

func (c *Core) pausedPools() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.State.Pools)), func(name string) bool { return !c.State.Pools[name].Paused })
}

func (c *Core) movable(n *cluster.Node) bool {
	return c.Left[n.Name] == "" && c.PausedPool(c.State, n) == ""
}

// nextStep plans afresh from the cluster as it now is, so that a node that has
// joined, or a pool that was resumed, is taken in. It reports whether no step could be opened.
func (c *Core) nextStep() (wait events.RolloutWaiting, stopped bool) {
	if c.Spec.Kind != events.KindUpgrade {
		if step := c.Course.Only; step != nil {
			c.Course.Only = nil
			c.open(*step)
			c.leaveOutPaused()
			return wait, false
		}
		c.conclude(nil)
		return wait, false
	}
	route := c.nextRoute()
	if len(route.Steps) == 0 {
		return c.lastWait(route)
	}
	c.Course.Deadline = time.Time{}
	if err := c.Runnable(c.State, Outline{Route: skew.Route{Steps: route.Steps[:1]}}); err != nil && c.Capacity == nil {
		wait = events.RolloutWaiting{Reason: "NotRunnable", Message: err.Error()}
		if silent := (agentless{}); errors.As(err, &silent) {
			wait.Message = silentAgents(silent...)
		}
		return wait, true
	}
	if c.askAbout(route.Steps) {
		return wait, false
	}
	step := route.Steps[0]
	if step.Part == events.PartControlPlane && c.Course.Hop != step.Version {
		if c.asksBefore(step) {
			c.Course.Cleared = step.Version
			c.setPause(fmt.Sprintf("the control plane is at %s; go on to %s with refit resume", c.Course.Hop, step.Version), "")
			return wait, false
		}
		c.Course.Hop = step.Version
	}
	c.planStaging(route.Steps)
	c.open(step)
	return wait, false
}

// asksBefore reports whether the user has yet to be asked before a step of the control plane.
func (c *Core) asksBefore(hop events.Step) bool {
	return c.Course.Hop != "" && c.Course.Hop != hop.Version && c.Course.Cleared != hop.Version && !c.Spec.Continuous
}

// leaveOutPaused has a maintenance go without the nodes whose pools were paused before it began, as an upgrade does.
func (c *Core) leaveOutPaused() {
	for _, node := range slices.Clone(c.Queue) {
		if n := c.State.Nodes[node]; n != nil && slices.Contains(c.Course.PausedAtStart, c.PausedPool(c.State, n)) {
			c.Left[node] = events.Partial
			c.passOver(node, events.Partial, "pool "+c.PausedPool(c.State, n)+" is paused")
		}
	}
	if len(c.Queue) == 0 {
		c.conclude(nil)
	}
}

// open queues a step's nodes: the control plane's first, then zone by zone if that is asked for.
func (c *Core) open(step events.Step) {
	if c.Current == nil || c.Current.Part != step.Part || c.Current.Version != step.Version {
		c.Schedule.Canaries = 0
		c.Emit("", &events.StepStarted{Step: listed(step)})
	}
	c.Current = &step
	var controlPlane, workers []string
	for _, node := range step.Nodes {
		if skew.IsControlPlane(c.State, node) {
			controlPlane = append(controlPlane, node)
		} else {
			workers = append(workers, node)
		}
	}
	if c.Spec.Pacing.OneZone {
		slices.SortStableFunc(workers, func(a, b string) int { return cmp.Compare(c.zoneOf(a), c.zoneOf(b)) })
	}
	c.setQueue(append(controlPlane, workers...))
}

func (c *Core) setQueue(nodes []string) {
	c.Queue, c.Queued = nodes, setOf(nodes)
	c.Holds.Sweep = c.State.NodeNames()
}

func (c *Core) zoneOf(node string) string {
	if n := c.State.Nodes[node]; n != nil {
		return n.Labels[corev1.LabelTopologyZone]
	}
	return ""
}

// lastWait is what is left when no step is: a blocker, a paused pool, or the wait until the cluster shows the target.
func (c *Core) lastWait(route skew.Route) (wait events.RolloutWaiting, stopped bool) {
	if len(route.Blockers) > 0 {
		f := route.Blockers[0]
		return events.RolloutWaiting{Reason: f.Reason, Message: c.blockedBy(route.Blockers), Idle: f.Reason != "VersionUnknown"}, true
	}
	var own, others []skew.Instance
	for _, i := range skew.Survey(c.State).Lagging(c.target) {
		n := c.State.Nodes[i.Node]
		if n == nil || (c.Selects(n) && c.movable(n)) {
			own = append(own, i)
			continue
		}
		others = append(others, i)
		if pool := PausedPool(c.State, n); pool != "" && c.Selects(n) && !slices.Contains(c.Course.PausedAtStart, pool) {
			return poolPaused(pool), true
		}
	}
	pending := skew.Describe(own)
	if len(own)+len(others) == 0 && !version.Read(c.State.Status.Current).Reached(c.target.Release()) && c.State.Status.Desired != "" && c.State.Status.History[0].State != "Completed" {
		pending = "the skew service's account"
	}
	if c.Course.Deadline.IsZero() {
		c.Course.Deadline = c.after(c.Spec.VerifyTimeout)
	}
	switch {
	case pending == "":
		c.forgiveReleased(others)
		c.conclude(others)
	case c.Due(c.Course.Deadline):
		c.end(events.Failed, fmt.Sprintf("after %s this is still short of %s: %s", time.Duration(c.Spec.VerifyTimeout), c.target, pending))
	default:
		return events.RolloutWaiting{Reason: "Verifying", Message: fmt.Sprintf("still short of %s: %s", c.target, pending), Deadline: c.Course.Deadline}, true
	}
	return wait, false
}

// forgiveReleased drops the failures of nodes that the user has since taken to the target, and released.
func (c *Core) forgiveReleased(behind []skew.Instance) {
	for _, node := range c.Course.Unverified {
		lags := slices.ContainsFunc(behind, func(i skew.Instance) bool { return i.Node == node })
		// A release runs none of this rollout's hooks.
		if n := c.State.Nodes[node]; n != nil && !n.Managed.Owned() && !n.Unavailable() && !lags && len(c.Spec.AfterReturn) == 0 {
			delete(c.Left, node)
		}
	}
}

// conclude ends a rollout that has done all that it could, with the worst outcome among its nodes.
func (c *Core) conclude(behind []skew.Instance) {
	by := map[events.Outcome][]string{}
	for _, node := range slices.Sorted(maps.Keys(c.Left)) {
		by[c.Left[node]] = append(by[c.Left[node]], node)
	}
	switch {
	case len(by[events.Failed]) > 0:
		c.end(events.Failed, "the work failed on "+skew.List(by[events.Failed]))
	case len(by[events.TimedOut]) > 0:
		c.end(events.TimedOut, "the drain timed out on "+skew.List(by[events.TimedOut]))
	case len(behind) > 0:
		c.end(events.Partial, "left behind: "+skew.Describe(behind))
		c.Ending.OnlyUnselected = len(c.Left) == 0 && !slices.ContainsFunc(behind, func(i skew.Instance) bool { return c.Selects(c.State.Nodes[i.Node]) })
	case len(by[events.Partial]) > 0 && c.Course.RolledBack:
		c.end(events.Partial, skew.List(by[events.Partial])+" is back in service, and still has to be upgraded")
	case len(by[events.Partial]) > 0:
		c.end(events.Partial, "skipped: "+skew.List(by[events.Partial]))
	case c.Spec.Kind == events.KindUpgrade:
		c.end(events.Succeeded, "every component of every node runs what "+c.Spec.Target+" expects")
	case c.Spec.Kind == events.KindDrain:
		c.end(events.Succeeded, "the nodes are drained, and stay cordoned")
	default:
		c.end(events.Succeeded, "the nodes are verified")
	}
}

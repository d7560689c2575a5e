package core

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// upgradeKind takes the control plane through each minor, and the kubelets after it as the skew policy requires.
var upgradeKind = kind{
	drains: true, works: true, uncordons: true,
	planner: upgradePlanner{}, replans: true, exclusive: true,
	validate:         (*ParsedSpec).checkUpgrade,
	openShiftRefusal: "this is an OpenShift cluster, whose own operators upgrade its nodes: use oc adm upgrade",
	succeeded: func(ps *ParsedSpec) string {
		return "every component of every node runs what " + ps.Spec.Target + " expects"
	},
	rolledBack: events.Failed,
}

func (ps *ParsedSpec) checkUpgrade() (err error) {
	if ps.Spec.Policy != nil {
		if err := skew.ValidatePolicy(*ps.Spec.Policy); err != nil {
			return fmt.Errorf("policy: %w", err)
		}
	}
	if ps.Spec.Target == "" {
		return errors.New("name the version to reach with --to")
	}
	if ps.target, err = kubernetesVersion(ps.Spec.Target); err != nil {
		return err
	}
	for _, text := range ps.Spec.Via {
		v, err := kubernetesVersion(text)
		twin := slices.IndexFunc(ps.via, func(other version.Version) bool { return other.Minor() == v.Minor() })
		switch {
		case err != nil:
			return err
		case !v.Exact():
			return fmt.Errorf("--via %s names no patch: write it like %s.3", v, v)
		case v.Minor() > ps.target.Minor() || ps.target.Older(v):
			return fmt.Errorf("--via %s is not on the way to %s: name an earlier version", v, ps.target)
		case ps.target.Exact() && v.Reached(ps.target):
			continue
		case twin >= 0 && !ps.via[twin].Reached(v):
			return fmt.Errorf("--via names both %s and %s: give one version per minor", ps.via[twin], v)
		}
		ps.via = append(ps.via, v)
	}
	return nil
}

func kubernetesVersion(text string) (version.Version, error) {
	v, err := version.Parse(text)
	if err == nil && !v.Kubernetes() {
		err = fmt.Errorf("%s is not a Kubernetes version: those begin with 1, like 1.34.3", v)
	}
	return v, err
}

// upgradePlanner plans again before each step, so that it takes in a node that has joined or a pool that was resumed.
type upgradePlanner struct{}

// Route returns the steps to an upgrade's target, without the nodes of paused pools.
func (ps *ParsedSpec) Route(s *cluster.State) skew.Route { return ps.routeWithout(s, nil) }

func (ps *ParsedSpec) routeWithout(s *cluster.State, givenUp map[string]events.Outcome) skew.Route {
	return skew.Plan(s, skew.Goal{
		Target: ps.target, Via: ps.via, Policy: skew.PolicyFor(s, ps.Spec.Policy),
		Movable: func(name string) bool {
			n := s.Nodes[name]
			return n != nil && ps.Selects(n) && givenUp[name] == "" && PausedPool(s, n) == ""
		},
	})
}

func (upgradePlanner) forecast(ps *ParsedSpec, s *cluster.State, _ []string) skew.Route {
	return ps.Route(s)
}

// begin pins every version on the route, so that later planning cannot choose another.
func (upgradePlanner) begin(c *Core, route skew.Route) {
	if c.confirm(c.Request.Spec.Planned); len(c.Request.Spec.Planned) == 0 {
		c.confirm(Planned(route.Steps))
	}
	c.target, c.Spec.Target, c.Spec.Via = route.Target, route.Target.String(), slices.Clone(c.Spec.Via)
	for _, text := range route.Via() {
		if v := version.Read(text); !slices.ContainsFunc(c.via, func(other version.Version) bool { return other.Minor() == v.Minor() }) {
			c.via, c.Spec.Via = append(c.via, v), append(c.Spec.Via, text)
		}
	}
}

func (upgradePlanner) nextStep(c *Core) (none events.RolloutWaiting) {
	route := c.nextRoute()
	if len(route.Steps) == 0 {
		return c.concludeUpgrade(route.Blockers)
	}
	c.Progress.Deadline = time.Time{}
	if err := c.Runnable(c.State, Outline{Route: skew.Route{Steps: route.Steps[:1]}}); err != nil && !c.simulated() {
		if silent, is := errors.AsType[noAgentError](err); is {
			return waitFor("NotRunnable", "%s", silentAgents(silent...))
		}
		return waitFor("NotRunnable", "%v", err)
	}
	switch step := route.Steps[0]; {
	case c.pauseForUnplanned(route.Steps):
	case c.pausesBefore(step):
		c.Progress.ConfirmedHop = step.Version
		c.pause(fmt.Sprintf("the control plane is at %s; go on to %s with refit resume", c.Progress.Hop, step.Version))
	default:
		c.openUpgradeStep(step, route)
	}
	return none
}

func (c *Core) openUpgradeStep(step events.Step, route skew.Route) {
	if step.Part == events.PartControlPlane {
		c.Progress.Hop = step.Version
	}
	c.planStaging(route.Steps)
	c.openStep(step)
}

// pausesBefore reports whether a step takes the control plane to a further minor, which the user has yet to confirm.
func (c *Core) pausesBefore(step events.Step) bool {
	p := c.Progress
	further := step.Part == events.PartControlPlane && p.Hop != "" && p.Hop != step.Version
	return further && p.ConfirmedHop != step.Version && !c.Spec.Continuous
}

func (upgradePlanner) outdated(c *Core) bool {
	steps, unqueued := c.nextRoute().Steps, func(node string) bool { return !c.Queued[node] }
	return len(steps) == 0 || !c.isCurrent(steps[0]) || slices.ContainsFunc(steps[0].Nodes, unqueued)
}

func (upgradePlanner) needsLater(c *Core, n *cluster.Node) bool {
	lagging := skew.NodesOf(skew.SurveyNodes(c.State, n.Name).Lagging(c.target))
	return c.Selects(n) && c.GivenUp[n.Name] == "" && slices.Contains(lagging, n.Name)
}

func (upgradePlanner) adopt(c *Core, recorded events.Payload) {
	route := c.nextRoute()
	if started, is := recorded.(*events.StepStarted); is {
		c.openUpgradeStep(started.Step, route)
	} else if len(route.Steps) > 0 && route.Steps[0].Part == events.PartControlPlane {
		c.Progress.ConfirmedHop = route.Steps[0].Version
	}
}

// concludeUpgrade runs when no step is left. It waits for a blocker, a paused pool or the cluster to show the target, and then ends.
func (c *Core) concludeUpgrade(blockers []events.Finding) (none events.RolloutWaiting) {
	if len(blockers) > 0 {
		reason := blockers[0].Reason
		return events.RolloutWaiting{Reason: reason, Message: c.blockedBy(blockers), Idle: reason != "VersionUnknown"}
	}
	var awaited, leftBehind []skew.Instance
	for _, i := range skew.Survey(c.State).Lagging(c.target) {
		switch n := c.State.Nodes[i.Node]; {
		case n == nil || (c.Selects(n) && c.GivenUp[n.Name] == "" && PausedPool(c.State, n) == ""):
			awaited = append(awaited, i)
		case c.Selects(n) && PausedPool(c.State, n) != "" && !slices.Contains(c.Progress.PausedAtStart, PausedPool(c.State, n)):
			return waitForPool(PausedPool(c.State, n))
		default:
			leftBehind = append(leftBehind, i)
		}
	}
	short, status := skew.Describe(awaited), c.State.Status
	reached := version.Read(status.Current).Reached(c.target.Release())
	if len(awaited)+len(leftBehind) == 0 && !reached && status.Desired != "" && status.History[0].State != "Completed" {
		short = "the skew service's status"
	}
	switch c.Progress.Deadline = cmp.Or(c.Progress.Deadline, c.after(c.Spec.VerifyTimeout)); {
	case short == "":
		c.forgetReleased(skew.NodesOf(leftBehind))
		c.conclude(leftBehind)
	case c.Due(c.Progress.Deadline):
		c.end(events.Failed, fmt.Sprintf("after %s this is still short of %s: %s", c.verifyTimeout(), c.target, short))
	default:
		message := fmt.Sprintf("still short of %s: %s", c.target, short)
		return events.RolloutWaiting{Reason: "Verifying", Message: message, Deadline: c.Progress.Deadline}
	}
	return none
}

// forgetReleased drops the failures of nodes that the user has since upgraded and released.
// A release runs none of this rollout's after-return hooks, so with those the failures stand.
func (c *Core) forgetReleased(lagging []string) {
	for _, node := range c.Progress.Unverified {
		n := c.State.Nodes[node]
		if n != nil && !n.Managed.Owned() && !n.Unavailable() && !slices.Contains(lagging, node) && len(c.Spec.AfterReturn) == 0 {
			delete(c.GivenUp, node)
		}
	}
}

// HeldBack returns the selected nodes that a paused pool keeps short of an upgrade's target.
func (ps *ParsedSpec) HeldBack(s *cluster.State) []string {
	return skew.NodesOf(filter(skew.Survey(s).Lagging(ps.target), func(i skew.Instance) bool {
		n := s.Nodes[i.Node]
		return n != nil && ps.Selects(n) && PausedPool(s, n) != ""
	}))
}

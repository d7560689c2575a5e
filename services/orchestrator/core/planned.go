package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// This file keeps a rollout to the work that its user was shown, and that is still needed.

// Planned returns the work of some steps in the form that a request carries, which names each node once.
func Planned(steps []events.Step) []events.Planned {
	byNode := map[string][]string{}
	for _, step := range steps {
		for _, node := range step.Nodes {
			byNode[node] = append(byNode[node], workOf(step))
		}
	}
	var groups []events.Planned
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		at := slices.IndexFunc(groups, func(g events.Planned) bool { return slices.Equal(g.Steps, byNode[node]) })
		if at < 0 {
			at, groups = len(groups), append(groups, events.Planned{Steps: byNode[node]})
		}
		groups[at].Nodes = append(groups[at].Nodes, node)
	}
	return groups
}

func workOf(step events.Step) string {
	return fmt.Sprintf("%s 1.%d", step.Part, version.Read(step.Version).Minor())
}

// confirm notes work that the user has been shown.
func (c *Core) confirm(work []events.Planned) {
	if c.Course.Confirmed == nil {
		c.Course.Confirmed = map[string][]string{}
	}
	for _, group := range work {
		for _, node := range group.Nodes {
			c.Course.Confirmed[node] = slices.Concat(c.Course.Confirmed[node], group.Steps)
		}
	}
}

// split returns a step's nodes whose work is confirmed, and the others. To resume a pool that the plan left out is to ask for its nodes.
func (c *Core) split(step events.Step) (confirmed, others []string) {
	work := workOf(step)
	for _, node := range step.Nodes {
		if c.Capacity != nil || slices.Contains(c.Course.Confirmed[node], work) || c.pausedAtStart(c.State.Nodes[node]) {
			confirmed = append(confirmed, node)
		} else {
			others = append(others, node)
		}
	}
	return confirmed, others
}

func (c *Core) pausedAtStart(n *cluster.Node) bool {
	return slices.ContainsFunc(c.Course.PausedAtStart, func(name string) bool {
		pool := c.State.Pools[name]
		if pool == nil {
			return false
		}
		selector, err := labels.Parse(pool.Selector)
		return err == nil && selector.Matches(labels.Set(n.Labels))
	})
}

// nextRoute plans from the cluster as it now is. The first step's confirmed nodes go before any question about its others.
func (c *Core) nextRoute() skew.Route {
	route := c.route(c.State, c.movable)
	if len(route.Steps) > 0 {
		if confirmed, _ := c.split(route.Steps[0]); len(confirmed) > 0 {
			route.Steps[0].Nodes = confirmed
		}
	}
	return route
}

// askAbout pauses before work that the user was not shown, and reports whether the first step is such. To resume is to confirm it.
func (c *Core) askAbout(steps []events.Step) bool {
	if _, others := c.split(steps[0]); len(others) == 0 {
		return false
	}
	var unplanned []events.Step
	var described []string
	for _, step := range steps {
		if _, step.Nodes = c.split(step); len(step.Nodes) > 0 {
			unplanned = append(unplanned, step)
			described = append(described, fmt.Sprintf("%s %s on %s", step.Part, step.Version, skew.List(step.Nodes)))
		}
	}
	c.confirm(Planned(unplanned))
	reason, next := "the cluster now needs work that the plan did not show: "+strings.Join(described, "; "), "do it"
	// One pause serves for this question and for that about the next minor.
	hop := slices.IndexFunc(steps, func(step events.Step) bool { return step.Part == events.PartControlPlane })
	if hop >= 0 && c.asksBefore(steps[hop]) {
		c.Course.Cleared = steps[hop].Version
		reason, next = fmt.Sprintf("the control plane is at %s, and %s", c.Course.Hop, reason), "do it and go on to "+steps[hop].Version
	}
	c.setPause(fmt.Sprintf("%s. To %s, run refit resume", reason, next), "")
	return true
}

// needless says why a node no longer needs its step, if it does not. The step may have been planned long ago, or from an old view.
func (c *Core) needless(n *cluster.Node) string {
	r, target := c.State.ReportOf(n.Name), version.Read(c.Current.Version)
	switch {
	case r == nil || n.Managed.Owner.Work:
	case c.Spec.IfRebootPending && c.Capacity == nil && r.Reporter == events.ReporterAgent && !r.RebootPending:
		return "no reboot is pending any more"
	case c.Current.Part == events.PartKubelet && version.Read(n.Kubelet).Reached(target) && version.Read(r.Version).Reached(target):
		return "it already runs " + c.Current.Version
	}
	return ""
}

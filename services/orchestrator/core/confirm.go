package core

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// An upgrade does only the work that its user was shown, and pauses before any other. To resume is to confirm it.

// Planned returns the work of some steps in the form that a request carries, which names each node once.
func Planned(steps []events.Step) (groups []events.Planned) {
	byNode := map[string][]string{}
	for _, step := range steps {
		for _, node := range step.Nodes {
			byNode[node] = append(byNode[node], workOf(step))
		}
	}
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

func (c *Core) confirm(work []events.Planned) {
	for _, group := range work {
		for _, node := range group.Nodes {
			c.Progress.Confirmed[node] = slices.Concat(c.Progress.Confirmed[node], group.Steps)
		}
	}
}

// splitConfirmed divides a step's nodes. To resume a pool that the plan left out is to confirm its nodes.
func (c *Core) splitConfirmed(step events.Step) (confirmed, others []string) {
	work := workOf(step)
	for _, node := range step.Nodes {
		if c.simulated() || slices.Contains(c.Progress.Confirmed[node], work) || c.wasPausedAtStart(c.State.Nodes[node]) {
			confirmed = append(confirmed, node)
		} else {
			others = append(others, node)
		}
	}
	return confirmed, others
}

func (c *Core) wasPausedAtStart(n *cluster.Node) bool {
	return slices.ContainsFunc(c.Progress.PausedAtStart, func(name string) bool {
		pool := c.State.Pools[name]
		if pool == nil {
			return false
		}
		selector, err := labels.Parse(pool.Selector)
		return err == nil && selector.Matches(labels.Set(n.Labels))
	})
}

// nextRoute plans from the cluster as it now is. The first step's confirmed nodes go before the user is asked about its others.
func (c *Core) nextRoute() skew.Route {
	route := c.routeWithout(c.State, c.GivenUp)
	if len(route.Steps) > 0 {
		if confirmed, _ := c.splitConfirmed(route.Steps[0]); len(confirmed) > 0 {
			route.Steps[0].Nodes = confirmed
		}
	}
	return route
}

// pauseForUnplanned pauses if the first step is unconfirmed, and reports whether it did. The pause lists all unconfirmed work.
func (c *Core) pauseForUnplanned(steps []events.Step) bool {
	if _, others := c.splitConfirmed(steps[0]); len(others) == 0 {
		return false
	}
	var unplanned []events.Step
	var described []string
	for _, step := range steps {
		if _, step.Nodes = c.splitConfirmed(step); len(step.Nodes) > 0 {
			unplanned = append(unplanned, step)
			described = append(described, fmt.Sprintf("%s %s on %s", step.Part, step.Version, prose.List(step.Nodes)))
		}
	}
	c.confirm(Planned(unplanned))
	reason, next := "the cluster now needs work that the plan did not show: "+strings.Join(described, "; "), "do it"
	// The same pause asks about the next minor.
	hop := slices.IndexFunc(steps, func(step events.Step) bool { return step.Part == events.PartControlPlane })
	if hop >= 0 && c.pausesBefore(steps[hop]) {
		c.Progress.ConfirmedHop = steps[hop].Version
		reason, next = fmt.Sprintf("the control plane is at %s, and %s", c.Progress.Hop, reason), "do it and go on to "+steps[hop].Version
	}
	c.pause(fmt.Sprintf("%s. To %s, run refit resume", reason, next))
	return true
}

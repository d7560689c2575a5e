package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// The states of an entry in the history.
const (
	completed = "Completed"
	partial   = "Partial"
)

func (c *Core) assess(history []events.Upgrade) events.ClusterStatus {
	inv, policy := c.survey(), skew.PolicyFor(c.State, c.Policy)
	status := events.ClusterStatus{Policy: policy, Components: inv.Components(), APIServers: c.State.APIServers.Instances, History: history}
	var lagging []skew.Instance
	if desired := c.desiredOf(inv, history); desired.Known() {
		status.Desired = desired.String()
		if lagging = inv.Lagging(desired); len(lagging) == 0 {
			history[0].State = completed
		} else if c.Upgrade != nil {
			history[0].State = partial // a node has joined, or fallen back, before the rollout's end
		}
		for at := range status.Components {
			if want := inv.Expected(inv.First(status.Components[at].Name), desired); want.Known() {
				status.Components[at].Desired = want.String()
			}
		}
	}
	short := status.Desired != "" && history[0].State == partial
	status.Current = c.current(inv.Oldest(), version.Read(status.Desired), short).String()
	c.capClaims(&status)
	status.Conditions = []events.Condition{
		inv.Upgradeable(policy), c.progressing(inv, status, lagging), inv.Health(&status, c.failedNodes()), inv.Available(),
	}
	return status
}

// capClaims keeps the claimed versions from rising while some node has no report, since it may run something older.
func (c *Core) capClaims(status *events.ClusterStatus) {
	if !slices.ContainsFunc(c.State.NodeNames(), func(node string) bool { return c.State.ReportOf(node) == nil }) {
		return
	}
	lower := func(claim *string, earlier string) {
		if was := version.Read(earlier); !was.Known() || was.Older(version.Read(*claim)) {
			*claim = was.String()
		}
	}
	lower(&status.Current, c.Status.Current)
	earlier := map[string]string{}
	for _, component := range c.Status.Components {
		earlier[component.Name] = component.Current
	}
	for at, now := range status.Components {
		lower(&status.Components[at].Current, earlier[now.Name])
	}
}

// survey adds, as unknown, each component that a node ran earlier in this upgrade and does not show now.
func (c *Core) survey() *skew.Inventory {
	inv := skew.Survey(c.State)
	if c.Upgrade == nil {
		return inv
	}
	missing := maps.Clone(c.Upgrade.Seen)
	for i := range inv.All() {
		if i.Component != events.APIServer || inv.Source == skew.FromPods {
			key := nodeComponent{i.Node, c.State.Nodes[i.Node].UID, i.Component}
			c.Upgrade.Seen[key] = true
			delete(missing, key)
		}
	}
	byName := func(a, b nodeComponent) int { return cmp.Compare(a.Node+a.Component, b.Node+b.Component) }
	for _, key := range slices.SortedFunc(maps.Keys(missing), byName) {
		switch n, gone := c.State.Nodes[key.Node], (skew.Instance{Component: key.Component, Node: key.Node}); {
		case n == nil || n.UID != key.UID:
		case key.Component != events.APIServer:
			inv.Clients = append(inv.Clients, gone)
		// An API server that is probed directly stays listed while it is down, and needs no adding.
		case inv.Source == skew.FromPods || inv.Source == skew.FromKubelets:
			inv.APIServers = append(inv.APIServers, gone)
		}
	}
	return inv
}

// desiredOf is the latest upgrade's target, until something else has taken the cluster past it, or the target is given up.
func (c *Core) desiredOf(inv *skew.Inventory, history []events.Upgrade) version.Version {
	if len(history) == 0 || version.Read(history[0].Version).Older(inv.Oldest()) || c.givenUp(inv, history[0]) {
		return version.Version{}
	}
	return version.Read(history[0].Version)
}

// givenUp reports whether an upgrade has failed or been aborted, and the whole cluster has since been seen at one older version.
// Nothing is half done then, and the user may well want to stay there.
func (c *Core) givenUp(inv *skew.Inventory, u events.Upgrade) bool {
	if !skew.EndedShort(u) || len(inv.Lagging(version.Read(u.Version))) == 0 {
		return false
	}
	already := c.Status.Desired == "" && len(c.Status.History) > 0 && c.Status.History[0].Rollout == u.Rollout
	return already || inv.Level()
}

// current is the version that the cluster may claim. While it is short of the
// desired one, the claim may fall but does not rise to it, nor rise at all during the rollout.
func (c *Core) current(oldest, desired version.Version, short bool) version.Version {
	claimed := version.Read(c.Status.Current)
	switch {
	case !short:
		return oldest
	case oldest.Older(claimed), oldest.Older(desired.Release()) && (c.Upgrade == nil || !claimed.Known()):
		return oldest
	}
	return claimed
}

func (c *Core) progressing(inv *skew.Inventory, status events.ClusterStatus, lagging []skew.Instance) events.Condition {
	cond := events.Condition{Type: events.Progressing, Status: events.False}
	switch {
	case c.Upgrade == nil:
		return inv.Progressing()
	case c.Upgrade.Paused != "":
		cond.Reason, cond.Nodes = "Paused", skew.NodesOf(lagging)
		cond.Message = fmt.Sprintf("The upgrade to %s is paused: %s", status.Desired, c.Upgrade.Paused)
	default:
		cond.Status, cond.Reason, cond.Nodes = events.True, "Upgrading", skew.NodesOf(lagging)
		cond.Message = fmt.Sprintf("Upgrading to %s.", status.Desired)
	}
	return cond
}

// failedNodes returns the nodes on which the open upgrade has failed. One that was deleted has no annotation to say so.
func (c *Core) failedNodes() (nodes []string) {
	if c.Upgrade == nil {
		return nil
	}
	for node, phase := range c.Upgrade.Phases {
		if phase == events.PhaseFailed {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

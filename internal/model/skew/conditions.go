package skew

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
)

// skewLevel classifies an instance's skew, worst first.
type skewLevel int

const (
	unsupported skewLevel = iota
	ahead
	unreadable
	unsupportedNext
	supportedNext
	synced
)

var skewLevels = [...]struct{ reason, status string }{
	unsupported:     {"MinorVersionUnsupported", events.False},
	ahead:           {"MinorVersionAhead", events.Unknown},
	unreadable:      {"VersionUnknown", events.Unknown},
	unsupportedNext: {"MinorVersionUnsupportedNextUpgrade", events.False},
	supportedNext:   {"MinorVersionSupportedNextUpgrade", events.True},
	synced:          {"MinorVersionsSynced", events.True},
}

// skewComponents lists the components that skew applies to. If several are equally bad, the first gives the reason.
var skewComponents = []struct{ component, title string }{
	{events.Kubelet, "Kubelet"}, {events.APIServer, "APIServer"}, {events.KubeProxy, "KubeProxy"},
	{events.ControllerManager, "ControllerManager"}, {events.Scheduler, "Scheduler"},
}

func (inv *Inventory) newestMinor() int {
	return slices.MaxFunc(inv.APIServers, func(a, b Instance) int { return a.Version.Minor() - b.Version.Minor() }).Version.Minor()
}

func (inv *Inventory) levelOf(p events.Policy, i Instance, newest int) skewLevel {
	now, own := skewOf(p, i, inv.APIServers), i.Version.Minor()
	switch {
	case !i.Version.Known():
		return unreadable
	case now.behind > 0:
		return unsupported
	case now.ahead > 0:
		return ahead
	case own >= newest:
		return synced
	case newest+1-own > allowedLag(p, i.Component, own, newest+1):
		return unsupportedNext
	}
	return supportedNext
}

// Upgradeable says whether the control plane may move to its next minor. The worst reason wins, and lists its nodes.
func (inv *Inventory) Upgradeable(p events.Policy) events.Condition {
	worst, first, newest := synced+1, skewComponents[0], inv.newestMinor()
	for _, kind := range skewComponents {
		for i := range inv.All() {
			if i.Component != kind.component {
				continue
			}
			if s := inv.levelOf(p, *i, newest); s < worst {
				worst, first = s, kind
			}
		}
	}
	culprits := inv.where(func(i Instance) bool { return i.Component == first.component && inv.levelOf(p, i, newest) == worst })
	c := events.Condition{
		Type: events.Upgradeable, Status: skewLevels[worst].status, Reason: first.title + skewLevels[worst].reason,
		Message: inv.describe(p, worst, culprits), Nodes: NodesOf(culprits),
	}
	if worst == synced {
		c.Nodes = []string{}
	}
	for _, removed := range RemovedAPIs(inv.state, version.OfMinor(inv.OldestAPIServer().Minor()+1)) {
		if removed.Severity == events.Blocker && c.Status == events.True {
			c.Status, c.Reason, c.Message, c.Nodes = events.False, removed.Reason, removed.Message, []string{}
		}
	}
	return c
}

func (inv *Inventory) describe(p events.Policy, s skewLevel, culprits []Instance) string {
	first, api, newest := culprits[0], versionsOf(inv.APIServers), inv.newestMinor()
	who := first.Component
	if nodes := NodesOf(culprits); len(nodes) > 0 {
		who += " on " + prose.List(nodes)
	}
	runs := fmt.Sprintf("%s runs %s", who, versionsOf(culprits))
	switch s {
	case unsupported:
		return fmt.Sprintf("%s, too far behind API server %s: the %s policy allows a lag of %d. Bring it forward now.",
			runs, api, p.Name, allowedLag(p, first.Component, first.Version.Minor(), newest))
	case ahead:
		return fmt.Sprintf("%s, which is newer than an API server (%s). Bring the API servers level with it.", runs, api)
	case unreadable:
		if inv.Source == FromNowhere && first.Component == events.APIServer {
			return "Nothing gives the API server's version. Name it with --api-server-version."
		}
		if first.Text == "" {
			return fmt.Sprintf("The version of %s is not known, so its skew cannot be judged. Check that it is running.", who)
		}
		return fmt.Sprintf("The version of %s cannot be read (%.60q), so its skew cannot be judged. Check that it is running.",
			who, first.Text)
	case unsupportedNext:
		return fmt.Sprintf("%s, which API server %s allows but 1.%d would not. Bring it forward before the next minor.",
			runs, api, newest+1)
	case supportedNext:
		return fmt.Sprintf("%s, behind API server %s, and 1.%d would still allow it.", runs, api, newest+1)
	}
	return fmt.Sprintf("Every kubelet is on the minor of API server %s.", api)
}

// Reach returns the newest minor that the control plane could move to with no kubelet upgraded.
func (inv *Inventory) Reach(p events.Policy) version.Version {
	kubelets, reach := inv.Of(events.Kubelet), inv.newestMinor()
	if !inv.Oldest().Known() || len(kubelets) == 0 {
		return version.Version{}
	}
	own := oldest(kubelets).Minor()
	for reach+1-own <= allowedLag(p, events.Kubelet, own, reach+1) {
		reach++
	}
	return version.OfMinor(reach)
}

// Degraded says whether anything is outside the policy, or not ready, and is unknown while a version is.
// Instances that are excused, because they are being worked on, need not be ready or readable.
func (inv *Inventory) Degraded(p events.Policy, excused func(Instance) bool) events.Condition {
	c := events.Condition{Type: events.Degraded, Status: events.True}
	if bad := inv.where(func(i Instance) bool { return skewOf(p, i, inv.APIServers) != skew{} }); len(bad) > 0 {
		c.Reason, c.Nodes = "SkewViolation", NodesOf(bad)
		c.Message = fmt.Sprintf("Outside the %s policy: %s.", p.Name, Describe(bad))
		return c
	}
	if down := inv.where(func(i Instance) bool { return !i.Ready && !excused(i) && i.Node != "" }); len(down) > 0 {
		c.Reason, c.Nodes, c.Message = "ComponentNotReady", NodesOf(down), "Not ready: "+Describe(down)+"."
		return c
	}
	unread := inv.where(func(i Instance) bool { return !i.Version.Known() && i.Component != events.Etcd && !excused(i) })
	if len(unread) > 0 {
		c.Status, c.Reason, c.Nodes = events.Unknown, "VersionUnknown", NodesOf(unread)
		c.Message = "The version of " + Describe(unread) + " cannot be read."
		return c
	}
	c.Status, c.Reason, c.Message, c.Nodes = events.False, "AsExpected", "Nothing is outside the policy or unexpectedly down.", []string{}
	return c
}

// Available says whether any API server is serving.
func (inv *Inventory) Available() events.Condition {
	down := filter(inv.APIServers, func(i Instance) bool { return !i.Ready })
	c := events.Condition{Type: events.Available, Status: events.True, Reason: "APIServerAnswers", Nodes: NodesOf(down)}
	c.Message = fmt.Sprintf("API servers up: %d of %d, going by %s.", len(inv.APIServers)-len(down), len(inv.APIServers), inv.Source)
	switch {
	case inv.Source == FromNowhere || inv.Source == FromFlag:
		c.Status, c.Reason, c.Message = events.Unknown, "NotObserved", "No API server was observed."
	case len(down) == len(inv.APIServers):
		c.Status, c.Reason = events.False, "NoAPIServerAnswers"
	}
	return c
}

// Progressing says whether Refit has nodes in progress, going by their annotations alone.
func (inv *Inventory) Progressing() events.Condition {
	c := events.Condition{Type: events.Progressing, Status: events.False, Reason: "NoRollout", Nodes: []string{}}
	c.Message = "No rollout has a node in progress."
	for _, name := range inv.state.NodeNames() {
		if m := inv.state.Nodes[name].Managed; m.Owned() && !m.Owner.HandedOver {
			c.Nodes = append(c.Nodes, name)
		}
	}
	if len(c.Nodes) > 0 {
		c.Status, c.Reason, c.Message = events.True, "NodesInHand", "A rollout has "+prose.List(c.Nodes)+" in progress."
	}
	return c
}

// Describe lists instances by component, with their versions and nodes.
func Describe(instances []Instance) string {
	var seen, parts []string
	for _, first := range instances {
		if slices.Contains(seen, first.Component) {
			continue
		}
		seen = append(seen, first.Component)
		same := filter(instances, func(i Instance) bool { return i.Component == first.Component })
		part := strings.TrimSpace(first.Component + " " + versionsOf(same))
		if nodes := NodesOf(same); len(nodes) > 0 {
			part += " on " + prose.List(nodes)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}

const nodeFailed = "NodeFailed"

// EndedShort reports whether an upgrade ended before its target, and not because the user had left nodes out.
func EndedShort(u events.Upgrade) bool {
	return u.State == "Partial" && u.Outcome != "" && u.Outcome != events.Partial
}

// Level reports whether every component has reached the version of the newest API server.
func (inv *Inventory) Level() bool {
	behind := func(i Instance) bool { return !i.Version.Known() || len(inv.Lagging(i.Version.Release())) > 0 }
	return len(inv.APIServers) > 0 && !slices.ContainsFunc(inv.APIServers, behind)
}

// Health returns the condition Degraded, for both refit check and refit status. The status gives the policy and the
// history of upgrades. Failed names the open upgrade's failed nodes: other rollouts' show in the Nodes' annotations.
func (inv *Inventory) Health(status *events.ClusterStatus, failed []string) events.Condition {
	c := events.Condition{Type: events.Degraded, Status: events.True}
	var unverified []string
	failed = slices.Clone(failed)
	for _, name := range inv.state.NodeNames() {
		if owner := inv.state.Nodes[name].Managed.Owner; owner.Failed {
			failed = append(failed, name)
		} else if owner.HandedOver {
			unverified = append(unverified, name)
		}
	}
	var latest events.Upgrade
	if len(status.History) > 0 {
		latest = status.History[0]
	}
	if len(failed) > 0 {
		slices.Sort(failed)
		c.Reason, c.Nodes = nodeFailed, slices.Compact(failed)
		c.Message = fmt.Sprintf("A rollout has failed on %s: see refit why.", prose.List(c.Nodes))
		return c
	}
	if desired := version.Read(status.Desired); desired.Known() && EndedShort(latest) {
		if lagging := inv.Lagging(desired); len(lagging) > 0 {
			c.Reason, c.Nodes = "UpgradeIncomplete", NodesOf(lagging)
			c.Message = fmt.Sprintf("The upgrade to %s ended as %s, and left %s.", status.Desired, latest.Outcome, Describe(lagging))
			return c
		}
	}
	if len(unverified) > 0 {
		c.Reason, c.Nodes = "NodeUnverified", unverified
		c.Message = fmt.Sprintf("The work on %s is not verified. Once a node is healthy, run refit release %s.",
			prose.List(unverified), unverified[0])
		return c
	}
	upgrading := latest.Rollout != "" && latest.Outcome == ""
	return inv.Degraded(status.Policy, func(i Instance) bool {
		n := inv.state.Nodes[i.Node]
		return (n != nil && n.Managed.Owned()) || (upgrading && i.Component == events.KubeProxy)
	})
}

// FailedNodes returns the nodes that a status names as failed.
func FailedNodes(status *events.ClusterStatus) []string {
	for _, c := range status.Conditions {
		if c.Type == events.Degraded && c.Reason == nodeFailed {
			return c.Nodes
		}
	}
	return nil
}

// RemovedAPIs reports the APIs in use that the way to a version removes, or that this was not checked.
func RemovedAPIs(s *cluster.State, to version.Version) []events.Finding {
	from := oldest(SurveyNodes(s).APIServers)
	if !from.Known() || to.Minor() <= from.Minor() {
		return nil
	}
	var found []events.Finding
	for _, api := range s.Deprecations.APIs {
		if removed := version.Read(api.RemovedIn); removed.Minor() > from.Minor() && removed.Minor() <= to.Minor() {
			found = append(found, events.Finding{
				Severity: events.Blocker, Reason: "RemovedAPIInUse", Object: api.Resource,
				Message: fmt.Sprintf("A client has called %s, which %s removes.", api.Resource, api.RemovedIn),
				Fix: "Find the client by the k8s.io/deprecated annotation in the audit log, and upgrade it. " +
					"An API server remembers the call until it restarts, so then give refit upgrade --accept " + api.Resource,
			})
		}
	}
	if why := s.Deprecations.Unchecked; why != "" {
		found = append(found, events.Finding{
			Severity: events.Warning, Reason: "RemovedAPIsNotChecked", Message: "The use of removed APIs was not checked: " + why + ".",
			Fix: "Run against the cluster, with the right to get /metrics, from where every API server can be reached.",
		})
	}
	return found
}

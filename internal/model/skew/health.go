package skew

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

const nodeFailed = "NodeFailed"

// Health returns the condition Degraded, as both refit check and refit status give it. It takes the policy and the upgrades' history
// from the account, and the nodes on which an open upgrade has failed. The Nodes' annotations tell of other rollouts' failures.
func (f *Fleet) Health(account *events.ClusterStatus, failed []string) events.Condition {
	c := events.Condition{Type: events.Degraded, Status: events.True}
	var unverified []string
	failed = slices.Clone(failed)
	for _, name := range f.state.NodeNames() {
		if mark := f.state.Nodes[name].Managed.Owner; mark.Failed {
			failed = append(failed, name)
		} else if mark.HandedOver {
			unverified = append(unverified, name)
		}
	}
	var latest events.Upgrade
	if len(account.History) > 0 {
		latest = account.History[0]
	}
	if len(failed) > 0 {
		slices.Sort(failed)
		c.Reason, c.Nodes = nodeFailed, slices.Compact(failed)
		c.Message = fmt.Sprintf("A rollout has failed on %s: see refit why.", List(c.Nodes))
		return c
	}
	endedShort := latest.State == "Partial" && latest.Outcome != "" && latest.Outcome != events.Partial
	if desired := version.Read(account.Desired); desired.Known() && endedShort {
		if lagging := f.Lagging(desired); len(lagging) > 0 {
			c.Reason, c.Nodes = "UpgradeIncomplete", NodesOf(lagging)
			c.Message = fmt.Sprintf("The upgrade to %s ended as %s, and left %s.", account.Desired, latest.Outcome, Describe(lagging))
			return c
		}
	}
	if len(unverified) > 0 {
		c.Reason, c.Nodes = "NodeUnverified", unverified
		c.Message = fmt.Sprintf("The work on %s is not verified. Once a node is healthy, run refit release %s.", List(unverified), unverified[0])
		return c
	}
	upgrading := latest.Rollout != "" && latest.Outcome == ""
	return f.Degraded(account.Policy, func(i Instance) bool {
		n := f.state.Nodes[i.Node]
		return (n != nil && n.Managed.Owned()) || (upgrading && i.Component == events.KubeProxy)
	})
}

// FailedNodes returns the nodes that an account names as failed.
func FailedNodes(account *events.ClusterStatus) []string {
	for _, c := range account.Conditions {
		if c.Type == events.Degraded && c.Reason == nodeFailed {
			return c.Nodes
		}
	}
	return nil
}

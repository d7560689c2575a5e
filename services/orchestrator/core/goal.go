package core

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// goal returns the upgrade to record on a node's annotation: this step's, or else the one that an earlier rollout left unverified.
func (c *Core) goal(v *operation) cluster.Goal {
	switch {
	case !v.Begun:
		return cluster.Goal{}
	case c.Current.Part == "":
		return v.Inherited
	}
	return cluster.Goal{Part: c.Current.Part, Version: c.Current.Version, OldKubelet: v.OldKubelet.String()}
}

// required returns the version that a part of the node must show. A rollout that is no upgrade holds the node to an earlier
// one's target. As in that upgrade, a kubelet may be back at its old version instead, and a release then says so.
func (c *Core) required(v *operation, n *cluster.Node) (events.Part, version.Version) {
	if c.Current.Part != "" || v.Inherited.Part == "" {
		return c.Current.Part, v.Target
	}
	target, rolledBack := inheritedTarget(v.Inherited, n)
	if v.RollingBack = rolledBack && c.Spec.Kind == events.KindRelease; rolledBack {
		v.OldKubelet = target
	}
	return v.Inherited.Part, target
}

func inheritedTarget(goal cluster.Goal, n *cluster.Node) (target version.Version, rolledBack bool) {
	target, old, kubelet := version.Read(goal.Version), version.Read(goal.OldKubelet), version.Read(n.Kubelet)
	if goal.Part == events.PartKubelet && kubelet.Reached(old) && !kubelet.Reached(target) {
		return old, true
	}
	return target, false
}

// awaitsBoot reports whether the node still has the boot id from before a reboot was asked for.
func (v *operation) awaitsBoot(n *cluster.Node) bool {
	return v.OldBoot != "" && (n.BootID == v.OldBoot || n.BootID == "")
}

func (c *Core) reboots() bool {
	return slices.Contains(c.tasks(c.Current.Part), events.Task{Kind: events.CommandReboot})
}

// inheritedFix says how to go on with a failed node that lacks an earlier rollout's reboot or upgrade, or returns "".
// This rollout does not do that work, so a retry would only fail again.
func (c *Core) inheritedFix(v *operation, n *cluster.Node) string {
	if v.Failure.In != verifying {
		return ""
	}
	if c.Current.Part == "" && v.Inherited.Part != "" {
		target, _ := inheritedTarget(v.Inherited, n)
		// With no target, Shortfall looks only at readiness.
		if skew.Shortfall(c.State, v.Node, nil, v.Inherited.Part, target) != skew.Shortfall(c.State, v.Node, nil, "", version.Version{}) {
			return fmt.Sprintf("An earlier rollout has not finished its upgrade to %s. Finish it yourself and run refit release %s, "+
				"or run refit skip %[2]s and then refit upgrade --to %[1]s.", v.Inherited.Version, v.Node)
		}
	}
	if v.awaitsBoot(n) && !c.reboots() {
		return fmt.Sprintf("It has not had the reboot that an earlier rollout asked for. Reboot it, or decide that it needs no reboot, "+
			"and then run refit release %s. To leave it as it is: refit skip %[1]s", v.Node)
	}
	return ""
}

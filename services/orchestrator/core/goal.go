package core

import (
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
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
	target, old, kubelet := version.Read(v.Inherited.Version), version.Read(v.Inherited.OldKubelet), version.Read(n.Kubelet)
	rolledBack := v.Inherited.Part == events.PartKubelet && kubelet.Reached(old) && !kubelet.Reached(target)
	if v.RollingBack = rolledBack && c.Spec.Kind == events.KindRelease; rolledBack {
		v.OldKubelet, target = old, old
	}
	return v.Inherited.Part, target
}

package core

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// upgradeTask has the agent install a version. It is run again after an interruption, even if the node shows the version,
// since a package may be half installed.
var upgradeTask = taskKind{
	resumable: true, observable: true,
	fill: func(c *Core, op *operation, cmd *events.Command) {
		target := version.Read(c.Current.Version)
		if op.Rollback {
			target = op.OldKubelet
		}
		upgraded := func(i skew.Instance) bool { return i.Node != op.Node && i.Version.Reached(target.Release()) }
		cmd.Version = target.String()
		cmd.First = cmd.Kind == events.CommandUpgradeControlPlane && !slices.ContainsFunc(skew.SurveyNodes(c.State).APIServers, upgraded)
	},
}

var upgradeTasks = map[events.Part][]events.Task{
	events.PartControlPlane: {{Kind: events.CommandUpgradeControlPlane}},
	events.PartKubelet:      {{Kind: events.CommandUpgradeKubelet}},
}

// rollBack begins to undo a failed kubelet upgrade, if the driver and the skew policy allow that. A control plane is never downgraded.
func (c *Core) rollBack(op *operation, cause string) bool {
	d := c.State.DriverOf(op.Node)
	canRollBack := d != nil && !d.Combined && slices.Contains(d.Commands, events.CommandRollBackKubelet)
	if c.Current.Part != events.PartKubelet || op.Rollback || !op.ReleasedAt.IsZero() || !canRollBack ||
		!skew.Tolerates(c.State, skew.PolicyFor(c.State, c.Spec.Policy), op.OldKubelet) {
		return false
	}
	op.Rollback, op.Tasks, op.Interruptions, op.Interruption = true, []events.Task{{Kind: events.CommandRollBackKubelet}}, 0, ""
	op.Exit.Reason = fmt.Sprintf("%s; rolling back to %s", cause, op.OldKubelet)
	c.countFailure(op.Node, events.Failed, op.Exit.Reason)
	return true
}

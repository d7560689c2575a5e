package core

import (
	"cmp"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// rebootTask has the agent reboot the host. It is verified by a new boot id.
var rebootTask = taskKind{
	asWork: true, observable: true,
	begin:   func(op *operation, n *cluster.Node) { op.OldBoot = cmp.Or(n.BootID, "unknown") },
	notDone: func(op *operation) { op.OldBoot = "" },
}

// awaitsBoot reports whether a reboot was asked for, and the node does not show a new boot id.
func (op *operation) awaitsBoot(n *cluster.Node) bool {
	return op.OldBoot != "" && (n.BootID == op.OldBoot || n.BootID == "")
}

func (c *Core) reboots() bool {
	return c.kind.works && slices.Contains(c.tasks(c.Current.Part), events.Task{Kind: events.CommandReboot})
}

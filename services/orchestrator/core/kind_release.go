package core

import (
	"fmt"

	"github.com/refit-k8s/refit/events"
)

// releaseKind verifies and uncordons nodes that an earlier rollout left with unverified work.
var releaseKind = kind{
	uncordons: true,
	planner:   oneStep{},
	validate:  requireSelection,
	refuse: func(c *Core, _ *ParsedSpec, nodes []string) (events.Outcome, string) {
		const notOwned = "Refit does not hold %s. If it is cordoned, the cordon is yours: kubectl uncordon %[1]s"
		for _, node := range nodes {
			if !c.State.Nodes[node].Managed.Owned() {
				return events.Invalid, fmt.Sprintf(notOwned, node)
			}
		}
		return "", ""
	},
	succeeded:  func(*ParsedSpec) string { return "the nodes are verified" },
	rolledBack: events.Partial, // the release has worked, and the upgrade is still to do
}

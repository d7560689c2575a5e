package core

import (
	"fmt"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// The advice in this file names a command only if the rollout would accept it now, and it would help.

// fixFor says how a failed node can go on.
func (c *Core) fixFor(op *operation) string {
	n, skip := c.State.Nodes[op.Node], "refit skip "+op.Node
	if n == nil {
		return "Wait for the node to register again, or go on without it: " + skip
	}
	if fix := c.inheritedFix(op, n); fix != "" {
		return fix
	}
	fix := fmt.Sprintf("Read refit events --node %s and fix the cause, then run refit retry %[1]s.", op.Node)
	if pool := c.PausedPool(c.State, n); pool != "" && op.Work.begun() {
		fix = fmt.Sprintf("It cannot be tried again until you run refit resume --pool %s.", pool)
	} else if op.Failure.Outcome == events.TimedOut {
		fix = fmt.Sprintf("Remove what blocks the drain, then run refit retry %s.", op.Node)
	}
	if op.Work.begun() && !op.Command.forAgent() {
		fix += fmt.Sprintf(" If you have done or undone the work yourself, run refit release %s.", op.Node)
	}
	if op.Work.begun() && op.Cordon {
		return fix + " To leave it cordoned, where it counts as unavailable: " + skip
	}
	return fix + " To go on without it: " + skip
}

// inheritedFix says how to go on with a failed node that lacks an earlier rollout's upgrade or reboot, or returns "".
// This rollout does not do that work, so a retry would only fail again.
func (c *Core) inheritedFix(op *operation, n *cluster.Node) string {
	part, required, _ := c.requiredVersion(op, n)
	unready, _ := skew.Shortfall(c.State, op.Node, nil, "", version.Version{})
	switch missing, _ := skew.Shortfall(c.State, op.Node, nil, part, required); {
	case op.Failure.In != verifying:
	case c.Current.Part == "" && unready == "" && missing != "":
		return fmt.Sprintf("An earlier rollout has not finished its upgrade to %s. Finish it yourself and run refit release %s, "+
			"or run refit skip %[2]s and then refit upgrade --to %[1]s.", op.Inherited.Version, op.Node)
	case op.awaitsBoot(n) && !c.reboots():
		return fmt.Sprintf("It has not had the reboot that an earlier rollout asked for. Reboot it, or decide that it needs no reboot, "+
			"and then run refit release %s. To leave it as it is: refit skip %[1]s", op.Node)
	}
	return ""
}

// blockedBy describes what stops an upgrade that is under way. A finding's own fix is written for one that has yet to start.
func (c *Core) blockedBy(blockers []events.Finding) string {
	for _, f := range blockers {
		switch n := c.State.Nodes[f.Node]; {
		case n == nil || f.Reason != "SkewViolation" || !c.Selects(n):
		case c.PausedPool(c.State, n) != "":
			return fmt.Sprintf("%s To include %s, run refit resume --pool %s.", f.Message, n.Name, c.PausedPool(c.State, n))
		case c.GivenUp[n.Name] != "":
			return fmt.Sprintf("%s To include %s, run refit retry %[2]s.", f.Message, n.Name)
		}
	}
	return blockers[0].Message + " " + blockers[0].Fix
}

func silentAgents(nodes ...string) string {
	return fmt.Sprintf("the agent on %s is silent: start it, or go on without the node: refit skip %s", prose.List(nodes), nodes[0])
}

func poolIsPaused(nodes, pool string) string {
	return fmt.Sprintf("no work starts on %s while its pool is paused: run refit resume --pool %s first", nodes, pool)
}

func waitForPool(pool string) events.RolloutWaiting {
	return idle(waitFor("PoolPaused", "only paused nodes are left: refit resume --pool %s", pool))
}

// waitForUnavailable is the wait for nodes that count toward maxUnavailable, and that this rollout does not have in progress.
func (c *Core) waitForUnavailable(nodes []string) events.RolloutWaiting {
	fix := "see refit why"
	for _, node := range nodes {
		if n := c.State.Nodes[node]; !n.Managed.Owner.Work {
			return waitFor("Unavailable", "%s, down or cordoned for other reasons, counts against --max-unavailable: "+
				"bring it back, or run refit abort and start again with a higher limit", prose.List(nodes))
		} else if c.otherOwner(n) == "" {
			fix = "once it is healthy, run refit release " + node
		}
	}
	return idle(waitFor("Unavailable", "%s, whose work is not verified, counts against --max-unavailable: %s", prose.List(nodes), fix))
}

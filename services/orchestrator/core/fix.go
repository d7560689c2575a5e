package core

import (
	"fmt"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// This file holds the advice that the rollout gives. It names a command only if the rollout would accept it now.

// fixFor says how a failed node can go on.
func (c *Core) fixFor(v *operation) string {
	n, skip := c.State.Nodes[v.Node], "refit skip "+v.Node
	if n == nil {
		return "Wait for the node to register again, or go on without it: " + skip
	}
	if fix := c.inheritedFix(v, n); fix != "" {
		return fix
	}
	fix := fmt.Sprintf("Read refit events --node %s and mend the cause, then run refit retry %[1]s.", v.Node)
	if pool := c.PausedPool(c.State, n); pool != "" && v.Begun {
		fix = fmt.Sprintf("It cannot be tried again until you run refit resume --pool %s.", pool)
	} else if v.Failure.Outcome == events.TimedOut {
		fix = fmt.Sprintf("Remove what blocks the drain, then run refit retry %s.", v.Node)
	}
	if !v.Begun {
		return fix + " To go on without it: " + skip
	}
	if v.Command == nil || !v.Command.Kind.ForAgent() {
		fix += fmt.Sprintf(" If you have done or undone the work yourself, run refit release %s.", v.Node)
	}
	if !v.Cordon {
		return fix + " To go on without it: " + skip
	}
	return fix + " To leave it cordoned, where it counts as unavailable: " + skip
}

// blockedBy describes what stops an upgrade that is under way. The route's own fixes are for one that has yet to start.
func (c *Core) blockedBy(blockers []events.Finding) string {
	for _, f := range blockers {
		switch n := c.State.Nodes[f.Node]; {
		case n == nil || f.Reason != "SkewViolation" || !c.Selects(n):
		case c.PausedPool(c.State, n) != "":
			return fmt.Sprintf("%s To take in %s, run refit resume --pool %s.", f.Message, n.Name, c.PausedPool(c.State, n))
		case c.Left[n.Name] != "":
			return fmt.Sprintf("%s To take in %s, run refit retry %[2]s.", f.Message, n.Name)
		}
	}
	return blockers[0].Message + " " + blockers[0].Fix
}

func silentAgents(nodes ...string) string {
	return fmt.Sprintf("the agent on %s is silent: start it, or go on without the node: refit skip %s", skew.List(nodes), nodes[0])
}

func poolPaused(pool string) events.RolloutWaiting {
	return events.RolloutWaiting{Reason: "PoolPaused", Message: "only paused nodes are left: refit resume --pool " + pool, Idle: true}
}

// unavailable is the wait behind nodes that count against the limit, and that this rollout does not have in progress.
func (c *Core) unavailable(nodes []string) events.RolloutWaiting {
	fix := "see refit why"
	for _, node := range nodes {
		if n := c.State.Nodes[node]; !n.Managed.Owner.Work {
			return waitFor("Unavailable", "%s, down or cordoned for other reasons, counts against --max-unavailable: "+
				"bring it back, or run refit abort and start again with a higher limit", nodes...)
		} else if c.holder(n) == "" {
			fix = "once it is healthy, run refit release " + node
		}
	}
	wait := waitFor("Unavailable", "%s, whose work is not verified, counts against --max-unavailable: ", nodes...)
	wait.Message, wait.Idle = wait.Message+fix, true
	return wait
}

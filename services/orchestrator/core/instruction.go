package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
)

// answer carries out a user's instruction, and replies to it.
func (c *Core) answer(e events.Event, i *events.Instruction) {
	if i.Verb == events.VerbForce {
		return // the drain service answers it
	}
	answer, err := "", errors.New("the instruction expired before an orchestrator saw it")
	if !c.Now.After(i.Expires) {
		answer, err = c.carryOut(e.Node, i)
	}
	if err != nil {
		answer = err.Error()
	}
	c.Reply(e, err == nil, answer)
	c.LastWait = events.RolloutWaiting{} // the wait is published again, for a CLI that follows from the reply on
}

func (c *Core) carryOut(node string, i *events.Instruction) (string, error) {
	switch by := fmt.Sprintf("%s by %s", i.Verb, i.User); {
	case i.Verb == events.VerbAbort:
		if c.pausedByFailure() {
			c.end(c.Pause.Outcome, c.Pause.Reason)
		} else {
			c.end(events.Aborted, "aborted by "+i.User)
		}
		return "aborting: work in flight will finish, and then Refit's changes are undone", nil
	case c.Ending != nil:
		return "", errors.New("the rollout is already ending")
	case i.Verb == events.VerbPause:
		if c.pausedByFailure() {
			c.Pause = nil // a failure's pause ends once its node is dealt with, and the user's must outlast that
		}
		c.pause("paused by " + i.User + "; go on with refit resume")
		return "paused: the nodes in progress will finish, and no other will start", nil
	case i.Verb == events.VerbResume:
		return c.resume(by), nil
	case i.Verb == events.VerbSkip:
		return c.skipNode(node, by)
	case i.Verb == events.VerbRetry:
		return c.retryNode(node, by)
	case i.Verb == events.VerbRelease:
		return c.releaseNode(node, by)
	}
	return "", fmt.Errorf("this release does not know the instruction %q", i.Verb)
}

// resume also retries each node whose drain timed out.
func (c *Core) resume(by string) string {
	if c.Pause == nil {
		return "the rollout is not paused"
	}
	for _, op := range c.Operations {
		if op.Phase == failed && op.Failure.Outcome == events.TimedOut && op.Object != nodeDeleted {
			c.enter(op, c.retry(op, by))
		}
	}
	c.unpause(by)
	return "resumed"
}

func (c *Core) unpause(by string) {
	c.Pause, c.Pacing.Failures = nil, 0
	c.Emit("", &events.RolloutResumed{Reason: by})
}

// pausedByFailure reports whether a node's failure or timeout is the cause of the pause.
func (c *Core) pausedByFailure() bool { return c.Pause != nil && c.Pause.Outcome != "" }

// unpauseIfResolved ends a pause that a failure caused, once the user has dealt with every failed node.
func (c *Core) unpauseIfResolved(by string) {
	unresolved := slices.ContainsFunc(c.Operations, func(op *operation) bool { return op.Phase == failed && op.Exit.Phase == "" })
	if c.pausedByFailure() && !unresolved {
		c.unpause(by)
	}
}

// restatePause gives a pause its present cause, once the node that failed has been finished after all.
func (c *Core) restatePause(finished string) {
	if !c.pausedByFailure() || c.Pause.Node != finished || c.Ending != nil {
		return
	}
	c.Pause = nil
	if op := find(c.Operations, func(op *operation) bool { return op.Phase == failed }); op != nil {
		c.pauseFor(op.Node, op.Failure.Outcome, op.Node+": "+op.Failure.Reason)
	} else {
		c.pauseFor(finished, "", finished+" had failed, and is now done; go on with refit resume")
	}
}

func (c *Core) skipNode(node, by string) (string, error) {
	answer := node + " is skipped"
	switch op, n := c.operationOf(node), c.State.Nodes[node]; {
	case op == nil && !c.Queued[node] && (n == nil || !c.kind.planner.needsLater(c, n)):
		return "", fmt.Errorf("the rollout has no work left on a node named %s", node)
	case op == nil:
		c.giveUp(node, by)
	case op.Work.begun() && op.Phase != failed && op.Phase != verifying && !op.awaitsUser() && op.RegisterBy.IsZero():
		return "", fmt.Errorf("work on %s is under way, and must end first", node)
	case op.Phase == leaving && op.Exit.Phase == skipped && op.Exit.Outcome != "":
	case op.Exit.Phase == handedOver:
		return "", fmt.Errorf("%s is already being left to you, with its cordon", node)
	default:
		op.Exit = exit{Phase: skipped, Outcome: events.Partial, Reason: by}
		if op.Rollback {
			op.Exit.Outcome = events.Failed
		}
		if op.Failure != nil && !op.Work.begun() {
			op.Failure.Outcome = events.Partial
		}
		if op.Work.begun() && n != nil {
			answer += ". Its work is not verified, so it stays as it is until refit release " + node
		}
	}
	c.unpauseIfResolved(by)
	return answer, nil
}

func (c *Core) retryNode(node, by string) (string, error) {
	switch op, n := c.operationOf(node), c.State.Nodes[node]; {
	case n == nil:
		return "", fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", node)
	case op == nil && c.GivenUp[node] != "":
		if delete(c.GivenUp, node); !c.kind.replans {
			c.requeue(node)
		}
	case op == nil || op.Phase != failed:
		return "", fmt.Errorf("%s has not failed and was not skipped: see refit status", node)
	case c.inheritedFix(op, n) != "":
		return "", fmt.Errorf("%s would only fail again. %s", node, c.inheritedFix(op, n))
	case op.Work.begun() && c.PausedPool(c.State, n) != "":
		return "", errors.New(poolIsPaused(node, c.PausedPool(c.State, n)))
	default:
		op.Exit = exit{} // cancels a skip that has yet to take effect
		c.enter(op, c.retry(op, by))
	}
	c.unpauseIfResolved(by)
	return node + " is tried again", nil
}

// releaseNode takes the user's word that they have finished or undone the work on a node. The node still has to be verified.
func (c *Core) releaseNode(node, by string) (string, error) {
	switch op := c.operationOf(node); {
	case op != nil && op.Phase == failed && (!op.Work.begun() || op.Object == nodeDeleted):
		return "", fmt.Errorf("%s has no work to verify. %s", node, c.fixFor(op))
	case op == nil || !op.Work.begun():
		return "", fmt.Errorf("no work has begun on %s in this rollout: see refit status", node)
	case op.Command.forAgent():
		return "", fmt.Errorf("%s has not ended on %s, and its agent has to answer first", op.Command.what(), node)
	case op.Command.isRunningProgram() && !c.abandoned(op.Command):
		return "", fmt.Errorf("the program for %s is still running, and has to end first. "+
			"If its refit command was killed, try again in %s", node, programSilence)
	case op.Phase == working && op.Command != nil && op.Command.Sent:
		op.Command.setResult(&events.CommandResult{Command: op.Command.ID, Status: events.CommandSucceeded, Finished: c.Now})
	case op.Phase == failed:
		op.Failure, op.Command, op.ReleasedAt, op.OldBoot, op.Exit = nil, nil, c.Now, "", exit{}
		c.workEnded(op, c.Now)
		c.enter(op, goTo(verifying, by))
		c.unpauseIfResolved(by)
	default:
		return "", fmt.Errorf("%s is %s, and needs no release", node, op.Phase)
	}
	return node + " is released, and is uncordoned once it is verified", nil
}

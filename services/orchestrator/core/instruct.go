package core

import (
	"errors"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// obey carries out an operator's instruction, and answers it.
func (c *Core) obey(e events.Event, i *events.Instruction) {
	if i.Verb == events.VerbForce {
		return // the drain service's to answer
	}
	answer, err := "", errors.New("the instruction expired before an orchestrator saw it")
	if !c.Now.After(i.Expires) {
		answer, err = c.carryOut(e.Node, i)
	}
	if err != nil {
		answer = err.Error()
	}
	c.Reply(e, err == nil, answer)
	c.Said = events.RolloutWaiting{} // whoever follows from here is told again what is waited for
}

func (c *Core) carryOut(node string, i *events.Instruction) (string, error) {
	by := fmt.Sprintf("%s by %s", i.Verb, i.User)
	switch {
	case i.Verb == events.VerbAbort:
		outcome, reason := events.Aborted, "aborted by "+i.User
		if c.Pause != nil && c.Pause.Outcome != "" {
			outcome, reason = c.Pause.Outcome, c.Pause.Reason
		}
		c.end(outcome, reason)
		return "aborting: work in flight will finish, and then Refit's changes are undone", nil
	case c.Ending != nil:
		return "", errors.New("the rollout is already ending")
	case i.Verb == events.VerbPause:
		c.setPause("paused by "+i.User+"; go on with refit resume", "")
		return "paused: the nodes in hand will finish, and no other will start", nil
	case i.Verb == events.VerbResume:
		return c.resume(by)
	case i.Verb == events.VerbSkip:
		return c.skip(node, by)
	case i.Verb == events.VerbRetry:
		return c.retryNode(node, by)
	case i.Verb == events.VerbRelease:
		return c.release(node, by)
	}
	return "", fmt.Errorf("this release does not know the instruction %q", i.Verb)
}

// resume also tries again each drain that timed out: no work has begun on such a node.
func (c *Core) resume(by string) (string, error) {
	if c.Pause == nil {
		return "the rollout is not paused", nil
	}
	for _, v := range c.Operations {
		if v.Phase == failed && v.Failure.Outcome == events.TimedOut && !v.Deleted {
			c.enter(v, c.retry(v, by))
		}
	}
	c.unpause(by)
	return "resumed", nil
}

func (c *Core) unpause(by string) {
	c.Pause, c.Schedule.Failures = nil, 0
	c.Emit("", &events.RolloutResumed{Reason: by})
}

// mended lifts a pause that a failure caused, once the operator has dealt with every failed node.
func (c *Core) mended(by string) {
	stillFailed := slices.ContainsFunc(c.Operations, func(v *operation) bool { return v.Phase == failed && v.Exit.Phase == "" })
	if c.Pause != nil && c.Pause.Outcome != "" && !stillFailed {
		c.unpause(by)
	}
}

func (c *Core) skip(node, by string) (string, error) {
	answer := node + " is skipped"
	switch v, n := c.operationOf(node), c.State.Nodes[node]; {
	case v != nil && v.Begun && v.Phase != failed && v.Phase != verifying && !v.awaitsOperator() && v.RegisterBy.IsZero():
		return "", fmt.Errorf("work on %s is under way, and must end first", node)
	case v != nil && v.Phase == leaving && v.Exit.Phase == skipped && v.Exit.Outcome != "":
	case v != nil && v.Exit.Phase == handedOver:
		return "", fmt.Errorf("%s is already being left to you, with its cordon", node)
	case v != nil:
		v.Exit = exit{Phase: skipped, Outcome: events.Partial, Reason: by}
		if v.Failure != nil && !v.Begun {
			v.Failure.Outcome = events.Partial
		}
		if v.RollingBack {
			v.Exit.Outcome = events.Failed
		}
		if v.Begun && n != nil {
			answer += fmt.Sprintf(". Its work is not verified, so it stays as it is until refit release %s", node)
		}
	case !c.Queued[node] && (n == nil || !c.hasWorkOn(n)):
		return "", fmt.Errorf("the rollout has no work left on a node named %s", node)
	default:
		c.Left[node] = events.Partial
		c.passOver(node, events.Partial, by)
	}
	c.mended(by)
	return answer, nil
}

// hasWorkOn reports whether an upgrade, which may need a node in a later step, has yet to take it to the target.
func (c *Core) hasWorkOn(n *cluster.Node) bool {
	return c.Spec.Kind == events.KindUpgrade && c.Selects(n) && c.Left[n.Name] == "" &&
		slices.ContainsFunc(skew.SurveyNodes(c.State, n.Name).Lagging(c.target), func(i skew.Instance) bool { return i.Node == n.Name })
}

func (c *Core) retryNode(node, by string) (string, error) {
	switch v, n := c.operationOf(node), c.State.Nodes[node]; {
	case n == nil:
		return "", fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", node)
	case v != nil && v.Phase == failed && c.inheritedFix(v, n) != "":
		return "", fmt.Errorf("%s would only fail again. %s", node, c.inheritedFix(v, n))
	case v != nil && v.Phase == failed && v.Begun && c.PausedPool(c.State, n) != "":
		return "", fmt.Errorf("no work starts on %s while its pool is paused: run refit resume --pool %s first", node, c.PausedPool(c.State, n))
	case v != nil && v.Phase == failed:
		v.Exit = exit{} // a skip that has yet to take effect
		c.enter(v, c.retry(v, by))
	case v == nil && c.Left[node] != "":
		// An upgrade finds the node again when it plans its next step.
		if delete(c.Left, node); c.Spec.Kind != events.KindUpgrade {
			c.requeue(node)
		}
	default:
		return "", fmt.Errorf("%s has not failed and was not skipped: see refit status", node)
	}
	c.mended(by)
	return node + " is tried again", nil
}

// release ends the operator's own work on a node. The node still has to be verified.
func (c *Core) release(node, by string) (string, error) {
	v := c.operationOf(node)
	switch {
	case v != nil && v.Phase == failed && (!v.Begun || v.Deleted):
		return "", fmt.Errorf("%s has no work to verify. %s", node, c.fixFor(v))
	case v == nil || !v.Begun:
		return "", fmt.Errorf("no work has begun on %s in this rollout: see refit status", node)
	case v.Command != nil && v.Command.Kind.ForAgent():
		return "", fmt.Errorf("%s is still out on %s, and its agent has to answer first", v.Command.what(), node)
	case v.Command.runsLocally() && !c.abandoned(v.Command):
		return "", fmt.Errorf("the program for %s is still running, and has to end first. "+
			"If its refit command was killed, try again in %s", node, localSilence)
	case v.Phase == working && v.Command != nil && v.Command.Sent:
		v.Command.settle(&events.CommandResult{Command: v.Command.ID, Status: events.CommandSucceeded, Finished: c.Now})
	case v.Phase == failed:
		v.Failure, v.Command, v.Released, v.OldBoot, v.Exit = nil, nil, true, "", exit{}
		c.workEnded(v, c.Now)
		c.enter(v, goTo(verifying, by))
		c.mended(by)
	default:
		return "", fmt.Errorf("%s is %s, and needs no release", node, v.Phase)
	}
	return node + " is released, and returns once it is verified", nil
}

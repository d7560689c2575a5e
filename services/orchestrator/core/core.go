// Package core makes the orchestrator's decisions for one rollout. It has no clock, network or goroutine.
//
// A request is accepted in start.go, and its steps are opened in step.go. admit.go decides which node starts next, and
// lifecycle.go has the table of phases that the node then goes through. kind.go lists the kinds of work.
// The transcripts in testdata show each rule as inputs and decisions.
package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Name is the service's name in events and journals.
const Name = "orchestrator"

// Role tells the engine which events open an orchestrator core, and which ones the core reads.
var Role = decision.Role{
	Name: Name, New: func() decision.Core { return New(nil) }, Wants: Wants, Opens: decision.Is[*events.RolloutRequested],
}

// Core is the state of one rollout. Its fields are exported because a checkpoint stores it as JSON.
type Core struct {
	decision.Base
	// Capacity is set only when `refit plan` simulates the rollout, and is then reused for each admission.
	Capacity *scheduler.Capacity `json:"-"`
	// ParsedSpec is nil until the request is accepted.
	*ParsedSpec
	Request   *events.RolloutRequested
	RequestID string
	// SeenInTime says that the request had not expired when it was first read.
	SeenInTime, Finished bool

	// Current is the step in progress, and Queue its nodes that have yet to be admitted.
	Current *events.Step
	Queue   []string
	Queued  map[string]bool
	// Operations are the nodes in progress, oldest first.
	Operations []*operation
	// GivenUp holds the outcomes of the nodes that the rollout will not come back to.
	GivenUp map[string]events.Outcome
	// Deferred holds the nodes that went to the back of the queue after a drain timeout. Each does so only once.
	Deferred map[string]bool
	// CancelledDrains holds the drains of nodes that another rollout has taken over, and how long to wait for each to undo its surges.
	CancelledDrains map[string]time.Time

	Pause *events.RolloutPaused
	// Ending is the result to publish once no node is in progress and Refit's changes are undone.
	Ending   *events.RolloutFinished
	LastWait events.RolloutWaiting
	// HostOutputs holds what hosts have said about failed commands, so that an event can point out where its reason quotes one.
	HostOutputs []string

	Patches     patches
	Staging     staging
	Pacing      pacing
	ProxyUpdate proxyUpdate
	Progress    progress
}

// New returns a core that knows nothing yet. See [decision.NewBase] for borrowed.
func New(borrowed *cluster.State) *Core {
	return &Core{
		Base:    decision.NewBase(Name, borrowed),
		GivenUp: map[string]events.Outcome{}, Deferred: map[string]bool{}, CancelledDrains: map[string]time.Time{},
		Patches:  newPatches(),
		Staging:  staging{Done: map[download]bool{}, Expired: map[download]int{}},
		Pacing:   pacing{Gates: map[events.Gate]*gate{}, PoolSizes: map[string]int{}},
		Progress: progress{Drained: map[string]string{}, Confirmed: map[string][]string{}},
	}
}

// Step implements [decision.Core].
func (c *Core) Step(in decision.Input) decision.Output {
	if !c.Begin(in) || !c.Synced || c.Finished {
		return c.End()
	}
	c.Because(c.RequestID)
	if in.Synced && c.ParsedSpec != nil {
		c.takeOver()
	}
	for _, change := range c.Applied() {
		if change.Pool != nil && c.ParsedSpec != nil {
			c.resyncIdleNodes()
		}
		if change.Node != nil {
			clear(c.Pacing.PoolSizes)
		}
	}
	for _, o := range in.Outcomes {
		if o.Effect.PatchNode != nil {
			c.patched(o)
		} else if o.Effect.Query != nil {
			c.gateAnswered(o)
		}
	}
	for _, e := range c.Unheard(in.Events) {
		c.Because(e.ID)
		c.consume(e)
	}
	if c.ParsedSpec == nil && c.Request != nil && !c.Finished {
		c.start()
	}
	if c.ParsedSpec != nil && !c.Finished {
		c.decide()
	}
	return c.End()
}

// Revive implements [decision.Core].
func (c *Core) Revive() (err error) {
	if c.ParsedSpec != nil {
		c.ParsedSpec, err = Check(c.Spec)
	}
	return err
}

// takeOver begins a leader's term. The last leader's patches and queries are decided again, and its commands are sent again.
func (c *Core) takeOver() {
	c.Patches = newPatches()
	c.resyncIdleNodes()
	clear(c.Pacing.Gates)
	clear(c.Pacing.PoolSizes)
	for _, cmd := range c.Staging.Running {
		cmd.renew(c.Epoch)
	}
	for _, op := range c.Operations {
		op.Command.renew(c.Epoch)
	}
}

func Wants(e events.Event) bool {
	switch data := e.Data.(type) {
	case *events.RolloutRequested, *events.Instruction, *events.Verdict, *events.DrainFinished, *events.CommandProgress:
		return true
	case *events.CommandResult:
		return data.Kind != events.CommandConfirmEmpty
	}
	return false
}

func (c *Core) consume(e events.Event) {
	if request, ok := e.Data.(*events.RolloutRequested); ok && c.Request == nil {
		c.Request, c.RequestID = request, e.ID
	}
	if c.ParsedSpec == nil {
		if i, ok := e.Data.(*events.Instruction); ok && i.Verb == events.VerbAbort && !c.Finished {
			c.Reply(e, true, "aborted before it began")
			c.finish(events.Aborted, "aborted by "+i.User)
		}
		return
	}
	op := c.operationOf(e.Node)
	switch data := e.Data.(type) {
	case *events.Instruction:
		c.answer(e, data)
	case *events.CommandProgress:
		if cmd := c.commandOf(e.Node, data.Command); cmd != nil {
			cmd.Acknowledged, cmd.LastActive, cmd.WaitingFor = true, c.Now, data.Waiting
		}
	case *events.CommandResult:
		if cmd := c.commandOf(e.Node, data.Command); cmd != nil {
			if cmd.setResult(data); cmd.Result == data && data.Status != events.CommandSucceeded && data.Reason+data.Output != "" {
				c.noteHostOutput(strings.TrimPrefix(cmd.failure(), cmd.what()+": "))
			}
		}
	case *events.Verdict:
		if op != nil && op.VerdictRequest == e.Cause {
			op.Verdict = data
		}
	case *events.DrainFinished:
		if delete(c.CancelledDrains, data.Drain); op != nil {
			op.Drain.finish(data)
		}
	}
}

// decide advances the nodes in progress, starts whatever may start, and publishes why nothing more does.
func (c *Core) decide() {
	var wait events.RolloutWaiting
	c.watchKubeProxy()
	for admittedMore := true; admittedMore; {
		c.advanceOperations()
		c.watchDrained()
		c.watchWindow()
		c.syncIdleNodes()
		before := len(c.Operations)
		wait = c.proceed()
		admittedMore = len(c.Operations) > before
	}
	wait.Idle = wait.Idle && !c.anyActive() && len(c.Patches.InFlight) == 0
	if wait != c.LastWait && !c.Finished {
		c.LastWait = wait
		c.Emit("", &wait)
	}
}

func (c *Core) proceed() events.RolloutWaiting {
	if c.Ending != nil {
		maps.DeleteFunc(c.CancelledDrains, func(_ string, deadline time.Time) bool { return c.Due(deadline) })
		if len(c.Operations)+len(c.CancelledDrains) == 0 && c.idleNodesSynced() {
			c.publishResult(*c.Ending)
		}
		return c.waitForOperations()
	}
	if len(c.Queue)+len(c.Operations) == 0 && c.Pause == nil {
		if wait := c.kind.planner.nextStep(c); wait.Reason != "" {
			return wait
		}
	}
	if c.Pause == nil {
		if wait := c.stage(); wait.Reason != "" {
			return wait
		}
	}
	switch c.syncIdleNodes(); {
	case c.Ending != nil:
		return c.proceed()
	case c.Pause != nil:
		return idle(waitFor("Paused", "%s", c.Pause.Reason))
	case len(c.Queue) == 0:
		return c.waitForOperations()
	case !c.idleNodesSynced():
		return waitFor("Steering", "%s", cmp.Or(c.Patches.firstError(), "tainting the nodes still to come, so that new pods avoid them"))
	}
	return c.admit()
}

func waitFor(reason, format string, args ...any) events.RolloutWaiting {
	return events.RolloutWaiting{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// idle marks a wait that will last until the user acts or a window opens. A CLI that follows the rollout may then exit.
func idle(wait events.RolloutWaiting) events.RolloutWaiting {
	wait.Idle = true
	return wait
}

func (c *Core) waitForOperations() events.RolloutWaiting {
	if len(c.Operations) > 0 && !c.anyActive() {
		return idle(waitFor("Operator", "%s: %s", c.Operations[0].Node, c.Operations[0].LastChange.Reason))
	}
	return events.RolloutWaiting{Reason: "NodesInHand", Message: cmp.Or(c.Patches.firstError(), "waiting for the nodes in progress")}
}

// anyActive reports whether some node in progress can advance without the user.
func (c *Core) anyActive() bool {
	return slices.ContainsFunc(c.Operations, func(op *operation) bool { return !op.awaitsUser() })
}

// pause stops admissions. The outcome is set if a failure or a timeout is the cause.
func (c *Core) pause(reason string) { c.pauseFor("", "", reason) }

// pauseFor is pause for a node that has failed or timed out.
func (c *Core) pauseFor(node string, outcome events.Outcome, reason string) {
	if c.Pause == nil && c.Ending == nil {
		c.Pause = &events.RolloutPaused{Reason: reason, Outcome: outcome, Node: node, HostOutput: c.hostOutputIn(reason)}
		c.Emit("", c.Pause)
	}
}

// end sets the result of a rollout that has started. The first result stands.
func (c *Core) end(outcome events.Outcome, reason string, findings ...events.Finding) {
	if c.Ending == nil {
		c.Ending = &events.RolloutFinished{Outcome: outcome, Reason: reason, Findings: findings}
		c.setQueue(nil)
	}
}

// finish publishes the rollout's last event.
func (c *Core) finish(outcome events.Outcome, reason string, findings ...events.Finding) {
	c.publishResult(events.RolloutFinished{Outcome: outcome, Reason: reason, Findings: findings})
}

func (c *Core) publishResult(result events.RolloutFinished) {
	c.Finished = true
	result.HostOutput = c.hostOutputIn(result.Reason)
	result.Findings, _ = decision.Listed(result.Findings)
	c.Emit("", &result)
}

// simulated reports whether `refit plan` runs the core. It then also takes steps that no agent could, such as a hop with no patch version.
func (c *Core) simulated() bool { return c.Capacity != nil }

func (c *Core) verifyTimeout() time.Duration { return time.Duration(c.Spec.VerifyTimeout) }

func (c *Core) after(d events.Duration) time.Time { return c.Now.Add(time.Duration(d)) }

// decideAgain asks for another step at once.
func (c *Core) decideAgain() { c.Due(c.Now.Add(time.Nanosecond)) }

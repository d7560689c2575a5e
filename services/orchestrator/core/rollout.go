// Package core is the orchestrator's pure core. It plans a rollout, admits
// nodes under one ledger of disruption, and takes each through the life that life.go lays out.
package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Name is the service's name in events and journals.
const Name = "orchestrator"

// Role is the orchestrator's.
var Role = decision.Role{
	Name: Name, New: func() decision.Core { return New(nil) }, Wants: Wants,
	Opens: func(e events.Event) bool {
		_, requested := e.Data.(*events.RolloutRequested)
		return requested
	},
}

// Core is the orchestrator's core, for one rollout.
type Core struct {
	decision.Base
	// Capacity is set in a rehearsal, whose owner keeps it current: that saves building one for each admission.
	// A rehearsal also plays what could not be run, such as a hop named by its minor alone.
	Capacity *scheduler.Capacity `json:"-"`
	// Order is nil until the request is accepted.
	*Order
	Request string
	Asked   *events.RolloutRequested
	// Considered says that the request was seen in time.
	Considered, Finished bool

	// Current is the step in progress, and Queue its nodes that have yet to be admitted.
	Current *events.Step
	Queue   []string
	Queued  map[string]bool
	// Operations are the nodes in hand, oldest first.
	Operations []*operation
	// Left holds the nodes that the rollout has given up on, and how each ended.
	Left map[string]events.Outcome
	// PutBack holds the nodes that have had their second chance at a drain.
	PutBack map[string]bool

	// Stopping holds the cancelled drains of nodes that another run has taken over,
	// and until when the rollout waits for each to undo its surges.
	Stopping map[string]time.Time

	Pause  *events.RolloutPaused
	Ending *events.RolloutFinished
	Said   events.RolloutWaiting

	Holds    holds
	Staging  staging
	Schedule schedule
	Course   course
}

// New returns a core that knows nothing yet. See [decision.NewBase] for borrowed.
func New(borrowed *cluster.State) *Core {
	return &Core{
		Base: decision.NewBase(Name, borrowed), Left: map[string]events.Outcome{}, PutBack: map[string]bool{}, Stopping: map[string]time.Time{},
		Holds: newHolds(), Staging: staging{Done: map[staged]bool{}, Expired: map[staged]int{}},
		Course: course{Drained: map[string]string{}},
	}
}

// Step implements [decision.Core].
func (c *Core) Step(in decision.Input) decision.Output {
	if !c.Begin(in) || !c.Synced || c.Finished {
		return c.End()
	}
	c.Because(c.Request)
	if in.Synced && c.Order != nil {
		c.recover()
	}
	c.noteChanges()
	for _, o := range in.Outcomes {
		c.learn(o)
	}
	for _, e := range c.Unheard(in.Events) {
		c.Because(e.ID)
		c.consume(e)
	}
	if c.Order == nil && c.Asked != nil && !c.Finished {
		c.start(c.Asked)
	}
	if c.Order != nil && !c.Finished {
		c.decide()
	}
	return c.End()
}

// Revive implements [decision.Core].
func (c *Core) Revive() (err error) {
	if c.Order != nil {
		c.Order, err = Check(c.Spec)
	}
	return err
}

// noteChanges has what rests on the nodes' labels, or on the pools, worked out again.
func (c *Core) noteChanges() {
	for _, change := range c.Applied() {
		if change.Pool != nil && c.Order != nil {
			c.Holds.Sweep = c.State.NodeNames()
		}
		if change.Node != nil {
			c.Schedule.PoolSizes = nil
		}
	}
}

// recover takes over from an earlier leader: its effects are decided again, and its commands sent again under this epoch.
func (c *Core) recover() {
	c.Holds = newHolds()
	c.Holds.Sweep = c.State.NodeNames()
	c.Schedule.Gates, c.Schedule.PoolSizes = nil, nil
	for _, cmd := range c.commands() {
		cmd.renew(c.Epoch)
	}
}

func (c *Core) learn(o decision.Outcome) {
	switch {
	case o.Effect.PatchNode != nil:
		c.held(o)
		c.Schedule.PoolSizes = nil // the answer holds the Node as it now is
	case o.Effect.Query != nil:
		c.queried(o)
	}
}

func (c *Core) consume(e events.Event) {
	if request, ok := e.Data.(*events.RolloutRequested); ok && c.Request == "" {
		c.Request, c.Asked = e.ID, request
	}
	if c.Order == nil {
		if i, ok := e.Data.(*events.Instruction); ok && i.Verb == events.VerbAbort && !c.Finished {
			c.Reply(e, true, "aborted before it began")
			c.finish(events.RolloutFinished{Outcome: events.Aborted, Reason: "aborted by " + i.User})
		}
		return
	}
	v := c.operationOf(e.Node)
	switch data := e.Data.(type) {
	case *events.Instruction:
		c.obey(e, data)
	case *events.CommandProgress:
		if cmd := c.commandOf(e.Node, data.Command); cmd != nil {
			cmd.Acknowledged, cmd.Heard, cmd.Waiting = true, c.Now, data.Waiting
		}
	case *events.CommandResult:
		if cmd := c.commandOf(e.Node, data.Command); cmd != nil {
			cmd.settle(data)
		}
	case *events.Verdict:
		if v != nil && v.Question == e.Cause {
			v.Verdict = data
		}
	case *events.DrainFinished:
		if delete(c.Stopping, data.Drain); v != nil && v.Drain == data.Drain {
			// However a cancelled drain ended, pods may have come since. Only a new one counts.
			if !v.Cancelled {
				v.Drained = data
			}
			v.Drain, v.Cancelled = "", false
		}
	}
}

func (c *Core) decide() {
	var wait events.RolloutWaiting
	for again := true; again; {
		c.advanceOperations()
		c.watchDrained()
		c.watchWindow()
		c.sweep()
		inHand := len(c.Operations)
		wait = c.proceed()
		again = len(c.Operations) > inHand
	}
	wait.Idle = wait.Idle && !c.moving() && len(c.Holds.InFlight) == 0
	if wait != c.Said && !c.Finished {
		c.Said = wait
		c.Emit("", &wait)
	}
}

// proceed starts whatever may start, and returns why nothing more does.
func (c *Core) proceed() events.RolloutWaiting {
	if c.Ending != nil {
		maps.DeleteFunc(c.Stopping, func(_ string, deadline time.Time) bool { return c.Due(deadline) })
		if len(c.Operations)+len(c.Stopping) == 0 && c.swept() {
			c.finish(*c.Ending)
		}
		return c.waitForOperations()
	}
	if len(c.Queue)+len(c.Operations) == 0 && c.Pause == nil {
		if wait, stopped := c.nextStep(); stopped {
			return wait
		}
	}
	if c.Pause == nil {
		if wait, busy := c.stage(); busy {
			return wait
		}
	}
	switch c.sweep(); {
	case c.Ending != nil:
		return c.proceed()
	case c.Pause != nil:
		return events.RolloutWaiting{Reason: "Paused", Message: c.Pause.Reason, Idle: true}
	case len(c.Queue) == 0:
		return c.waitForOperations()
	case !c.swept():
		return events.RolloutWaiting{Reason: "Steering", Message: cmp.Or(c.Holds.firstTrouble(), "steering new pods away from the nodes still to come")}
	}
	return c.admit()
}

func (c *Core) waitForOperations() events.RolloutWaiting {
	if at := slices.IndexFunc(c.Operations, (*operation).awaitsOperator); at >= 0 && !c.moving() {
		return events.RolloutWaiting{Reason: "Operator", Message: fmt.Sprintf("%s: %s", c.Operations[at].Node, c.Operations[at].Said.Reason), Idle: true}
	}
	return events.RolloutWaiting{Reason: "NodesInHand", Message: cmp.Or(c.Holds.firstTrouble(), "waiting for the nodes in hand")}
}

func (c *Core) moving() bool {
	return slices.ContainsFunc(c.Operations, func(v *operation) bool { return !v.awaitsOperator() })
}

func (c *Core) setPause(reason string, outcome events.Outcome) {
	if c.Pause == nil && c.Ending == nil {
		c.Pause = &events.RolloutPaused{Reason: reason, Outcome: outcome}
		c.Emit("", c.Pause)
	}
}

// end stops the rollout. It finishes when the nodes in hand are dealt with and its changes are undone.
func (c *Core) end(outcome events.Outcome, reason string, findings ...events.Finding) {
	if c.Ending == nil {
		c.Ending = &events.RolloutFinished{Outcome: outcome, Reason: reason, Findings: findings}
		c.setQueue(nil)
	}
}

func (c *Core) finish(result events.RolloutFinished) {
	c.Finished = true
	result.Findings, _ = decision.Listed(result.Findings)
	c.Emit("", &result)
}

func (c *Core) after(d events.Duration) time.Time { return c.Now.Add(time.Duration(d)) }

// Wants reports whether the core has a use for an event.
func Wants(e events.Event) bool {
	switch data := e.Data.(type) {
	case *events.RolloutRequested, *events.Instruction, *events.Verdict, *events.DrainFinished, *events.CommandProgress:
		return true
	case *events.CommandResult:
		return data.Kind != events.CommandConfirmEmpty
	}
	return false
}

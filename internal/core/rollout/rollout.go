// Package rollout is the orchestrator's pure core. It plans a rollout, admits
// nodes under one ledger of disruption, and takes each through the life that life.go lays out.
package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/cluster"
	"github.com/refit-k8s/refit/internal/core"
	"github.com/refit-k8s/refit/internal/placement"
)

// Name is the service's name in events and journals.
const Name = "orchestrator"

// Role is the orchestrator's.
var Role = core.Role{
	Name: Name, New: func() core.Core { return New(nil) }, Wants: Wants,
	Opens: func(e events.Event) bool {
		_, requested := e.Data.(*events.RolloutRequested)
		return requested
	},
	Diverged: &events.RolloutFinished{Outcome: events.Failed, Reason: "another release of Refit began this rollout, and this one cannot continue it: " +
		"start it again, which takes over the nodes that it had in hand"},
}

// Core is the orchestrator's core, for one rollout.
type Core struct {
	core.Base
	// Room is set in a rehearsal, whose owner keeps it current: that saves building one for each admission.
	// A rehearsal also plays what could not be run, such as a hop named by its minor alone.
	Room *placement.Room
	// Order is nil until the request is accepted.
	*Order
	request string
	asked   *events.RolloutRequested
	// considered says that the request was seen in time.
	considered, finished bool

	// step is the one in progress, and queue its nodes that have yet to be admitted.
	step   *events.Step
	queue  []string
	queued map[string]bool
	// visits are the nodes in hand, oldest first.
	visits []*visit
	// left holds the nodes that the rollout has given up on, and how each ended.
	left map[string]events.Outcome
	// putBack holds the nodes that have had their second chance at a drain.
	putBack map[string]bool

	// stopping holds the cancelled drains of nodes that have gone, and until when the rollout waits for each to undo its surges.
	stopping map[string]time.Time

	pause  *events.RolloutPaused
	ending *events.RolloutFinished
	said   events.RolloutWaiting

	holds   holds
	staging staging
	tempo   tempo
	course  course
}

// New returns a core that knows nothing yet. See [core.NewBase] for borrowed.
func New(borrowed *cluster.State) *Core {
	return &Core{
		Base: core.NewBase(Name, borrowed), left: map[string]events.Outcome{}, putBack: map[string]bool{}, stopping: map[string]time.Time{},
		holds: newHolds(), staging: staging{done: map[staged]bool{}},
	}
}

// Step implements [core.Core].
func (c *Core) Step(in core.Input) core.Output {
	if !c.Begin(in) || !c.Synced || c.finished {
		return c.End()
	}
	c.Because(c.request)
	if in.Synced && c.Order != nil {
		c.recover()
	}
	for _, o := range in.Outcomes {
		c.learn(o)
	}
	for _, e := range c.Unheard(in.Events) {
		c.Because(e.ID)
		c.consume(e)
	}
	if c.Order == nil && c.asked != nil && !c.finished {
		c.start(c.asked)
	}
	if c.Order != nil && !c.finished {
		c.decide()
	}
	return c.End()
}

// Peer describes the rollout to the others that are open.
func (c *Core) Peer() *cluster.Peer {
	if c.Order == nil || c.finished {
		return nil
	}
	return &cluster.Peer{ID: c.Rollout, Kind: c.Spec.Kind, Idle: c.said.Idle, Moving: c.moving()}
}

// recover takes over from an earlier leader: its effects are decided again, and its commands sent again under this epoch.
func (c *Core) recover() {
	c.holds = newHolds()
	c.holds.sweep = c.State.NodeNames()
	c.tempo.gates = nil
	for _, cmd := range c.commands() {
		cmd.renew(c.Epoch)
	}
}

func (c *Core) learn(o core.Outcome) {
	switch {
	case o.Effect.Hold != nil:
		c.held(o)
	case o.Effect.Query != nil:
		c.queried(o)
	}
}

func (c *Core) consume(e events.Event) {
	if request, ok := e.Data.(*events.RolloutRequested); ok && c.request == "" {
		c.request, c.asked = e.ID, request
	}
	if c.Order == nil {
		if i, ok := e.Data.(*events.Instruction); ok && i.Verb == events.VerbAbort && !c.finished {
			c.Reply(e, true, "aborted before it began")
			c.finish(events.RolloutFinished{Outcome: events.Aborted, Reason: "aborted by " + i.User})
		}
		return
	}
	v := c.visitOf(e.Node)
	switch data := e.Data.(type) {
	case *events.Instruction:
		c.obey(e, data)
	case *events.CommandProgress:
		if cmd := c.commandOf(e.Node, data.Command); cmd != nil {
			cmd.acknowledged = true
		}
	case *events.CommandResult:
		if cmd := c.commandOf(e.Node, data.Command); cmd != nil {
			cmd.settle(data)
		}
	case *events.Verdict:
		if v != nil && v.question == e.Cause {
			v.verdict = data
		}
	case *events.DrainFinished:
		if delete(c.stopping, data.Drain); v != nil && v.drain == data.Drain {
			v.drain, v.cancelled, v.drained = "", false, data
		}
	}
}

func (c *Core) decide() {
	var wait events.RolloutWaiting
	for again := true; again; {
		c.advanceVisits()
		c.sweep()
		inHand := len(c.visits)
		wait = c.proceed()
		again = len(c.visits) > inHand
	}
	wait.Idle = wait.Idle && !c.moving() && len(c.holds.inFlight) == 0
	if wait != c.said && !c.finished {
		c.said = wait
		c.Emit("", &wait)
	}
}

// proceed starts whatever may start, and returns why nothing more does.
func (c *Core) proceed() events.RolloutWaiting {
	if c.ending != nil {
		maps.DeleteFunc(c.stopping, func(_ string, deadline time.Time) bool { return c.Due(deadline) })
		if len(c.visits)+len(c.stopping) == 0 && c.swept() {
			c.finish(*c.ending)
		}
		return c.waitForVisits()
	}
	if len(c.queue)+len(c.visits) == 0 && c.pause == nil {
		if wait, stopped := c.nextStep(); stopped {
			return wait
		}
	}
	if c.pause == nil {
		if wait, busy := c.stage(); busy {
			return wait
		}
	}
	switch c.sweep(); {
	case c.ending != nil:
		return c.proceed()
	case c.pause != nil:
		return events.RolloutWaiting{Reason: "Paused", Message: c.pause.Reason, Idle: true}
	case len(c.queue) == 0:
		return c.waitForVisits()
	case !c.swept():
		return events.RolloutWaiting{Reason: "Steering", Message: cmp.Or(c.holds.firstTrouble(), "steering new pods away from the nodes still to come")}
	}
	return c.admit()
}

func (c *Core) waitForVisits() events.RolloutWaiting {
	if at := slices.IndexFunc(c.visits, (*visit).awaitsOperator); at >= 0 && !c.moving() {
		return events.RolloutWaiting{Reason: "Operator", Message: fmt.Sprintf("%s: %s", c.visits[at].node, c.visits[at].said.Reason), Idle: true}
	}
	return events.RolloutWaiting{Reason: "NodesInHand", Message: cmp.Or(c.holds.firstTrouble(), "waiting for the nodes in hand")}
}

func (c *Core) moving() bool {
	return slices.ContainsFunc(c.visits, func(v *visit) bool { return !v.awaitsOperator() })
}

func (c *Core) setPause(reason string, outcome events.Outcome) {
	if c.pause == nil && c.ending == nil {
		c.pause = &events.RolloutPaused{Reason: reason, Outcome: outcome}
		c.Emit("", c.pause)
	}
}

// end stops the rollout. It finishes when the nodes in hand are dealt with and its changes are undone.
func (c *Core) end(outcome events.Outcome, reason string, findings ...events.Finding) {
	if c.ending == nil {
		c.ending = &events.RolloutFinished{Outcome: outcome, Reason: reason, Findings: findings}
		c.setQueue(nil)
	}
}

func (c *Core) finish(result events.RolloutFinished) {
	c.finished = true
	result.Findings, _ = core.Listed(result.Findings)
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

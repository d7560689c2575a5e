package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// stop is one phase of a node's life: what is done there, and where the node may go next.
type stop struct {
	act  func(*Core, *operation, *cluster.Node) move
	next []events.Phase
}

const (
	pending    = events.PhasePending
	admitted   = events.PhaseAdmitted
	cordoned   = events.PhaseCordoned
	drained    = events.PhaseDrained
	working    = events.PhaseWorking
	verifying  = events.PhaseVerifying
	returning  = events.PhaseReturning
	recovering = events.PhaseRecovering
	returned   = events.PhaseReturned
	failed     = events.PhaseFailed
	leaving    = events.PhaseLeaving
	skipped    = events.PhaseSkipped
	handedOver = events.PhaseHandedOver
)

// life is a node's life in one step, after it is staged. Two things can be read off it:
// from working the only way to returning is through verifying, and leaving lifts no
// cordon once work has begun. While a node's Node is deleted, deleted.go acts in place of its phase.
var life = map[events.Phase]stop{
	admitted:   {(*Core).admitted, []events.Phase{cordoned, working, verifying, leaving, failed}},
	cordoned:   {(*Core).cordoned, []events.Phase{drained, admitted, leaving, failed}},
	drained:    {(*Core).drained, []events.Phase{working, leaving}},
	working:    {(*Core).working, []events.Phase{verifying, admitted, leaving, failed}},
	verifying:  {(*Core).verifying, []events.Phase{returning, working, leaving, failed}},
	returning:  {(*Core).returning, []events.Phase{recovering, failed}},
	recovering: {(*Core).recovering, []events.Phase{returned, leaving, failed}},
	failed:     {(*Core).failed, []events.Phase{admitted, working, verifying, returning, recovering, leaving}},
	leaving:    {(*Core).leaving, []events.Phase{pending, skipped, handedOver}},
	// A visit ends in pending, returned, skipped or handed-over.
}

// move is a phase's decision: to go on to another, or to stay, and why.
type move struct {
	to       events.Phase
	reason   string
	deadline time.Time
	operator bool
	// outcome goes with a move that ends the visit.
	outcome events.Outcome
}

func goTo(phase events.Phase, reason string) move { return move{to: phase, reason: reason} }

// stay waits until the visit's deadline, and then fails the node.
func (c *Core) stay(v *operation, waitingFor string) move {
	if c.Due(v.Deadline) {
		return c.fail(v, events.Failed, fmt.Sprintf("gave up after %s of waiting for %s", time.Duration(c.Spec.VerifyTimeout), waitingFor))
	}
	return move{reason: "waiting for " + waitingFor, deadline: v.Deadline}
}

// operation is one node's passage through one step.
type operation struct {
	Node, UID string
	Phase     events.Phase
	Said      events.NodeChanged
	Deadline  time.Time
	Started   time.Time
	// Drains says that the step empties the node, and Cordon that the node must be cordoned at present.
	Drains, Cordon bool
	// Marked says that the node has been seen with this rollout's mark.
	Marked bool
	Canary bool
	// Deleted says that its Node is gone. It then has until RegisterBy to register again, and Labels still place it in its pools.
	// Adopted says that it has.
	Deleted, Adopted bool
	RegisterBy       time.Time
	Labels           map[string]string
	// Interrupted says that the node has had to wait for its operator.
	Interrupted bool

	Question string
	Verdict  *events.Verdict

	// Drain is the attempt in progress, and Drained its result.
	Drain         string
	DrainDeadline time.Time
	Cancelled     bool
	Drained       *events.DrainFinished
	// Undrained says that the node has been seen without its cordon since.
	Undrained bool
	// Redrained says that the next task has had a drain of its own, whose word stands against a report that trails it.
	Redrained bool

	// The tasks that are left. The first of a list is the one that Command stands for.
	Before, Work, After []events.Task
	Hooked              bool
	Command             *command
	Refusals            int
	// Resumes is what the node's driver said of itself on admission, since its agent may not have reported again after a power cut.
	Resumes       bool
	Interruptions int

	// Begun says that work may have begun and is not yet verified.
	Begun bool
	proof
	recovery
	Network network

	// Failure is set while the node is failed, and Exit says how it is to leave.
	Failure *failure
	Exit    exit
}

func (c *Core) operationOf(node string) *operation {
	if at := slices.IndexFunc(c.Operations, func(v *operation) bool { return v.Node == node }); at >= 0 {
		return c.Operations[at]
	}
	return nil
}

func (v *operation) awaitsOperator() bool {
	return v.Said.Operator && (v.Phase == failed || (v.Command != nil && v.Command.Kind == events.CommandManual))
}

func (c *Core) advanceOperations() {
	var open []*operation
	for _, v := range c.Operations {
		if c.advance(v) {
			open = append(open, v)
		} else {
			c.Holds.Again = append(c.Holds.Again, v.Node)
		}
	}
	c.Operations = open
}

// advance takes a node as far as it can go now, and reports whether it is still in hand.
func (c *Core) advance(v *operation) bool {
	n := c.State.Nodes[v.Node]
	if !v.Deleted && (n == nil || n.UID != v.UID) {
		c.noteDeletion(v)
	}
	if v.Deleted && n != nil {
		c.adopt(v, n)
	}
	if reason := c.lost(v, n); reason != "" {
		if c.cancelDrain(v, reason); v.Drain != "" {
			c.Stopping[v.Drain] = c.after(c.Spec.VerifyTimeout)
		}
		c.announce(v, move{to: skipped, reason: reason, outcome: events.Partial})
		return false
	}
	if n != nil {
		v.Undrained = v.Undrained || (v.Drained != nil && v.Cordon && !n.Managed.Cordoned)
	}
	for {
		here, open := life[v.Phase]
		if !open {
			return false
		}
		var m move
		if n == nil {
			m = c.absent(v)
		} else {
			m = here.act(c, v, n)
		}
		if m.to == "" {
			c.announce(v, m)
			return true
		}
		c.enter(v, m)
	}
}

// lost says why a node is no longer this rollout's, if it is not.
func (c *Core) lost(v *operation, n *cluster.Node) string {
	hostBusy := v.Command != nil && v.Command.Kind.ForAgent()
	switch {
	case n == nil:
	case n.Managed.Owner.Rollout == c.Rollout:
		v.Marked = true
	case v.Marked && !hostBusy && v.awaitsOperator():
		c.Left[v.Node] = events.Partial
		return "another run has released or taken over the node"
	}
	return ""
}

func (c *Core) enter(v *operation, m move) {
	if !slices.Contains(life[v.Phase].next, m.to) {
		panic(fmt.Sprintf("node %s cannot go from %s to %s (%s)", v.Node, v.Phase, m.to, m.reason))
	}
	v.Deadline, v.Aside, v.Network.Steady = c.after(c.Spec.VerifyTimeout), false, nil
	if _, open := life[m.to]; open {
		m.deadline, m.operator = v.Deadline, m.to == failed
	}
	c.announce(v, m)
}

// announce records a node's phase and reason when either has changed.
func (c *Core) announce(v *operation, m move) {
	if m.to != "" {
		v.Phase = m.to
	}
	if m.operator {
		m.deadline, v.Interrupted = time.Time{}, v.Interrupted || v.Phase == failed
	}
	now := events.NodeChanged{
		Phase: v.Phase, Part: c.Current.Part, Version: c.Current.Version,
		Reason: m.reason, Deadline: m.deadline, Operator: m.operator, Outcome: m.outcome,
	}
	if v.Phase == failed {
		now.Fix = c.fixFor(v)
	}
	if m.reason != "" && now != v.Said {
		v.Said = now
		c.Emit(v.Node, new(now))
	}
}

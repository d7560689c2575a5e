package rollout

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/cluster"
)

// stop is one phase of a node's life: what is done there, and where the node may go next.
type stop struct {
	act  func(*Core, *visit, *cluster.Node) move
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
// cordon once work has begun. A node that is deleted is skipped from any phase.
var life = map[events.Phase]stop{
	admitted:   {(*Core).admitted, []events.Phase{cordoned, working, verifying, leaving, failed}},
	cordoned:   {(*Core).cordoned, []events.Phase{drained, admitted, leaving, failed}},
	drained:    {(*Core).drained, []events.Phase{working, leaving}},
	working:    {(*Core).working, []events.Phase{verifying, admitted, leaving, failed}},
	verifying:  {(*Core).verifying, []events.Phase{returning, working, failed}},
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
}

func goTo(phase events.Phase, reason string) move { return move{to: phase, reason: reason} }

// stay waits until the visit's deadline, and then fails the node.
func (c *Core) stay(v *visit, waitingFor string) move {
	if c.Due(v.deadline) {
		return c.fail(v, events.Failed, fmt.Sprintf("gave up after %s of waiting for %s", time.Duration(c.Spec.VerifyTimeout), waitingFor))
	}
	return move{reason: "waiting for " + waitingFor, deadline: v.deadline}
}

// visit is one node's passage through one step.
type visit struct {
	node, uid string
	phase     events.Phase
	said      events.NodeChanged
	deadline  time.Time
	started   time.Time
	// drains says that the step empties the node, and cordon that the node must be cordoned at present.
	drains, cordon bool
	// marked says that the node has been seen with this rollout's mark.
	marked bool
	canary bool
	// interrupted says that the node has had to wait for its operator.
	interrupted bool

	question string
	verdict  *events.Verdict

	// drain is the attempt in progress, and drained its result.
	drain         string
	drainDeadline time.Time
	cancelled     bool
	drained       *events.DrainFinished
	// undrained says that the node has been seen without its cordon since.
	undrained bool
	// redrained says that the next task has had a drain of its own, whose word stands against a report that trails it.
	redrained bool

	// The tasks that are left. The first of a list is the one that command stands for.
	before, work, after []events.Task
	hooked              bool
	command             *command
	refusals            int

	// begun says that work may have begun and is not yet verified.
	begun bool
	proof
	recovery

	// failure is set while the node is failed, and exit says how it is to leave.
	failure *failure
	exit    exit
}

func (c *Core) visitOf(node string) *visit {
	if at := slices.IndexFunc(c.visits, func(v *visit) bool { return v.node == node }); at >= 0 {
		return c.visits[at]
	}
	return nil
}

func (v *visit) awaitsOperator() bool {
	return v.said.Operator && (v.phase == failed || (v.command != nil && v.command.Kind == events.CommandManual))
}

func (c *Core) advanceVisits() {
	var open []*visit
	for _, v := range c.visits {
		if c.advance(v) {
			open = append(open, v)
		} else {
			c.holds.again = append(c.holds.again, v.node)
		}
	}
	c.visits = open
}

// advance takes a node as far as it can go now, and reports whether it is still in hand.
func (c *Core) advance(v *visit) bool {
	n := c.State.Nodes[v.node]
	if reason := c.lost(v, n); reason != "" {
		if c.cancelDrain(v, reason); v.drain != "" {
			c.stopping[v.drain] = c.after(c.Spec.VerifyTimeout)
		}
		c.announce(v, goTo(skipped, reason))
		return false
	}
	v.undrained = v.undrained || (v.drained != nil && v.cordon && !n.Hold.Cordoned)
	for {
		here, open := life[v.phase]
		if !open {
			return false
		}
		m := here.act(c, v, n)
		if m.to == "" {
			c.announce(v, m)
			return true
		}
		c.enter(v, m)
	}
}

// lost says why a node is no longer this rollout's, if it is not.
func (c *Core) lost(v *visit, n *cluster.Node) string {
	hostBusy := v.command != nil && v.command.Kind.ForAgent()
	switch {
	case n == nil || n.UID != v.uid:
		return "the node was deleted"
	case n.Hold.Mark.Rollout == c.Rollout:
		v.marked = true
	case v.marked && !hostBusy && v.awaitsOperator():
		c.left[v.node] = events.Partial
		return "another run has released or taken over the node"
	}
	return ""
}

func (c *Core) enter(v *visit, m move) {
	if !slices.Contains(life[v.phase].next, m.to) {
		panic(fmt.Sprintf("node %s cannot go from %s to %s (%s)", v.node, v.phase, m.to, m.reason))
	}
	v.deadline = c.after(c.Spec.VerifyTimeout)
	if _, open := life[m.to]; open {
		m.deadline, m.operator = v.deadline, m.to == failed
	}
	c.announce(v, m)
}

// announce records a node's phase and reason when either has changed.
func (c *Core) announce(v *visit, m move) {
	if m.to != "" {
		v.phase = m.to
	}
	if m.operator {
		m.deadline, v.interrupted = time.Time{}, v.interrupted || v.phase == failed
	}
	now := events.NodeChanged{Phase: v.phase, Part: c.step.Part, Version: c.step.Version, Reason: m.reason, Deadline: m.deadline, Operator: m.operator}
	if m.reason != "" && now != v.said {
		v.said = now
		c.Emit(v.node, new(now))
	}
}

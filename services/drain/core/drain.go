// Package core is the drain service's pure core. It decides which pod leaves
// a cordoned node when, and says why when one cannot.
package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Name is the service's name in events and journals.
const Name = "drain"

// Role is the drain service's.
var Role = decision.Role{
	Name: Name, New: func() decision.Core { return New(nil) }, Wants: Wants,
	Opens: func(e events.Event) bool {
		_, started := e.Data.(*events.RolloutStarted)
		return started
	},
}

// Core is the drain core.
type Core struct {
	decision.Base
	// Terse is for a rehearsal, which asks for the blockers itself and answers every request at once.
	// It leaves out the running account of blockers and removals, and the bound on requests in flight.
	Terse bool

	Spec   events.Spec
	rules  *eviction.Rules
	Drains []*drain // oldest first, so that a shared budget finishes one node before the next
	Known  map[string]bool

	// InFlight holds the pods whose removal is unanswered, and Busy counts the unanswered requests that bear on each budget.
	InFlight map[string]bool
	Busy     map[string]int
	// Drawn holds the budgets that are short of a pod, or were, through this rollout's own doing.
	Drawn map[string]bool
	// Forced holds the operators' unanswered instructions to delete a pod, by its UID.
	Forced map[string]events.Event
	Surges map[string]*surge
	// Restoring says that a surge is being taken back.
	Restoring bool
}

// drain is one attempt to empty one node.
type drain struct {
	events.DrainRequested
	Node  string
	Cause string
	// Ending is set once the outcome is known. It is announced when the surges are undone.
	Ending *events.DrainFinished

	Pods      map[string]*attempt
	Listed    bool
	Returns   decision.Table[lineage, int]
	Remaining int
	// Comeback says that a pod that may come straight back was still there at the last look. Lookout is how long it is then given to.
	Comeback bool
	Lookout  time.Time
	Check    confirmation
	// Unreported holds the pods that the API server lists on the node, and that the reports do not show as it does.
	Unreported map[string]bool
	Account    account
}

// New returns a core that knows nothing yet. See [decision.NewBase] for borrowed.
func New(borrowed *cluster.State) *Core {
	return &Core{
		Base: decision.NewBase(Name, borrowed), Known: map[string]bool{}, InFlight: map[string]bool{},
		Busy: map[string]int{}, Drawn: map[string]bool{}, Forced: map[string]events.Event{}, Surges: map[string]*surge{},
	}
}

// Step implements [decision.Core].
func (c *Core) Step(in decision.Input) decision.Output {
	if !c.Begin(in) || !c.Synced {
		return c.End()
	}
	if in.Synced {
		c.recover()
	}
	for _, e := range c.Unheard(in.Events) {
		c.consume(e)
	}
	for _, o := range in.Outcomes {
		c.learn(o)
	}
	for _, d := range c.Drains {
		c.Because(d.Cause)
		c.advance(d, len(c.Applied())+len(in.Outcomes)+len(in.Events) > 0)
	}
	if c.Restoring = !c.restoreSurges(); !c.Restoring {
		c.Drains = slices.DeleteFunc(c.Drains, c.finish)
	}
	return c.End()
}

// Revive implements [decision.Core].
func (c *Core) Revive() (err error) {
	if c.Spec.Kind != "" {
		c.rules, err = eviction.Compile(c.Spec.Drain)
	}
	return err
}

// Undoing reports whether a drain or a surge has yet to end.
func (c *Core) Undoing() bool { return len(c.Drains) > 0 || c.Restoring }

// Rules returns the rollout's rules, once it has started.
func (c *Core) Rules() *eviction.Rules { return c.rules }

// recover forgets the effects that an earlier leader had in flight. Those still needed are decided again.
func (c *Core) recover() {
	clear(c.InFlight)
	clear(c.Busy)
	for _, s := range c.Surges {
		s.InFlight = false
	}
	for _, d := range c.Drains {
		d.Check = confirmation{}
	}
	c.repeatForced()
}

func (c *Core) consume(e events.Event) {
	if started, ok := e.Data.(*events.RolloutStarted); ok && c.rules == nil {
		c.Spec = started.Spec
		c.rules, _ = eviction.Compile(c.Spec.Drain) // the orchestrator has accepted these options
		c.adoptSurges()
	}
	if c.rules == nil {
		return
	}
	switch data := e.Data.(type) {
	case *events.DrainRequested:
		if !c.Known[data.Drain] {
			c.Known[data.Drain] = true
			pods := len(c.State.PodsOn(e.Node))
			c.Drains = append(c.Drains, &drain{DrainRequested: *data, Node: e.Node, Cause: e.ID, Pods: make(map[string]*attempt, pods), Returns: make(map[lineage]int, pods)})
		}
	case *events.DrainCancelled:
		if d := c.drainOf(e.Node); d != nil && d.Drain == data.Drain {
			d.end(events.Aborted, data.Reason)
		}
	case *events.RolloutFinished:
		for _, d := range c.Drains {
			if d.Ending == nil {
				d.end(events.Aborted, "the rollout has ended")
			}
		}
	case *events.Instruction:
		if data.Verb == events.VerbForce {
			c.force(e, data)
		}
	}
}

func (c *Core) learn(o decision.Outcome) {
	switch e := o.Effect; {
	case e.Remove != nil:
		c.removed(e.Remove, o)
	case e.Scale != nil:
		c.scaled(e.Scale, o)
	case e.List != nil:
		if d := c.drainOf(e.List.Node); d != nil && d.Check.Listing {
			c.listed(d, o)
		}
	}
}

func (c *Core) drainOf(node string) *drain {
	if at := slices.IndexFunc(c.Drains, func(d *drain) bool { return d.Node == node && d.Ending == nil }); at >= 0 {
		return c.Drains[at]
	}
	return nil
}

func (d *drain) end(outcome events.Outcome, reason string) {
	d.Ending = &events.DrainFinished{Drain: d.Drain, Outcome: outcome, Reason: reason}
}

func (c *Core) advance(d *drain, news bool) {
	switch n := c.State.Nodes[d.Node]; {
	case d.Ending != nil:
	case n == nil || n.UID != d.NodeUID:
		d.end(events.Aborted, "the node was deleted")
	case c.Due(d.Deadline):
		d.end(events.TimedOut, fmt.Sprintf("%s is not empty after %s", d.Node, time.Duration(c.Spec.Drain.Timeout)))
		d.Ending.Findings = findingsOf(c.obstacles(d))
	// This core's view may trail the orchestrator's. It evicts only from a node that it sees cordoned.
	case !n.Managed.Cordoned || c.State.Listings[d.Node] == nil:
		c.explain(d, news)
	default:
		c.check(d, c.evict(d) && len(eviction.Attached(c.State, d.Node)) == 0 && !c.Waiting(d.Lookout))
		c.explain(d, news)
	}
}

// finish announces an ended drain once none of its evictions is in flight.
func (c *Core) finish(d *drain) bool {
	if d.Ending == nil {
		return false
	}
	for uid := range d.Pods {
		if c.InFlight[uid] {
			return false
		}
	}
	c.Because(d.Cause)
	c.forgetUnreported(d, nil)
	if d.Ending.Outcome == events.Succeeded {
		c.announce(d, nil)
	}
	c.Emit(d.Node, d.Ending)
	return true
}

// Wants reports whether the core has a use for an event.
func Wants(e events.Event) bool {
	switch data := e.Data.(type) {
	case *events.RolloutStarted, *events.DrainRequested, *events.DrainCancelled:
		return true
	case *events.Instruction:
		return data.Verb == events.VerbForce
	}
	return false
}

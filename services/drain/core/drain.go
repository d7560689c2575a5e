// Package core is the drain service's pure core. It decides when each pod of a cordoned node is evicted.
//
// To see why a pod is not evicted, read evict.go, and internal/model/eviction for the rules and
// PodDisruptionBudgets (PDBs) that it applies. Of the other files, obstacles.go and report.go tell the user why,
// surge.go, webhook.go and force.go get a pod past its PDB, and confirm.go decides that the node is empty.
package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Name is the service's name in events and journals.
const Name = "drain"

var Role = decision.Role{
	Name: Name, New: func() decision.Core { return New(nil) }, Wants: Wants, Opens: decision.Is[*events.RolloutStarted],
}

type Core struct {
	decision.Base
	// ForPlan is set by refit plan, which calls Obstacles itself and answers every request at once.
	// The core then publishes no blockers or removals, probes no webhook, and does not limit the requests in flight.
	ForPlan bool

	Spec      events.Spec
	rules     *eviction.Rules
	Drains    []*drain        // oldest first, so that a PDB that they share empties one node before the next
	Requested map[string]bool // by drain id, so that a repeated request is ignored

	// InFlight holds the pods whose removal is unanswered, by UID. InFlightByPDB counts unanswered evictions and surges.
	InFlight      map[string]*decision.RemovePod
	InFlightByPDB map[string]int
	// Unanswered holds the removals whose answers were lost, to a timeout or with an earlier leader that may have evicted its own pod.
	Unanswered []*decision.RemovePod
	// Disrupted holds the PDBs under which this rollout has evicted or surged. A short wait for one of those is expected.
	Disrupted map[string]bool
	// Forced holds the users' unanswered instructions to delete a pod, by its UID.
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
	// Ending is set once the outcome is known. It is published when the surges are undone.
	Ending *events.DrainFinished

	// Pods is by UID: a pod that comes back under the same name is another pod.
	Pods map[string]*attempt
	// Remaining counts the pods that have yet to be evicted.
	Remaining int
	// Scanned is set once the pods that were on the node at the start are in Pods.
	Scanned bool
	// ReturnsLeft counts how many more replacements of each kind of pod may land on the node before that is taken for a loop.
	ReturnsLeft decision.Table[replicaKey, int]
	// MayReturn says that the node still had a pod that tolerates the cordon at the last step. Its replacement could
	// be scheduled here again, so once it has gone, the drain waits until ReturnDeadline before it calls the node empty.
	MayReturn      bool
	ReturnDeadline time.Time
	// Unreported holds the pods that the API server lists on the node, and that the node's reports omit or misstate.
	Unreported map[string]bool
	Check      confirmation
	Report     report
}

// New returns a core that knows nothing yet. See [decision.NewBase] for borrowed.
func New(borrowed *cluster.State) *Core {
	return &Core{
		Base: decision.NewBase(Name, borrowed), Requested: map[string]bool{}, InFlight: map[string]*decision.RemovePod{},
		InFlightByPDB: map[string]int{}, Disrupted: map[string]bool{}, Forced: map[string]events.Event{}, Surges: map[string]*surge{},
	}
}

// Step implements [decision.Core].
func (c *Core) Step(in decision.Input) decision.Output {
	if !c.Begin(in) || !c.Synced {
		return c.End()
	}
	if in.Synced {
		c.forgetInFlight()
	}
	for _, e := range c.Unheard(in.Events) {
		c.handleEvent(e)
	}
	for _, o := range in.Outcomes {
		c.handleOutcome(o)
	}
	c.Unanswered = slices.DeleteFunc(c.Unanswered, c.settle)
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

// forgetInFlight forgets the effects that an earlier leader had in flight. Those still needed are decided again.
func (c *Core) forgetInFlight() {
	for _, uid := range slices.Sorted(maps.Keys(c.InFlight)) {
		c.loseAnswer(c.InFlight[uid])
	}
	clear(c.InFlight)
	clear(c.InFlightByPDB)
	for _, s := range c.Surges {
		s.InFlight = false
	}
	for _, d := range c.Drains {
		d.Check = confirmation{}
	}
	c.repeatForced()
}

func (c *Core) handleEvent(e events.Event) {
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
		if !c.Requested[data.Drain] {
			c.Requested[data.Drain] = true
			d, pods := &drain{DrainRequested: *data, Node: e.Node, Cause: e.ID}, len(c.State.PodsOn(e.Node))
			d.Pods, d.ReturnsLeft = make(map[string]*attempt, pods), make(map[replicaKey]int, pods)
			c.Drains = append(c.Drains, d)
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

func (c *Core) handleOutcome(o decision.Outcome) {
	switch e := o.Effect; {
	case e.Remove != nil:
		c.removed(e.Remove, o)
	case e.Scale != nil:
		c.scaled(e.Scale, o)
	case e.List != nil:
		if d := c.drainOf(e.List.Node); d != nil && d.Check.InFlight {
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

func (c *Core) advance(d *drain, changed bool) {
	switch n := c.State.Nodes[d.Node]; {
	case d.Ending != nil:
	case n == nil || n.UID != d.NodeUID:
		d.end(events.Aborted, "the node was deleted")
	case c.Due(d.Deadline):
		d.end(events.TimedOut, fmt.Sprintf("%s is not empty after %s", d.Node, time.Duration(c.Spec.Drain.Timeout)))
		d.Ending.Findings = findingsOf(c.obstacles(d))
	// This core's cache may trail the orchestrator's, so it evicts only once it sees the cordon itself.
	case !n.Managed.Cordoned || c.State.Listings[d.Node] == nil:
		c.explain(d, changed)
	default:
		empty := c.evict(d) && len(eviction.Attached(c.State, d.Node)) == 0 && !c.Waiting(d.ReturnDeadline)
		c.confirmEmpty(d, empty)
		c.explain(d, changed)
	}
}

// finish publishes the end of a drain once none of its evictions is in flight, and reports whether it has.
func (c *Core) finish(d *drain) bool {
	if d.Ending == nil {
		return false
	}
	for uid := range d.Pods {
		if c.InFlight[uid] != nil {
			return false
		}
	}
	c.Because(d.Cause)
	c.forgetUnreported(d, nil)
	if d.Ending.Outcome == events.Succeeded {
		c.publish(d, nil)
	}
	c.Emit(d.Node, d.Ending)
	return true
}

func Wants(e events.Event) bool {
	switch data := e.Data.(type) {
	case *events.RolloutStarted, *events.DrainRequested, *events.DrainCancelled:
		return true
	case *events.Instruction:
		return data.Verb == events.VerbForce
	}
	return false
}

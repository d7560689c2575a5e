package core

import (
	"math"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const (
	maxInFlight  = 64
	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 10 * time.Second
	// returnTime is how long the replacement of a pod that tolerates the cordon is given to show up on the node.
	returnTime = 2 * time.Second
)

// attempt is what a drain has tried with one pod. Pods are tracked by UID: one that returns under the same name is another pod.
type attempt struct {
	// Accepted means that the pod is on its way out, and Gone that the API server no longer has it.
	Accepted, Gone bool
	// Looping means that it is the latest of several pods that came straight back.
	Looping bool
	Refusal *decision.Outcome
	Backoff time.Duration
	Retry   time.Time
	// Surplus is how long a replica that its Deployment no longer wants is given to go.
	Surplus time.Time
	Signal  signal
}

// lineage is the pods that replace one another unchanged.
type lineage struct{ Namespace, Kind, Owner, Placement string }

// evict asks every pod that may leave now to do so, and reports whether none is left.
func (c *Core) evict(d *drain) (empty bool) {
	type candidate struct {
		pod   *cluster.Pod
		order int
	}
	var candidates []candidate
	first, present, comeback := math.MaxInt, 0, false
	d.Remaining = 0
	for _, p := range c.State.PodsOn(d.Node) {
		fate := c.rules.TreatmentOf(c.State, p, c.Now)
		if fate.Action == eviction.Stay {
			continue
		}
		a := d.attemptOn(p)
		comeback = comeback || eviction.MayReturn(c.State, p)
		// Until its report goes too, a pod's volumes would be taken for those of one that stays.
		if a.Gone && len(p.Claims)+len(p.EphemeralClaims) == 0 {
			continue
		}
		first, present = min(first, fate.Order), present+1
		c.Due(c.rules.PassOverAt(p))
		c.Due(p.DoNotDisruptUntil)
		if fate.Action == eviction.Evict && !a.Accepted && !a.Gone && !cluster.Terminating(p) {
			d.Remaining++
			candidates = append(candidates, candidate{p, fate.Order})
		}
	}
	if d.Comeback && (!comeback || present == 0) {
		d.Lookout = c.Now.Add(returnTime)
	}
	d.Listed, d.Comeback = true, comeback && present > 0
	opened := false
	for _, next := range candidates {
		if next.order == first {
			opened = c.ask(d.Pods[next.pod.UID], next.pod) || opened
		}
	}
	// A budget that has opened is about to shut again: now is the moment to say that its blocker has cleared.
	if opened && len(d.Account.Said) > 0 {
		d.Account.reviewBy(c.Now)
	}
	return present == 0
}

// attemptOn gives each pod that was there at the start one replacement's grace: the
// scheduler may not have seen the cordon yet. A further one is a loop.
func (d *drain) attemptOn(p *cluster.Pod) *attempt {
	a := d.Pods[p.UID]
	if a != nil {
		return a
	}
	a = &attempt{}
	d.Pods[p.UID] = a
	kin := lineage{p.Namespace, p.OwnerKind, p.OwnerName, p.Placement}
	if p.OwnerKind == "" {
		kin.Owner = p.Name
	}
	left, seen := d.Returns[kin]
	switch {
	case !d.Listed || !seen:
		d.Returns[kin]++
	case left > 0:
		d.Returns[kin]--
	default:
		a.Looping = true
	}
	return a
}

// ask sends a pod's request if it is time to, and reports whether it sent one that should be granted.
func (c *Core) ask(a *attempt, p *cluster.Pod) bool {
	ending := a.Refusal != nil && a.Refusal.Answer == decision.NamespaceEnding
	if a.Looping || ending || c.InFlight[p.UID] || (len(c.InFlight) >= maxInFlight && !c.Terse) {
		return false
	}
	gate, budget := c.rules.GateOf(c.State, p), ""
	if len(gate.PDBs) == 1 {
		budget = gate.PDBs[0].Name
	}
	switch {
	// Evictions under one budget conflict on its status, and the API server then sleeps: send one at a time.
	case budget != "" && c.Busy[p.Namespace+"/"+budget] > 0:
	case c.rules.NeedsSurge(c.State, p, gate) && c.addSurge(p, gate.PDBs[0]):
	case gate.Open && !c.Waiting(a.Retry) && !c.shrinking(a, p, gate), !gate.Open && c.signalDue(a, p):
		c.remove(p, decision.RemovePod{GracePeriod: c.rules.GracePeriod, Delete: c.rules.DisableEviction, PDB: budget})
		a.Signal.Sent = !gate.Open
		return gate.Open
	}
	return false
}

func (c *Core) remove(p *cluster.Pod, how decision.RemovePod) {
	how.Node, how.Namespace, how.Name, how.UID = p.Node, p.Namespace, p.Name, p.UID
	c.InFlight[p.UID] = true
	if how.PDB != "" {
		c.Busy[p.Namespace+"/"+how.PDB]++
	}
	c.Do(decision.Effect{Remove: &how})
}

func (c *Core) removed(r *decision.RemovePod, o decision.Outcome) {
	delete(c.InFlight, r.UID)
	if budget := r.Namespace + "/" + r.PDB; r.PDB != "" {
		c.Busy[budget]--
		c.Drawn[budget] = c.Drawn[budget] || o.Answer == decision.Done
	}
	d, a := c.drainOf(r.Node), &attempt{}
	removal := &events.PodRemoved{Pod: r.Namespace + "/" + r.Name, UID: r.UID, Deleted: r.Delete, Reason: "no budget holds it"}
	if d != nil && d.Pods[r.UID] != nil {
		c.Because(d.Cause)
		a = d.Pods[r.UID]
	}
	switch instruction, forced := c.Forced[r.UID]; {
	case forced && r.Delete:
		removal.Reason = c.answerForce(instruction, o)
	case r.Delete:
		removal.Reason = "eviction is disabled"
	case r.PDB != "":
		removal.Reason = "budget " + r.PDB + " allows it"
	}
	switch o.Answer {
	case decision.Done:
		*a = attempt{Accepted: true}
		if d != nil {
			d.Check.Retry, d.Check.Backoff = time.Time{}, 0
			d.Remaining = max(0, d.Remaining-1)
			removal.Remaining = d.Remaining
		}
		if !c.Terse {
			c.Emit(r.Node, removal)
		}
	case decision.Gone:
		*a = attempt{Gone: true}
	default:
		c.backOff(a, c.State.Pods[r.UID], o)
	}
}

// backOff delays the next request, unless the budget explains the refusal: then its next change is the cue, or the next signal.
func (c *Core) backOff(a *attempt, p *cluster.Pod, o decision.Outcome) {
	if a.Accepted {
		return
	}
	if p == nil || (o.Answer != decision.NamespaceEnding && !c.rules.GateOf(c.State, p).Open) {
		*a = attempt{Signal: a.Signal.refused(o, c.Now)}
		return
	}
	floor := firstBackoff
	if o.Answer != decision.Outdated {
		floor = time.Second
	}
	a.Refusal, a.Backoff = &o, min(max(2*a.Backoff, floor), maxBackoff)
	a.Retry = c.Now.Add(max(a.Backoff, min(time.Duration(o.RetryAfter), time.Minute)))
}

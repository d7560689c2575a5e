package core

import (
	"math"
	"slices"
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
	// returnTime is how long a drain waits to see whether the replacement of a pod that tolerates the cordon lands on the node again.
	returnTime = 2 * time.Second
)

// attempt is what a drain has tried with one pod.
type attempt struct {
	// Accepted means that its eviction was granted, and Gone that the API server no longer has it.
	Accepted, Gone bool
	// Looping means that it is the latest of several pods that were scheduled back to the node. It is not evicted again.
	Looping bool
	Refusal *decision.Outcome
	Backoff time.Duration
	Retry   time.Time
	// SurplusDeadline bounds the wait in awaitsScaleDown.
	SurplusDeadline time.Time
	Probe           webhookProbe
}

// replicaKey is the same for a pod and its replacement.
type replicaKey struct{ Namespace, Kind, Owner, Placement string }

// evict requests the eviction of each pod that may leave now, and reports whether the node has none left that must go.
// A pod waits here if its treatment is not Evict, or a pod of a lower order is still on the node. For other waits, see request.
func (c *Core) evict(d *drain) (empty bool) {
	type candidate struct {
		pod   *cluster.Pod
		order int
	}
	var candidates []candidate
	lowest, present, mayReturn := math.MaxInt, 0, false
	d.Remaining = 0
	for _, p := range c.State.PodsOn(d.Node) {
		treatment := c.rules.TreatmentOf(c.State, p, c.Now)
		if treatment.Action == eviction.Stay {
			continue
		}
		a := d.attemptOn(p)
		mayReturn = mayReturn || eviction.MayReturn(c.State, p)
		// A deleted pod with volumes counts until the node's report drops it. Before that,
		// eviction.Attached would take its volumes for those of a pod that stays, and not wait for them to detach.
		if a.Gone && len(p.Claims)+len(p.EphemeralClaims) == 0 {
			continue
		}
		lowest, present = min(lowest, treatment.Order), present+1
		// Due sets a timer for each time at which the pod's treatment changes.
		c.Due(c.rules.SkipWaitAt(p))
		c.Due(p.DoNotDisruptUntil)
		if treatment.Action == eviction.Evict && !a.Accepted && !a.Gone && !cluster.Terminating(p) {
			d.Remaining++
			candidates = append(candidates, candidate{p, treatment.Order})
		}
	}
	if d.MayReturn && (!mayReturn || present == 0) {
		d.ReturnDeadline = c.Now.Add(returnTime)
	}
	d.Scanned, d.MayReturn = true, mayReturn && present > 0
	sent := false
	for _, next := range candidates {
		if next.order == lowest {
			sent = c.request(d.Pods[next.pod.UID], next.pod) || sent
		}
	}
	// The eviction just sent will exhaust its PDB again, so report now that the earlier blocker has cleared.
	if sent && len(d.Report.Published) > 0 {
		d.Report.reviewBy(c.Now)
	}
	return present == 0
}

// attemptOn returns a pod's record. Each pod that was on the node at the start may be replaced there
// once, since the scheduler may not have seen the cordon yet. A further replacement is marked as a loop.
func (d *drain) attemptOn(p *cluster.Pod) *attempt {
	a := d.Pods[p.UID]
	if a != nil {
		return a
	}
	a = &attempt{}
	d.Pods[p.UID] = a
	key := replicaKey{p.Namespace, p.OwnerKind, p.OwnerName, p.Placement}
	if p.OwnerKind == "" {
		key.Owner = p.Name
	}
	left, seen := d.ReturnsLeft[key]
	switch {
	case !d.Scanned || !seen:
		d.ReturnsLeft[key]++
	case left > 0:
		d.ReturnsLeft[key]--
	default:
		a.Looping = true
	}
	return a
}

// request sends a pod's eviction unless it has to wait, and reports whether it sent one that should be granted.
func (c *Core) request(a *attempt, p *cluster.Pod) bool {
	namespaceEnding := a.Refusal != nil && a.Refusal.Answer == decision.NamespaceEnding
	if a.Looping || namespaceEnding || c.InFlight[p.UID] != nil || (len(c.InFlight) >= maxInFlight && !c.ForPlan) {
		return false
	}
	check, pdb := c.rules.CheckPDBs(c.State, p), ""
	if len(check.PDBs) == 1 {
		pdb = check.PDBs[0].Name
	}
	switch {
	// Evictions under one PDB conflict on its status, and the API server then sleeps, so they are sent one at a time.
	case pdb != "" && c.InFlightByPDB[p.Namespace+"/"+pdb] > 0:
		return false
	case c.rules.NeedsSurge(c.State, p, check) && c.addSurge(p, check.PDBs[0]):
		return false
		// An eviction that the PDB will refuse is sent only now and then, for an admission webhook to see: see webhook.go.
	case !check.Allowed && !c.probeDue(a, p):
		return false
	case check.Allowed && (c.Waiting(a.Retry) || c.awaitsScaleDown(a, p, check)):
		return false
	}
	c.remove(p, decision.RemovePod{GracePeriod: c.rules.GracePeriod, Delete: c.rules.DisableEviction, PDB: pdb})
	a.Probe.Sent = !check.Allowed
	return check.Allowed
}

func (c *Core) remove(p *cluster.Pod, how decision.RemovePod) {
	how.Node, how.Namespace, how.Name, how.UID = p.Node, p.Namespace, p.Name, p.UID
	c.InFlight[p.UID] = &how
	if how.PDB != "" {
		c.InFlightByPDB[p.Namespace+"/"+how.PDB]++
	}
	c.Do(decision.Effect{Remove: &how})
}

func (c *Core) removed(r *decision.RemovePod, o decision.Outcome) {
	delete(c.InFlight, r.UID)
	if o.Lost {
		c.loseAnswer(r)
	} else if o.Answer != decision.Gone && o.Answer != decision.Errored {
		c.Unanswered = slices.DeleteFunc(c.Unanswered, removes(r.UID))
	}
	if pdb := r.Namespace + "/" + r.PDB; r.PDB != "" {
		c.InFlightByPDB[pdb]--
		c.Disrupted[pdb] = c.Disrupted[pdb] || o.Answer == decision.Done
	}
	d, a := c.drainOf(r.Node), &attempt{}
	reason := "no PDB holds it"
	if d != nil && d.Pods[r.UID] != nil {
		c.Because(d.Cause)
		a = d.Pods[r.UID]
	}
	switch instruction, forced := c.Forced[r.UID]; {
	case forced && r.Delete:
		reason = c.answerForce(instruction, o)
	case r.Delete:
		reason = "eviction is disabled"
	case r.PDB != "":
		reason = "PDB " + r.PDB + " allows it"
	}
	switch o.Answer {
	case decision.Done:
		*a = attempt{Accepted: true}
		if d != nil {
			d.Check.Retry, d.Check.Backoff = time.Time{}, 0
		}
		c.logRemoval(d, r, reason)
	case decision.Gone:
		*a = attempt{Gone: true}
	default:
		c.backOff(a, c.State.Pods[r.UID], o)
	}
}

// logRemoval counts a pod as gone from its drain, which is nil if that has ended.
func (c *Core) logRemoval(d *drain, r *decision.RemovePod, reason string) {
	removal := &events.PodRemoved{Pod: r.Namespace + "/" + r.Name, UID: r.UID, Deleted: r.Delete, Reason: reason}
	if d != nil {
		d.Remaining = max(0, d.Remaining-1)
		removal.Remaining = d.Remaining
	}
	if !c.ForPlan {
		c.Emit(r.Node, removal)
	}
}

func (c *Core) loseAnswer(r *decision.RemovePod) {
	if !slices.ContainsFunc(c.Unanswered, removes(r.UID)) {
		c.Unanswered = append(c.Unanswered, r)
	}
}

func removes(uid string) func(*decision.RemovePod) bool {
	return func(r *decision.RemovePod) bool { return r.UID == uid }
}

// settle logs an unanswered removal once its pod is seen to go, and reports whether there is nothing more to learn of it.
func (c *Core) settle(r *decision.RemovePod) bool {
	d, p := c.drainOf(r.Node), c.State.Pods[r.UID]
	if d == nil {
		return true
	}
	gone := p == nil || cluster.Terminating(p) || (d.Pods[r.UID] != nil && d.Pods[r.UID].Gone)
	if !gone || c.InFlight[r.UID] != nil || c.State.Listings[r.Node] == nil {
		return false
	}
	c.Because(d.Cause)
	c.logRemoval(d, r, "the pod left after a request whose answer was lost")
	return true
}

// backOff delays a refused pod's next request. If its PDB explains the refusal, the request waits for the PDB to change instead.
func (c *Core) backOff(a *attempt, p *cluster.Pod, o decision.Outcome) {
	if a.Accepted {
		return
	}
	if p == nil || (o.Answer != decision.NamespaceEnding && !c.rules.CheckPDBs(c.State, p).Allowed) {
		*a = attempt{Probe: a.Probe.refused(o, c.Now)}
		return
	}
	floor := firstBackoff
	if o.Answer != decision.Outdated {
		floor = time.Second
	}
	a.Refusal, a.Backoff = &o, min(max(2*a.Backoff, floor), maxBackoff)
	a.Retry = c.Now.Add(max(a.Backoff, min(time.Duration(o.RetryAfter), time.Minute)))
}

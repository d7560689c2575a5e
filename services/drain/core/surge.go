package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// surge is this rollout's dealings with one Deployment. Whether it is surged is read from the object.
type surge struct {
	Budget string
	// Adopted is the rollout whose surge this one has found, and takes back.
	Adopted  string
	InFlight bool
	Retry    time.Time
	Backoff  time.Duration
	// Declined is why it is not surged again, and Trouble why the last request failed.
	Declined, Trouble string
}

// adoptSurges takes on the surges that a run that died has left behind.
func (c *Core) adoptSurges() {
	for key, w := range c.State.Workloads {
		if w.Scale.SurgedBy != "" && !c.Spec.NoLock {
			c.Surges[key] = &surge{Adopted: w.Scale.SurgedBy}
		}
	}
}

// addSurge reports whether a surge is on its way.
func (c *Core) addSurge(p *cluster.Pod, b *cluster.PDB) bool {
	w, declined := eviction.SurgeFor(c.State, p, b)
	if declined != "" {
		return false
	}
	if c.Surges[w.Key()] == nil {
		c.Surges[w.Key()] = &surge{}
	}
	s := c.Surges[w.Key()]
	if s.Declined == "" && !s.InFlight {
		s.Budget = b.Key()
		c.scale(s, w, w.Scale.Surged(c.Rollout))
	}
	return s.Declined == ""
}

func (c *Core) scale(s *surge, w *cluster.Workload, to cluster.Scale) {
	if s.InFlight || c.Waiting(s.Retry) {
		return
	}
	s.InFlight = true
	c.Busy[s.Budget]++
	c.Do(decision.Effect{Scale: &decision.SetScale{Namespace: w.Namespace, Name: w.Name, UID: w.UID, From: w.Scale, To: to}})
}

func (c *Core) scaled(e *decision.SetScale, o decision.Outcome) {
	s := c.Surges[cluster.WorkloadKey("Deployment", e.Namespace, e.Name)]
	s.InFlight = false
	c.Busy[s.Budget]--
	change, before := &events.SurgeChanged{Deployment: e.Namespace + "/" + e.Name}, s.Trouble
	if o.Answer == decision.Done {
		s.Trouble, s.Backoff = "", 0
	}
	switch adding := e.To.SurgedBy != ""; {
	case o.Answer == decision.Outdated:
		return
	case o.Answer == decision.Forbidden && adding:
		s.Declined = o.Message
		return
	case o.Answer != decision.Done:
		s.Trouble, s.Backoff = o.Message, min(max(2*s.Backoff, time.Second), maxBackoff)
		if s.Retry = c.Now.Add(s.Backoff); adding || s.Trouble == before {
			return
		}
		change.State, change.Reason = "stuck", fmt.Sprintf("its replicas cannot be set back to %d, and Refit keeps trying: %s", e.To.Replicas, o.Message)
	case adding:
		c.Drawn[s.Budget] = true
		change.State, change.Reason = "added", fmt.Sprintf("budget %s allows nothing at %d, so %d run for the move", s.Budget, e.From.Replicas, e.To.Replicas)
	case e.From.Overridden():
		s.Declined = fmt.Sprintf("someone else set its replicas to %d during the surge", e.From.Replicas)
		change.State, change.Reason = "left", s.Declined
	default:
		change.State, change.Reason = "restored", fmt.Sprintf("back to %d, as no drain needs the extra replica", e.To.Replicas)
	}
	c.Emit("", change)
}

// restoreSurges undoes each surge that no drain needs, and reports whether all those are undone.
// A surge is needed until the old pod has gone: before that, scaling down could take the new one instead.
func (c *Core) restoreSurges() (settled bool) {
	settled = true
	for _, key := range slices.Sorted(maps.Keys(c.Surges)) {
		s, w := c.Surges[key], c.State.Workloads[key]
		if w != nil && w.Scale.SurgedBy != "" && (w.Scale.SurgedBy == c.Rollout || w.Scale.SurgedBy == s.Adopted) && (w.Scale.Overridden() || !c.needs(w)) {
			c.scale(s, w, w.Scale.Undone())
			settled = false
		}
		settled = settled && !s.InFlight
	}
	return settled
}

func (c *Core) needs(w *cluster.Workload) bool {
	return slices.ContainsFunc(c.Drains, func(d *drain) bool {
		return d.Ending == nil && slices.ContainsFunc(c.State.PodsOn(d.Node), func(p *cluster.Pod) bool {
			return p.OwnerName == w.Name && c.State.OwnerOf(p) == w && c.rules.TreatmentOf(c.State, p, c.Now).Action == eviction.Evict
		})
	})
}

// shrinking reports whether a budget is open only because of a replica that its Deployment is about to
// lose, as after a surge is undone. A Deployment that is stuck in a rolling update keeps its surplus, so the wait is bounded.
func (c *Core) shrinking(a *attempt, p *cluster.Pod, g eviction.Gate) bool {
	const patience = 10 * time.Second
	w := c.State.OwnerOf(p)
	if len(g.PDBs) != 1 || !p.Ready || w == nil || w.Kind != "Deployment" || g.PDBs[0].Healthy <= w.Scale.Replicas {
		return false
	}
	b := g.PDBs[0]
	if wanted := c.State.Replicas(c.State.PodsUnder(b)); b.Healthy <= wanted || wanted > b.Desired {
		return false
	}
	if a.Surplus.IsZero() {
		a.Surplus = c.Now.Add(patience)
	}
	return c.Waiting(a.Surplus)
}

// noteFailedSurges makes a blocker of each budget that a surge was expected to open, and cannot.
func (c *Core) noteFailedSurges(obstacles []eviction.Obstacle) {
	for at := range obstacles {
		o := &obstacles[at]
		if !slices.Contains(o.Chain, eviction.SurgeLink) {
			continue
		}
		if s := c.Surges[c.State.OwnerOf(o.Held).Key()]; s != nil && s.Declined+s.Trouble != "" {
			o.Severity, o.Passing, o.Chain[len(o.Chain)-1] = events.Blocker, false, "no surge: "+cmp.Or(s.Declined, s.Trouble)
		}
	}
}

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

// surge tracks this rollout's requests to scale one Deployment. Whether it has its extra replica is read from the object.
type surge struct {
	PDB string
	// Adopted is an earlier rollout that left its surge behind, which this one undoes.
	Adopted  string
	InFlight bool
	Retry    time.Time
	Backoff  time.Duration
	// Declined is why it is not surged again, and Error why the last request failed.
	Declined, Error string
}

// adoptSurges takes over the surges that a dead run has left behind.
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
		s.PDB = b.Key()
		c.scale(s, w, w.Scale.Surged(c.Rollout))
	}
	return s.Declined == ""
}

func (c *Core) scale(s *surge, w *cluster.Workload, to cluster.Scale) {
	if s.InFlight || c.Waiting(s.Retry) {
		return
	}
	s.InFlight = true
	c.InFlightByPDB[s.PDB]++
	c.Do(decision.Effect{Scale: &decision.SetScale{Namespace: w.Namespace, Name: w.Name, UID: w.UID, From: w.Scale, To: to}})
}

func (c *Core) scaled(e *decision.SetScale, o decision.Outcome) {
	s := c.Surges[cluster.WorkloadKey("Deployment", e.Namespace, e.Name)]
	s.InFlight = false
	c.InFlightByPDB[s.PDB]--
	change, before := &events.SurgeChanged{Deployment: e.Namespace + "/" + e.Name}, s.Error
	if o.Answer == decision.Done {
		s.Error, s.Backoff = "", 0
	}
	switch adding := e.To.SurgedBy != ""; {
	case o.Answer == decision.Outdated:
		return
	case o.Answer == decision.Forbidden && adding:
		s.Declined = o.Message
		return
	case o.Answer != decision.Done:
		s.Error, s.Backoff = o.Message, min(max(2*s.Backoff, time.Second), maxBackoff)
		if s.Retry = c.Now.Add(s.Backoff); adding || s.Error == before {
			return
		}
		change.State = "stuck"
		change.Reason = fmt.Sprintf("its replicas cannot be set back to %d, and Refit keeps trying: %s", e.To.Replicas, o.Message)
	case adding:
		c.Disrupted[s.PDB] = true
		change.State = "added"
		change.Reason = fmt.Sprintf("PDB %s allows nothing at %d, so %d run for the move", s.PDB, e.From.Replicas, e.To.Replicas)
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
		own := w != nil && w.Scale.SurgedBy != "" && (w.Scale.SurgedBy == c.Rollout || w.Scale.SurgedBy == s.Adopted)
		if own && (w.Scale.Overridden() || !c.surgeNeeded(w)) {
			c.scale(s, w, w.Scale.Undone())
			settled = false
		}
		settled = settled && !s.InFlight
	}
	return settled
}

func (c *Core) surgeNeeded(w *cluster.Workload) bool {
	return slices.ContainsFunc(c.Drains, func(d *drain) bool {
		return d.Ending == nil && slices.ContainsFunc(c.State.PodsOn(d.Node), func(p *cluster.Pod) bool {
			return p.OwnerName == w.Name && c.State.OwnerOf(p) == w && c.rules.TreatmentOf(c.State, p, c.Now).Action == eviction.Evict
		})
	})
}

// awaitsScaleDown reports whether a PDB allows an eviction only because of a replica that is about to be scaled away,
// as after a surge is undone. A Deployment that is stuck in a rolling update keeps its surplus, so the wait is bounded.
func (c *Core) awaitsScaleDown(a *attempt, p *cluster.Pod, check eviction.PDBCheck) bool {
	const maxWait = 10 * time.Second
	w := c.State.OwnerOf(p)
	if len(check.PDBs) != 1 || !p.Ready || w == nil || w.Kind != "Deployment" || check.PDBs[0].Healthy <= w.Scale.Replicas {
		return false
	}
	b := check.PDBs[0]
	if wanted := c.State.Replicas(c.State.PodsUnder(b)); b.Healthy <= wanted || wanted > b.Desired {
		return false
	}
	if a.SurplusDeadline.IsZero() {
		a.SurplusDeadline = c.Now.Add(maxWait)
	}
	return c.Waiting(a.SurplusDeadline)
}

// noteFailedSurge turns an obstacle into a blocker if the surge that was expected to clear it has failed.
func (c *Core) noteFailedSurge(o *eviction.Obstacle) {
	if !o.Surging {
		return
	}
	if s := c.Surges[c.State.OwnerOf(o.Pod).Key()]; s != nil && s.Declined+s.Error != "" {
		o.Severity, o.Transient, o.Surging = events.Blocker, false, false
		o.Chain[len(o.Chain)-1] = "no surge: " + cmp.Or(s.Declined, s.Error)
	}
}

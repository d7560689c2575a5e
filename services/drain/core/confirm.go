package core

import (
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// A drain evicts the pods that the node's agent reports, but ends only once the API server lists none that must go.
// A report may be late, and a compromised node may lie about its own pods or claim those of another.

// firstRelist is how soon the API server is asked again about a pod that the reports do not show.
const firstRelist = 250 * time.Millisecond

// confirmation is the state of a drain's request to list its node's pods.
type confirmation struct {
	// Final says that the node seemed empty when the request in flight was sent, so that its answer may end the drain.
	InFlight, Final bool
	Retry           time.Time
	Backoff         time.Duration
	Error           string
}

// confirmEmpty lists the pods of a node that seems empty, or that has pods which its agent does not report.
func (c *Core) confirmEmpty(d *drain, empty bool) {
	switch {
	case !empty && len(d.Unreported) == 0:
		d.Check = confirmation{}
	case !d.Check.InFlight && !c.Waiting(d.Check.Retry):
		d.Check.InFlight, d.Check.Final = true, empty
		c.Do(decision.Effect{List: &decision.ListPods{Node: d.Node}})
	}
}

// listed ends the drain if every pod that the API server lists is one that may stay.
func (c *Core) listed(d *drain, o decision.Outcome) {
	if o.Answer != decision.Done || len(o.Objects) != len(o.Pods) {
		d.Check = confirmation{Retry: c.Now.Add(time.Second), Error: o.Message}
		return
	}
	stays := func(p *cluster.Pod) bool { return c.rules.TreatmentOf(c.State, p, c.Now).Action == eviction.Stay }
	unexpected := false
	c.forgetUnreported(d, o.Pods)
	for _, p := range o.Objects {
		unexpected = unexpected || !stays(p)
		reported := c.State.Pods[p.UID]
		if d.Unreported[p.UID] || (!stays(p) && (reported == nil || reported.Node != d.Node || stays(reported))) {
			c.trustAPI(d, p)
		}
	}
	switch backoff := min(max(2*d.Check.Backoff, firstRelist), maxBackoff); {
	case unexpected:
		d.Check = confirmation{Retry: c.Now.Add(backoff), Backoff: backoff}
	case !d.Check.Final:
		d.Check = confirmation{}
	default:
		reason := "the API server confirms that only pods that may stay are left"
		if own := c.State.ImmovableOn(d.Node); len(own) > 0 {
			reason += ", among them Refit's own " + prose.List(own) + ", which cannot move"
		}
		d.end(events.Succeeded, reason)
	}
}

// trustAPI replaces whatever was reported under a pod's UID with the API server's object.
func (c *Core) trustAPI(d *drain, p *cluster.Pod) {
	c.drop(p.UID)
	c.State.Apply(cluster.Change{Pod: p})
	if d.Unreported == nil {
		d.Unreported = map[string]bool{}
	}
	d.Unreported[p.UID] = true
}

// forgetUnreported drops the pods that trustAPI has added, but for the given UIDs. No report will ever remove them.
func (c *Core) forgetUnreported(d *drain, except []string) {
	for _, uid := range slices.Sorted(maps.Keys(d.Unreported)) {
		if !slices.Contains(except, uid) {
			c.drop(uid)
			delete(d.Unreported, uid)
		}
	}
}

func (c *Core) drop(uid string) {
	if p := c.State.Pods[uid]; p != nil {
		c.State.Apply(cluster.Change{Pod: p, Gone: true})
	}
}

package core

import (
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// The nodes' reports tell a drain what to evict. Only the API server's own objects end it: a report
// may be late, and a node may lie about its own pods or claim those of another.

// firstRelist is how soon the API server is asked again about a pod that the reports do not show.
const firstRelist = 250 * time.Millisecond

// confirmation is a listing of a node's pods from the API server.
type confirmation struct {
	// Listing says that one is unanswered, and Final that nothing else held the drain when that was asked for.
	Listing, Final bool
	Retry          time.Time
	Backoff        time.Duration
	Trouble        string
}

// check lists the pods of a node that seems empty, or that has pods which only a listing shows.
func (c *Core) check(d *drain, empty bool) {
	switch {
	case !empty && len(d.Unreported) == 0:
		d.Check = confirmation{}
	case !d.Check.Listing && !c.Waiting(d.Check.Retry):
		d.Check.Listing, d.Check.Final = true, empty
		c.Do(decision.Effect{List: &decision.ListPods{Node: d.Node}})
	}
}

// listed ends the drain if every pod that the API server lists is one that may stay.
func (c *Core) listed(d *drain, o decision.Outcome) {
	if o.Answer != decision.Done || len(o.Objects) != len(o.Pods) {
		d.Check = confirmation{Retry: c.Now.Add(time.Second), Trouble: o.Message}
		return
	}
	stays := func(p *cluster.Pod) bool { return c.rules.TreatmentOf(c.State, p, c.Now).Action == eviction.Stay }
	unexpected := false
	c.forgetUnreported(d, o.Pods)
	for _, p := range o.Objects {
		unexpected = unexpected || !stays(p)
		reported := c.State.Pods[p.UID]
		if d.Unreported[p.UID] || (!stays(p) && (reported == nil || reported.Node != d.Node || stays(reported))) {
			c.overrule(d, p)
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
			reason += ", among them Refit's own " + skew.List(own) + ", which cannot move"
		}
		d.end(events.Succeeded, reason)
	}
}

// overrule puts the API server's pod into this core's state, in the place of whatever was reported under its UID.
func (c *Core) overrule(d *drain, p *cluster.Pod) {
	c.drop(p.UID)
	c.State.Apply(cluster.Change{Pod: p})
	if d.Unreported == nil {
		d.Unreported = map[string]bool{}
	}
	d.Unreported[p.UID] = true
}

// forgetUnreported drops the pods that listings have added, except some. No report can be counted on to do that.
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

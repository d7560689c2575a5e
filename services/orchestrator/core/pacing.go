package core

import (
	"cmp"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// gateTTL is how long a gate's answer is used, whether open or shut.
const gateTTL = 2 * time.Second

// pacing is the state behind [events.Pacing].
type pacing struct {
	// Failures counts from the last resume, and Canaries from the start of the step.
	Failures, Canaries int
	// Longest is the most time that a node has taken.
	Longest time.Duration
	// OutsideWindow says that no window is open, and no node is active.
	OutsideWindow bool
	// Denial is the skew service's last, and no node starts before DeniedUntil.
	Denial      string
	DeniedUntil time.Time
	Gates       decision.Table[events.Gate, *gate]
	// PoolSizes, by selector, are cached until a Node changes.
	PoolSizes map[string]int
}

type gate struct {
	Querying bool
	// Stale says that a node has finished since the query was sent. That node may be what sets off an alert, so the answer is dropped.
	Stale bool
	// Shut is why the gate is shut, or "", and holds until Expires.
	Shut    string
	Expires time.Time
}

// nodeDone notes a node that has gone through its whole step.
func (c *Core) nodeDone(op *operation) {
	if op.Canary {
		c.Pacing.Canaries++
	}
	if !op.Started.IsZero() {
		c.Pacing.Longest = max(c.Pacing.Longest, c.Now.Sub(op.Started))
	}
	for _, g := range c.Pacing.Gates {
		g.Stale, g.Expires = true, time.Time{}
	}
}

func (c *Core) inCanary() bool { return c.Pacing.Canaries < c.Spec.Pacing.Canary }

// mayOverlap reports whether the user has left the pace to maxUnavailable and the PDBs. See recovery.Overlaps.
func (c *Core) mayOverlap() bool {
	p := c.Spec.Pacing
	return c.Limit(c.State) > 1 && p.Soak == 0 && len(p.Limits)+len(p.Gates) == 0 && !c.inCanary()
}

// checkWindow says why no node may start, if one would not finish inside a window and before a freeze.
func (c *Core) checkWindow() (wait events.RolloutWaiting) {
	needed := max(time.Duration(c.Spec.Pacing.NodeTime), c.Pacing.Longest)
	next, freeze := c.calendar.Next(c.Now, needed)
	switch shown := needed.Round(time.Second); {
	case next.IsZero():
		wait = idle(waitFor("Window", "a node has taken %s, which fits in no window: abort, and start again with wider ones", shown))
	case c.Waiting(next):
		wait = idle(waitFor("Window", "the next window with %s to spare opens at %s", shown, next.Format(time.RFC3339)))
		if freeze != "" {
			wait.Message += ", after " + freeze
		}
		wait.Deadline = next
	}
	return wait
}

// CalendarNotes tells a user what the windows and freezes mean from now on, so that a mistake in them shows before the rollout.
func (ps *ParsedSpec) CalendarNotes(now time.Time) (notes []string) {
	for _, name := range ps.calendar.Over(now) {
		notes = append(notes, "Note that "+name+" is already over.")
	}
	if start, _ := ps.calendar.Next(now, time.Duration(ps.Spec.Pacing.NodeTime)); start.After(now) {
		notes = append(notes, "No node will start before "+start.Format("Monday 2006-01-02 15:04 MST")+".")
	}
	return notes
}

// watchWindow has the taints removed while the rollout waits for a window, which can be for days, and put back when it opens.
func (c *Core) watchWindow() {
	if outside := !c.calendar.AlwaysOpen() && !c.anyActive() && c.checkWindow().Reason != ""; outside != c.Pacing.OutsideWindow {
		c.Pacing.OutsideWindow = outside
		c.resyncIdleNodes()
	}
}

// checkGates queries each gate whose answer has expired, and says why no node may start yet.
func (c *Core) checkGates() (wait events.RolloutWaiting) {
	for _, spec := range c.Spec.Pacing.Gates {
		g := cmp.Or(c.Pacing.Gates[spec], &gate{})
		c.Pacing.Gates[spec] = g
		fresh := c.Waiting(g.Expires)
		if !fresh && !g.Querying {
			g.Querying, g.Stale = true, false
			c.Do(decision.Effect{Query: &spec})
		}
		if wait.Reason == "" && (!fresh || g.Shut != "") {
			wait = waitFor("Gate", "%s", cmp.Or(g.Shut, "asking "+spec.Prometheus))
		}
	}
	return wait
}

func (c *Core) gateAnswered(o decision.Outcome) {
	g := c.Pacing.Gates[*o.Effect.Query]
	if g == nil {
		return
	}
	if g.Querying = false; g.Stale {
		return
	}
	g.Expires, g.Shut = c.Now.Add(gateTTL), ""
	switch {
	case o.Answer != decision.Done:
		g.Shut = "a gate is shut, because Prometheus gives no answer: " + o.Message
	case len(o.Series) > 0:
		g.Shut = "a gate is shut by " + prose.List(o.Series)
	}
}

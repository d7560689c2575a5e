package core

import (
	"cmp"
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// gateLife is how long a gate's answer holds, open or shut.
const gateLife = 2 * time.Second

// schedule is what the pacing of a rollout has learnt so far.
type schedule struct {
	Failures int
	Canaries int
	Longest  time.Duration
	// Shut says that no window is open, and no node is on the move.
	Shut bool
	// HoldOff delays the next question after the skew service's denial.
	HoldOff time.Time
	Denial  string
	Gates   decision.Table[events.Gate, *gate]
	// PoolSizes, by selector, are kept until a node changes.
	PoolSizes map[string]int
}

type gate struct {
	Asking bool
	// An answer must be from after the last node ended: that node may be what sets off the alert.
	Asked, Until time.Time
	Shut         string
}

// note learns from a node that is done.
func (t *schedule) note(v *operation, now time.Time) {
	if v.Canary {
		t.Canaries++
	}
	// Time that a node spent waiting for its operator says nothing about the next.
	if !v.Interrupted {
		t.Longest = max(t.Longest, now.Sub(v.Started))
	}
	for _, g := range t.Gates {
		g.Asked, g.Until = time.Time{}, time.Time{}
	}
}

func (c *Core) inCanary() bool { return c.Schedule.Canaries < c.Spec.Pacing.Canary }

func (c *Core) windowOpen() events.RolloutWaiting {
	needed := max(time.Duration(c.Spec.Pacing.NodeTime), c.Schedule.Longest)
	switch next := c.calendar.Next(c.Now, needed); {
	case next.IsZero():
		return events.RolloutWaiting{Reason: "Window", Idle: true,
			Message: fmt.Sprintf("a node has taken %s, which fits in no window: abort, and start again with wider ones", needed.Round(time.Second))}
	case c.Waiting(next):
		return events.RolloutWaiting{Reason: "Window", Deadline: next, Idle: true,
			Message: fmt.Sprintf("the next window with %s to spare opens at %s", needed.Round(time.Second), next.Format(time.RFC3339))}
	}
	return events.RolloutWaiting{}
}

// watchWindow has the taints taken off while the rollout waits for a window, which can be for days, and put back when it opens.
func (c *Core) watchWindow() {
	if shut := len(c.Spec.Pacing.Windows) > 0 && !c.moving() && c.windowOpen().Reason != ""; shut != c.Schedule.Shut {
		c.Schedule.Shut, c.Holds.Sweep = shut, c.State.NodeNames()
	}
}

// gatesOpen asks each gate whose answer is old, and says why a node may not start yet.
func (c *Core) gatesOpen() (wait events.RolloutWaiting) {
	if c.Schedule.Gates == nil {
		c.Schedule.Gates = map[events.Gate]*gate{}
	}
	for _, spec := range c.Spec.Pacing.Gates {
		if c.Schedule.Gates[spec] == nil {
			c.Schedule.Gates[spec] = &gate{}
		}
		g := c.Schedule.Gates[spec]
		fresh := c.Waiting(g.Until)
		if !fresh && !g.Asking {
			g.Asking, g.Asked = true, c.Now
			c.Do(decision.Effect{Query: &spec})
		}
		if wait.Reason == "" && (!fresh || g.Shut != "") {
			wait = waitFor("Gate", "%s", cmp.Or(g.Shut, "asking "+spec.Prometheus))
		}
	}
	return wait
}

func (c *Core) queried(o decision.Outcome) {
	g := c.Schedule.Gates[*o.Effect.Query]
	if g == nil {
		return
	}
	if g.Asking = false; g.Asked.IsZero() {
		return
	}
	g.Until, g.Shut = c.Now.Add(gateLife), ""
	switch {
	case o.Answer != decision.Done:
		g.Shut = "a gate is shut, because Prometheus gives no answer: " + o.Message
	case len(o.Series) > 0:
		g.Shut = "a gate is shut by " + skew.List(o.Series)
	}
}

package timeline

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
)

// Share is the time spent on one activity.
type Share struct {
	What    string  `json:"what"`
	Seconds float64 `json:"seconds"`
}

// Spent says where the time went.
type Spent struct {
	// Rollout divides the time from the request to the end.
	Rollout []Share `json:"rollout"`
	// Nodes divides the time that nodes were in progress, summed over them.
	Nodes []Share `json:"nodes"`
}

// activities name what a node in progress is doing. The web page has a colour for each, and the Markdown chart a symbol.
var activities = map[events.Phase]string{
	events.PhaseAdmitted: "admission", events.PhaseCordoned: "drain", events.PhaseDrained: "drain", events.PhaseWorking: "work",
	events.PhaseVerifying: "verification", events.PhaseFailed: "failed",
	events.PhaseReturning: "recovery", events.PhaseRecovering: "recovery", events.PhaseLeaving: "recovery",
}

const blocked = "blocked drain"

// interval is a period in which a node has one activity.
type interval struct {
	activity string
	from, to time.Time
}

func (s *Timeline) intervals(n *Node) (all []interval) {
	for at, span := range n.Spans {
		var next time.Time
		if at+1 < len(n.Spans) {
			next = n.Spans[at+1].At
		}
		if activity := activities[span.Phase]; activity != "" {
			all = append(all, interval{activity, span.At, s.until(next)})
		}
	}
	return all
}

// blockedIntervals returns the periods in which a node's drain had a blocker. They do not overlap.
func (s *Timeline) blockedIntervals(n *Node) (all []interval) {
	for _, w := range n.Waits {
		switch to := s.until(w.To); {
		case w.Kind != Blocker:
		case len(all) == 0 || w.From.After(last(all).to):
			all = append(all, interval{blocked, w.From, to})
		case to.After(last(all).to):
			all[len(all)-1].to = to
		}
	}
	return all
}

func (s *Timeline) Spent() Spent {
	whole, rest := map[string]time.Duration{}, s.until(time.Time{}).Sub(s.Began)
	waited := maps.Clone(s.waited)
	if s.waiting != nil {
		waited[s.waiting.Reason] += s.Now.Sub(s.waiting.From)
	}
	for reason, d := range waited {
		what := "waiting: " + reason
		if reason == waitingForNodes {
			what = "nodes in progress"
		}
		whole[what], rest = d, rest-d
	}
	whole["starting"] = rest
	nodes := map[string]time.Duration{}
	for _, n := range s.nodes {
		for _, i := range append(s.intervals(n), s.blockedIntervals(n)...) {
			nodes[i.activity] += i.to.Sub(i.from)
		}
	}
	nodes["drain"] -= nodes[blocked]
	return Spent{shares(whole), shares(nodes)}
}

func shares(times map[string]time.Duration) []Share {
	all := []Share{}
	for what, d := range times {
		if d > 0 {
			all = append(all, Share{what, d.Seconds()})
		}
	}
	slices.SortFunc(all, func(a, b Share) int { return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(a.What, b.What)) })
	return all
}

package timeline

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
)

// Share is the time that went on one thing.
type Share struct {
	What    string  `json:"what"`
	Seconds float64 `json:"seconds"`
}

// Spent says where the time went.
type Spent struct {
	// Rollout divides the time from the request to the end.
	Rollout []Share `json:"rollout"`
	// Nodes divides the time that nodes were in hand, summed over them.
	Nodes []Share `json:"nodes"`
}

// activities name what a node in hand is doing. The page and the chart have a colour and a sign for each.
var activities = map[events.Phase]string{
	events.PhaseAdmitted: "admission", events.PhaseCordoned: "drain", events.PhaseDrained: "drain", events.PhaseWorking: "work",
	events.PhaseVerifying: "verification", events.PhaseReturning: "recovery", events.PhaseRecovering: "recovery", events.PhaseLeaving: "recovery",
	events.PhaseFailed: "failed",
}

const blocked = "blocked drain"

// stretch is a time in which a node does one thing.
type stretch struct {
	activity string
	from, to time.Time
}

func (s *Timeline) stretches(n *Node) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for at, span := range n.Spans {
			var next time.Time
			if at+1 < len(n.Spans) {
				next = n.Spans[at+1].At
			}
			if activity := activities[span.Phase]; activity != "" && !yield(stretch{activity, span.At, s.until(next)}) {
				return
			}
		}
	}
}

// blockages returns when a node's drain had a blocker, with no overlaps.
func (s *Timeline) blockages(n *Node) (all []stretch) {
	for _, w := range n.Waits {
		switch to := s.until(w.To); {
		case w.Kind != Blocker:
		case len(all) == 0 || w.From.After(last(all).to):
			all = append(all, stretch{blocked, w.From, to})
		case to.After(last(all).to):
			all[len(all)-1].to = to
		}
	}
	return all
}

// Spent says where the time went.
func (s *Timeline) Spent() Spent {
	whole, rest := map[string]time.Duration{}, s.until(time.Time{}).Sub(s.Began)
	lasted := maps.Clone(s.lasted)
	if s.waiting != nil {
		lasted[s.waiting.Reason] += s.Now.Sub(s.waiting.From)
	}
	for reason, d := range lasted {
		what := "waiting: " + reason
		if reason == nodesInHand {
			what = "nodes in hand"
		}
		whole[what], rest = d, rest-d
	}
	whole["starting"] = rest
	nodes := map[string]time.Duration{}
	for _, n := range s.nodes {
		for st := range s.stretches(n) {
			nodes[st.activity] += st.to.Sub(st.from)
		}
		for _, st := range s.blockages(n) {
			nodes[blocked] += st.to.Sub(st.from)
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

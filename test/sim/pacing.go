package sim

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// This file generates windows and gates, and checks that no node starts while one is shut.

const (
	timeOfDay = "15:04"
	// maxGateAge is how old the answer that lets a node start may be: the 2 s for which it holds, and its way to the core.
	maxGateAge = 3 * time.Second
)

// prometheus answers every gate.
type prometheus struct{ alertUntil, prometheusDownUntil time.Time }

func (s *sim) fireAlert() { s.alertUntil = later(s.alertUntil, s.Now.Add(s.upTo(2*time.Minute))) }

func (s *sim) query(rollout string) decision.Outcome {
	switch {
	case s.Now.Before(s.prometheusDownUntil):
		return decision.Outcome{Answer: decision.Errored, Message: "connection refused"}
	case s.Now.Before(s.alertUntil):
		s.Seen["a gate is shut"]++
		return decision.Outcome{Answer: decision.Done, Series: []string{"ErrorRate"}}
	}
	s.rollout(rollout).gateOpen = s.Now
	return decision.Outcome{Answer: decision.Done}
}

// pacing returns a random one. Its window is open all day but for a few minutes, which begin now or while the rollout runs.
func (s *sim) pacing() events.Pacing {
	p := events.Pacing{OneZone: s.oneIn(6), Canary: pick(s, 0, 0, 0, 1), MaxFailures: pick(s, 1, 1, 2)}
	p.Soak = pick(s, 0, 0, events.Duration(time.Minute))
	if s.oneIn(6) {
		p.Limits = []events.Limit{{Selector: "pool=a", MaxUnavailable: pick(s, "1", "50%")}}
	}
	if s.oneIn(5) {
		shuts := s.Now.Add(s.upTo(3 * time.Minute))
		opens := shuts.Add(time.Minute + s.upTo(3*time.Minute))
		p.Windows = []events.Window{{Start: opens.Format(timeOfDay), End: shuts.Format(timeOfDay), TimeZone: "UTC"}}
		p.NodeTime = events.Duration(30 * time.Second)
	}
	if s.oneIn(5) {
		if p.Gates = []events.Gate{{Prometheus: "http://prometheus.invalid", Alerts: "ErrorRate"}}; s.oneIn(2) {
			s.After(s.upTo(time.Minute), s.fireAlert)
		}
	}
	return p
}

// windowShut reports whether it is too late for a node to start before the window shuts, and too early for the next.
// It compares times of day, since no run lasts until midnight.
func windowShut(p events.Pacing, at time.Time) bool {
	if len(p.Windows) == 0 {
		return false
	}
	finishes := at.Add(time.Duration(p.NodeTime) - time.Nanosecond)
	return finishes.Format(timeOfDay) >= p.Windows[0].End && at.Format(timeOfDay) < p.Windows[0].Start
}

// checkPacing checks each node that a journal entry starts. It runs when the entry is appended, which is when the decision is made.
func (l *leader) checkPacing(entry journal.Entry) {
	for _, e := range entry.Output.Events {
		change, is := e.Data.(*events.NodeChanged)
		if !is {
			continue
		}
		r := l.rollout(e.Rollout)
		facts := r.factsOf(e.Node)
		starts := change.Phase == events.PhaseAdmitted && !facts.inProgress
		facts.inProgress = status.InProgress(change.Phase)
		switch {
		case change.Phase == events.PhaseReturned:
			r.nodeDone = l.Now
		case !starts:
		case windowShut(r.Spec.Pacing, e.Time): // by the leader's clock, which is all that it has
			l.problem("%s starts %s outside its window", r.ID, e.Node)
		case len(r.Spec.Pacing.Gates) == 0, l.deposed: // a frozen leader cannot know how long its answer has waited
		case l.Now.Sub(r.gateOpen) > maxGateAge:
			l.problem("%s starts %s, and its gate is not known to be open", r.ID, e.Node)
		case r.gateOpen.Before(r.nodeDone):
			l.problem("%s starts %s, and has not asked its gate since the last node was done", r.ID, e.Node)
		}
	}
}

// checkTaints requires a rollout that only waits for its window to have removed its taints.
func (s *sim) checkTaints(r *followed, wait *events.RolloutWaiting) {
	if wait.Reason != "Window" || !wait.Idle {
		return
	}
	s.count("a rollout waits for its window")
	for _, name := range s.truth.NodeNames() {
		if s.truth.Nodes[name].Managed.TaintedBy == r.ID && s.Now.Before(wait.Deadline.Add(-clockSlack)) {
			s.problem("%s taints %s while it waits for its window", r.ID, name)
		}
	}
}

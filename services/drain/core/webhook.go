package core

import (
	"fmt"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// The pace at which a pod's eviction is asked for again while its budget is shut.
const (
	firstSignalGap = 5 * time.Second
	maxSignalGap   = 30 * time.Second
)

// signal is a drain's requests to evict a pod whose budget is shut. They are for a webhook that moves the pod when it sees one.
type signal struct {
	// Sent says that the request in flight is such a one.
	Sent bool
	Next time.Time
	Gap  time.Duration
	// Answer is the last refusal, if that was not the budget's own.
	Answer string
}

// signalDue reports whether to ask for a pod now although its budget is shut. A rehearsal has no webhook to hear it.
func (c *Core) signalDue(a *attempt, p *cluster.Pod) bool {
	return !c.Terse && eviction.Overheard(c.State, p) && !c.Waiting(a.Signal.Next)
}

func (s signal) refused(o decision.Outcome, now time.Time) signal {
	next := signal{Gap: min(max(2*s.Gap, firstSignalGap), maxSignalGap)}
	if next.Next = now.Add(max(next.Gap, min(time.Duration(o.RetryAfter), time.Minute))); o.Answer != decision.Outdated {
		next.Answer = o.Message
	}
	return next
}

// noteAnswers adds what a webhook has said to the obstacle of each shut budget.
func (c *Core) noteAnswers(d *drain, obstacles []eviction.Obstacle) {
	for at := range obstacles {
		o := &obstacles[at]
		if o.Held == nil || d.Pods[o.Held.UID] == nil {
			continue
		}
		switch answer := d.Pods[o.Held.UID].Signal.Answer; {
		case strings.Contains(answer, "not live-migratable"): // KubeVirt's words
			o.Severity, o.Reason, o.Passing = events.Blocker, "EvictionRefused", false
			o.Message = fmt.Sprintf("The API server refuses to remove %s: %s", o.Held.Key(), answer)
			o.Fix = "Stop the virtual machine, or restart it so that it runs on another node."
		case answer != "":
			o.Chain = append(o.Chain, "its eviction was refused: "+answer)
		}
	}
}

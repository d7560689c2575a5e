package core

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

const (
	// settle lets a burst of changes end before the blockers are listed.
	settle = 200 * time.Millisecond
	// grace is how long an obstacle that should pass by itself goes unmentioned.
	grace = 3 * time.Second
	// routine is how long a replacement may take to start, a pod to stop or a volume to detach before that is news.
	routine = time.Minute
	// operatorPatience is how long an operator or a webhook has to move a pod before its budget is a blocker after all.
	operatorPatience = 15 * time.Minute
)

// account is what has been said about a drain's blockers.
type account struct {
	Said []events.Finding
	Due  time.Time
	// Since says when each present cause was first seen.
	Since map[string]time.Time
}

func (a *account) reviewBy(at time.Time) {
	if a.Due.IsZero() || at.Before(a.Due) {
		a.Due = at
	}
}

// explain publishes the blockers when they differ from the last account.
func (c *Core) explain(d *drain, news bool) {
	if c.Terse || d.Ending != nil {
		return
	}
	if c.Due(d.Account.Due) {
		d.Account.Due = time.Time{}
		c.announce(d, findingsOf(c.lasting(d)))
		for _, p := range c.State.PodsOn(d.Node) {
			if at := eviction.OverdueAt(p); cluster.Terminating(p) && at.After(c.Now) {
				d.Account.reviewBy(at)
			}
		}
	} else if news {
		d.Account.reviewBy(c.Now.Add(settle))
	}
	c.Due(d.Account.Due)
}

// causeOf identifies what a finding comes down to. For an exhausted budget that is its fix, which names the
// sibling: the scheduler's counts, and a crash loop's ups and downs, alter the words and are no change.
func causeOf(f events.Finding) string {
	if f.Reason == "BudgetExhausted" {
		return f.Object + f.Fix
	}
	return f.Object + f.Message + f.Fix + strings.Join(f.Chain[min(1, len(f.Chain)):], "")
}

// lasting returns the obstacles that are worth telling. What has been said of an object stands while its
// cause is the same, and while a new cause may yet pass: its next link is then a change, and not a clearing.
func (c *Core) lasting(d *drain) (lasting []eviction.Obstacle) {
	a, since := &d.Account, map[string]time.Time{}
	for _, o := range c.obstacles(d) {
		cause := causeOf(o.Finding)
		if since[cause] = a.Since[cause]; since[cause].IsZero() {
			since[cause] = c.Now
		}
		within := func(span time.Duration) bool {
			end := since[cause].Add(span)
			if o.Passing && c.Now.Before(end) {
				a.reviewBy(end)
				return true
			}
			return false
		}
		young := within(grace)
		switch {
		case o.Reason == "PodStopping":
			young = within(routine)
		case (o.Reason == "VolumeAttached" || c.Drawn[o.Object]) && within(routine):
			o.Severity = events.Warning
		case o.Reason == "BudgetManaged" || o.Reason == "EvictionWebhook":
			if end := since[cause].Add(operatorPatience); c.Now.Before(end) {
				a.reviewBy(end)
			} else {
				o.Severity = events.Blocker
				o.Message += fmt.Sprintf(" That has not happened in %.0f minutes.", operatorPatience.Minutes())
				o.Fix = fmt.Sprintf("Read the log of the operator or webhook. As a last resort: refit force %s --pod %s", d.Node, o.Held.Key())
			}
		}
		at := slices.IndexFunc(a.Said, func(f events.Finding) bool { return f.Object == o.Object })
		switch {
		case at < 0 && young:
			continue
		case at < 0:
		case young, causeOf(a.Said[at]) == cause && (a.Said[at].Severity == events.Blocker || o.Severity == events.Warning):
			o.Finding = a.Said[at]
		}
		lasting = append(lasting, o)
	}
	a.Since = since
	return lasting
}

func (c *Core) announce(d *drain, findings []events.Finding) {
	news := &events.DrainBlocked{Drain: d.Drain, Findings: append([]events.Finding{}, findings...)}
	for _, f := range findings {
		if !slices.ContainsFunc(d.Account.Said, func(said events.Finding) bool { return reflect.DeepEqual(said, f) }) {
			news.Changed = append(news.Changed, f.Object)
		}
	}
	for _, said := range d.Account.Said {
		if said.Severity == events.Blocker && !slices.ContainsFunc(findings, func(f events.Finding) bool { return f.Object == said.Object }) {
			news.Cleared = append(news.Cleared, said.Object)
		}
	}
	if len(news.Changed) > 0 || len(findings) != len(d.Account.Said) {
		d.Account.Said = findings
		c.Emit(d.Node, news)
	}
}

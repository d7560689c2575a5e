package core

import (
	"cmp"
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
	// debounce lets a burst of changes end before the blockers are listed.
	debounce = 200 * time.Millisecond
	// transientGrace is how long a transient obstacle goes unreported.
	transientGrace = 3 * time.Second
	// routineDelay is how long a replacement may take to start, a pod to stop or a volume to detach before that is reported.
	routineDelay = time.Minute
	// operatorTimeout is how long an operator or a webhook has to move a pod before its PDB is a blocker after all.
	operatorTimeout = 15 * time.Minute
)

// report is what has been published about a drain's obstacles.
type report struct {
	Published []events.Finding
	ReviewAt  time.Time
	// Since says when each present cause was first seen.
	Since map[string]time.Time
}

func (r *report) reviewBy(at time.Time) {
	if r.ReviewAt.IsZero() || at.Before(r.ReviewAt) {
		r.ReviewAt = at
	}
}

// explain publishes the blockers when they differ from the last report.
func (c *Core) explain(d *drain, changed bool) {
	if c.ForPlan || d.Ending != nil {
		return
	}
	if c.Due(d.Report.ReviewAt) {
		d.Report.ReviewAt = time.Time{}
		c.publish(d, findingsOf(c.reportable(d)))
		for _, p := range c.State.PodsOn(d.Node) {
			if at := eviction.OverdueAt(p); cluster.Terminating(p) && at.After(c.Now) {
				d.Report.reviewBy(at)
			}
		}
	} else if changed {
		d.Report.reviewBy(c.Now.Add(debounce))
	}
	c.Due(d.Report.ReviewAt)
}

// causeOf returns a key that changes when a finding is worth publishing again. For an exhausted PDB that is only its
// fix, which names the unhealthy pod: its message changes with the scheduler's counts and with each restart of a crash loop.
func causeOf(f events.Finding) string {
	if f.Reason == "BudgetExhausted" {
		return f.Object + f.Fix
	}
	return f.Object + f.Message + f.Fix + strings.Join(f.Chain[min(1, len(f.Chain)):], "")
}

// reportable returns the obstacles to publish. An object's published finding stands while its cause is the same,
// and while a new cause may still be transient, so that the user does not see a blocker clear and come straight back.
func (c *Core) reportable(d *drain) (kept []eviction.Obstacle) {
	r, since := &d.Report, map[string]time.Time{}
	for _, o := range c.obstacles(d) {
		cause := causeOf(o.Finding)
		since[cause] = cmp.Or(r.Since[cause], c.Now)
		// within also schedules a review for the moment at which its answer changes.
		within := func(span time.Duration) bool {
			end := since[cause].Add(span)
			if c.Now.Before(end) {
				r.reviewBy(end)
			}
			return c.Now.Before(end)
		}
		tooNew := o.Transient && within(transientGrace)
		switch {
		case o.Reason == "PodStopping":
			tooNew = o.Transient && within(routineDelay)
		case (o.Reason == "VolumeAttached" || c.Disrupted[o.Object]) && o.Transient && within(routineDelay):
			o.Severity = events.Warning
		case (o.Reason == "BudgetManaged" || o.Reason == "EvictionWebhook") && !within(operatorTimeout):
			o.Severity = events.Blocker
			o.Message += fmt.Sprintf(" That has not happened in %.0f minutes.", operatorTimeout.Minutes())
			o.Fix = fmt.Sprintf("Read the log of the operator or webhook. As a last resort: refit force %s --pod %s", d.Node, o.Pod.Key())
		}
		at := slices.IndexFunc(r.Published, func(f events.Finding) bool { return f.Object == o.Object })
		switch {
		case at < 0 && tooNew:
			continue
		case at < 0:
		case tooNew, causeOf(r.Published[at]) == cause && (r.Published[at].Severity == events.Blocker || o.Severity == events.Warning):
			o.Finding = r.Published[at]
		}
		kept = append(kept, o)
	}
	r.Since = since
	return kept
}

func (c *Core) publish(d *drain, findings []events.Finding) {
	blocked := &events.DrainBlocked{Drain: d.Drain, Findings: append([]events.Finding{}, findings...)}
	for _, f := range findings {
		if !slices.ContainsFunc(d.Report.Published, func(old events.Finding) bool { return reflect.DeepEqual(old, f) }) {
			blocked.Changed = append(blocked.Changed, f.Object)
		}
	}
	for _, old := range d.Report.Published {
		remains := slices.ContainsFunc(findings, func(f events.Finding) bool { return f.Object == old.Object })
		if old.Severity == events.Blocker && !remains {
			blocked.Cleared = append(blocked.Cleared, old.Object)
		}
	}
	if len(blocked.Changed) > 0 || len(findings) != len(d.Report.Published) {
		d.Report.Published = findings
		c.Emit(d.Node, blocked)
	}
}

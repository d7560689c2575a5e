package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// This file holds what a command checks before it asks for a rollout.

// rehearse plays a maintenance on a model of the cluster, prints what it finds, and refuses one that has a blocker.
func (a *app) rehearse(ctx context.Context, spec events.Spec, assume plan.Times) error {
	// The rehearsal would take the cordons of a rollout in progress for abandoned ones.
	open, err := a.openRollouts(ctx, source{})
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(open, func(r *status.Rollout) bool { return r.Waiting == nil || !r.Waiting.Idle }); at >= 0 {
		return blocked(errors.New(rollout.InProgress(open[at].Spec.Kind, open[at].ID)))
	}
	state, err := a.load(ctx, source{}, everything...)
	if err != nil {
		return err
	}
	plan, err := plan.Simulate(state, spec, assume)
	if err != nil {
		return usage(err)
	}
	var page render.Page
	if page.Forecast(plan); page.String() != "" {
		say("%s", page.String())
	}
	return a.refuse(spec, plan.Findings, spec.Accept)
}

// refusePreemption refuses a drain whose replacement pods would preempt another pod in breach of its PodDisruptionBudget.
// A drain meets its other blockers in the run, and waits. This one would do its harm at once.
func (a *app) refusePreemption(ctx context.Context, spec events.Spec, accepted []string) error {
	state, err := a.load(ctx, source{}, everything...)
	if apierrors.IsForbidden(err) {
		say("Refit cannot check whether this drain would preempt other pods: %v", err)
		return nil
	} else if err != nil {
		return err
	}
	// An unknown node, the only cause of an error here, is left for the rollout to refuse and record.
	found, _ := plan.Preemptions(state, spec)
	if len(found) > 0 {
		var page render.Page
		page.Findings(found)
		say("%s", page.String())
	}
	return a.refuse(spec, found, accepted)
}

// refuse is [unaccepted] for a command whose result is a rollout. With -o, it prints the refusal in that form.
func (a *app) refuse(spec events.Spec, findings []events.Finding, accepted []string) error {
	err := unaccepted(findings, accepted)
	if err == nil || a.output == "" {
		return err
	}
	return cmp.Or(a.showEnding(spec, events.RolloutFinished{Outcome: events.Refused, Reason: err.Error(), Findings: findings}), err)
}

// inevitable are the blockers that cannot be accepted.
var inevitable = []string{"SkewViolation", "Downgrade", "VersionUnknown", "VersionUnavailable", "EtcdTooOld"}

// unaccepted returns an error if there is a blocker that the operator has not chosen to meet in the run.
func unaccepted(findings []events.Finding, accepted []string) error {
	var standing []string
	for _, f := range findings {
		switch {
		case f.Severity != events.Blocker:
		case slices.Contains(inevitable, f.Reason):
			return blocked(errors.New("nothing was changed: " + f.Message))
		case !slices.Contains(accepted, f.Object) && !slices.Contains(standing, f.Object):
			standing = append(standing, f.Object)
		}
	}
	if len(standing) > 0 {
		return blocked(fmt.Errorf("nothing was changed: fix the blockers, or choose to meet them in the run with --accept %s",
			strings.Join(standing, ",")))
	}
	return nil
}

// selectsNothing reports whether a spec's selector matches no node that is not excluded. In doubt it says no, and the rollout decides.
func (a *app) selectsNothing(ctx context.Context, spec events.Spec) bool {
	client, err := a.client()
	if err != nil || spec.Selector == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	found, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: spec.Selector, Limit: int64(len(spec.Exclude) + 1)})
	if err != nil || found.Continue != "" {
		return false
	}
	for _, n := range found.Items {
		if !slices.Contains(spec.Exclude, n.Name) {
			return false
		}
	}
	return true
}

func noneSelected(spec events.Spec) string {
	return fmt.Sprintf("no node is selected by %q, so there is nothing to do", spec.Selector)
}

func (a *app) nothingToDo(spec events.Spec, reason string) error {
	return a.showEnding(spec, events.RolloutFinished{Outcome: events.Succeeded, Reason: reason})
}

// showEnding prints, for a rollout that was never started, a result in the form of a rollout's, so that a script reads both alike.
func (a *app) showEnding(spec events.Spec, end events.RolloutFinished) error {
	r := status.New("")
	r.Spec, r.State, r.Result = spec, string(end.Outcome), &end
	return show(a, r, func(p *render.Page) { p.Line("%s", end.Reason) })
}

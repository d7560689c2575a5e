package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

type upgrade struct {
	settings
	planFile    string
	yes, detach bool
	saved       savedPlan
}

func (a *app) upgrade() *cobra.Command {
	var u upgrade
	cmd := &cobra.Command{
		Use: "upgrade (--to VERSION | --plan FILE)", Short: "Plan an upgrade, ask, run it and follow it", Args: cobra.NoArgs,
		Long:    "Plan an upgrade, ask, run it and follow it. It needs an installed Refit.\nCtrl-C only stops the following, with exit status 5.",
		Example: "  refit upgrade --to 1.34.3 --max-unavailable 2",
		RunE: func(cmd *cobra.Command, _ []string) error {
			spec, err := u.asked(cmd)
			if err != nil {
				return err
			}
			return a.runUpgrade(cmd.Context(), &u, spec)
		},
	}
	u.addUpgradeFlags(cmd.Flags())
	cmd.Flags().StringVar(&u.planFile, "plan", "", "run a saved plan, if the cluster still fits it")
	cmd.Flags().BoolVarP(&u.yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&u.detach, "detach", false, "return once the rollout has started")
	return cmd
}

func (u *upgrade) asked(cmd *cobra.Command) (spec events.Spec, err error) {
	if u.planFile == "" {
		return u.spec(cmd.Flags(), events.KindUpgrade, nil)
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && !slices.Contains([]string{"plan", "yes", "detach", "accept", "via"}, f.Name) {
			err = usage(fmt.Errorf("a saved plan has its own settings: give --%s to refit plan instead", f.Name))
		}
	})
	if err == nil {
		u.saved, err = loadPlan(u.planFile)
	}
	if err != nil {
		return spec, err
	}
	spec, u.Assume = u.saved.pinned(), u.saved.Plan.Assumed
	spec.Accept, spec.Via = append(spec.Accept, u.Accept...), append(spec.Via, u.Via...)
	return spec, nil
}

func (a *app) runUpgrade(ctx context.Context, u *upgrade, spec events.Spec) error {
	order, err := rollout.Check(spec)
	if err != nil {
		return usage(err)
	}
	state, err := a.load(ctx, source{}, everything...)
	switch {
	case err != nil:
		return err
	case state.Platform.OpenShift:
		return blocked(errors.New(rollout.OpenShiftUpgrades))
	case a.nats == "":
		return usage(errors.New("an upgrade needs agents on the nodes: install Refit, or name one with --nats, or rehearse with refit plan"))
	case spec.Cluster != "" && spec.Cluster != state.Platform.ID:
		return usage(fmt.Errorf("%s was made for another cluster: check --context", u.planFile))
	}
	s, err := a.installed(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.awaitAgents(ctx, order, state); err != nil {
		return err
	}
	if err := a.findVersions(ctx, order, state); err != nil {
		return err
	}
	if err := s.runnable(ctx, order, state); err != nil {
		return err
	}
	plan, err := plan.Simulate(state, spec, u.Assume)
	if err != nil {
		return usage(err)
	}
	if err := u.approve(a, plan, spec); err != nil {
		return err
	}
	if len(plan.Waves) == 0 {
		return a.alreadyUpgraded(spec, order, state)
	}
	// What runs is what was shown, even if a driver comes to offer a newer patch meanwhile.
	spec = savedPlan{Spec: spec, Plan: plan}.pinned()
	spec.Cluster, spec.Planned = state.Platform.ID, plannedWork(plan)
	return (&driver{app: a, session: s, detach: u.detach}).run(ctx, spec)
}

// alreadyUpgraded ends an upgrade that has no step to take. That is done only in part if a paused pool keeps a selected node behind.
func (a *app) alreadyUpgraded(spec events.Spec, order *rollout.Order, state *cluster.State) error {
	behind := order.HeldBack(state)
	if len(behind) == 0 {
		return a.nothingToDo(spec, "the selected nodes already run "+spec.Target)
	}
	end := events.RolloutFinished{Outcome: events.Partial, Reason: "left behind, in a paused pool: " + skew.List(behind)}
	return cmp.Or(a.showEnding(spec, end), exitWith(exit.Partial))
}

// runnable gives, before the plan is read and the question asked, the refusals that the orchestrator would give after.
func (s *session) runnable(ctx context.Context, order *rollout.Order, state *cluster.State) error {
	open, err := s.unfinished(ctx)
	if err != nil {
		return err
	}
	for _, r := range open {
		if r.Spec.Kind == events.KindUpgrade || r.Waiting == nil || !r.Waiting.Idle {
			return blocked(errors.New(rollout.InProgress(r.Spec.Kind, r.ID)))
		}
	}
	outline, err := order.Outline(state, time.Now())
	if err != nil || len(outline.Blockers) > 0 {
		return usage(err) // the plan tells of the blockers
	}
	if err := cmp.Or(s.agentsAnswer(ctx, order.AgentsNeeded(state, outline)), order.Runnable(state, outline)); err != nil {
		return blocked(err)
	}
	return nil
}

func (s *session) agentsAnswer(ctx context.Context, nodes []string) error {
	if silent := s.Silent(ctx, nodes); len(silent) > 0 {
		return rollout.NoAgent(silent)
	}
	return nil
}

func (u *upgrade) approve(a *app, plan *plan.Plan, spec events.Spec) error {
	var page render.Page
	page.Plan(plan)
	say("%s", page.String())
	if err := a.refuse(spec, plan.Findings, spec.Accept); err != nil {
		return err
	}
	if u.planFile != "" {
		if err := u.saved.covers(plan); err != nil {
			return blocked(err)
		}
	}
	if u.yes || len(plan.Waves) == 0 {
		return nil
	}
	return confirm("Upgrade to " + plan.Target + "?")
}

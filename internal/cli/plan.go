package cli

import (
	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (a *app) plan() *cobra.Command {
	var from source
	var s settings
	var out string
	cmd := &cobra.Command{
		Use: "plan --to VERSION", Short: "Rehearse an upgrade, and change nothing", Args: cobra.NoArgs,
		Long: "Rehearse an upgrade on a model of the cluster, and report all that would stop it. It needs only the right to read.\n" +
			"The exit status is 3 if the plan has a blocker, and 5 if it rests on something that is not modelled.",
		Example: "  refit plan --to 1.34.3 --max-unavailable 2\n  kubectl get nodes,pods,pdb,deploy,sts,ds,pvc,pv -A -o json | refit plan --to 1.34 -f -",
		RunE: func(cmd *cobra.Command, _ []string) error {
			spec, err := s.spec(cmd.Flags(), events.KindUpgrade, nil)
			if err != nil {
				return usage(err)
			}
			order, err := rollout.Check(spec)
			if err != nil {
				return usage(err)
			}
			state, err := a.load(cmd.Context(), from, everything...)
			if err != nil {
				return err
			}
			if len(from.files) == 0 && a.nats != "" {
				if err := a.findVersions(cmd.Context(), order, state); err != nil {
					return err
				}
			}
			plan, err := plan.Simulate(state, spec, s.Assume)
			if err != nil {
				return usage(err)
			}
			spec.Cluster = state.Platform.ID
			if err := show(a, plan, func(p *render.Page) { p.Plan(plan) }); err != nil {
				return err
			}
			if err := (savedPlan{planFormat, spec, plan}).save(out); err != nil {
				return err
			}
			switch {
			case !plan.Feasible:
				return blocked(nil)
			case plan.Uncertain():
				return exitWith(exit.Unknown)
			}
			return nil
		},
	}
	from.addFlags(cmd.Flags())
	s.addUpgradeFlags(cmd.Flags())
	cmd.Flags().StringVar(&out, "out", "", "save the plan, for upgrade --plan")
	return cmd
}

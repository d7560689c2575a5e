package cli

import (
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
)

func (a *app) upgrade() *cobra.Command {
	cmd := &cobra.Command{
		Use: "upgrade (--to VERSION | --plan FILE)", Short: "Plan an upgrade, confirm it, run it and follow it", Args: cobra.NoArgs,
		Long: "Plan an upgrade, confirm it, run it and follow it. It needs an installed Refit.\n" +
			"Ctrl-C leaves the upgrade running, and exits with status 5.",
		Example: "  refit upgrade --to 1.34.3 --max-unavailable 2",
	}
	in := newSpecInput(events.KindUpgrade, cmd.Flags())
	saved := cmd.Flags().String("plan", "", "run a saved plan, if the cluster needs no other work")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
	detach := cmd.Flags().Bool("detach", false, "return once the rollout has started")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request, err := upgradeRequest(cmd, in, *saved)
		if err != nil {
			return err
		}
		return a.runRollout(cmd.Context(), request, !*yes, *detach)
	}
	return cmd
}

func upgradeRequest(cmd *cobra.Command, in *specInput, savedPlan string) (_ client.Request, err error) {
	if savedPlan == "" {
		spec, err := in.resolve(cmd.Flags(), nil)
		return client.Request{Spec: spec, Assume: in.Assume}, err
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && !slices.Contains([]string{"plan", "yes", "detach", "accept", "via"}, f.Name) {
			err = exit.Usage.Errorf("a saved plan has its own settings: give --%s to refit plan instead", f.Name)
		}
	})
	var saved planFile
	if err == nil {
		saved, err = loadPlan(savedPlan)
	}
	if err != nil {
		return client.Request{}, err
	}
	saved.Spec.Accept, saved.Spec.Via = append(saved.Spec.Accept, in.Accept...), append(saved.Spec.Via, in.Via...)
	return client.Request{Spec: saved.Spec, Assume: saved.Plan.Assumed, Approved: saved.Plan}, nil
}

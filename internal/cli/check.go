package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/render"
)

func (a *app) check() *cobra.Command {
	var from source
	var policy string
	cmd := &cobra.Command{
		Use: "check", Short: "Show the components' versions, and whether the cluster can be upgraded", Args: cobra.NoArgs,
		Long: "Show the components' versions, and whether the cluster can be upgraded. It needs only read access.\n" +
			"The exit status is 3 unless Upgradeable is True.",
		Example: "  refit check\n  kubectl get nodes | refit check -f - --policy openshift",
		RunE: func(cmd *cobra.Command, _ []string) error {
			chosen, err := config.Policy(policy)
			if err != nil {
				return exit.Usage.Wrap(err)
			}
			s, err := a.load(cmd.Context(), from, kube.SystemPods)
			if err != nil {
				return err
			}
			result, status := checkOf(s, skew.PolicyFor(s, chosen))
			if len(from.files) == 0 {
				result.PausedPools = a.pausedPools(cmd.Context(), s)
			}
			return cmp.Or(a.print(result, result.Write), status.Err())
		},
	}
	from.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&policy, "policy", "", policyHelp)
	return cmd
}

func checkOf(s *cluster.State, policy events.Policy) (render.Check, exit.Status) {
	inv := skew.Survey(s)
	installed := *s.Status // empty unless Refit is installed
	installed.Policy = policy
	upgradeable, progressing := inv.Upgradeable(policy), inv.Progressing()
	// Only an installed Refit knows of an upgrade that is paused, or between two nodes.
	for _, c := range installed.Conditions {
		if c.Type == events.Progressing && (c.Reason == "Paused" || c.Reason == "Upgrading") {
			progressing = c
		}
	}
	result := render.Check{
		Policy: policy.Name, Current: inv.Oldest().String(), Components: inv.Components(), APIServerVersionFrom: inv.Source,
		Conditions: []events.Condition{upgradeable, progressing, inv.Health(&installed, skew.FailedNodes(s.Status)), inv.Available()},
	}
	for _, name := range []string{events.ControllerManager, events.Scheduler, events.Etcd, events.KubeProxy} {
		if len(inv.Of(name)) == 0 {
			result.Unchecked = append(result.Unchecked, name)
		}
	}
	if upgradeable.Status != events.True {
		result.Findings = skew.RemovedAPIs(s, version.OfMinor(inv.OldestAPIServer().Minor()+1))
		return result, exit.Blocked
	}
	// Upgradeable is about the next minor, so an API that a later one removes is only a warning.
	result.Reach, result.Findings = inv.Reach(policy).String(), skew.RemovedAPIs(s, inv.Reach(policy))
	for at := range result.Findings {
		result.Findings[at].Severity = events.Warning
	}
	return result, exit.Done
}

func (a *app) pausedPools(ctx context.Context, s *cluster.State) []string {
	paused := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Pools)), func(name string) bool { return !s.Pools[name].Paused })
	if !s.Platform.OpenShift {
		return paused
	}
	api, _ := a.client.Kube() // the state was read with it
	names, err := api.PausedMachineConfigPools(ctx)
	if err != nil {
		notify("MachineConfigPools were not checked: %v", err)
	}
	for _, name := range names {
		paused = append(paused, "machineconfigpool/"+name)
	}
	return paused
}

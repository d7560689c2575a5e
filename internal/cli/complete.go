package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// completionTimeout bounds how long a shell waits for the cluster or the log.
const completionTimeout = 3 * time.Second

// addCompletions completes a flag, a NODE or a ROLLOUT in the same way in every command. A completion that fails offers nothing.
func (a *app) addCompletions(root *cobra.Command) {
	words := func(all ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(all, cobra.ShellCompDirectiveNoFileComp)
	}
	byFlag := map[string]cobra.CompletionFunc{
		"output": words("json", "yaml"), "on-timeout": words("pause", "skip", "abort"), "dry-run": words("none", "client", "server"),
		"policy": cobra.FixedCompletions([]string{"upstream", "openshift"}, cobra.ShellCompDirectiveDefault),
		"type":   words(shortTypes()...), "node": a.completeNodes, "exclude": a.completeNodes,
	}
	for _, cmd := range append(root.Commands(), root) {
		for name, complete := range byFlag {
			if _, isOffline := cmd.Annotations[offline]; cmd.LocalFlags().Lookup(name) != nil && !isOffline {
				cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
			}
		}
		if strings.Contains(cmd.Use, "NODE") {
			cmd.ValidArgsFunction = a.completeNodes
		} else if strings.Contains(cmd.Use, "ROLLOUT") {
			cmd.ValidArgsFunction = a.completeRollouts
		}
	}
}

func (a *app) completeNodes(cmd *cobra.Command, typed []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	if api, err := a.client.Kube(); err == nil {
		kubelets, _ := api.NewProber(nil).Kubelets(ctx)
		for _, name := range slices.Sorted(maps.Keys(kubelets)) {
			if !slices.Contains(typed, name) {
				names = append(names, cobra.CompletionWithDesc(name, cluster.Clip(kubelets[name])))
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeRollouts(cmd *cobra.Command, typed []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	const directive = cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	if len(typed) > 0 || a.findInstalled(ctx) != nil {
		return nil, directive
	}
	s, err := a.client.Open(ctx)
	if err != nil {
		return nil, directive
	}
	defer s.Close()
	all, _ := s.Rollouts(ctx)
	for _, r := range slices.Backward(all) {
		about := r.Began.Local().Format(time.DateTime) + " " + status.Command(r.Spec)
		ids = append(ids, cobra.CompletionWithDesc(r.ID, cluster.Clip(about)))
	}
	return ids, directive
}

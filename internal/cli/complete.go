package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// completionTime bounds what a shell waits for the cluster or the log.
const completionTime = 3 * time.Second

// addCompletions completes a flag or a NODE alike in every command that has it.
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
		}
	}
}

// completeNodes, like the next, offers nothing where it cannot tell: a shell has no place for an error.
func (a *app) completeNodes(cmd *cobra.Command, typed []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	if client, err := a.client(); err == nil {
		kubelets, _ := client.NewProber(nil).Kubelets(ctx)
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
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
	defer cancel()
	if cmd.SetContext(ctx); len(typed) > 0 || a.discover(cmd) != nil {
		return nil, directive
	}
	s, err := a.open(ctx)
	if err != nil {
		return nil, directive
	}
	defer s.close()
	all, _ := s.Rollouts(ctx)
	for _, r := range slices.Backward(all) {
		ids = append(ids, cobra.CompletionWithDesc(r.ID, cluster.Clip(r.Began.Local().Format(time.DateTime)+" "+string(r.Spec.Kind)+" "+r.Spec.Target)))
	}
	return ids, directive
}

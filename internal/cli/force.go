package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

type forceResult struct {
	Deleted string   `json:"deleted"`
	Cost    []string `json:"cost"`
}

func (a *app) force() *cobra.Command {
	cmd := &cobra.Command{
		Use: "force NODE --pod NAMESPACE/NAME", Short: "Delete a pod despite its PodDisruptionBudget", Args: cobra.ExactArgs(1),
		Long: "Delete a pod that blocks a drain, despite its PodDisruptionBudget. It shows the cost, asks, and logs the deletion.",
	}
	pod := cmd.Flags().String("pod", "", "the pod, as NAMESPACE/NAME")
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask for confirmation")
	cobra.CheckErr(cmd.MarkFlagRequired("pod"))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.forcePod(cmd.Context(), nodeName(args[0]), *pod, *yes)
	}
	return cmd
}

func (a *app) forcePod(ctx context.Context, node, pod string, yes bool) error {
	s, err := a.client.Connect(ctx, events.VerbForce)
	if err != nil {
		return err
	}
	defer s.Close()
	run, err := s.Find(ctx, "", events.VerbForce, node)
	if err != nil {
		return err
	}
	state, err := a.client.Load(ctx, client.Everything...)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(state.PodsOn(node), func(p *cluster.Pod) bool { return p.Key() == pod })
	if at < 0 {
		return exit.Usage.Errorf("%s has no pod %q: write it as NAMESPACE/NAME, as refit why does", node, pod)
	}
	p := state.PodsOn(node)[at]
	instruction := events.Instruction{Verb: events.VerbForce, Pod: pod, PodUID: p.UID, NoGrace: cluster.Terminating(p)}
	if instruction.Cost, err = eviction.Cost(state, p); err != nil {
		return exit.Blocked.Wrap(err)
	}
	notify("If %s is deleted:", pod)
	for _, cost := range instruction.Cost {
		notify("  - %s", cost)
	}
	if !yes {
		if err := confirm("Delete it?"); err != nil {
			return err
		}
	}
	answer, err := run.Instruct(ctx, node, instruction)
	if err != nil {
		return err
	}
	return a.print(forceResult{pod, instruction.Cost}, line("%s", answer))
}

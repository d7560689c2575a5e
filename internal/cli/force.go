package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/render"
)

type forceResult struct {
	Deleted string   `json:"deleted"`
	Cost    []string `json:"cost"`
}

func (a *app) force() *cobra.Command {
	var pod string
	var yes bool
	cmd := &cobra.Command{
		Use: "force NODE --pod NAMESPACE/NAME", Short: "Show what deleting one pod past its budget costs, ask, and do it on record", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			node := nodeName(args[0])
			d, ctx, err := a.reach(cmd.Context(), false)
			if err != nil {
				return err
			}
			defer d.close()
			open, err := d.unfinished(ctx)
			r := holding(open, node)
			if err != nil {
				return err
			}
			if r == nil {
				return usage(fmt.Errorf("no rollout has %s in hand: start its drain first", node))
			}
			s, err := a.load(ctx, source{}, everything...)
			if err != nil {
				return err
			}
			at := slices.IndexFunc(s.PodsOn(node), func(p *cluster.Pod) bool { return p.Key() == pod })
			if at < 0 {
				return usage(fmt.Errorf("%s has no pod %q: write it as NAMESPACE/NAME, as refit why does", node, pod))
			}
			p := s.PodsOn(node)[at]
			instruction := events.Instruction{Verb: events.VerbForce, Pod: pod, PodUID: p.UID, NoGrace: cluster.Terminating(p)}
			if instruction.Cost, err = eviction.Cost(s, p); err != nil {
				return blocked(err)
			}
			say("If %s is deleted:", pod)
			for _, cost := range instruction.Cost {
				say("  - %s", cost)
			}
			if !yes {
				if err := confirm("Delete it?"); err != nil {
					return err
				}
			}
			answer, _, err := d.instruct(ctx, r.ID, node, instruction)
			if err != nil {
				return err
			}
			return show(a, forceResult{pod, instruction.Cost}, func(p *render.Page) { p.Line("%s", answer) })
		},
	}
	cmd.Flags().StringVar(&pod, "pod", "", "the pod, as NAMESPACE/NAME")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cobra.CheckErr(cmd.MarkFlagRequired("pod"))
	return cmd
}

package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (a *app) drain() *cobra.Command {
	var s settings
	var dryRun string
	var chunkSize int64
	var accepted []string
	cmd := &cobra.Command{
		Use: "drain NODE...", Short: "Empty nodes as fast as their budgets allow, and leave them cordoned",
		Long:    "Empty nodes as fast as their budgets allow, say why when one waits, and leave them cordoned.\nIt takes the flags of kubectl drain, and needs only a kubeconfig.",
		Example: "  refit drain w-1 --ignore-daemonsets\n  refit drain -l pool=old --ignore-daemonsets --max-unavailable 3 --surge",
		RunE: func(cmd *cobra.Command, nodes []string) error {
			spec, err := s.spec(cmd.Flags(), events.KindDrain, nodes)
			if err != nil {
				return err
			}
			order, err := rollout.Check(spec)
			if err != nil {
				return usage(err)
			}
			if !slices.Contains([]string{"none", "false", "client", "true", "server"}, dryRun) {
				return usage(fmt.Errorf("--dry-run is %q: use none, client or server", dryRun))
			}
			client, err := a.client()
			if err != nil {
				return err
			}
			client.PageSize = max(chunkSize, 0)
			switch dry, empty := dryRun != "none" && dryRun != "false", a.selectsNothing(cmd.Context(), spec); {
			case dry && empty:
				return show(a, newDryRunResult(), func(p *render.Page) { p.Line("%s", noneSelected(spec)) })
			case dry:
				return a.dryRun(cmd.Context(), client, order, dryRun == "server")
			case empty:
				return a.nothingToDo(spec, noneSelected(spec))
			}
			if err := a.refusePreemption(cmd.Context(), spec, accepted); err != nil {
				return err
			}
			return a.runJob(cmd.Context(), spec, driver{client: client})
		},
	}
	s.addPodFlags(cmd.Flags(), false)
	cmd.Flags().StringSliceVar(&accepted, "accept", nil, "go ahead though this pod would be preempted in breach of its PodDisruptionBudget")
	cmd.Flags().Int64Var(&chunkSize, "chunk-size", 500, "how many objects a list fetches at a time; 0 fetches all at once")
	cmd.Flags().StringVar(&dryRun, "dry-run", "none", "client lists what would leave, and server also asks the API server about each pod")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	return cmd
}

type dryRunResult struct {
	Nodes    []string         `json:"nodes"`
	Leaving  []string         `json:"leaving"`
	Findings []events.Finding `json:"findings"`
}

func newDryRunResult() dryRunResult {
	return dryRunResult{Nodes: []string{}, Leaving: []string{}, Findings: []events.Finding{}}
}

func (a *app) dryRun(ctx context.Context, client *kube.Client, order *rollout.Order, ask bool) error {
	s, _, err := client.Load(ctx, everything...)
	if err != nil {
		return err
	}
	outline, err := order.Outline(s, time.Now())
	if err != nil {
		return usage(err)
	}
	result := newDryRunResult()
	if result.Findings = append(result.Findings, outline.Refusals...); len(outline.Refusals) == 0 {
		result.Nodes = outline.Drained
	}
	for _, node := range result.Nodes {
		result.Findings = append(result.Findings, eviction.Findings(order.Rules.Obstacles(s, node, time.Now(), nil))...)
		for _, p := range s.PodsOn(node) {
			if order.Rules.TreatmentOf(s, p, time.Now()).Action != eviction.Evict {
				continue
			}
			// A pod that its budget holds is explained already.
			if result.Leaving = append(result.Leaving, p.Key()); !ask || !order.Rules.CheckPDBs(s, p).Allowed {
				continue
			}
			if err := client.TryRemoving(ctx, p, order.Rules.DisableEviction); err != nil {
				result.Findings = append(result.Findings, events.Finding{
					Severity: events.Blocker, Reason: "EvictionRefused", Node: node, Object: p.Key(),
					Message: fmt.Sprintf("The API server refuses to remove %s: %s", p.Key(), cluster.Clip(err.Error())), Fix: "Remove the cause that the message names.",
				})
			}
		}
	}
	preemptions, err := plan.Preemptions(s, order.Spec)
	if err != nil {
		return usage(err)
	}
	result.Findings = append(result.Findings, preemptions...)
	if err := show(a, result, result.write); err != nil || !blocks(result.Findings) {
		return err
	}
	return blocked(nil)
}

func (r dryRunResult) write(p *render.Page) {
	if len(r.Nodes) == 0 {
		p.Line("The drain would be refused, with nothing cordoned or evicted (dry run)")
	}
	for _, node := range r.Nodes {
		p.Line("node/%s would be cordoned (dry run)", node)
	}
	for _, pod := range r.Leaving {
		p.Line("pod %s would leave (dry run)", pod)
	}
	p.Findings(r.Findings)
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/plan"
	"github.com/refit-k8s/refit/internal/render"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (a *app) drain() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain NODE...", Short: "Drain nodes as fast as PodDisruptionBudgets allow, and leave them cordoned",
		Long: "Drain nodes as fast as PodDisruptionBudgets allow, say why when a drain waits, and leave the nodes cordoned.\n" +
			"It takes the flags of kubectl drain, and needs only a kubeconfig.",
		Example: "  refit drain w-1 --ignore-daemonsets\n  refit drain -l pool=old --ignore-daemonsets --max-unavailable 3 --surge",
	}
	in := newSpecInput(events.KindDrain, cmd.Flags())
	cmd.Flags().Int64Var(&a.chunkSize, "chunk-size", 500, "how many objects a list fetches at a time; 0 fetches all at once")
	dryRun := cmd.Flags().String("dry-run", "none", "client lists the pods to evict, and server also asks the API server about each")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	cmd.RunE = func(cmd *cobra.Command, nodes []string) error {
		switch spec, err := in.resolve(cmd.Flags(), nodes); {
		case err != nil:
			return err
		case *dryRun == "none" || *dryRun == "false":
			return a.runRollout(cmd.Context(), client.Request{Spec: spec}, false, false)
		case *dryRun == "client" || *dryRun == "true" || *dryRun == "server":
			return a.dryRun(cmd.Context(), spec, *dryRun == "server")
		}
		return exit.Usage.Errorf("--dry-run is %q: use none, client or server", *dryRun)
	}
	return cmd
}

func (a *app) dryRun(ctx context.Context, spec events.Spec, askServer bool) error {
	parsed, err := rollout.Check(spec)
	if err != nil {
		return exit.Usage.Wrap(err)
	}
	api, err := a.client.Kube()
	if err != nil {
		return err
	}
	s, _, err := api.Load(ctx, client.Everything...)
	if err != nil {
		return err
	}
	now, result := time.Now(), render.DryRun{Nodes: []string{}, Leaving: []string{}, Findings: []events.Finding{}}
	if reason := client.NothingSelected(parsed, s); reason != "" {
		return a.print(result, line("%s", reason))
	}
	outline, err := parsed.Outline(s, now)
	preemptions, planErr := plan.Preemptions(s, spec)
	if err := cmp.Or(err, planErr); err != nil {
		return exit.Usage.Wrap(err)
	}
	result.Findings = append(result.Findings, outline.Refusals...)
	if !slices.ContainsFunc(outline.Refusals, func(f events.Finding) bool { return !slices.Contains(spec.Accept, f.Object) }) {
		result.Nodes = outline.Drained
	}
	for _, node := range result.Nodes {
		result.Findings = append(result.Findings, eviction.Findings(parsed.Rules.Obstacles(s, node, now, nil))...)
		for _, p := range s.PodsOn(node) {
			if parsed.Rules.TreatmentOf(s, p, now).Action != eviction.Evict {
				continue
			}
			// A pod that its PDB holds back already has a finding.
			if result.Leaving = append(result.Leaving, p.Key()); !askServer || !parsed.Rules.CheckPDBs(s, p).Allowed {
				continue
			}
			if err := api.TryRemoving(ctx, p, parsed.Rules.DisableEviction); err != nil {
				result.Findings = append(result.Findings, events.Finding{
					Severity: events.Blocker, Reason: "EvictionRefused", Node: node, Object: p.Key(),
					Fix:     "Remove the cause that the message names.",
					Message: fmt.Sprintf("The API server refuses to remove %s: %s", p.Key(), cluster.Clip(err.Error())),
				})
			}
		}
	}
	result.Findings = append(result.Findings, preemptions...)
	return cmp.Or(a.print(result, result.Write), exit.OfFindings(result.Findings).Err())
}

package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/render"
)

func (a *app) why() *cobra.Command {
	var from source
	cmd := &cobra.Command{
		Use: "why [NODE]", Short: "Trace a wait to its root cause, and print the fix", Args: cobra.MaximumNArgs(1),
		Long: "Trace a wait to its root cause, and print the fix. It only reads, and also explains a drain that another tool began.\n" +
			"With no node it covers the open rollouts and every cordoned node. The exit status is 3 if there is a blocker.",
	}
	from.addFileFlag(cmd.Flags())
	rulesFile := cmd.Flags().String("rules", "", rulesHelp)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.explain(cmd.Context(), from, nodeNames(args), *rulesFile)
	}
	return cmd
}

func (a *app) explain(ctx context.Context, from source, nodes []string, rulesFile string) (err error) {
	// The flags of another tool's drain are unknown. Nearly every drain has this one.
	options := events.DrainOptions{IgnoreDaemonSets: true}
	if rulesFile != "" {
		err = config.Load(rulesFile, &options.Rules)
	}
	if _, invalid := eviction.Compile(options); err != nil || invalid != nil {
		return exit.Usage.Wrap(cmp.Or(err, invalid))
	}
	var open []*status.Rollout
	if len(from.files) == 0 {
		if open, err = a.client.OpenRollouts(ctx); err != nil {
			return err
		}
	}
	s, err := a.load(ctx, from, client.Everything...)
	if err != nil {
		return err
	}
	result, err := render.Explain(s, open, nodes, options)
	if err != nil {
		return exit.Usage.Wrap(err)
	}
	return cmp.Or(a.print(result, result.Write), exit.OfFindings(result.Findings).Err())
}

package cli

import (
	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (a *app) release() *cobra.Command {
	timeout := rollout.WithDefaults(events.Spec{}).VerifyTimeout
	cmd := &cobra.Command{
		Use: "release NODE", Short: "Say that the work on a node is done, so that it is verified and uncordoned", Args: cobra.ExactArgs(1),
		Long: "Say that the work on a node is done, so that it is verified and uncordoned.\n" +
			"It ends manual maintenance. From any machine, it also uncordons a node that a failed or interrupted run left cordoned.",
		RunE: func(cmd *cobra.Command, args []string) error {
			r, result, err := a.client.Release(a.interruptible(cmd.Context()), nodeName(args[0]), timeout)
			if err != nil {
				return err
			}
			return a.printResult(r, result)
		},
	}
	durationVar(cmd.Flags(), &timeout, "verify-timeout", "how long verification may take, for a node that is in no open rollout")
	return cmd
}

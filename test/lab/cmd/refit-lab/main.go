// Command refit-lab runs a real Kubernetes control plane on loopback, with
// simulated kubelets and hosts, for trying and testing Refit.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "refit-lab:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	root := &cobra.Command{
		Use:               "refit-lab",
		Short:             "A real Kubernetes control plane with simulated kubelets and hosts",
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(demoCommand(), fetchCommand(), upCommand())
	err := root.ExecuteContext(ctx)
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted") // whatever failed, failed because of that
	}
	return err
}

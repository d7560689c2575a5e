// Package cli holds the commands of refit.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/refit-k8s/refit/internal/buildinfo"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/process"
)

// exitError gives an error its exit status. With no cause, all has been said already.
type exitError struct {
	status exit.Status
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }
func (e exitError) Unwrap() error { return e.cause }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return exitError{exit.Usage, err}
}

func blocked(err error) error { return exitError{exit.Blocked, err} }

// exitWith ends a command that has said all there is to say.
func exitWith(status exit.Status) error {
	if status == exit.Done {
		return nil
	}
	return exitError{status: status}
}

// app is the flags that every command shares.
type app struct {
	kube        *genericclioptions.ConfigFlags
	nats        string
	credentials string
	route       route
	stateDir    string
	output      string
	verbose     bool
	noLock      bool
	// client is made once, after the flags are read.
	client func() (*kube.Client, error)
	// interruption begins to catch signals at its first call. Until then they end the process.
	interruption func() interruption
	// ran says that the command line was accepted, so that an error is not one of usage.
	ran bool
}

// Run runs the command in os.Args, and returns its exit status.
func Run() int {
	a := &app{kube: genericclioptions.NewConfigFlags(true), interruption: sync.OnceValue(catchSignals)}
	a.client = sync.OnceValues(a.newClient)
	err := a.root().ExecuteContext(context.Background())
	end := exitError{exit.Failed, err}
	switch {
	case err == nil:
		return 0
	case errors.As(err, &end):
	case !a.ran:
		end = exitError{exit.Usage, fmt.Errorf("%w (see refit --help)", err)}
	}
	if end.cause != nil {
		say("refit: %v", end.cause)
	}
	return int(end.status)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "refit", Short: "Upgrade and maintain Kubernetes nodes without hurting what runs on them",
		Long: "Refit upgrades and maintains Kubernetes nodes without hurting what runs on them.\n\n" +
			"Exit status: 0 done or safe, 1 failed, 2 bad usage or input, 3 blocked, 4 done in part, 5 cannot tell.",
		SilenceErrors: true, SilenceUsage: true, PersistentPreRunE: a.begin, Version: buildinfo.Version(),
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl refit"}
	}
	flags := root.PersistentFlags()
	a.kube.AddFlags(flags)
	hideAllBut(flags, "kubeconfig", "context")
	flags.StringVar(&a.nats, "nats", os.Getenv("REFIT_NATS"), "the NATS server of an installed Refit that the kubeconfig does not lead to; REFIT_NATS by default")
	flags.Lookup("nats").DefValue = "" // it may hold a password
	flags.StringVar(&a.credentials, "credentials", os.Getenv("REFIT_CREDENTIALS"), "with --nats, an operator's or viewer's folder of credentials; REFIT_CREDENTIALS by default")
	flags.StringVar(&a.stateDir, "state-dir", "", "where a run with nothing installed keeps its log (default: refit in your state folder)")
	flags.StringVarP(&a.output, "output", "o", "", "print the result as json or yaml")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "also print the log of the embedded services and of the Kubernetes client")
	flags.BoolVar(&a.noLock, "no-lock", false, "run embedded and without the cluster's lock, if you lack the right to its Lease")
	root.AddCommand(a.check(), a.plan(), a.upgrade(), a.maintain(), a.drain(), a.status(), a.why(), a.release(), a.force(), a.events(), a.export(), a.replay(), a.console())
	root.AddCommand(a.steering()...)
	a.addCompletions(root)
	return root
}

func (a *app) begin(cmd *cobra.Command, _ []string) error {
	if a.output = strings.ToLower(a.output); a.output != "" && a.output != "json" && a.output != "yaml" {
		return fmt.Errorf("the output format is %q: use json or yaml", a.output)
	}
	if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return err
	}
	level := zerolog.Disabled
	if a.verbose {
		level = zerolog.InfoLevel
	}
	cmd.SetContext(process.Logging(cmd.Context(), zerolog.ConsoleWriter{Out: os.Stderr, NoColor: true}, level))
	a.ran = true
	return a.discover(cmd)
}

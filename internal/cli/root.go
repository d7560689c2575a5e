// Package cli holds the commands of refit, one to a file. A command reads its flags, calls package client, and prints with package render.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/buildinfo"
	"github.com/refit-k8s/refit/internal/client"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/client/tunnel"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/render/live"
)

// offline is the annotation of a command that uses no network.
const offline = "offline"

// app is what the commands share: the global flags, and the client that they configure.
type app struct {
	kubeFlags                 *genericclioptions.ConfigFlags
	nats, credentials, output string
	verbose                   bool
	chunkSize                 int64 // only drain has the flag, and its default applies to every command

	client   client.Client
	progress live.Progress
	// parsed is set once the command line is accepted. An error before then is a usage error.
	parsed bool
}

// Run runs the command in os.Args, and returns its exit status.
func Run() int {
	a := newApp()
	err := a.root().Execute()
	a.progress.Close()
	end := exit.Error{Status: exit.Failed, Cause: err}
	switch {
	case err == nil:
		return 0
	case errors.As(err, &end):
	case !a.parsed:
		end = exit.Error{Status: exit.Usage, Cause: fmt.Errorf("%w (see refit --help)", err)}
	}
	if end.Cause != nil {
		notify("refit: %v", end.Cause)
	}
	return int(end.Status)
}

func newApp() *app {
	a := &app{kubeFlags: genericclioptions.NewConfigFlags(true)}
	a.client = client.Client{Kube: sync.OnceValues(a.newKube), Notify: notify, Progress: a.progress.Show}
	return a
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "refit", Short: "Upgrade and maintain Kubernetes nodes without hurting what runs on them",
		Long: "Refit upgrades and maintains Kubernetes nodes without hurting what runs on them.\n\n" +
			"Exit status: 0 done or safe, 1 failed, 2 bad usage or input, 3 blocked, 4 done in part, 5 cannot tell.",
		SilenceErrors: true, SilenceUsage: true, PersistentPreRunE: a.setUp, Version: buildinfo.Version(),
	}
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl refit"}
	}
	flags := root.PersistentFlags()
	a.kubeFlags.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = f.Name != "kubeconfig" && f.Name != "context" }) // kubectl's others still work
	flags.StringVar(&a.nats, "nats", os.Getenv("REFIT_NATS"), "the NATS URL of an installed Refit (default: $REFIT_NATS)")
	flags.Lookup("nats").DefValue = "" // it may hold a password
	flags.StringVar(&a.credentials, "credentials", os.Getenv("REFIT_CREDENTIALS"),
		"with --nats, a folder with the credentials of the operator or viewer role (default: $REFIT_CREDENTIALS)")
	flags.StringVar(&a.client.StateDir, "state-dir", "", "where an embedded run keeps its log (default: refit in your state folder)")
	flags.StringVarP(&a.output, "output", "o", "", "print the result as json or yaml")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "also print the log of the embedded services and of the Kubernetes client")
	flags.BoolVar(&a.client.NoLock, "no-lock", false, "look for no installed Refit, and run embedded without the cluster's lock")
	root.AddCommand(a.check(), a.plan(), a.upgrade(), a.maintain(), a.drain(), a.status(), a.why(), a.release(), a.force())
	root.AddCommand(a.controls()...)
	root.AddCommand(a.events(), a.export(), a.replay(), a.console(), a.versionCommand())
	a.addCompletions(root)
	return root
}

func (a *app) setUp(cmd *cobra.Command, _ []string) error {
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
	a.parsed = true
	if _, is := cmd.Annotations[offline]; is || cmd.RunE == nil || cmd.Parent() != cmd.Root() || cmd.Flags().Changed("filename") {
		return nil
	}
	return a.findInstalled(cmd.Context())
}

// findInstalled points the client at the Refit that --nats names, or else at the one in the kubeconfig's cluster, if there is one.
func (a *app) findInstalled(ctx context.Context) (err error) {
	if a.nats != "" {
		a.client.Installed, err = tunnel.At(a.nats, a.credentials)
		return exit.Usage.Wrap(err)
	}
	// A command that needs the kubeconfig reports its error itself.
	if api, kubeErr := a.client.Kube(); kubeErr == nil && !a.client.NoLock {
		a.client.Installed, err = tunnel.Find(ctx, api)
	}
	if errors.Is(err, tunnel.ErrCannotTell) { // an embedded run in another process can still be reached
		a.client.Unreachable, err = err, nil
	}
	return err
}

func (a *app) newKube() (*kube.Client, error) {
	raw, err := a.kubeFlags.ToRawKubeConfigLoader().RawConfig()
	config, configErr := a.kubeFlags.ToRESTConfig()
	// With no kubeconfig, client-go would fall back to localhost:8080, which may be any program's.
	if err = cmp.Or(err, configErr); err == nil && len(raw.Clusters) == 0 && *a.kubeFlags.APIServer == "" && config.BearerTokenFile == "" {
		err = clientcmd.ErrEmptyConfig
	}
	if clientcmd.IsEmptyConfig(err) {
		return nil, exit.Usage.Errorf("there is no kubeconfig: give --kubeconfig, or set KUBECONFIG")
	}
	if err != nil {
		return nil, exit.Usage.Errorf("reading the kubeconfig: %w", err)
	}
	api, err := kube.New(config)
	if err == nil {
		api.PageSize = max(a.chunkSize, 0)
	}
	return api, err
}

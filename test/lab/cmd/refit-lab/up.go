package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/scenarios"
)

func upCommand() *cobra.Command {
	options := lab.Options{Progress: os.Stderr}
	var noRefit bool
	cmd := &cobra.Command{
		Use:   "up [SCENARIO]",
		Short: "Run a lab until Ctrl-C (by default, the demo's scenario)",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := loadScenario(args)
			if err != nil {
				return err
			}
			if !noRefit && options.Bin == "" {
				if options.Bin, err = folderOfRefit(); err != nil {
					return err
				}
			}
			return up(cmd.Context(), s, options)
		},
	}
	cmd.Flags().StringVar(&options.Dir, "dir", "", "keep state and logs in this new folder (default: a temporary one, removed at the end)")
	cmd.Flags().StringVar(&options.Bin, "bin", "", "folder with Refit's programs and lab-host (default: the folder of refit-lab)")
	cmd.Flags().BoolVar(&noRefit, "no-refit", false, "start the cluster and NATS only")
	cmd.MarkFlagsMutuallyExclusive("bin", "no-refit")
	return cmd
}

func loadScenario(args []string) (scenario.Scenario, error) {
	if len(args) == 0 {
		return scenario.Parse(scenarios.Demo)
	}
	return scenario.Load(args[0])
}

// folderOfRefit looks for Refit's programs beside this one.
func folderOfRefit() (string, error) {
	self, err := os.Executable()
	if err == nil {
		_, err = os.Stat(filepath.Join(filepath.Dir(self), lab.Orchestrator))
	}
	if err != nil {
		return "", fmt.Errorf("looking for Refit's programs: %w; name their folder with --bin, or pass --no-refit", err)
	}
	return filepath.Dir(self), nil
}

func up(ctx context.Context, s scenario.Scenario, options lab.Options) error {
	began := time.Now()
	l, err := lab.Start(ctx, s, options)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Printf(`The lab is up after %s: Kubernetes %s, %d nodes.
The control plane and NATS are real. Kubelets and hosts are simulated: no container runs.

  kubeconfig  %s
  kubectl     %s
  NATS        %s
  logs        %s

In another terminal:

  export KUBECONFIG=%[4]s PATH=%[8]s:$PATH
  export %[9]s
  kubectl get nodes
  refit status

Press Ctrl-C to end it.
`, time.Since(began).Round(100*time.Millisecond), s.Version, len(l.Hosts()), l.Kubeconfig(lab.Admin),
		l.KubectlPath(), l.NATS.URL(), l.LogDir(),
		strings.Trim(options.Bin+":"+filepath.Dir(l.KubectlPath()), ":"), strings.Join(l.NATS.Environment(), " "))
	<-ctx.Done()
	fmt.Fprintln(os.Stderr, "Ending the lab")
	return nil
}

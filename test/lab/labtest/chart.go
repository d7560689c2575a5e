package labtest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats.go"
	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/internal/client/tunnel"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/pods"
	"github.com/refit-k8s/refit/test/lab/process"
)

// InstallChart installs the chart with the real Helm, in a lab of the test's own, and runs its pods.
// Later commands are given only a kubeconfig.
func (c *Cluster) InstallChart(flags ...string) *pods.Runner {
	c.T.Helper()
	runner, err := c.RunChartPods(bin)
	c.Must(err)
	c.ReinstallChart(flags...)
	return runner
}

// InstallEarlierChart is InstallChart with the chart of another checkout, and the programs in its bin folder.
func (c *Cluster) InstallEarlierChart(checkout string, flags ...string) {
	c.T.Helper()
	runner, err := c.RunChartPods(bin)
	c.Must(err)
	runner.Images = map[string]string{"refit:earlier": filepath.Join(checkout, "bin")}
	c.helm(checkout, "install", append(c.installFlags(), append(flags, "--set", "image.tag=earlier")...)...).Exits(0)
	c.charted = true
	c.AwaitChart()
}

// ReinstallChart installs the chart in a lab that already runs its pods.
func (c *Cluster) ReinstallChart(flags ...string) {
	c.T.Helper()
	c.Helm("install", slices.Concat(c.installFlags(), c.portFlags(), flags)...).Exits(0)
	c.charted = true
	c.AwaitChart()
}

// UpgradeChart upgrades an earlier chart to today's.
func (c *Cluster) UpgradeChart(flags ...string) {
	c.T.Helper()
	c.Helm("upgrade", append(c.portFlags(), flags...)...).Exits(0)
}

// UninstallChart returns when the chart's pods have gone.
func (c *Cluster) UninstallChart() {
	c.T.Helper()
	cmd, err := c.Lab.Helm(c.T.Context(), "uninstall", "refit", "--namespace", lab.Namespace)
	c.Must(err)
	c.Launch(cmd).Exits(0)
	c.Await("the chart's pods to go", func() error {
		if left := c.Pods(lab.Namespace, ""); len(left) > 0 {
			return fmt.Errorf("%s is left", left[0].Name)
		}
		return nil
	})
}

func (c *Cluster) installFlags() []string {
	values, err := c.ChartValues(bin)
	c.Must(err)
	return []string{"--create-namespace", "--values", c.File("values.yaml", values)}
}

func (c *Cluster) portFlags() []string {
	port, err := process.FreePort()
	c.Must(err)
	return []string{"--set", fmt.Sprint("nats.hostPort=", port)}
}

// AwaitChart waits until the chart's pods are Ready, the services lead, and every agent answers.
func (c *Cluster) AwaitChart() {
	c.T.Helper()
	c.Await("the chart's pods", func() error {
		all := c.Pods(lab.Namespace, "")
		// An agent on each node, a NATS server, and the services.
		if least := len(c.Hosts()) + 4; len(all) < least {
			return fmt.Errorf("there are %d of at least %d", len(all), least)
		}
		if at := slices.IndexFunc(all, func(p corev1.Pod) bool { return !cluster.Trim(&p).Pod.Ready }); at >= 0 {
			return fmt.Errorf("%s is not Ready", all[at].Name)
		}
		return c.withInstalled(c.T.Context(), func(b *conn.Client) error {
			return lab.Ready(c.T.Context(), b, c.HostNames())
		})
	})
}

// Helm starts the real Helm on the chart's release, and returns at once.
func (c *Cluster) Helm(verb string, flags ...string) *Run {
	c.T.Helper()
	return c.helm(filepath.Dir(bin), verb, flags...)
}

func (c *Cluster) helm(checkout, verb string, flags ...string) *Run {
	c.T.Helper()
	args := []string{verb, "refit", filepath.Join(checkout, "deploy", "chart"), "--namespace", lab.Namespace}
	cmd, err := c.Lab.Helm(c.T.Context(), append(args, flags...)...)
	c.Must(err)
	return c.Launch(cmd)
}

func (c *Cluster) dialCharted(ctx context.Context) (*nats.Conn, error) {
	client, err := kube.New(c.Config)
	if err != nil {
		return nil, err
	}
	installed, err := tunnel.Find(ctx, client)
	if installed == nil || err != nil {
		return nil, errors.Join(errors.New("no installed Refit is found"), err)
	}
	// The server of an earlier release allows the operator role only this inbox prefix.
	return conn.Dial(installed.URL, "labtest", append(installed.Options, nats.CustomInboxPrefix("_INBOX"))...)
}

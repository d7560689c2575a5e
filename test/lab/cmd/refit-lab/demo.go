package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/witness"
	"github.com/refit-k8s/refit/test/lab/workload"
)

const simulated = "etcd, the control plane, NATS and Refit are real. The kubelets and hosts are simulated: no container runs."

// demo is one upgrade of the demo's scenario to its last version.
type demo struct {
	*lab.Lab
	bin, out string
	bus      *conn.Client
	witness  *witness.Witness
	page     render.Page
}

func demoCommand() *cobra.Command {
	var d demo
	cmd := &cobra.Command{
		Use: "demo", Short: "Upgrade the demo's scenario, check the invariants, and clean up", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return d.run(cmd.Context()) },
	}
	cmd.Flags().StringVar(&d.out, "out", "demo.jsonl", "where to save the rollout's log")
	return cmd
}

func (d *demo) run(ctx context.Context) error {
	began := time.Now()
	s, err := loadScenario(nil)
	if err != nil {
		return err
	}
	if d.bin, err = folderOfRefit(); err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, simulated)
	if d.Lab, err = lab.Start(ctx, s, lab.Options{Bin: d.bin, Progress: os.Stderr}); err != nil {
		return err
	}
	defer d.Close()
	if d.bus, err = d.AwaitRefit(ctx); err != nil {
		return err
	}
	defer d.bus.Conn.Close()
	if d.witness, err = witness.Start(ctx, d.Lab); err != nil {
		return err
	}
	defer d.witness.Stop()

	failure := d.refit(ctx, "upgrade", "--to", s.Installable[len(s.Installable)-1], "--max-unavailable", "2", "--continuous", "--yes")
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, part := range []func(context.Context) error{d.showVersions, d.showAvailability, d.showVerdict} {
		d.page.Line("")
		failure = errors.Join(failure, part(ctx))
	}
	d.page.Line("\nThat took %s. %s", time.Since(began).Round(time.Second), simulated)
	failure = errors.Join(failure, d.saveLog(ctx))
	fmt.Print(d.page.String())
	return failure
}

func (d *demo) refit(ctx context.Context, args ...string) error {
	fmt.Fprintf(os.Stderr, "\n$ refit %s\n", strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, filepath.Join(d.bin, "refit"), args...)
	cmd.Env = slices.Concat(d.Environment(lab.RefitUser), d.NATS.Environment(), []string{"TERM=" + os.Getenv("TERM")})
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// An interrupt lets it give the terminal back.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 2*time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("refit %s: %w", args[0], err)
	}
	return nil
}

// showVersions asks each API server at its own address, and not Refit.
func (d *demo) showVersions(ctx context.Context) error {
	nodes, err := d.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	rows := [][]string{{"NODE", "ITS API SERVER SAYS", "KUBELET (SIMULATED)", "CORDONED"}}
	for _, node := range nodes.Items {
		says := "-"
		if instance := d.ControlPlane().Instance(node.Name); instance != nil {
			if says, err = d.versionAt(instance.Address()); err != nil {
				return fmt.Errorf("asking the API server on %s for its version: %w", node.Name, err)
			}
		}
		rows = append(rows, []string{node.Name, says, node.Status.NodeInfo.KubeletVersion, strconv.FormatBool(node.Spec.Unschedulable)})
	}
	d.page.Table(rows...)
	return nil
}

func (d *demo) versionAt(address string) (string, error) {
	config := rest.CopyConfig(d.Config)
	config.Host = "https://" + address
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return "", err
	}
	version, err := client.ServerVersion()
	if err != nil {
		return "", err
	}
	return version.GitVersion, nil
}

func (d *demo) showAvailability(ctx context.Context) (broken error) {
	rows := [][]string{{"WORKLOAD", "PDB", "REPLICAS", "MUST STAY READY", "LOWEST SEEN"}}
	for _, a := range d.witness.Availability() {
		rows = append(rows, []string{a.PDB, a.Terms, strconv.Itoa(a.Replicas), strconv.Itoa(a.Desired), strconv.Itoa(a.Lowest)})
		if a.Lowest < a.Desired {
			broken = errors.Join(broken, fmt.Errorf("%s fell below what its PDB requires", a.PDB))
		}
	}
	d.page.Table(rows...)
	return errors.Join(broken, workload.WaitAvailable(ctx, d.Client, d.Scenario.Workloads...))
}

func (d *demo) showVerdict(ctx context.Context) error {
	logs, err := witness.Logs(ctx, d.bus)
	if err != nil {
		return err
	}
	result, err := d.witness.Judge(ctx, logs...)
	if err != nil {
		return err
	}
	d.page.Line("The invariants, over Refit's log and over what the API servers and hosts saw:\n%s", result)
	return result.Err()
}

func (d *demo) saveLog(ctx context.Context) error {
	path, err := filepath.Abs(d.out)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err == nil {
		err = d.refit(ctx, "export", "--out", path)
	}
	postmortem := strings.TrimSuffix(path, filepath.Ext(path)) + ".html"
	if err == nil {
		err = d.refit(ctx, "replay", path, "--report", postmortem)
	}
	if err == nil {
		d.page.Line("The log is in %s\nThe report is in %s", path, postmortem)
	}
	return err
}

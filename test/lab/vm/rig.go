package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"

	"github.com/refit-k8s/refit/test/lab/controlplane"
)

// environmentFile gives a shell what the scenario's own scripts have.
const environmentFile = "env.sh"

// rigs bring up a scenario's hosts, with Refit installed.
var rigs = map[string]func(*rig, context.Context) error{
	"workers": (*rig).startWorkers,
	"cluster": (*rig).startCluster,
	"compose": (*rig).startCompose,
}

// rig is the guests of a series of scenarios, and their cluster.
type rig struct {
	*harness
	wiring   wiring
	series   series
	scenario scenario // the one being played
	guests   []*guest
	client   kubernetes.Interface
	env      []string
	observed *observed
	closers  []func()
}

func (h *harness) newRig(s series) (*rig, error) {
	dir := filepath.Join(h.dir, s[0].name)
	hub, err := startHub()
	if err != nil {
		return nil, err
	}
	r := &rig{harness: h, series: s, scenario: s[0], wiring: wiring{dir: dir, hub: hub, relays: h.servers.relays()}}
	r.onClose(func() { _ = hub.Close() })
	return r, errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700))
}

func (r *rig) onClose(do func()) { r.closers = append(r.closers, do) }

func (r *rig) close() {
	for _, do := range slices.Backward(r.closers) {
		do()
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.wiring.dir, name) }

func (r *rig) guest(name string) *guest {
	return r.guests[slices.IndexFunc(r.guests, func(g *guest) bool { return g.name == name })]
}

// boot starts the scenario's guests, each from its machine, with their new disks in a folder.
func (r *rig) boot(ctx context.Context, dir string, machineOf func(name string) machine) error {
	r.guests = nil
	for _, name := range r.scenario.guests() {
		// Guests wait on their own idle CPUs when together they have far more than this machine does.
		cpus := 1
		if name == controlPlaneNode || len(r.scenario.guests()) == 1 {
			cpus = 2
		}
		g, err := machineOf(name).define(ctx, r.wiring, name, filepath.Join(dir, name+".qcow2"), cpus)
		if err != nil {
			return err
		}
		r.guests = append(r.guests, g)
		r.onClose(g.end)
	}
	return onEach(ctx, r.guests, (*guest).powerOn)
}

// use points the rig, and its scripts on this machine, at a cluster. Nothing of the user's environment leads to another.
func (r *rig) use(kubeconfig string, env ...string) error {
	config, err := controlplane.LoadKubeconfig(kubeconfig)
	if err != nil {
		return err
	}
	r.env = append(env, "KUBECONFIG="+kubeconfig, "HOME="+r.path("home"), "PATH="+r.bin+":"+os.Getenv("PATH"))
	var exports strings.Builder
	for _, variable := range r.env {
		fmt.Fprintf(&exports, "export '%s'\n", strings.ReplaceAll(variable, "'", `'\''`))
	}
	r.client, err = kubernetes.NewForConfig(config)
	return errors.Join(err, os.WriteFile(r.path(environmentFile), []byte(exports.String()), 0o600))
}

// here prepares a script that runs on this machine, from the repository's root.
func (r *rig) here(ctx context.Context, script string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-e", "-o", "pipefail", "-c", script, "script"}, args...)...)
	cmd.Env = r.env
	return cmd
}

func (r *rig) do(ctx context.Context, script string, args ...string) error {
	_, err := output(r.here(ctx, script, args...))
	return err
}

// helmFlags returns what Helm needs to install the chart on this scenario's guests.
func (r *rig) helmFlags() []string {
	flags := []string{
		"--set", "image.repository=lab:5000/refit", "--disable-openapi-validation", "--timeout", patience.String(),
		"--values", source + "/manifests/values.yaml", "--set", "agent.config.kubeadm.install=" + r.scenario.Install,
	}
	for _, s := range r.series {
		flags = append(flags, "--values", r.valuesFile(s))
	}
	return flags
}

func (r *rig) valuesFile(s scenario) string { return r.path(s.name + "-values.yaml") }

// install has helm install the chart, and then begins to observe the cluster.
func (r *rig) install(ctx context.Context, helm func() error) error {
	log.Print("installing the chart")
	for _, s := range r.series {
		if err := os.WriteFile(r.valuesFile(s), []byte(s.Values), 0o600); err != nil {
			return err
		}
	}
	return inOrder(helm, func() error { return r.observeAfresh(ctx) })
}

// observeAfresh waits until every pod is Ready, and counts boots, cordons and calls from there on.
func (r *rig) observeAfresh(ctx context.Context) error {
	return inOrder(
		func() error { return r.awaitServing(ctx) },
		func() error { return onEach(ctx, r.guests, (*guest).forgetBoots) },
		func() error { return r.observe(ctx) },
	)
}

// forgetBoots starts the guest's record of its boots afresh, and writes to disk what a power cut must not take.
func (g *guest) forgetBoots(ctx context.Context) error { return g.do(ctx, ": >/var/log/boots; sync") }

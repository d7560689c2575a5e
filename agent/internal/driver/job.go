//go:build unix

// Package driver implements the kubeadm, k3s and RKE2 drivers, which upgrade a node's host. They run as root on the host itself.
//
// A [Job] is the work of one command. Every job is safe to run again after a failure or a power cut, and then finishes what was left.
// Start at kubeadm.go or, for k3s and RKE2, at rancher.go. The kubeadm driver installs through packages.go or binaries.go.
package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// queryTimeout is how long a program or a socket has to answer a read-only request.
const queryTimeout = time.Minute

// Driver is a driver with its settings from the agent's configuration.
type Driver struct {
	Name     string   `json:"name"`
	Settings Settings `json:"settings"`
}

// Job is one command, with everything that the host needs to run it.
type Job struct {
	Driver   Driver             `json:"driver"`
	Kind     events.CommandKind `json:"kind"`
	Version  string             `json:"version"`
	First    bool               `json:"first"`
	StateDir string             `json:"stateDir"`
	// WaitUntil, if set, is when the job stops waiting for the package manager's lock.
	WaitUntil time.Time `json:"waitUntil,omitzero"`
	// Waiting, if set, is called with what the job is waiting for, and with "" when the wait ends.
	Waiting func(what string) `json:"-"`
}

func (j Job) overdue() bool { return !j.WaitUntil.IsZero() && time.Now().After(j.WaitUntil) }

func (j Job) reportWaiting(what string) {
	if j.Waiting != nil {
		j.Waiting(what)
	}
}

// Shape returns the driver's capabilities, which the agent reports in its status.
func (d Driver) Shape(h host.Host) events.Driver {
	shape := events.Driver{
		Name: d.Name, Versions: d.Settings.Versions, Expect: d.Settings.Expect, Combined: d.Name != Kubeadm,
		Commands: []events.CommandKind{events.CommandStage, events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet},
	}
	shape.FindsVersions, shape.Resumes = len(shape.Versions) == 0, true
	if d.Name == Kubeadm {
		// kubeadm upgrades by one minor at a time, and a worker runs it only when its kubelet is upgraded.
		shape.MaxMinorJump, shape.Expect = 1, withEtcd(h, shape.Expect)
		shape.Commands = append(shape.Commands, events.CommandRollBackKubelet)
	}
	return shape
}

// Installed returns the version of the kubelet on disk, or "" if it cannot tell.
func (d Driver) Installed(ctx context.Context, h host.Host) string {
	program := d.Name
	if h.BinDir = d.Settings.BinDir; d.Name == Kubeadm {
		program = "kubelet"
	}
	v, err := versionOf(ctx, h, program)
	if err != nil {
		return ""
	}
	return "v" + v.String()
}

// Target parses a command's version, and returns it in the form that the driver's releases use.
func (d Driver) Target(text string) (string, error) {
	v, err := version.Parse(text)
	if err != nil || !v.Exact() {
		return "", fmt.Errorf("%.60q is not an exact version", text)
	}
	if revisionOf[d.Name] == nil {
		return v.String(), nil
	}
	return withRevision(d.Name, v)
}

// work is a job that is running. Its methods are shared by all drivers.
type work struct {
	Settings
	job    Job
	target version.Version
	host   host.Host
	out    io.Writer
}

// Run does the job, and writes its progress and the programs' output to out.
func (j Job) Run(ctx context.Context, h host.Host, out io.Writer) error {
	if j.Kind == FindVersions {
		return j.find(ctx, h)
	}
	target, err := j.Driver.Target(j.Version)
	if err := cmp.Or(err, h.Check()); err != nil {
		return err
	}
	w := j.newWork(version.Read(target), h, out)
	if j.Driver.Name == Kubeadm {
		return newKubeadm(w).do(ctx)
	}
	return (&rancher{work: w, name: j.Driver.Name}).do(ctx)
}

func (j Job) newWork(target version.Version, h host.Host, out io.Writer) *work {
	h.BinDir = j.Driver.Settings.BinDir
	return &work{Settings: j.Driver.Settings, job: j, target: target, host: h, out: out}
}

func (w *work) log(text string) { _, _ = fmt.Fprintln(w.out, text) }

func (w *work) logf(format string, args ...any) { w.log(fmt.Sprintf(format, args...)) }

// state returns the host path of a file in the state folder.
func (w *work) state(parts ...string) string {
	return filepath.Join(w.job.StateDir, filepath.Join(parts...))
}

func (w *work) writeState(name, text string) error {
	return host.Write(w.host.Path(w.state(name)), 0o600, text)
}

func writeJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return host.Write(path, 0o600, string(text))
}

func (w *work) removeState(name string) error { return os.RemoveAll(w.host.Path(w.state(name))) }

// staged returns the host path of a file among a version's downloads.
func (w *work) staged(v version.Version, parts ...string) string {
	return w.state("staged", v.String(), filepath.Join(parts...))
}

// removeOlderDownloads removes the downloads of versions before the target, except the packages that a rollback needs.
func (w *work) removeOlderDownloads() {
	folders, _ := os.ReadDir(w.host.Path(w.state("staged"))) // a leftover only wastes space
	for _, folder := range folders {
		needed := w.Install != byBinaries && w.host.Has(w.state("rollback", folder.Name()))
		if !needed && version.Read(folder.Name()).Older(w.target) {
			_ = os.RemoveAll(w.host.Path(w.state("staged", folder.Name())))
		}
	}
}

func (w *work) restart(ctx context.Context, unit string) error {
	if err := w.run(ctx, "systemctl", "daemon-reload"); err != nil {
		return err
	}
	if err := w.run(ctx, "systemctl", "restart", unit); err != nil {
		return fmt.Errorf("%w: see journalctl -u %s", err, unit)
	}
	return nil
}

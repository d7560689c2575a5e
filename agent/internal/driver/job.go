//go:build unix

// Package driver holds the kubeadm, k3s and RKE2 drivers. A [Job] is one command's work, and runs
// on the host itself. Each can be run again after a failure, and then finishes what was left.
package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// answerTime is how long a program or a socket has to answer a question.
const answerTime = time.Minute

// Driver is a driver as the agent's configuration sets it up.
type Driver struct {
	Name     string   `json:"name"`
	Settings Settings `json:"settings"`
}

// Job is all that a host needs to know to carry out a command.
type Job struct {
	Driver   Driver             `json:"driver"`
	Kind     events.CommandKind `json:"kind"`
	Version  string             `json:"version"`
	First    bool               `json:"first"`
	StateDir string             `json:"stateDir"`
	// WaitUntil, if set, is when the job stops waiting for the package manager's lock.
	WaitUntil time.Time `json:"waitUntil,omitzero"`
	// Waiting, if set, is told what the job waits for, and "" when it goes on.
	Waiting func(what string) `json:"-"`
}

func (j Job) overdue() bool { return !j.WaitUntil.IsZero() && time.Now().After(j.WaitUntil) }

func (j Job) tellWaiting(what string) {
	if j.Waiting != nil {
		j.Waiting(what)
	}
}

// Shape says what the driver can do to a host.
func (d Driver) Shape(h host.Host) events.Driver {
	shape := events.Driver{
		Name: d.Name, Versions: d.Settings.Versions, Expect: d.Settings.Expect, Combined: d.Name != Kubeadm,
		Commands: []events.CommandKind{events.CommandStage, events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet},
	}
	shape.FindsVersions, shape.Resumes = len(shape.Versions) == 0, true
	if d.Name == Kubeadm {
		// A worker runs kubeadm only when its kubelet moves, and kubeadm takes one minor at a time.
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

// Target reads a command's version, and spells it as the driver's releases do.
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

// work is a job under way.
type work struct {
	Settings
	job    Job
	target version.Version
	host   host.Host
	out    io.Writer
}

// Run does the job, and tells of it on out.
func (j Job) Run(ctx context.Context, h host.Host, out io.Writer) error {
	if j.Kind == FindVersions {
		return j.find(ctx, h)
	}
	target, err := j.Driver.Target(j.Version)
	if err := cmp.Or(err, h.Check()); err != nil {
		return err
	}
	h.BinDir = j.Driver.Settings.BinDir
	w := &work{Settings: j.Driver.Settings, job: j, target: version.Read(target), host: h, out: out}
	if j.Driver.Name == Kubeadm {
		return newKubeadm(w).do(ctx)
	}
	return (&bundle{work: w, name: j.Driver.Name}).do(ctx)
}

func (w *work) say(text string) { _, _ = fmt.Fprintln(w.out, text) }

// state names a file in the state folder, as the host spells it.
func (w *work) state(parts ...string) string {
	return filepath.Join(w.job.StateDir, filepath.Join(parts...))
}

func (w *work) staged(v version.Version, parts ...string) string {
	return w.state("staged", v.String(), filepath.Join(parts...))
}

// forgetOlder removes the downloads of the versions before the target, except the packages of the kubelet that is kept for a rollback.
func (w *work) forgetOlder() {
	folders, _ := os.ReadDir(w.host.Path(w.state("staged"))) // what stays only takes up room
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

// versionOf asks a program for its version: the first word of its answer that is one.
func versionOf(ctx context.Context, h host.Host, program string) (version.Version, error) {
	args := []string{program, "--version"}
	switch filepath.Base(program) {
	case "kubeadm":
		args = []string{program, "version", "-o", "short"}
	case "kubectl":
		args = []string{program, "version", "--client"}
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	cmd, err := h.Command(ctx, args...)
	if err != nil {
		return version.Version{}, err
	}
	answer, err := cmd.Output()
	if err == nil {
		for word := range strings.FieldsSeq(string(answer)) {
			if v := version.Read(word); v.Exact() {
				return v, nil
			}
		}
		err = errors.New("its answer names none")
	}
	return version.Version{}, fmt.Errorf("asking %s for its version: %w", program, err)
}

// expectVersion fails unless a program says that it is the given version.
func (w *work) expectVersion(ctx context.Context, program string, want version.Version) error {
	got, err := versionOf(ctx, w.host, program)
	if err == nil && !got.Reached(want) {
		err = fmt.Errorf("%s is %s, not %s", program, got, want)
	}
	return err
}

//go:build unix

package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/driver"
	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// installedVersionTimeout is how long installedVersion has to answer.
const installedVersionTimeout = 10 * time.Second

// Driver knows how one kind of host is upgraded and rebooted.
type Driver struct {
	configuration
	// builtin is the kubeadm, k3s or rke2 driver, if it is one of those.
	builtin *driver.Driver
	host    host.Host
}

// program is what a supervisor runs, with no shell: Args, or else a job of a built-in driver.
type program struct {
	Args []string    `json:"args,omitempty"`
	Job  *driver.Job `json:"job,omitempty"`
	// Env is added to the supervisor's own environment.
	Env []string `json:"env,omitempty"`
	// Boot is the host's boot id when the program was given to its supervisor.
	Boot string `json:"boot,omitempty"`
}

// inPod reports whether the agent runs in a pod, with the host's root mounted at --host-root.
func (d *Driver) inPod() bool { return d.host.Root != "/" }

// Shape says what the driver can do. It reads the host, and may change with an upgrade.
func (d *Driver) Shape() events.Driver {
	shape := events.Driver{Name: d.Driver}
	switch {
	case d.builtin != nil:
		shape = d.builtin.Shape(d.host)
	case d.Exec != nil:
		shape = d.Exec.shape()
	}
	if len(d.Reboot.Command) > 0 {
		shape.Commands = append(shape.Commands, events.CommandReboot)
	}
	slices.Sort(shape.Commands)
	if shape.Actions = slices.Sorted(maps.Keys(d.Actions)); len(shape.Actions) > 0 {
		shape.Commands = append(shape.Commands, events.CommandAction)
	}
	return shape
}

// program returns what to run for a command, or why the driver will not.
func (d *Driver) program(node, stateDir string, cmd events.Command) (p program, err error) {
	action, target := "", ""
	switch shape := d.Shape(); {
	case cmd.Kind == events.CommandAction:
		if p.Args, action = d.Actions[cmd.Action], cmd.Action; len(p.Args) == 0 {
			err = fmt.Errorf("the agent's configuration has no action %.60q: it has %q", action, shape.Actions)
		}
	case !slices.Contains(shape.Commands, cmd.Kind):
		err = fmt.Errorf("the agent's configuration has no program for %s", cmd.Kind)
	case cmd.Kind == events.CommandUpgradeControlPlane && shape.Combined && !cmd.Drained:
		err = errors.New("this driver restarts the kubelet with the control plane, and the node was not drained")
	case cmd.Kind == events.CommandReboot:
		p.Args = d.Reboot.Command
	case d.builtin != nil:
		if target, err = d.builtin.Target(cmd.Version); err == nil {
			p.Job = &driver.Job{Driver: *d.builtin, Kind: cmd.Kind, Version: target, First: cmd.First, StateDir: stateDir}
			p.Job.WaitUntil = cmd.WaitUntil
		}
	default:
		p.Args = d.Exec.programs()[cmd.Kind]
		target, err = driver.Driver{}.Target(cmd.Version)
	}
	p.Env = append(d.environment(p.Job != nil), "REFIT_NODE="+node, "REFIT_VERSION="+target, "REFIT_ACTION="+action,
		"REFIT_COMMAND_ID="+cmd.ID, "REFIT_FIRST="+strconv.FormatBool(cmd.First))
	return p, err
}

// environment returns the configured variables. A built-in job gets each proxy variable in upper and lower case, to override both.
func (d *Driver) environment(forJob bool) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(d.Env)) {
		env = append(env, name+"="+d.Env[name])
	}
	if forJob {
		env = append(env, driver.ProxiesInBothCases(env)...)
	}
	return env
}

// find returns a program's path. Only an exec driver on the host itself uses the agent's own PATH.
func (d *Driver) find(name string) (string, error) {
	if d.Exec != nil && !d.inPod() {
		return exec.LookPath(name)
	}
	return d.host.Look(name)
}

// readOnlyCommand prepares a program that only reads, and so needs no supervisor.
func (d *Driver) readOnlyCommand(ctx context.Context, node string, args []string) (cmd *exec.Cmd, err error) {
	if d.Exec != nil && !d.inPod() {
		cmd = exec.CommandContext(ctx, args[0], args[1:]...)
	} else if cmd, err = d.host.Command(ctx, args...); err != nil {
		return nil, err
	}
	cmd.Env, cmd.WaitDelay = append(cmd.Environ(), "REFIT_NODE="+node), time.Second
	return cmd, nil
}

// installed returns the version of the kubelet on disk, or "" if the driver cannot tell.
func (d *Driver) installed(ctx context.Context, node string) string {
	if d.builtin != nil {
		return d.builtin.Installed(ctx, d.host)
	}
	if d.Exec == nil || len(d.Exec.InstalledVersion) == 0 {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, installedVersionTimeout)
	defer cancel()
	cmd, err := d.readOnlyCommand(ctx, node, d.Exec.InstalledVersion)
	if err != nil {
		return ""
	}
	output, err := cmd.Output()
	// The last word, as in "Kubernetes v1.34.3".
	words := strings.Fields(string(output))
	if err != nil || len(words) == 0 || !version.Read(words[len(words)-1]).Known() {
		return ""
	}
	return words[len(words)-1]
}

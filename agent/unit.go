//go:build unix

package agent

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// An agent in a pod runs host work as a transient systemd unit, which survives
// the end of the pod and a restart of the kubelet or the container runtime.

// launchTimeout is how long systemd has to start a supervisor.
const launchTimeout = 2 * time.Minute

func hostCopy(stateDir string) string { return filepath.Join(stateDir, "bin", "refit-agent") }

// shareState puts the agent's binary where the host can run it.
func shareState(h host.Host, stateDir string) error {
	if strings.ContainsAny(stateDir, "$%") {
		return fmt.Errorf("systemd would expand the $ or %% in %s: choose another folder", stateDir)
	}
	ours, err := os.Stat(stateDir)
	if err != nil {
		return err
	}
	if theirs, err := os.Stat(h.Path(stateDir)); err != nil || !os.SameFile(ours, theirs) {
		return fmt.Errorf("%s is not the host's folder of that name: mount the host's at the same path", stateDir)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if sum := host.Sum(hostCopy(stateDir)); sum != "" && sum == host.Sum(self) {
		return nil
	}
	return host.Copy(self, hostCopy(stateDir))
}

// labelForSystemd lets systemd run the agent's copy under SELinux, which forbids that for the label of /var/lib.
// It is done before each launch, since a relabelling of the host puts the old label back.
func labelForSystemd(ctx context.Context, h host.Host, program string) error {
	enforcing, err := os.ReadFile(h.Path("/sys/fs/selinux/enforce"))
	if err != nil {
		return nil // the host has no SELinux
	}
	var output []byte
	cmd, err := h.Command(ctx, "chcon", "--type=bin_t", program)
	if err == nil {
		output, err = cmd.CombinedOutput()
	}
	if err != nil && strings.TrimSpace(string(enforcing)) == "1" {
		return fmt.Errorf("SELinux lets systemd run %s only with the label bin_t, and chcon could not give it: %w (%.300s): "+
			"put the state folder on a file system that has labels", program, err, strings.TrimSpace(string(output)))
	}
	return nil
}

// launch has systemd start a supervisor, and returns once that has begun. If it fails, the program will not start.
// The program's own arguments stay in their file, since systemd would expand what looks like a variable.
func (e *entry) launch(ctx context.Context, h host.Host, stateDir string, timeout time.Duration) error {
	unit := fmt.Sprintf("refit-%s-%.6s", e.Command.ID, strings.ToLower(rand.Text()))
	asking, stop := context.WithTimeout(ctx, launchTimeout)
	defer stop()
	cmd, err := h.Command(asking, "systemd-run", "--unit="+unit, "--description=Refit host work", "--collect", "--quiet",
		"--property=KillMode=process", "--setenv=HOME=/root", "--", hostCopy(stateDir), asSupervisor, e.dir)
	if err == nil {
		err = labelForSystemd(asking, h, hostCopy(stateDir))
	}
	if err == nil {
		if output, failed := cmd.CombinedOutput(); failed != nil {
			err = fmt.Errorf("systemd-run: %w (%.300s): the agent's pod must be privileged, with hostPID", failed, bytes.TrimSpace(output))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for err == nil && !e.started() && e.state().Outcome() == nil {
		if conn.Sleep(ctx, 25*time.Millisecond) != nil {
			err = fmt.Errorf("systemd did not start the work in %s: see journalctl -u %s, and check that the host may run programs from %s",
				timeout, unit, stateDir)
		}
	}
	if err == nil {
		return nil
	}
	if inTime, failed := e.withdraw(); inTime || failed != nil {
		return errors.Join(err, failed)
	}
	return nil
}

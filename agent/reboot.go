//go:build unix

package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
)

const (
	// defaultSentinel is what Debian and Ubuntu create, and kured watches.
	defaultSentinel   = "/var/run/reboot-required"
	sentinelFileEvery = time.Second
	sentinelEvery     = 5 * time.Minute
	sentinelTimeout   = time.Minute
	// needsRestarting exits with 1 both when a reboot is needed and when it fails.
	needsRestarting = "needs-restarting"
)

type rebootSettings struct {
	Command arguments `json:"command"`
	// A reboot is pending while Sentinel exists, or while SentinelCommand exits with SentinelStatus.
	Sentinel        string    `json:"sentinel"`
	SentinelCommand arguments `json:"sentinelCommand"`
	SentinelStatus  int       `json:"sentinelStatus"`
	// alsoFile is set when SentinelCommand is only a default. The default sentinel file then counts too.
	alsoFile bool
}

// defaultToNeedsRestarting makes needs-restarting the default on a host that has dnf, since nothing there creates the sentinel file.
func (r *rebootSettings) defaultToNeedsRestarting(h host.Host) {
	has := func(program string) bool {
		_, err := h.Look(program)
		return err == nil
	}
	switch {
	case r.Sentinel != "" || r.SentinelCommand != nil:
		return
	case has(needsRestarting):
		r.SentinelCommand = arguments{needsRestarting, "--reboothint"}
	case has("dnf") && !has("apt-get"):
		r.SentinelCommand = arguments{"dnf", "--disablerepo=*", needsRestarting, "--reboothint"}
	default:
		return
	}
	r.SentinelStatus, r.alsoFile = 1, true
}

func (r rebootSettings) check() error {
	switch {
	case r.Sentinel != "" && r.SentinelCommand != nil:
		return errors.New("reboot has both sentinel and sentinelCommand: keep one")
	case r.Sentinel != "" && !filepath.IsAbs(r.Sentinel):
		return fmt.Errorf("sentinel is %q: give an absolute path on the host", r.Sentinel)
	case r.SentinelStatus < 0 || r.SentinelStatus > 255 || (r.SentinelStatus != 0 && r.SentinelCommand == nil):
		return errors.New("sentinelStatus is the exit status of sentinelCommand that asks for a reboot: give that command, and 0 to 255")
	}
	return nil
}

func (d *Driver) rebootPending(ctx context.Context, node string) (bool, error) {
	if d.Reboot.SentinelCommand == nil {
		return d.host.Has(cmp.Or(d.Reboot.Sentinel, defaultSentinel)), nil
	}
	if d.Reboot.alsoFile && d.host.Has(defaultSentinel) {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, sentinelTimeout)
	defer cancel()
	cmd, err := d.readOnlyCommand(ctx, node, d.Reboot.SentinelCommand)
	if err != nil {
		return false, err
	}
	var output bytes.Buffer
	asksDnf := slices.ContainsFunc(d.Reboot.SentinelCommand, func(word string) bool { return filepath.Base(word) == needsRestarting })
	if asksDnf {
		cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "LC_ALL=C.UTF-8", "LANGUAGE=C"), &output, &output
	}
	if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Exited() {
		return false, cmp.Or(ctx.Err(), err)
	}
	status := cmd.ProcessState.ExitCode()
	if asksDnf && status != 0 && !strings.Contains(output.String(), "Reboot is required") {
		return false, fmt.Errorf("%s failed with exit status %d: %.300s", needsRestarting, status, strings.TrimSpace(output.String()))
	}
	return status == d.Reboot.SentinelStatus, nil
}

// bootID returns the host's boot id, or "" if it has none.
func (d *Driver) bootID() string {
	text, _ := os.ReadFile(d.host.Path("/proc/sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(text))
}

//go:build unix

package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/agent/internal/host"
)

// onHost loads a driver whose host is a folder with the given programs, which all run the script in the file "answer".
func onHost(t *testing.T, text string, programs ...string) *Driver {
	h, file := host.Host{Root: t.TempDir()}, filepath.Join(t.TempDir(), "agent.yaml")
	must(t, os.WriteFile(file, []byte(text), 0o600))
	for _, name := range programs {
		must(t, host.Write(h.Path("/usr/bin/"+name), 0o755, "#!/bin/sh\n. ./answer"))
	}
	d, err := LoadDriver(file, h.Root)
	must(t, err)
	d.host.Chroot = false
	return d
}

func TestAnErrorOfNeedsRestartingIsNoPendingReboot(t *testing.T) {
	const inEnglish = `[ "$LC_ALL" = C.UTF-8 ] && `
	for _, d := range []*Driver{
		onHost(t, "driver: reboot", "dnf"),
		onHost(t, "driver: reboot", needsRestarting),
		onHost(t, "driver: reboot\nreboot: {sentinelCommand: [needs-restarting, --reboothint], sentinelStatus: 1}", needsRestarting),
	} {
		for _, c := range []struct {
			script, failure string
			pending         bool
		}{
			{inEnglish + "echo 'Reboot is required to fully utilize these updates.'; exit 1", "", true},
			{"echo 'Reboot should not be necessary.'", "", false},
			{"echo 'Error: rpmdb open failed' >&2; exit 1", "rpmdb open failed", false},
		} {
			must(t, host.Write(d.host.Path("/answer"), 0o600, c.script))
			pending, err := d.rebootPending(t.Context(), "w-1")
			if pending != c.pending || (err != nil) != (c.failure != "") || (err != nil && !strings.Contains(err.Error(), c.failure)) {
				t.Errorf("%q, %s: got %t, %v", d.Reboot.SentinelCommand, c.script, pending, err)
			}
		}
	}
}

func TestTheSentinelFileStillCountsOnAHostWithDnf(t *testing.T) {
	d := onHost(t, "driver: reboot", "dnf")
	must(t, host.Write(d.host.Path(defaultSentinel), 0o600, ""))
	if pending, err := d.rebootPending(t.Context(), "w-1"); !pending || err != nil {
		t.Errorf("got %t, %v", pending, err)
	}
	for _, d := range []*Driver{
		onHost(t, "driver: reboot", "dnf", "apt-get"), onHost(t, "driver: exec", "dnf"),
		onHost(t, "driver: reboot\nreboot: {sentinel: /x}", "dnf"),
	} {
		if d.Reboot.SentinelCommand != nil {
			t.Errorf("%s asks %q", d.Driver, d.Reboot.SentinelCommand)
		}
	}
}

func TestAFailedSentinelCommandLeavesTheLastAnswerStanding(t *testing.T) {
	a := &agent{Options: Options{Node: "w-1", Driver: onHost(t, "driver: reboot\nreboot: {sentinelCommand: [ask]}", "ask")}}
	for _, step := range []struct {
		script           string
		changed, pending bool
	}{
		{"exit 1", false, false},
		{"exit 0", true, true},
		{"exit 0", false, true},
		{"kill $$", false, true},
		{"exit 1", true, false},
	} {
		must(t, host.Write(a.Driver.host.Path("/answer"), 0o600, step.script))
		if changed := a.observeSentinel(t.Context()); changed != step.changed || a.observed.rebootPending.Load() != step.pending {
			t.Errorf("after %q: changed is %t, and pending %t", step.script, changed, a.observed.rebootPending.Load())
		}
	}
}

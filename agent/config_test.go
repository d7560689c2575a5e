//go:build unix

package agent

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

// simulated loads a driver whose host is an empty folder.
func simulated(t *testing.T, text string) *Driver {
	t.Helper()
	d, err := load(t, text)
	must(t, err)
	d.host = host.Host{Root: t.TempDir()}
	return d
}

func TestEveryDocumentedDriverCanRebootAndRunActions(t *testing.T) {
	manual, err := os.ReadFile("../docs/drivers.md")
	must(t, err)
	var names []string
	for _, sample := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		simulated(t, sample[1])
		text, _, _ := strings.Cut(sample[1], "actions:")
		d := simulated(t, text+"actions: {fix: [chmod, 0755, yes]}\nenv: {MODE: on}")
		names = append(names, d.Shape().Name)
		for kind, want := range map[events.CommandKind][]string{
			events.CommandReboot: {"systemctl", "reboot"}, events.CommandAction: {"chmod", "0755", "yes"},
		} {
			p, err := d.program("w-1", "/state", events.Command{Kind: kind, Action: "fix"})
			if err != nil || !slices.Equal(p.Args, want) || p.Env[0] != "MODE=on" || !slices.Contains(d.Shape().Commands, kind) {
				t.Errorf("%s, %s: got %+v, %v", d.Driver, kind, p, err)
			}
		}
	}
	if want := []string{"kubeadm", "kubeadm", "k3s", "rke2", "reboot"}; !slices.Equal(names, want) {
		t.Errorf("the manual has %q", names)
	}
}

func TestABuiltInDriversJobCarriesItsSettingsToTheHost(t *testing.T) {
	d := simulated(t, "driver: K3s\nk3s: {source: /srv, minFreeMiB: 0, skipChecks: [cgroup]}")
	p, err := d.program("w-1", "/state", events.Command{
		Kind: events.CommandUpgradeControlPlane, Version: "v1.34.3-k3s1", First: true, Drained: true,
	})
	must(t, err)
	var read program
	path := d.host.Path(programFile)
	must(t, writeFile(path, p))
	_, err = readFile(path, &read)
	if job := read.Job; err != nil || !reflect.DeepEqual(job.Driver, *d.builtin) || job.Version != "1.34.3+k3s1" || !job.First ||
		job.StateDir != "/state" {
		t.Errorf("got %+v, %v", job, err)
	}
	for want, cmd := range map[string]events.Command{
		"not an exact version":             {Kind: events.CommandStage, Version: "1.34.3;id+k3s1"},
		"name its revision":                {Kind: events.CommandStage, Version: "1.34.3"},
		"no program for roll-back-kubelet": {Kind: events.CommandRollBackKubelet, Version: "1.34.3+k3s1"},
	} {
		if _, err := d.program("w-1", "/state", cmd); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestABadDriverSectionIsExplained(t *testing.T) {
	const kubeadm, k3s, reboot = "driver: kubeadm\nkubeadm:\n  ", "driver: k3s\nk3s:\n  source: /srv\n  ", "driver: reboot\n"
	const apt = kubeadm + "install: apt\n  "
	for _, c := range [][2]string{
		{"driver: kubeadm", "write apt, dnf or binaries"},
		{"driver: k3s", "under k3s, source must say where"},
		{kubeadm + "install: binaries\n  source: srv", "absolute path of a folder"},
		{kubeadm + "install: binaries\n  source: http://mirror.example", "use https, or list the files"},
		{kubeadm + "install: binaries\n  repository: https://mirror.example", "are for apt and dnf"},
		{apt + "source: /srv", "apt takes repository"},
		{apt + "repository: mirror.example", "not a URL"},
		{apt + `repository: "https://mirror.example/a b"`, "not a URL"},
		{apt + "applyArgs: [--force]", "would skip kubeadm's checks"},
		{apt + "applyArgs: [--force=true]", "would skip kubeadm's checks"},
		{apt + "applyArgs: [-yf]", "would skip kubeadm's checks"},
		{apt + "applyArgs: --patches /p", "must be a list of"},
		{apt + "binDir: bin", "give an absolute path"},
		{apt + "skipChecks: [all]", "the checks are disk, cgroup, swap, runtime"},
		{apt + "minFreeMiB: 1Gi", "a whole number"},
		{apt + "minFreeMiB: -1", "a whole number"},
		{apt + "service: kubelet", "for k3s and rke2"},
		{apt + "expect: {1.34: {dns: 1.2.3}}", `expect names "dns"`},
		{k3s + "versions: [1.34.3]", "as in 1.34.3+k3s1"},
		{k3s + "install: apt", "the kubeadm driver's"},
		{k3s + "service: --all", "name of a systemd unit"},
		{k3s + "checksums: {k3s: abc}", "64 hexadecimal digits"},
		{reboot + "k3s: {source: /srv}", "the section k3s would be ignored"},
		{reboot + "exec: {}", "the section exec would be ignored"},
		{reboot + "reboot: [shutdown, -r]", "keys and values"},
		{reboot + "reboot: {command: []}", "reboot has no program"},
		{reboot + "reboot: {sentinel: here}", "give an absolute path"},
		{reboot + "reboot: {sentinel: /a, sentinelCommand: [b]}", "keep one"},
		{reboot + "reboot: {sentinelStatus: 1}", "give that command"},
		{reboot + "actions:\n  patch:", `action "patch" has no program`},
		{reboot + "env: {A=B: c}", "a variable's name"},
		{"driver: exec\nexec: {reboot: [a]}\nreboot: {command: [b]}", "keep one"},
	} {
		if _, err := load(t, c[0]); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%q: want %s, got %v", c[0], c[1], err)
		}
	}
}

func TestAPendingRebootIsToldByAFileOrACommand(t *testing.T) {
	expect := func(d *Driver, want, fails bool) {
		t.Helper()
		if got, err := d.rebootPending(t.Context(), "w-1"); got != want || (err != nil) != fails {
			t.Errorf("got %t, %v", got, err)
		}
	}
	d := simulated(t, "driver: reboot")
	must(t, os.Mkdir(d.host.Path("/var"), 0o700))
	must(t, os.Symlink("/run", d.host.Path("/var/run")))
	expect(d, false, false)
	must(t, host.Write(d.host.Path("/run/reboot-required"), 0o600, ""))
	expect(d, true, false)

	d = simulated(t, "driver: reboot\nreboot: {sentinelCommand: [ask], sentinelStatus: 1}")
	expect(d, false, true)
	for script, want := range map[string][2]bool{
		"exit 1": {true, false}, "exit 0": {false, false}, "exit 2": {false, false}, "kill $$": {false, true},
	} {
		must(t, host.Write(d.host.Path("/usr/bin/ask"), 0o755, "#!/bin/sh\n"+script))
		expect(d, want[0], want[1])
	}
}

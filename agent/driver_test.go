//go:build unix

package agent

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

func load(t *testing.T, text string) (*Driver, error) {
	path := filepath.Join(t.TempDir(), "agent.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return LoadDriver(path, "")
}

func documented(t *testing.T) *Driver {
	manual, err := os.ReadFile("../docs/agent.md")
	if err != nil {
		t.Fatal(err)
	}
	d, err := load(t, string(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(manual)[1]))
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestTheManualsConfigurationGivesItsShape(t *testing.T) {
	want := events.Driver{
		Name: "exec", Actions: []string{"patch-os"}, Versions: []string{"1.33.4", "1.34.3"}, MaxMinorJump: 1,
		Commands: []events.CommandKind{events.CommandReboot, events.CommandStage, events.CommandUpgradeControlPlane,
			events.CommandUpgradeKubelet, events.CommandAction},
		Expect: map[string]map[string]string{"1.34.3": {events.Etcd: "3.6.5", events.KubeProxy: events.Unmanaged}},
	}
	if got := documented(t).Shape(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyWhatWasCheckedReachesAProgram(t *testing.T) {
	d := documented(t)
	for _, c := range []struct {
		cmd             events.Command
		version, action string
	}{
		{events.Command{Kind: events.CommandUpgradeKubelet, Version: " v1.34.3+k3s1\n", Action: "$(id)"}, "1.34.3+k3s1", ""},
		{events.Command{Kind: events.CommandReboot, Version: "$(id)"}, "", ""},
		{events.Command{Kind: events.CommandAction, Version: "$(id)", Action: "patch-os"}, "", "patch-os"},
	} {
		c.cmd.ID = "c-1"
		want := []string{
			"REFIT_NODE=w-1", "REFIT_VERSION=" + c.version, "REFIT_ACTION=" + c.action, "REFIT_COMMAND_ID=c-1", "REFIT_FIRST=false",
		}
		if got, err := d.program("w-1", "/state", c.cmd); err != nil || !slices.Equal(got.Env, want) {
			t.Errorf("%+v: got %q, %v", c.cmd, got.Env, err)
		}
	}
	for _, text := range []string{
		"", "1.34", "latest", "1.34.3; id", "1.34.3-$(id)", "1.34.3-`id`", "1.34.3\nid", "1.34.3 -x", "1.34.3/../x", "-1.34.3",
	} {
		if _, err := d.program("w-1", "/state", events.Command{Kind: events.CommandStage, Version: text}); err == nil ||
			!strings.Contains(err.Error(), "not an exact version") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestWithNoConfigurationThereIsNoWork(t *testing.T) {
	d, err := LoadDriver("", "")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := d.program("w-1", "/state", events.Command{Kind: events.CommandReboot}); err == nil || len(d.Shape().Commands) > 0 {
		t.Errorf("got %v, and %v", err, d.Shape().Commands)
	}
}

func TestABadConfigurationIsExplained(t *testing.T) {
	const exec = "driver: exec\nexec:\n  "
	for text, want := range map[string]string{
		"":                                      "it is empty",
		"driver: kops":                          `driver is "kops": write kubeadm, k3s, rke2, reboot or exec`,
		"exec: {}":                              `driver is "": write`,
		exec + "restart: [a]":                   `no key "restart"`,
		exec + "reboot: /sbin/reboot now":       "must be a list",
		exec + "reboot: [ls, ~]":                `item 2 of ["ls",null] is not text: put it in quotes`,
		exec + "actions: {fix: [echo, {a: b}]}": "item 2 of",
		exec + "actions: [patch]":               "a program for each name",
		exec + "reboot: []":                     "reboot has no program",
		exec + `stage: ["", a]`:                 "stage has no program",
		exec + "actions: {patch: []}":           `action "patch" has no program`,
		exec + "versions: [1.30]":               `versions has "1.30": give exact versions`,
		exec + "maxMinorJump: -1":               "maxMinorJump is negative",
		exec + "expect: {next: {etcd: 3.6.5}}":  `in expect, "next" is not a version`,
		exec + "expect: {1.34: {dns: 1.12.1}}":  `expect names "dns"`,
		exec + "expect: {1.34: {etcd: newest}}": `expect gives etcd as "newest"`,
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "agent.yaml") {
			t.Errorf("%q: want %s and the file's name, got %v", text, want, err)
		}
	}
}

func TestInstalledIsTheLastWordIfThatIsAVersion(t *testing.T) {
	for script, want := range map[string]string{
		"echo Kubernetes v1.34.3": "v1.34.3", "echo v1.34.3; exit 1": "", "echo not installed": "", ":": "",
	} {
		d, err := load(t, "driver: exec\nexec: {installedVersion: [sh, -c, '"+script+"']}")
		must(t, err)
		if got := d.installed(t.Context(), "w-1"); got != want {
			t.Errorf("%s: got %q", script, got)
		}
	}
}

func TestAConfiguredProxyOverridesBothCasesForAJobAndReachesAnActionAsItIs(t *testing.T) {
	d, err := load(t, "driver: k3s\nk3s: {source: /srv}\nactions: {patch: [patch]}\nenv: {HTTPS_PROXY: proxy}")
	must(t, err)
	job, err := d.program("w-1", "/state", events.Command{Kind: events.CommandStage, Version: "1.34.3+k3s1"})
	must(t, err)
	action, err := d.program("w-1", "/state", events.Command{Kind: events.CommandAction, Action: "patch"})
	must(t, err)
	for at, p := range []program{job, d.lookup("/state", 34), action} {
		if !slices.Contains(p.Env, "HTTPS_PROXY=proxy") || slices.Contains(p.Env, "https_proxy=proxy") != (p.Job != nil) {
			t.Errorf("program %d gets %q", at, p.Env)
		}
	}
}

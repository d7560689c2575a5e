//go:build unix

package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/refit-k8s/refit/agent/internal/driver"
	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/model/version"
)

// The drivers that only run configured programs. Package driver has the built-in ones.
const (
	driverExec   = "exec"
	driverReboot = "reboot"
)

// configuration is the agent's file.
type configuration struct {
	Driver  string           `json:"driver"`
	Exec    *execDriver      `json:"exec"`
	Kubeadm *driver.Settings `json:"kubeadm"`
	K3s     *driver.Settings `json:"k3s"`
	RKE2    *driver.Settings `json:"rke2"`

	Reboot  rebootSettings    `json:"reboot"`
	Actions actions           `json:"actions"`
	Env     map[string]string `json:"env"`
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// LoadDriver reads an agent's configuration. With no path, the driver does no work.
// hostRoot is where a pod has the host's root folder, and is empty on the host itself.
func LoadDriver(path, hostRoot string) (*Driver, error) {
	d := &Driver{host: host.Host{Root: filepath.Clean(cmp.Or(hostRoot, "/"))}}
	d.host.Chroot = d.inPod()
	if info, err := os.Stat(d.host.Root); err != nil || !info.IsDir() || !filepath.IsAbs(d.host.Root) {
		return nil, fmt.Errorf("--host-root is %q: give the absolute path at which the host's / is mounted", hostRoot)
	}
	if path == "" {
		d.Driver, d.Exec = driverExec, &execDriver{}
		return d, nil
	}
	if err := config.Load(path, &d.configuration); err != nil {
		return nil, err
	}
	if err := d.validate(); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return d, nil
}

// validate checks the configuration, and fills in its defaults.
func (d *Driver) validate() error {
	name := strings.ToLower(strings.TrimSpace(d.Driver))
	builtin := map[string]*driver.Settings{driver.Kubeadm: d.Kubeadm, driver.K3s: d.K3s, driver.RKE2: d.RKE2}
	settings, isBuiltin := builtin[name]
	if !isBuiltin && name != driverExec && name != driverReboot {
		return fmt.Errorf("driver is %q: write kubeadm, k3s, rke2, reboot or exec", d.Driver)
	}
	for _, section := range []string{driverExec, driver.Kubeadm, driver.K3s, driver.RKE2} {
		if given := builtin[section] != nil || (section == driverExec && d.Exec != nil); given && section != name {
			return fmt.Errorf("driver is %s, so the section %s would be ignored: remove it, or change the driver", name, section)
		}
	}
	var err error
	switch d.Driver = name; {
	case name == driverExec:
		d.Exec = cmp.Or(d.Exec, &execDriver{})
		err = cmp.Or(d.Exec.check(), d.mergeExec(d.Exec))
	case isBuiltin:
		d.builtin = &driver.Driver{Name: name, Settings: *cmp.Or(settings, &driver.Settings{})}
		if err = cmp.Or(d.builtin.Check(), checkVersions(d.builtin.Settings.Versions, d.builtin.Settings.Expect)); err != nil {
			err = fmt.Errorf("under %s, %w", name, err)
		}
	}
	if name != driverExec && d.Reboot.Command == nil {
		d.Reboot.Command = arguments{"systemctl", "reboot"}
	}
	err = cmp.Or(err, d.checkCommon())
	if name != driverExec {
		d.Reboot.defaultToNeedsRestarting(d.host)
	}
	return err
}

// mergeExec moves the reboot and the actions that an exec section may hold to the top level.
func (c *configuration) mergeExec(e *execDriver) error {
	if (e.Reboot != nil && c.Reboot.Command != nil) || (e.Actions != nil && c.Actions != nil) {
		return errors.New("reboot or actions is given both under exec and at the top: keep one")
	}
	if e.Reboot != nil {
		c.Reboot.Command = e.Reboot
	}
	if e.Actions != nil {
		c.Actions = e.Actions
	}
	return nil
}

func (c *configuration) checkCommon() error {
	for name := range c.Env {
		if !variableName.MatchString(name) {
			return fmt.Errorf("env has %.60q: a variable's name has letters, digits and underscores", name)
		}
	}
	given := map[string]arguments{"reboot": c.Reboot.Command, "sentinelCommand": c.Reboot.SentinelCommand}
	for name, args := range c.Actions {
		given["action "+strconv.Quote(name)] = append(arguments{}, args...)
	}
	return cmp.Or(checkPrograms(given), c.Reboot.check())
}

// checkPrograms rejects a program that is given but empty.
func checkPrograms(given map[string]arguments) error {
	for _, key := range slices.Sorted(maps.Keys(given)) {
		if args := given[key]; args != nil && (len(args) == 0 || strings.TrimSpace(args[0]) == "") {
			return fmt.Errorf("%s has no program: give a list, like [/usr/local/bin/patch, --all]", key)
		}
	}
	return nil
}

func checkVersions(versions []string, expect map[string]map[string]string) error {
	for _, text := range versions {
		if !version.Read(text).Exact() {
			return fmt.Errorf("versions has %.60q: give exact versions, like 1.34.3", text)
		}
	}
	known := []string{events.Etcd, events.KubeProxy, events.APIServer, events.ControllerManager, events.Scheduler}
	for target, components := range expect {
		if _, err := version.Parse(target); err != nil {
			return fmt.Errorf("in expect, %w", err)
		}
		for component, text := range components {
			if !slices.Contains(known, component) {
				return fmt.Errorf("expect names %q: use %s or %s", component, strings.Join(known[:len(known)-1], ", "), known[len(known)-1])
			}
			if text != events.Unmanaged && !version.Read(text).Known() {
				return fmt.Errorf("expect gives %s as %.60q: give a version, or %s", component, text, events.Unmanaged)
			}
		}
	}
	return nil
}

// execDriver runs the programs that the agent's own configuration names. A command only picks among them.
type execDriver struct {
	Stage               arguments `json:"stage"`
	UpgradeControlPlane arguments `json:"upgradeControlPlane"`
	UpgradeKubelet      arguments `json:"upgradeKubelet"`
	RollBackKubelet     arguments `json:"rollBackKubelet"`
	Reboot              arguments `json:"reboot"`
	Actions             actions   `json:"actions"`
	InstalledVersion    arguments `json:"installedVersion"`

	Versions     []string                     `json:"versions"`
	MaxMinorJump int                          `json:"maxMinorJump"`
	Combined     bool                         `json:"combined"`
	Expect       map[string]map[string]string `json:"expect"`
}

// arguments are a program and its arguments.
type arguments []string

// UnmarshalJSON accepts only a list of strings. An unquoted ~ or null would become an empty argument.
func (a *arguments) UnmarshalJSON(text []byte) error {
	var items []json.RawMessage
	if err := json.Unmarshal(text, &items); err != nil {
		return fmt.Errorf("the program %.60s must be a list, like [/usr/local/bin/patch, --all]", text)
	}
	if at := slices.IndexFunc(items, func(item json.RawMessage) bool { return item[0] != '"' }); at >= 0 {
		return fmt.Errorf("item %d of %.100s is not text: put it in quotes", at+1, text)
	}
	return json.Unmarshal(text, (*[]string)(a))
}

type actions map[string]arguments

// UnmarshalJSON explains the expected form in its error.
func (a *actions) UnmarshalJSON(text []byte) error {
	if text[0] != '{' && string(text) != "null" {
		return errors.New("actions must give a program for each name, like {patch: [/usr/local/bin/patch, --all]}")
	}
	return json.Unmarshal(text, (*map[string]arguments)(a))
}

func (d *execDriver) programs() map[events.CommandKind][]string {
	all := map[events.CommandKind][]string{
		events.CommandStage: d.Stage, events.CommandUpgradeControlPlane: d.UpgradeControlPlane,
		events.CommandUpgradeKubelet: d.UpgradeKubelet, events.CommandRollBackKubelet: d.RollBackKubelet,
	}
	maps.DeleteFunc(all, func(_ events.CommandKind, args []string) bool { return len(args) == 0 })
	return all
}

func (d *execDriver) check() error {
	if d.MaxMinorJump < 0 {
		return errors.New("maxMinorJump is negative: give 1 or more, or leave it out")
	}
	return cmp.Or(checkVersions(d.Versions, d.Expect), checkPrograms(map[string]arguments{
		"stage": d.Stage, "upgradeControlPlane": d.UpgradeControlPlane, "upgradeKubelet": d.UpgradeKubelet,
		"rollBackKubelet": d.RollBackKubelet, "installedVersion": d.InstalledVersion,
	}))
}

func (d *execDriver) shape() events.Driver {
	return events.Driver{
		Name: driverExec, Commands: slices.Collect(maps.Keys(d.programs())),
		Versions: d.Versions, MaxMinorJump: d.MaxMinorJump, Combined: d.Combined, Expect: d.Expect,
	}
}

//go:build unix

package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
)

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

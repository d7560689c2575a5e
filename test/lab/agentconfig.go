package lab

import (
	"errors"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/refit-k8s/refit/test/lab/hostcall"
)

const hostProgram = "lab-host"

type agentConfig struct {
	Driver string         `yaml:"driver"`
	Exec   execDriver     `yaml:"exec"`
	Reboot rebootSettings `yaml:"reboot"`
}

type rebootSettings struct {
	Sentinel string `yaml:"sentinel"`
}

// Sentinel returns the file that, while it exists, makes a node's agent report a pending reboot. A simulated reboot does not remove it.
func (l *Lab) Sentinel(node string) string {
	return filepath.Join(l.Dir, "agents", node, "reboot-required")
}

type execDriver struct {
	Stage               []string               `yaml:"stage"`
	UpgradeControlPlane []string               `yaml:"upgradeControlPlane"`
	UpgradeKubelet      []string               `yaml:"upgradeKubelet"`
	RollBackKubelet     []string               `yaml:"rollBackKubelet,omitempty"`
	Reboot              []string               `yaml:"reboot"`
	InstalledVersion    []string               `yaml:"installedVersion"`
	Actions             map[string][]string    `yaml:"actions"`
	Versions            []string               `yaml:"versions"`
	MaxMinorJump        int                    `yaml:"maxMinorJump"`
	Combined            bool                   `yaml:"combined"`
	Expect              map[string]expectation `yaml:"expect,omitempty"`
}

type expectation struct {
	Etcd string `yaml:"etcd"`
}

// prepareAgent gives a node an empty state folder, even if an earlier node had the same name,
// and a configuration whose exec driver calls its simulated host.
func (l *Lab) prepareAgent(node string) (stateDir, configFile string, err error) {
	dir := filepath.Join(l.Dir, "agents", node)
	stateDir, configFile = filepath.Join(dir, "state"), filepath.Join(dir, "config.yaml")
	driver := l.execDriver(filepath.Join(l.options.Bin, hostProgram))
	text, err := yaml.Marshal(agentConfig{Driver: "exec", Exec: driver, Reboot: rebootSettings{l.Sentinel(node)}})
	if err != nil {
		return "", "", err
	}
	return stateDir, configFile, errors.Join(os.RemoveAll(dir), os.MkdirAll(stateDir, 0o700), os.WriteFile(configFile, text, 0o600))
}

func (l *Lab) execDriver(hostProgram string) execDriver {
	program := func(op hostcall.Op) []string {
		return []string{hostProgram, l.HostAddress(), string(op)}
	}
	driver := execDriver{
		Stage:               program(hostcall.Stage),
		UpgradeControlPlane: program(hostcall.UpgradeControlPlane),
		UpgradeKubelet:      program(hostcall.UpgradeKubelet),
		Reboot:              program(hostcall.Reboot),
		InstalledVersion:    program(hostcall.InstalledVersion),
		Actions:             map[string][]string{},
		Versions:            l.Scenario.Installable,
		MaxMinorJump:        l.Scenario.Agent.MaxMinorJump,
		Expect:              map[string]expectation{},
	}
	if l.Scenario.Agent.RollBack {
		driver.RollBackKubelet = driver.UpgradeKubelet
	}
	for _, action := range l.Scenario.Agent.Actions {
		driver.Actions[action] = program(hostcall.Action)
	}
	for _, version := range l.Scenario.Installable {
		if etcd, ok := l.Scenario.Etcd[version]; ok {
			driver.Expect[version] = expectation{Etcd: etcd}
		}
	}
	return driver
}

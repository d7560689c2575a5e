// Package scenario describes a lab: its versions, simulated nodes, timings,
// faults and workloads. A scenario is a YAML file or a Go value.
package scenario

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Scenario describes a lab. Only Version is required.
type Scenario struct {
	Version     string              `yaml:"version"`
	Installable []string            `yaml:"installable"`
	Etcd        map[string]string   `yaml:"etcd"` // the simulated etcd version, by Kubernetes version
	Agent       Agent               `yaml:"agent"`
	Timings     Timings             `yaml:"timings"`
	Nodes       []Group             `yaml:"nodes"`
	Faults      []Fault             `yaml:"faults"`
	Workloads   []workload.Workload `yaml:"workloads"`
}

// Agent is what each agent's driver declares.
type Agent struct {
	MaxMinorJump int      `yaml:"maxMinorJump"` // default 3
	Actions      []string `yaml:"actions"`      // default: patch
	RollBack     bool     `yaml:"rollBack"`     // whether it can restore the old kubelet
}

// Timings apply to the whole lab. Delays default to none.
type Timings struct {
	PodStart  time.Duration `yaml:"podStart"`
	PodStop   time.Duration `yaml:"podStop"`
	Lease     time.Duration `yaml:"lease"`     // between a kubelet's heartbeats; default 1s
	NodeGrace time.Duration `yaml:"nodeGrace"` // how long a silent node stays Ready; default 20s
	Host      host.Times    `yaml:"host"`
}

// Fault is a fault on one node's simulated host.
type Fault struct {
	Node       string `yaml:"node"`
	host.Fault `yaml:",inline"`
}

// Load reads and validates a scenario file.
func Load(file string) (Scenario, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return Scenario{}, fmt.Errorf("reading the scenario: %w", err)
	}
	s, err := Parse(text)
	if err != nil {
		return Scenario{}, fmt.Errorf("reading scenario %s: %w", file, err)
	}
	return s, nil
}

// Parse reads and validates a scenario. An unknown key is an error.
func Parse(text []byte) (Scenario, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	var s Scenario
	if err := decoder.Decode(&s); err != nil && !errors.Is(err, io.EOF) {
		return Scenario{}, err
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return Scenario{}, errors.New("a scenario is one YAML document; remove what follows the first")
	}
	return s, s.Validate()
}

// WithDefaults returns the scenario with its agent and timings filled in.
func (s Scenario) WithDefaults() Scenario {
	s.Timings.Lease = cmp.Or(s.Timings.Lease, time.Second)
	s.Timings.NodeGrace = cmp.Or(s.Timings.NodeGrace, max(20*time.Second, 4*s.Timings.Lease))
	s.Agent.MaxMinorJump = cmp.Or(s.Agent.MaxMinorJump, 3)
	if s.Agent.Actions == nil {
		s.Agent.Actions = []string{"patch"}
	}
	return s
}

// Versions lists the starting version, then the installable ones.
func (s Scenario) Versions() []string { return append([]string{s.Version}, s.Installable...) }

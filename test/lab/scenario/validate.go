package scenario

import (
	"errors"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/host"
)

// Validate reports what is wrong with the scenario, naming the key.
func (s Scenario) Validate() error {
	s = s.WithDefaults()
	roles, err := s.roles()
	if err != nil {
		return err
	}
	problems := []error{s.validateVersions(), s.Timings.validate(), s.validateFaults(roles)}
	for _, w := range s.Workloads {
		if err := w.Validate(); err != nil {
			problems = append(problems, fmt.Errorf("workloads: %w", err))
		}
	}
	return errors.Join(problems...)
}

func (s Scenario) validateVersions() error {
	if err := binaries.CheckVersion(s.Version); err != nil {
		return fmt.Errorf("version: %w", err)
	}
	for _, version := range s.Installable {
		if err := binaries.CheckVersion(version); err != nil {
			return fmt.Errorf("installable: %w", err)
		}
	}
	for version := range s.Etcd {
		if !slices.Contains(s.Versions(), version) {
			return fmt.Errorf("etcd: %q is neither the scenario's version nor installable", version)
		}
	}
	return nil
}

func (t Timings) validate() error {
	if min(t.PodStart, t.PodStop, t.Lease) < 0 {
		return errors.New("timings: a duration cannot be negative")
	}
	if t.NodeGrace < 2*t.Lease {
		return fmt.Errorf("timings: nodeGrace (%s) must be at least twice lease (%s), or healthy nodes flap", t.NodeGrace, t.Lease)
	}
	return nil
}

func (s Scenario) roles() (map[string]Role, error) {
	roles := map[string]Role{}
	for i, group := range s.Nodes {
		if err := group.Validate(); err != nil {
			return nil, fmt.Errorf("nodes[%d]: %w", i, err)
		}
		for _, name := range group.NodeNames() {
			if _, taken := roles[name]; taken {
				return nil, fmt.Errorf("nodes[%d]: there is already a node %s; give the group its own prefix or names", i, name)
			}
			roles[name] = group.Role
		}
	}
	return roles, nil
}

func (s Scenario) validateFaults(roles map[string]Role) error {
	for i, fault := range s.Faults {
		role, known := roles[fault.Node]
		if !known {
			return fmt.Errorf("faults[%d]: there is no node %q", i, fault.Node)
		}
		if err := fault.Validate(); err != nil {
			return fmt.Errorf("faults[%d]: %w", i, err)
		}
		if fault.Op == host.UpgradeControlPlane && fault.Component != host.KubeProxy && role != ControlPlane {
			return fmt.Errorf("faults[%d]: %s is not a control-plane node", i, fault.Node)
		}
	}
	return nil
}

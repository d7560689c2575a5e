package scenario

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Role is what a node is for.
type Role string

// The roles.
const (
	Worker       Role = "worker"
	ControlPlane Role = "control-plane"
)

// Group is a set of like simulated nodes: either Names, or Count nodes named <Prefix>-1 and up.
type Group struct {
	Names       []string          `yaml:"names"`
	Prefix      string            `yaml:"prefix"` // default "cp" or "w"
	Count       int               `yaml:"count"`
	Role        Role              `yaml:"role"`        // default Worker
	Schedulable bool              `yaml:"schedulable"` // leave the control-plane taint off
	Zones       []string          `yaml:"zones"`       // dealt out in turn
	Labels      map[string]string `yaml:"labels"`
	CPU         string            `yaml:"cpu"`     // default 4
	Memory      string            `yaml:"memory"`  // default 16Gi
	Kubelet     string            `yaml:"kubelet"` // any version string; default the scenario's
	Host        host.Times        `yaml:"host"`    // overrides the scenario's
}

// NodeNames lists the group's nodes.
func (g Group) NodeNames() []string {
	if len(g.Names) > 0 {
		return g.Names
	}
	prefix := g.Prefix
	switch {
	case prefix != "":
	case g.Role == ControlPlane:
		prefix = "cp"
	default:
		prefix = "w"
	}
	var names []string
	for i := range g.Count {
		names = append(names, fmt.Sprintf("%s-%d", prefix, i+1))
	}
	return names
}

// Validate reports what is wrong with the group.
func (g Group) Validate() error {
	if g.Count < 0 || (len(g.Names) > 0) == (g.Count > 0) {
		return errors.New("give either names or a positive count")
	}
	if g.Role != "" && g.Role != Worker && g.Role != ControlPlane {
		return fmt.Errorf("role %q is neither %s nor %s", g.Role, Worker, ControlPlane)
	}
	for _, name := range g.NodeNames() {
		if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
			return fmt.Errorf("%q cannot name a node: %s", name, strings.Join(problems, "; "))
		}
	}
	_, err := workload.Resources(g.CPU, g.Memory)
	return err
}

// Package workload creates workloads and their PodDisruptionBudgets (PDBs) from short descriptions.
package workload

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Kind is the controller that owns a workload's pods.
type Kind string

// The kinds of workload.
const (
	Deployment  Kind = "Deployment"
	StatefulSet Kind = "StatefulSet"
	DaemonSet   Kind = "DaemonSet"
)

// Workload is a controller whose pods have the label app=<Name>, and its PDB of the same name.
type Workload struct {
	Kind         Kind              `yaml:"kind"`      // default Deployment
	Namespace    string            `yaml:"namespace"` // default "default"; created if missing
	Name         string            `yaml:"name"`
	Replicas     int32             `yaml:"replicas"` // default 1
	CPU          string            `yaml:"cpu"`      // requested per pod
	Memory       string            `yaml:"memory"`
	AntiAffinity bool              `yaml:"antiAffinity"` // never two pods on one node
	ZoneSpread   bool              `yaml:"zoneSpread"`   // prefer an even spread over zones
	NodeSelector map[string]string `yaml:"nodeSelector"`
	Annotations  map[string]string `yaml:"annotations"` // on the pods
	PDB          *PDB              `yaml:"budget"`
	// EditPod, if set, changes the pod template after every other field has been applied.
	EditPod func(*corev1.PodTemplateSpec) `yaml:"-"`
}

// PDB describes a PodDisruptionBudget. Exactly one limit is set, as a count or a percentage.
type PDB struct {
	MinAvailable               string                                  `yaml:"minAvailable"`
	MaxUnavailable             string                                  `yaml:"maxUnavailable"`
	UnhealthyPodEvictionPolicy policyv1.UnhealthyPodEvictionPolicyType `yaml:"unhealthyPodEvictionPolicy"`
}

var countOrPercentage = regexp.MustCompile(`^\d+%?$`)

// WithDefaults returns the workload with its kind, namespace and replicas filled in.
func (w Workload) WithDefaults() Workload {
	w.Kind, w.Namespace = cmp.Or(w.Kind, Deployment), cmp.Or(w.Namespace, metav1.NamespaceDefault)
	if w.Kind != DaemonSet {
		w.Replicas = cmp.Or(w.Replicas, 1)
	}
	return w
}

func (w Workload) String() string {
	w = w.WithDefaults()
	return fmt.Sprintf("%s %s/%s", w.Kind, w.Namespace, w.Name)
}

// Validate reports what is wrong with the description.
func (w Workload) Validate() error {
	if err := w.WithDefaults().validate(); err != nil {
		return fmt.Errorf("%s: %w", w, err)
	}
	return nil
}

func (w Workload) validate() error {
	switch b := w.PDB; {
	case w.Name == "":
		return errors.New("give it a name")
	case w.Kind != Deployment && w.Kind != StatefulSet && w.Kind != DaemonSet:
		return errors.New("kind must be Deployment, StatefulSet or DaemonSet")
	case w.Replicas < 0 || w.Kind == DaemonSet && w.Replicas != 0:
		return errors.New("replicas must be positive, and left out of a DaemonSet")
	case b != nil && (b.MinAvailable == "") == (b.MaxUnavailable == ""):
		return errors.New("its budget needs exactly one of minAvailable and maxUnavailable")
	case b != nil && !countOrPercentage.MatchString(b.MinAvailable+b.MaxUnavailable):
		return fmt.Errorf("its budget's limit %q is neither a count nor a percentage", b.MinAvailable+b.MaxUnavailable)
	}
	_, err := Resources(w.CPU, w.Memory)
	return err
}

// Resources parses CPU and memory quantities, leaving out those that are empty.
func Resources(cpu, memory string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	for name, text := range map[corev1.ResourceName]string{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory} {
		if text == "" {
			continue
		}
		quantity, err := resource.ParseQuantity(text)
		if err != nil {
			return nil, fmt.Errorf("%s %q is not a quantity such as 500m or 2Gi", name, text)
		}
		list[name] = quantity
	}
	return list, nil
}

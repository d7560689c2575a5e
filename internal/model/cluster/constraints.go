package cluster

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
)

// Constraints are the parts of a pod's spec that decide where it can be scheduled. Replicas share one value.
type Constraints struct {
	// Requests take in init containers, sidecars and overhead. Limits matter only to quotas.
	Requests     Resources           `json:"requests,omitempty"`
	Limits       Resources           `json:"limits,omitempty"`
	NodeSelector map[string]string   `json:"nodeSelector,omitempty"`
	Tolerations  []corev1.Toleration `json:"tolerations,omitempty"`
	// Only required constraints are kept. Prefers says that the pod also has preferred ones.
	Prefers       bool                              `json:"prefers,omitempty"`
	NodeAffinity  *corev1.NodeSelector              `json:"nodeAffinity,omitempty"`
	Affinity      []corev1.PodAffinityTerm          `json:"affinity,omitempty"`
	AntiAffinity  []corev1.PodAffinityTerm          `json:"antiAffinity,omitempty"`
	Spread        []corev1.TopologySpreadConstraint `json:"spread,omitempty"`
	Ports         []corev1.ContainerPort            `json:"ports,omitempty"`
	NeverPreempts bool                              `json:"neverPreempts,omitempty"`
	// Unmodelled names what else affects scheduling, and is not modelled.
	Unmodelled []string `json:"unmodelled,omitempty"`
}

// Encode returns the constraints as a pod's Placement.
func (s *Constraints) Encode() string {
	text, _ := json.Marshal(s) // it holds nothing that cannot be encoded
	return string(text)
}

// ConstraintsOf returns a pod's constraints. Pods with the same Placement get the same pointer.
func (x *index) ConstraintsOf(p *Pod) *Constraints {
	decoded := x.constraints[p.Placement]
	if decoded == nil {
		decoded = &Constraints{}
		if p.Placement != "" && json.Unmarshal([]byte(p.Placement), decoded) != nil {
			decoded = &Constraints{Unmodelled: []string{"constraints that this release cannot read"}}
		}
		x.constraints[p.Placement] = decoded
	}
	return decoded
}

func constraintsOf(p *corev1.Pod, ownerKind string) *Constraints {
	spec := &p.Spec
	s := &Constraints{
		Requests:      resourcesOf(resource.PodRequests(p, resource.PodResourcesOptions{})),
		Limits:        resourcesOf(resource.PodLimits(p, resource.PodResourcesOptions{})),
		NodeSelector:  spec.NodeSelector,
		NeverPreempts: spec.PreemptionPolicy != nil && *spec.PreemptionPolicy == corev1.PreemptNever,
	}
	for _, t := range spec.Tolerations {
		// Every pod is given these two, and they do not let it onto a node: such nodes have a NoSchedule taint too.
		if t.Effect != corev1.TaintEffectNoExecute || (t.Key != corev1.TaintNodeNotReady && t.Key != corev1.TaintNodeUnreachable) {
			s.Tolerations = append(s.Tolerations, t)
		}
	}
	if a := spec.Affinity; a != nil {
		s.Prefers = prefers(a)
		// A DaemonSet's pod is tied to its node by affinity, which would keep its pods from sharing their constraints.
		if a.NodeAffinity != nil && ownerKind != "DaemonSet" {
			s.NodeAffinity = a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}
		if a.PodAffinity != nil {
			s.Affinity = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}
		if a.PodAntiAffinity != nil {
			s.AntiAffinity = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}
	}
	for _, c := range spec.TopologySpreadConstraints {
		if c.WhenUnsatisfiable == corev1.DoNotSchedule {
			s.Spread = append(s.Spread, c)
		} else {
			s.Prefers = true
		}
	}
	s.Ports = hostPorts(spec)
	if spec.SchedulerName != "" && spec.SchedulerName != corev1.DefaultSchedulerName {
		s.Unmodelled = append(s.Unmodelled, "scheduler "+spec.SchedulerName)
	}
	if len(spec.ResourceClaims) > 0 {
		s.Unmodelled = append(s.Unmodelled, "dynamic resource claims")
	}
	return s
}

func prefers(a *corev1.Affinity) bool {
	return a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
		a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0
}

func hostPorts(spec *corev1.PodSpec) []corev1.ContainerPort {
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	var ports []corev1.ContainerPort
	for _, c := range slices.Concat(spec.Containers, sidecars) {
		for _, port := range c.Ports {
			if port.HostPort != 0 {
				ports = append(ports, corev1.ContainerPort{HostIP: port.HostIP, HostPort: port.HostPort, Protocol: port.Protocol})
			}
		}
	}
	return ports
}

func resourcesOf(list corev1.ResourceList) Resources {
	if len(list) == 0 {
		return nil
	}
	amounts := make(Resources, len(list))
	for name, quantity := range list {
		switch name {
		case corev1.ResourceCPU, corev1.ResourceRequestsCPU, corev1.ResourceLimitsCPU:
			amounts[string(name)] = quantity.MilliValue()
		default:
			amounts[string(name)] = quantity.Value()
		}
	}
	return amounts
}

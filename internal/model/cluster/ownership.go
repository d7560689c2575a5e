package cluster

import (
	"encoding/json"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
)

// What Refit writes on objects. Ownership is kept there, in the same write as the change,
// so that it survives the loss of the log and is visible from any machine.
const (
	OwnershipAnnotation = "refit.dev/mark"
	UpcomingTaint       = "refit.dev/upcoming"
	ScaleDownAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// DoNotDisruptAnnotation keeps Karpenter from consolidating a Node, or from evicting a Pod.
	DoNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"
	// A surge is recorded in labels, because a Deployment's annotations are copied
	// to its ReplicaSet and would come back with a rollback.
	SurgedByLabel   = "refit.dev/surged-by"
	SurgedFromLabel = "refit.dev/surged-from"
)

// Managed is everything about a Node that Refit may change.
type Managed struct {
	Cordoned bool `json:"cordoned,omitempty"`
	// ScaleDown is the value of the autoscaler's annotation.
	ScaleDown string `json:"scaleDown,omitempty"`
	// DoNotDisrupt is the value of Karpenter's annotation.
	DoNotDisrupt string `json:"doNotDisrupt,omitempty"`
	// TaintedBy is the value of [UpcomingTaint]: the rollout that will drain the node later, and wants no new pods on it.
	TaintedBy string    `json:"steer,omitempty"`
	Owner     Ownership `json:"mark,omitzero"`
}

// Ownership is the value of [OwnershipAnnotation]: which rollout has a node in progress, and what it changed there.
type Ownership struct {
	Rollout string `json:"rollout"`
	Log     string `json:"log"`
	Epoch   uint64 `json:"epoch"`
	// Cordon is set if the cordon is Refit's own.
	Cordon bool `json:"cordon,omitempty"`
	// ScaleDownWas is the value to give back to the autoscaler's annotation.
	ScaleDownWas string `json:"scaleDownWas,omitempty"`
	// DoNotDisrupt is set if Karpenter's annotation is Refit's own, and DoNotDisruptWas is then the value to give back.
	DoNotDisrupt    bool   `json:"doNotDisrupt,omitempty"`
	DoNotDisruptWas string `json:"doNotDisruptWas,omitempty"`
	// Command is the only command that may run on the host.
	Command string `json:"command,omitempty"`
	// ByUser says that Command is the user's own work, of which no agent knows.
	ByUser bool `json:"operators,omitempty"`
	// Undrained says that someone lifted the cordon after the drain, so that pods may have come back.
	Undrained bool `json:"undrained,omitempty"`
	// Work is set once work may have begun. From then on only verification lifts the cordon.
	Work bool `json:"work,omitempty"`
	// Failed says that the node has failed, and waits for the user.
	Failed bool `json:"failed,omitempty"`
	// HandedOver says that the rollout has left the node to the user with its work unverified, so that another rollout may take it.
	HandedOver bool `json:"handedOver,omitempty"`
	// Rebooted is the boot id from before a reboot. The node is not verified until it has another.
	Rebooted string `json:"rebooted,omitempty"`
	// Goal is set if the work is an upgrade.
	Goal Goal `json:"goal,omitzero"`
}

// Goal is the version that one part of a node must reach before its work counts as verified.
type Goal struct {
	Part    events.Part `json:"part"`
	Version string      `json:"version"`
	// OldKubelet is the version that the kubelet may be rolled back to.
	OldKubelet string `json:"oldKubelet,omitempty"`
}

// Owned reports whether a rollout has the node in progress, or has left its annotation there.
func (m Managed) Owned() bool { return m.Owner.Rollout != "" }

// Undone returns the fields with Refit's changes, and only those, reverted.
func (m Managed) Undone() Managed {
	if m.Owner.DoNotDisrupt {
		m.DoNotDisrupt = m.Owner.DoNotDisruptWas
	}
	if !m.Owned() {
		return Managed{Cordoned: m.Cordoned, ScaleDown: m.ScaleDown, DoNotDisrupt: m.DoNotDisrupt}
	}
	return Managed{Cordoned: m.Cordoned && !m.Owner.Cordon, ScaleDown: m.Owner.ScaleDownWas, DoNotDisrupt: m.DoNotDisrupt}
}

// ManagedOf reads the fields from a Node. An ownership annotation that cannot be parsed counts as absent.
func ManagedOf(n *corev1.Node) Managed {
	m := Managed{Cordoned: n.Spec.Unschedulable, ScaleDown: n.Annotations[ScaleDownAnnotation]}
	m.DoNotDisrupt = n.Annotations[DoNotDisruptAnnotation]
	if text, ok := n.Annotations[OwnershipAnnotation]; ok && json.Unmarshal([]byte(text), &m.Owner) != nil {
		m.Owner = Ownership{}
	}
	for _, t := range n.Spec.Taints {
		if t.Key == UpcomingTaint {
			m.TaintedBy = t.Value
		}
	}
	return m
}

// WriteTo sets the fields on a Node.
func (m Managed) WriteTo(n *corev1.Node) {
	n.Spec.Unschedulable = m.Cordoned
	delete(n.Annotations, OwnershipAnnotation)
	delete(n.Annotations, ScaleDownAnnotation)
	delete(n.Annotations, DoNotDisruptAnnotation)
	if m.Owned() {
		owner, _ := json.Marshal(m.Owner) // strings, numbers and booleans always encode
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, OwnershipAnnotation, string(owner))
	}
	if m.ScaleDown != "" {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, ScaleDownAnnotation, m.ScaleDown)
	}
	if m.DoNotDisrupt != "" {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, DoNotDisruptAnnotation, m.DoNotDisrupt)
	}
	n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == UpcomingTaint })
	if m.TaintedBy != "" {
		n.Spec.Taints = append(n.Spec.Taints,
			corev1.Taint{Key: UpcomingTaint, Value: m.TaintedBy, Effect: corev1.TaintEffectPreferNoSchedule})
	}
}

// Scale is everything about a workload that Refit may change.
type Scale struct {
	Replicas int `json:"replicas"`
	// SurgedBy is the rollout that raised the count, by one, from SurgedFrom.
	SurgedBy   string `json:"surgedBy,omitempty"`
	SurgedFrom int    `json:"surgedFrom,omitempty"`
}

// Surged returns the scale with one replica more.
func (s Scale) Surged(rollout string) Scale {
	return Scale{Replicas: s.Replicas + 1, SurgedBy: rollout, SurgedFrom: s.Replicas}
}

// Overridden reports whether someone else has changed the count since the surge.
func (s Scale) Overridden() bool { return s.SurgedBy != "" && s.Replicas != s.SurgedFrom+1 }

// Undone returns the scale without the surge. A count that someone else set stays.
func (s Scale) Undone() Scale {
	if s.SurgedBy == "" || s.Overridden() {
		return Scale{Replicas: s.Replicas}
	}
	return Scale{Replicas: s.SurgedFrom}
}

// ScaleOf reads a Deployment's scale.
func ScaleOf(d *appsv1.Deployment) Scale {
	s := Scale{Replicas: replicas(d.Spec.Replicas)}
	if from, err := strconv.Atoi(d.Labels[SurgedFromLabel]); err == nil && from > 0 {
		s.SurgedBy, s.SurgedFrom = d.Labels[SurgedByLabel], from
	}
	return s
}

// WriteTo gives a Deployment this scale.
func (s Scale) WriteTo(d *appsv1.Deployment) {
	d.Spec.Replicas = new(int32(s.Replicas))
	delete(d.Labels, SurgedByLabel)
	delete(d.Labels, SurgedFromLabel)
	if s.SurgedBy != "" {
		metav1.SetMetaDataLabel(&d.ObjectMeta, SurgedByLabel, s.SurgedBy)
		metav1.SetMetaDataLabel(&d.ObjectMeta, SurgedFromLabel, strconv.Itoa(s.SurgedFrom))
	}
}

func replicas(count *int32) int {
	if count == nil {
		return 1
	}
	return int(*count)
}

package dump

import (
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

// adapt makes a hand-written or old object mean what a live one would, and notes what trimming would lose.
func adapt(api apiObject, apiVersion string) (o object) {
	switch typed := api.(type) {
	case *corev1.Node:
		o.openShift = hasOpenShiftKey(typed.Labels) || hasOpenShiftKey(typed.Annotations)
	case *corev1.Pod:
		assumeRunning(&typed.Status)
		o.component = componentOf(typed)
	case *policyv1.PodDisruptionBudget:
		// In v1beta1 an empty selector matches nothing, which v1 says with none.
		if s := typed.Spec.Selector; apiVersion == "policy/v1beta1" && s != nil && len(s.MatchLabels)+len(s.MatchExpressions) == 0 {
			typed.Spec.Selector = nil
		}
	}
	return o
}

func hasOpenShiftKey(set map[string]string) bool {
	for key := range set {
		if strings.HasPrefix(key, "node.openshift.io/") || strings.HasPrefix(key, "machineconfiguration.openshift.io/") {
			return true
		}
	}
	return false
}

func assumeRunning(status *corev1.PodStatus) {
	if status.Phase != "" {
		return
	}
	if reflect.ValueOf(status).Elem().IsZero() {
		status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	status.Phase = corev1.PodRunning
}

// componentOf believes the spec's image only where nothing says what runs. A Pending pod runs nothing yet.
func componentOf(p *corev1.Pod) *events.Component {
	c, ok := cluster.ComponentOf(p)
	if !ok {
		return nil
	}
	if len(p.Status.ContainerStatuses) == 0 && p.Status.Phase != corev1.PodPending {
		main := max(0, slices.IndexFunc(p.Spec.Containers, func(other corev1.Container) bool { return other.Name == c.Name }))
		c.Version = version.OfImage(p.Spec.Containers[main].Image)
	}
	return &c
}

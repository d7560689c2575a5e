package eviction

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Action is what a drain does with a pod.
type Action int

const (
	// Stay leaves the pod where it is; the node counts as empty without it.
	Stay Action = iota
	Evict
	// Await waits for the pod to finish or leave by itself.
	Await
	// Refuse needs a flag that the user has not given.
	Refuse
)

// Treatment is what a drain does with one pod, and when.
type Treatment struct {
	Action Action
	// Order groups the pods. A group is evicted once the pods of all lower groups have gone.
	Order int
	// Refusal is set with Refuse.
	Refusal *events.Finding
}

// TreatmentOf applies the rules to a pod. Apart from them, it follows kubectl's filters, in kubectl's order.
func (r *Rules) TreatmentOf(s *cluster.State, p *cluster.Pod, now time.Time) Treatment {
	rule, finished, skipAt := r.ruleFor(p), cluster.Finished(p), r.SkipWaitAt(p)
	daemon := p.OwnerKind == "DaemonSet" && !finished
	orphan := daemon && s.Sees("DaemonSet") && s.OwnerOf(p) == nil
	switch {
	case !r.selector.Matches(labels.Set(p.Labels)), rule.action == events.PodSkip, !skipAt.IsZero() && !now.Before(skipAt):
		return Treatment{Action: Stay}
	case cluster.IsRefit(p) && !finished && s.Immovable(p):
		return Treatment{Action: Stay}
	case cluster.IsRefit(p): // needs no flag: a NATS replica's emptyDir holds only a copy
		return Treatment{Action: Evict, Order: refitOrder}
	case orphan && !r.Force:
		return refuse(p, "UnmanagedPod", "belongs to DaemonSet "+p.OwnerName+", which no longer exists, so nothing would recreate it.",
			"Delete the pod yourself, or accept its loss with --force.")
	case daemon && !orphan && !r.IgnoreDaemonSets:
		return refuse(p, "DaemonSetPod", "belongs to DaemonSet "+p.OwnerName+", which would put it straight back.",
			"Leave such pods in place with --ignore-daemonsets.")
	case daemon && !orphan, p.Mirror, finished && rule.action == events.PodWait:
		return Treatment{Action: Stay}
	case rule.action == events.PodWait:
		return Treatment{Action: Await, Order: rule.order}
	case p.EmptyDir && !finished && !r.DeleteEmptyDirData:
		return refuse(p, "LocalData", "has an emptyDir volume, whose data would be lost.",
			"Save the data, or accept its loss with --delete-emptydir-data.")
	case p.OwnerKind == "" && !finished && !r.Force && rule.action != events.PodGuard:
		return refuse(p, "UnmanagedPod", "has no controller, so nothing would recreate it.",
			"Move it yourself, accept its loss with --force, or, if an operator recreates it, give it a guard rule with --rules.")
	case p.DoNotDisrupt && !finished && !rule.stated && (p.DoNotDisruptUntil.IsZero() || now.Before(p.DoNotDisruptUntil)):
		return Treatment{Action: Await, Order: rule.order}
	}
	return Treatment{Action: Evict, Order: rule.order}
}

func refuse(p *cluster.Pod, reason, predicate, fix string) Treatment {
	return Treatment{Action: Refuse, Refusal: new(podObstacle(p, events.Blocker, reason, p.Key()+" "+predicate, fix).Finding)}
}

// SkipWaitAt returns when a terminating pod stops being waited for, or the zero time if it never does.
func (r *Rules) SkipWaitAt(p *cluster.Pod) time.Time {
	if r.SkipWaitForDelete <= 0 || !cluster.Terminating(p) {
		return time.Time{}
	}
	return p.Deleted.Add(time.Duration(r.SkipWaitForDelete))
}

// Refusals returns all that kubectl would refuse on a node, every cause for every pod.
func (r *Rules) Refusals(s *cluster.State, node string, now time.Time) []events.Finding {
	var found []events.Finding
	for _, p := range s.PodsOn(node) {
		first := r.TreatmentOf(s, p, now).Refusal
		if first == nil {
			continue
		}
		found = append(found, *first)
		if first.Reason == "LocalData" {
			withoutData := *p
			withoutData.EmptyDir = false
			if second := r.TreatmentOf(s, &withoutData, now).Refusal; second != nil {
				found = append(found, *second)
			}
		}
	}
	return found
}

// MayReturn reports whether a pod's replacement could be scheduled to a cordoned node.
func MayReturn(s *cluster.State, p *cluster.Pod) bool {
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	tolerates := func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, cordon, false) }
	replaced := p.OwnerKind != "" && p.OwnerKind != "DaemonSet" && !cluster.Finished(p)
	return replaced && slices.ContainsFunc(s.ConstraintsOf(p).Tolerations, tolerates)
}

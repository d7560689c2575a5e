package eviction

import (
	"fmt"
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

// The actions.
const (
	// Stay leaves the pod where it is; the node counts as empty without it.
	Stay Action = iota
	Evict
	// Await waits for the pod to finish or leave by itself.
	Await
	// Refuse needs a flag that the operator has not given.
	Refuse
)

// Treatment is what becomes of one pod.
type Treatment struct {
	Action Action
	// Order is the pod's group. Lower ones go first.
	Order int
	// Refusal is set with Refuse.
	Refusal *events.Finding
}

// TreatmentOf applies the rules to a pod. Apart from them, it follows kubectl's filters, in kubectl's order.
func (r *Rules) TreatmentOf(s *cluster.State, p *cluster.Pod, now time.Time) Treatment {
	rule, finished := r.ruleFor(p), cluster.Finished(p)
	daemon := p.OwnerKind == "DaemonSet" && !finished
	orphan := daemon && s.Sees("DaemonSet") && s.OwnerOf(p) == nil
	switch {
	case !r.selector.Matches(labels.Set(p.Labels)), rule.action == events.PodSkip, r.passedOver(p, now):
		return Treatment{Action: Stay}
	case cluster.Own(p) && !finished && s.Immovable(p):
		return Treatment{Action: Stay}
	case cluster.Own(p): // a NATS replica's emptyDir is a copy
		return Treatment{Action: Evict, Order: ownOrder}
	case orphan && !r.Force:
		return refuse(p, "UnmanagedPod", fmt.Sprintf("%s belongs to DaemonSet %s, which no longer exists, so nothing would recreate it.", p.Key(), p.OwnerName),
			"Delete the pod yourself, or accept its loss with --force.")
	case daemon && !orphan && !r.IgnoreDaemonSets:
		return refuse(p, "DaemonSetPod", fmt.Sprintf("%s belongs to DaemonSet %s, which would put it straight back.", p.Key(), p.OwnerName),
			"Leave such pods in place with --ignore-daemonsets.")
	case daemon && !orphan, p.Mirror, finished && rule.action == events.PodWait:
		return Treatment{Action: Stay}
	case rule.action == events.PodWait:
		return Treatment{Action: Await, Order: rule.order}
	case p.EmptyDir && !finished && !r.DeleteEmptyDirData:
		return refuse(p, "LocalData", p.Key()+" has an emptyDir volume, whose data would be lost.", "Save the data, or accept its loss with --delete-emptydir-data.")
	case p.OwnerKind == "" && !finished && !r.Force && rule.action != events.PodGuard:
		return refuse(p, "UnmanagedPod", p.Key()+" has no controller, so nothing would recreate it.",
			"Move it yourself, accept its loss with --force, or, if an operator recreates it, give it a guard rule with --rules.")
	case Protected(p, now) && !rule.stated:
		return Treatment{Action: Await, Order: rule.order}
	}
	return Treatment{Action: Evict, Order: rule.order}
}

func refuse(p *cluster.Pod, reason, message, fix string) Treatment {
	return Treatment{Action: Refuse, Refusal: &events.Finding{Severity: events.Blocker, Reason: reason, Node: p.Node, Object: p.Key(), Message: message, Fix: fix}}
}

// PassOverAt returns when a terminating pod stops being waited for, or the zero time if it never does.
func (r *Rules) PassOverAt(p *cluster.Pod) time.Time {
	if r.SkipWaitForDelete <= 0 || !cluster.Terminating(p) {
		return time.Time{}
	}
	return p.Deleted.Add(time.Duration(r.SkipWaitForDelete))
}

func (r *Rules) passedOver(p *cluster.Pod, now time.Time) bool {
	at := r.PassOverAt(p)
	return !at.IsZero() && !now.Before(at)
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
			bare := *p
			bare.EmptyDir = false
			if second := r.TreatmentOf(s, &bare, now).Refusal; second != nil {
				found = append(found, *second)
			}
		}
	}
	return found
}

// MayReturn reports whether a pod's replacement could be scheduled to a cordoned node.
func MayReturn(s *cluster.State, p *cluster.Pod) bool {
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return p.OwnerKind != "" && p.OwnerKind != "DaemonSet" && !cluster.Finished(p) &&
		slices.ContainsFunc(s.ShapeOf(p).Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, cordon, false) })
}

// Gate is how the Eviction API would answer for a pod.
type Gate struct {
	Open bool
	// PDBs are those that have a say. The API lets a pod that is not running go whatever selects it.
	PDBs []*cluster.PDB
}

// GateOf foretells the Eviction API's answer from the budgets' status.
func (r *Rules) GateOf(s *cluster.State, p *cluster.Pod) Gate {
	if r.DisableEviction || p.Phase == "Pending" || cluster.Finished(p) || cluster.Terminating(p) {
		return Gate{Open: true}
	}
	g := Gate{PDBs: s.PDBsOf(p)}
	if len(g.PDBs) != 1 {
		g.Open = len(g.PDBs) == 0
		return g
	}
	b := g.PDBs[0]
	unhealthyMayGo := b.AlwaysAllow || (b.Healthy >= b.Desired && b.Desired > 0)
	g.Open = (!p.Ready && unhealthyMayGo) || (!b.Stale && b.Allowed > 0)
	return g
}

package eviction

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Obstacle is one reason why a node is not empty.
type Obstacle struct {
	events.Finding
	// Transient says that it should clear by itself in moments, as when a replacement is starting.
	Transient bool
	// Surging says that --surge is expected to clear it.
	Surging bool
	// Pod is the first of the pods that a PDB keeps on the node. It is nil for other obstacles.
	Pod *cluster.Pod
}

func Findings(obstacles []Obstacle) (findings []events.Finding) {
	for _, o := range obstacles {
		findings = append(findings, o.Finding)
	}
	return findings
}

// Obstacles returns everything in the state that holds up a node's drain, whichever tool is draining it.
// The optional skip names the pods that the caller accounts for itself, such as those whose eviction is in flight.
func (r *Rules) Obstacles(s *cluster.State, node string, now time.Time, skip func(*cluster.Pod) bool) (found []Obstacle) {
	var pdbs []*cluster.PDB
	blocked, empty := map[*cluster.PDB][]*cluster.Pod{}, true
	for _, p := range s.PodsOn(node) {
		treatment := r.TreatmentOf(s, p, now)
		if treatment.Action == Stay {
			continue
		}
		empty = false
		switch check := r.CheckPDBs(s, p); {
		case cluster.Terminating(p):
			found = append(found, explainTerminating(s, p, now))
		case skip != nil && skip(p):
		case treatment.Action == Refuse:
			found = append(found, Obstacle{Finding: *treatment.Refusal})
		case treatment.Action == Await:
			found = append(found, r.explainAwaited(p))
		case check.Allowed:
		case len(check.PDBs) > 1:
			found = append(found, explainOverlap(s, p, check.PDBs))
		default:
			b := check.PDBs[0]
			if blocked[b] == nil {
				pdbs = append(pdbs, b)
			}
			blocked[b] = append(blocked[b], p)
		}
	}
	for _, b := range pdbs {
		found = append(found, r.explainPDB(s, b, blocked[b]))
	}
	if empty {
		return Attached(s, node)
	}
	return found
}

func podObstacle(p *cluster.Pod, severity, reason, message, fix string) Obstacle {
	return Obstacle{Finding: events.Finding{Severity: severity, Reason: reason, Node: p.Node, Object: p.Key(), Message: message, Fix: fix}}
}

func kubectl(verb string, p *cluster.Pod) string {
	return fmt.Sprintf("kubectl -n %s %s pod %s", p.Namespace, verb, p.Name)
}

// OverdueAt returns when a terminating pod should be gone, with some slack for its kubelet.
func OverdueAt(p *cluster.Pod) time.Time { return p.Deleted.Add(2 * time.Second) }

// explainTerminating blames a finalizer only after the grace period, since every Job's pod has one.
func explainTerminating(s *cluster.State, p *cluster.Pod, now time.Time) (o Obstacle) {
	switch n := s.Nodes[p.Node]; {
	case n != nil && n.Unreachable:
		return podObstacle(p, events.Blocker, "NodeUnreachable",
			fmt.Sprintf("%s is terminating, but node %s is unreachable, so no kubelet confirms that it has stopped.", p.Key(), n.Name),
			"Bring the node back; or, once it is surely off, kubectl delete node "+n.Name+
				"; or pass over such pods with --skip-wait-for-delete-timeout.")
	case now.Before(OverdueAt(p)):
		o = podObstacle(p, events.Warning, "PodStopping",
			fmt.Sprintf("%s is stopping, and its grace period lasts until %s.", p.Key(), p.Deleted.Format(time.DateTime+" MST")), "Wait.")
	case len(p.Finalizers) > 0:
		return podObstacle(p, events.Blocker, "PodFinalizer", p.Key()+" is terminating, and is "+heldByFinalizers(p)+".", finalizerFix(p))
	default:
		o = podObstacle(p, events.Blocker, "PodOverdue", p.Key()+" is still terminating after its grace period.",
			"Read the kubelet's log on "+p.Node+".")
	}
	o.Transient = true
	return o
}

func heldByFinalizers(p *cluster.Pod) string {
	return "held by finalizer " + strings.Join(p.Finalizers, ", ")
}

func finalizerFix(p *cluster.Pod) string {
	return "Check the controller that owns the finalizer. If that is gone for good: " +
		kubectl("patch", p) + ` --type=merge -p '{"metadata":{"finalizers":null}}'`
}

// Attached returns the volumes that have yet to detach from a node. Those of pods that are still there do not count.
func Attached(s *cluster.State, node string) []Obstacle {
	var found []Obstacle
	for _, a := range s.AttachmentsOn(node) {
		if a.Volume == "" || slices.ContainsFunc(s.PodsOn(node), func(p *cluster.Pod) bool { return mounts(s, p, a.Volume) }) {
			continue
		}
		found = append(found, Obstacle{Transient: true, Finding: events.Finding{
			Severity: events.Blocker, Reason: "VolumeAttached", Node: node, Object: a.Volume,
			Message: fmt.Sprintf("Volume %s is still attached to %s, although no pod there uses it.", a.Volume, node),
			Fix:     "Wait. If this lasts, ask the CSI driver why: kubectl describe volumeattachment " + a.Name,
		}})
	}
	return found
}

// mounts counts a claim that is not in the state as a match, so that a drain does not wait for a volume that may never detach.
func mounts(s *cluster.State, p *cluster.Pod, volume string) bool {
	return slices.ContainsFunc(slices.Concat(p.Claims, p.EphemeralClaims), func(name string) bool {
		c := s.Claims[p.Namespace+"/"+name]
		return c == nil || c.Volume == volume
	})
}

// neverFinishes is true of the pods of controllers that allow no restart policy but Always.
func neverFinishes(p *cluster.Pod) bool {
	return slices.Contains([]string{"Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"}, p.OwnerKind)
}

// explainAwaited explains a pod whose action is [Await].
func (r *Rules) explainAwaited(p *cluster.Pod) Obstacle {
	if r.ruleFor(p).action == events.PodWait {
		fix := "Wait, or end the pod yourself."
		if neverFinishes(p) {
			fix = fmt.Sprintf("A %s's pod never finishes, so move it yourself: %s", p.OwnerKind, kubectl("delete", p))
		}
		return podObstacle(p, events.Warning, "PodAwaited", "A rule says to let "+p.Key()+" finish.", fix)
	}
	has := fmt.Sprintf("%s has the annotation %s", p.Key(), cluster.DoNotDisruptAnnotation)
	release := fmt.Sprintf("give it an evict rule with --rules, or remove the annotation: %s %s-",
		kubectl("annotate", p), cluster.DoNotDisruptAnnotation)
	switch {
	case !p.DoNotDisruptUntil.IsZero():
		has += ", so it is not evicted before " + p.DoNotDisruptUntil.Format(time.DateTime+" MST") + "."
	case neverFinishes(p):
		has += fmt.Sprintf(", so it is not evicted, and a %s's pod never finishes.", p.OwnerKind)
		return podObstacle(p, events.Blocker, "DoNotDisrupt", has, "To let it go, "+release)
	default:
		has += ", so it is left to finish."
	}
	return podObstacle(p, events.Warning, "DoNotDisrupt", has, "Wait. To let it go sooner, "+release)
}

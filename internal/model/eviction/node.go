package eviction

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Obstacles returns all that the state shows to hold up a node's drain, whoever is draining it.
// Pods that the caller knows to be on their way out are passed over if leaving says so.
func (r *Rules) Obstacles(s *cluster.State, node string, now time.Time, leaving func(*cluster.Pod) bool) []Obstacle {
	var found []Obstacle
	var gates []Gate
	held := map[*cluster.PDB][]*cluster.Pod{}
	remaining := 0
	for _, p := range s.PodsOn(node) {
		fate := r.TreatmentOf(s, p, now)
		if fate.Action == Stay {
			continue
		}
		remaining++
		switch g := r.GateOf(s, p); {
		case cluster.Terminating(p):
			found = append(found, lingering(s, p, now))
		case leaving != nil && leaving(p):
		case fate.Action == Refuse:
			found = append(found, Obstacle{Finding: *fate.Refusal})
		case fate.Action == Await:
			found = append(found, r.awaited(p))
		case g.Open:
		case len(g.PDBs) > 1:
			found = append(found, r.explainGate(s, []*cluster.Pod{p}, g))
		default:
			if held[g.PDBs[0]] == nil {
				gates = append(gates, g)
			}
			held[g.PDBs[0]] = append(held[g.PDBs[0]], p)
		}
	}
	for _, g := range gates {
		found = append(found, r.explainGate(s, held[g.PDBs[0]], g))
	}
	if remaining == 0 {
		found = append(found, Attached(s, node)...)
	}
	return found
}

func podObstacle(p *cluster.Pod, severity, reason, message, fix string) Obstacle {
	return Obstacle{Finding: events.Finding{Severity: severity, Reason: reason, Node: p.Node, Object: p.Key(), Message: message, Fix: fix}}
}

// OverdueAt returns when a terminating pod should be gone, with some slack for its kubelet.
func OverdueAt(p *cluster.Pod) time.Time { return p.Deleted.Add(2 * time.Second) }

// lingering explains a terminating pod. A finalizer is not to blame while the pod has time left to stop: every Job's pod has one.
func lingering(s *cluster.State, p *cluster.Pod, now time.Time) (o Obstacle) {
	switch n := s.Nodes[p.Node]; {
	case n != nil && n.Unreachable:
		return podObstacle(p, events.Blocker, "NodeUnreachable",
			fmt.Sprintf("%s is terminating, but node %s is unreachable, so no kubelet confirms that it has stopped.", p.Key(), n.Name),
			fmt.Sprintf("Bring the node back; or, once it is surely off, kubectl delete node %s; or pass over such pods with --skip-wait-for-delete-timeout.", n.Name))
	case now.Before(OverdueAt(p)):
		o = podObstacle(p, events.Warning, "PodStopping",
			fmt.Sprintf("%s is stopping, and its grace period lasts until %s.", p.Key(), p.Deleted.Format(time.DateTime+" MST")), "Wait.")
	case len(p.Finalizers) > 0:
		return podObstacle(p, events.Blocker, "PodFinalizer",
			fmt.Sprintf("%s is terminating, and is held by finalizer %s.", p.Key(), strings.Join(p.Finalizers, ", ")), finalizerFix(p))
	default:
		o = podObstacle(p, events.Blocker, "PodOverdue", p.Key()+" is still terminating after its grace period.", "Read the kubelet's log on "+p.Node+".")
	}
	o.Passing = true
	return o
}

func finalizerFix(p *cluster.Pod) string {
	return fmt.Sprintf(`Check the controller that owns the finalizer. If that is gone for good: kubectl -n %s patch pod %s --type=merge -p '{"metadata":{"finalizers":null}}'`, p.Namespace, p.Name)
}

// Attached returns the volumes that have yet to detach from a node. Those of pods that are still there do not count.
func Attached(s *cluster.State, node string) []Obstacle {
	var found []Obstacle
	for _, a := range s.AttachmentsOn(node) {
		if a.Volume == "" || slices.ContainsFunc(s.PodsOn(node), func(p *cluster.Pod) bool { return mounts(s, p, a.Volume) }) {
			continue
		}
		found = append(found, Obstacle{Passing: true, Finding: events.Finding{
			Severity: events.Blocker, Reason: "VolumeAttached", Node: node, Object: a.Volume,
			Message: fmt.Sprintf("Volume %s is still attached to %s, although no pod there uses it.", a.Volume, node),
			Fix:     "Wait. If this lasts, ask the CSI driver why: kubectl describe volumeattachment " + a.Name,
		}})
	}
	return found
}

// mounts assumes the worst of a claim that cannot be seen: that the volume is the pod's, and will stay.
func mounts(s *cluster.State, p *cluster.Pod, volume string) bool {
	return slices.ContainsFunc(slices.Concat(p.Claims, p.EphemeralClaims), func(name string) bool {
		c := s.Claims[p.Namespace+"/"+name]
		return c == nil || c.Volume == volume
	})
}

// volumeNodes returns the nodes that a pod's volumes tie it to, or none if they do not.
func volumeNodes(s *cluster.State, p *cluster.Pod) []*cluster.Node {
	for _, name := range p.Claims {
		c := s.Claims[p.Namespace+"/"+name]
		if c == nil || s.Volumes[c.Volume] == nil || s.Volumes[c.Volume].Nodes == nil {
			continue
		}
		selector := nodeaffinity.NewLazyErrorNodeSelector(s.Volumes[c.Volume].Nodes)
		var nodes []*cluster.Node
		for _, name := range s.NodeNames() {
			n := s.Nodes[name]
			if ok, _ := selector.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: n.Labels}}); ok {
				nodes = append(nodes, n)
			}
		}
		return nodes
	}
	return nil
}

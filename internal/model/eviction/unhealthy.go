package eviction

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// This file describes the unhealthy pod that has exhausted a PDB, and says how to fix it.

// blocksReplacement reports whether a StatefulSet's pod cannot finish terminating, so that its name is never free for a replacement.
func blocksReplacement(s *cluster.State, p *cluster.Pod) bool {
	n := s.Nodes[p.Node]
	stuck := (n != nil && n.Unreachable) || (cluster.Finished(p) && len(p.Finalizers) > 0)
	return p.OwnerKind == "StatefulSet" && cluster.Terminating(p) && stuck
}

func describeUnhealthy(s *cluster.State, p *cluster.Pod) string {
	switch n := s.Nodes[p.Node]; {
	case n != nil && !n.Ready:
		return fmt.Sprintf("%s is on %s, a node that is not Ready", p.Key(), p.Node)
	case cluster.Terminating(p):
		return fmt.Sprintf("%s on %s is %s, and so is not replaced", p.Key(), p.Node, heldByFinalizers(p))
	case p.Node == "" && p.Trouble != "":
		return fmt.Sprintf("%s is Pending: %s", p.Key(), p.Trouble)
	case p.Node == "":
		return p.Key() + " is Pending, and the scheduler has yet to say why"
	case p.Trouble != "":
		return fmt.Sprintf("%s on %s is not Ready: %s", p.Key(), p.Node, p.Trouble)
	case p.Phase == "Pending":
		return fmt.Sprintf("%s is starting on %s", p.Key(), p.Node)
	}
	return fmt.Sprintf("%s runs on %s but is not Ready", p.Key(), p.Node)
}

func fixUnhealthy(s *cluster.State, p *cluster.Pod) string {
	switch n := s.Nodes[p.Node]; {
	case p.Node == "" && p.Trouble != "":
		available := func(n *cluster.Node) bool { return !n.Unavailable() }
		if nodes := volumeNodes(s, p); len(nodes) > 0 && !slices.ContainsFunc(nodes, available) {
			return fmt.Sprintf("Its volume ties it to %[1]s. Return that node to service first: kubectl uncordon %[1]s, "+
				"or, if Refit has it in progress, refit skip %[1]s", nodes[0].Name)
		}
		return CapacityFix(p)
	case n != nil && !n.Ready:
		return fmt.Sprintf("Bring node %s back, or delete it if it is gone for good.", n.Name)
	case cluster.Terminating(p):
		return finalizerFix(p)
	}
	return "See what keeps it from being Ready: " + kubectl("describe", p)
}

// CapacityFix says how to find a node for an unschedulable pod.
// It picks its advice by the words of kube-scheduler's message, which is the only place where the API gives the cause.
func CapacityFix(p *cluster.Pod) string {
	var fixes []string
	for _, known := range []struct{ words, fix string }{
		{"Insufficient", "free the resources that it lacks by scaling something down, or add a node"},
		{"Too many pods", "add a node, or raise the kubelets' maxPods"},
		{"anti-affinity", "add a node that runs none of its replicas, or make the anti-affinity preferred"},
		{"volume node affinity", "move its volume, or give it one that other nodes can reach"},
		{"PersistentVolume's node affinity", "move its volume, or give it one that other nodes can reach"},
		{"topology spread", "add a node in the emptier domain, or relax the spread to ScheduleAnyway"},
		{"free ports", "let it run on a node on which its host port is free, or expect it to wait for its own node"},
	} {
		if strings.Contains(p.Trouble, known.words) {
			fixes = append(fixes, known.fix)
		}
	}
	if len(fixes) == 0 {
		fixes = []string{"add or uncordon a node that its selector and tolerations admit"}
	}
	return fmt.Sprintf("Make room for %s: %s.", p.Key(), strings.Join(fixes, "; or "))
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

// Package simulator is the one model of Kubernetes that refit plan, test/sim and the lab's simapi share:
// virtual time, the API server's answers to a core's effects, and the pods that a controller counts and scales away.
// They and the drain core's tests also share [cluster.PDB.WithCounts] for the status of a PodDisruptionBudget (PDB).
//
// These are kept apart on purpose:
//
//   - Creating and scheduling pods. A plan copies each evicted pod under its own name, so that findings name pods that exist,
//     and places it with internal/model/scheduler. The orchestrator uses that same model, so test/sim must not: it reconciles
//     replica counts and places pods at random. simapi keeps whole API objects in real time, because it serves client-go.
//   - eviction.CheckPDBs. It is the drain's prediction of [MayEvict], and the simulation tests one against the other.
//   - The drain core's tests. They script each answer, so that they can give wrong and late ones.
//   - internal/history/invariant. A checker that shared this model would share its mistakes.
//   - test/lab/pods and test/lab/kubelet. They stand in for kubelets beside a real control plane, and model none of this.
package simulator

import (
	"cmp"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Cluster applies the writes that the API server has accepted to its state, and runs its own controllers on them.
type Cluster interface {
	PatchNode(*decision.PatchNode)
	SetScale(*cluster.Workload, *decision.SetScale)
	RemovePod(*cluster.Pod, *decision.RemovePod)
}

// Perform answers an effect as the API server does: a write is accepted only if the object still is as the core saw it.
func Perform(s *cluster.State, c Cluster, e decision.Effect) decision.Outcome {
	switch {
	case e.PatchNode != nil:
		return patchNode(s, c, e.PatchNode)
	case e.Scale != nil:
		return setScale(s, c, e.Scale)
	case e.Remove != nil:
		return removePod(s, c, e.Remove)
	}
	return decision.Listing(s.PodsOn(e.List.Node))
}

func patchNode(s *cluster.State, c Cluster, e *decision.PatchNode) decision.Outcome {
	answer := decision.Outdated
	switch n := s.Nodes[e.Node]; {
	case n == nil || n.UID != e.UID:
		return decision.Outcome{Answer: decision.Gone}
	case n.Managed == e.From:
		c.PatchNode(e)
		answer = decision.Done
	}
	return decision.Outcome{Answer: answer, Fresh: &cluster.Change{Node: s.Nodes[e.Node]}}
}

func setScale(s *cluster.State, c Cluster, e *decision.SetScale) decision.Outcome {
	key, answer := cluster.WorkloadKey("Deployment", e.Namespace, e.Name), decision.Outdated
	if w := s.Workloads[key]; w.Scale == e.From {
		c.SetScale(w, e)
		answer = decision.Done
	}
	return decision.Outcome{Answer: answer, Fresh: &cluster.Change{Workload: s.Workloads[key]}}
}

func removePod(s *cluster.State, c Cluster, e *decision.RemovePod) decision.Outcome {
	o := decision.Outcome{Answer: decision.Done}
	switch p := s.Pods[e.UID]; {
	case p == nil:
		return decision.Outcome{Answer: decision.Gone}
	case cluster.Terminating(p):
	case e.Delete || MayEvict(p, s.PDBsOf(p)...):
		c.RemovePod(p, e)
	default:
		o = decision.Outcome{Answer: decision.Outdated, Message: "the pod's PDB allows no disruption"}
	}
	if b := s.PDBs[e.Namespace+"/"+e.PDB]; b != nil {
		o.Fresh = &cluster.Change{PDB: b}
	}
	return o
}

// MayEvict is the Eviction API's rule for a pod and the PDBs that select it.
func MayEvict(p *cluster.Pod, pdbs ...*cluster.PDB) bool {
	switch {
	case len(pdbs) == 0, p.Phase == "Pending", cluster.Finished(p), cluster.Terminating(p):
		return true
	case len(pdbs) > 1:
		return false
	case !p.Ready && (pdbs[0].AlwaysAllow || (pdbs[0].Desired > 0 && pdbs[0].Healthy >= pdbs[0].Desired)):
		return true
	}
	return !pdbs[0].Stale && pdbs[0].Allowed > 0
}

// Replicas returns, in no order, the pods that a workload's controller counts. A Deployment replaces a pod
// as soon as it is terminating. A StatefulSet has to wait until the pod has gone, since the replacement takes its name.
func Replicas(s *cluster.State, w *cluster.Workload) (pods []*cluster.Pod) {
	for g := range s.Groups(w.Namespace, "", "") {
		for p := range g.Pods() {
			counted := w.Kind == "StatefulSet" || (!cluster.Terminating(p) && !cluster.Finished(p))
			if counted && p.OwnerName == w.Name && p.OwnerKind == w.Kind {
				pods = append(pods, p)
			}
		}
	}
	return pods
}

// FirstToScaleDown returns the replica that a ReplicaSet deletes first: one with no node, or else one that is not Ready.
// The UID stands in for age.
func FirstToScaleDown(replicas []*cluster.Pod) *cluster.Pod {
	rank := func(p *cluster.Pod) int { return slices.Index([]bool{p.Node == "", !p.Ready, true}, true) }
	return slices.MinFunc(replicas, func(a, b *cluster.Pod) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(b.UID, a.UID)) })
}

package eviction

import (
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// NeedsSurge reports whether --surge is set, and only another replica could make a pod's PDB allow its eviction.
func (r *Rules) NeedsSurge(s *cluster.State, p *cluster.Pod, check PDBCheck) bool {
	if !r.Surge || check.Allowed || len(check.PDBs) != 1 {
		return false
	}
	b := check.PDBs[0]
	return !b.Stale && b.SyncError == "" && !r.Managed(b) && r.neverAllows(b, p, lastingPods(s, b, s.PodsUnder(b)))
}

// SurgeFor returns the Deployment whose one further replica would let a pod go, or the reason why there is none.
func SurgeFor(s *cluster.State, p *cluster.Pod, b *cluster.PDB) (w *cluster.Workload, declined string) {
	w = s.OwnerOf(p)
	expected := s.Replicas(s.PodsUnder(b))
	switch {
	case p.OwnerKind != "Deployment":
		return nil, "the pod is not a Deployment's"
	case w == nil:
		return nil, "Deployment " + p.OwnerName + " cannot be seen"
	case b.HasNoRule(), b.DesiredOf(expected+1) > expected:
		return nil, fmt.Sprintf("with one more replica %s would still allow nothing", b.Terms())
	case w.Scale.SurgedBy != "":
		return nil, "it has its one extra replica already"
	case w.Recreate:
		return nil, "its strategy is Recreate, which says that two replicas must not overlap"
	}
	for _, name := range p.Claims {
		if c := s.Claims[p.Namespace+"/"+name]; c == nil || c.OneNode {
			return nil, "its volume " + name + " is not known to be ReadWriteMany, and a ReadWriteOnce volume serves one node at a time"
		}
	}
	for _, key := range slices.Sorted(maps.Keys(s.Scalers)) {
		if s.Scalers[key].Workload == w.Key() {
			return nil, "autoscaler " + key + " owns its replica count"
		}
	}
	return checkQuotas(s, p, w)
}

func checkQuotas(s *cluster.State, p *cluster.Pod, w *cluster.Workload) (*cluster.Workload, string) {
	constraints := s.ConstraintsOf(p)
	needs := cluster.Resources{"pods": 1, "count/pods": 1}
	for name, amount := range constraints.Requests {
		needs[name], needs["requests."+name] = amount, amount
	}
	for name, amount := range constraints.Limits {
		needs["limits."+name] = amount
	}
	for _, key := range slices.Sorted(maps.Keys(s.Quotas)) {
		q := s.Quotas[key]
		for _, name := range slices.Sorted(maps.Keys(q.Left)) {
			if q.Namespace == p.Namespace && needs[name] > max(q.Left[name], 0) {
				return nil, fmt.Sprintf("quota %s has too little %s left for another replica", key, name)
			}
		}
	}
	return w, ""
}

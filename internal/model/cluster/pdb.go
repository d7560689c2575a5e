package cluster

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// Key returns "namespace/name".
func (b *PDB) Key() string { return b.Namespace + "/" + b.Name }

// DesiredOf returns the PDB's desiredHealthy for a number of expected pods. Percentages round up.
func (b *PDB) DesiredOf(expected int) int {
	if b.MaxUnavailable != "" {
		return max(0, expected-scaled(b.MaxUnavailable, expected))
	}
	return scaled(b.MinAvailable, expected)
}

func scaled(amount string, total int) int {
	n, _ := intstr.GetScaledValueFromIntOrPercent(new(intstr.Parse(amount)), total, true) // unset counts as zero
	return n
}

// NeedsScale reports whether the PDB's status can be computed only from its pods' replica counts.
func (b *PDB) NeedsScale() bool {
	return b.MaxUnavailable != "" || strings.HasSuffix(b.MinAvailable, "%")
}

// HasNoRule reports whether the PDB has neither minAvailable nor maxUnavailable. It then expects no pod, and allows nothing.
func (b *PDB) HasNoRule() bool { return b.MinAvailable == "" && b.MaxUnavailable == "" }

// Terms returns the PDB's rule as its spec has it.
func (b *PDB) Terms() string {
	if b.HasNoRule() {
		return "neither minAvailable nor maxUnavailable"
	}
	if b.MaxUnavailable != "" {
		return "maxUnavailable: " + b.MaxUnavailable
	}
	return "minAvailable: " + b.MinAvailable
}

// Replicas returns how many pods the owners of the given pods want. Where an
// owner's count is not known, its live pods stand for it.
func (s *State) Replicas(pods []*Pod) int {
	total, counted := 0, map[*Workload]bool{}
	for _, p := range pods {
		switch w := s.OwnerOf(p); {
		case w == nil || w.Kind == "DaemonSet":
			if !Terminating(p) && !Finished(p) {
				total++
			}
		case !counted[w]:
			counted[w] = true
			total += w.Scale.Replicas
		}
	}
	return total
}

// WithCounts returns a copy of the PDB with the status that the disruption controller derives from two counts of pods.
func (b *PDB) WithCounts(healthy, expected int) *PDB {
	counted := *b
	counted.Healthy, counted.Expected, counted.Desired = healthy, expected, b.DesiredOf(expected)
	if b.SyncError == "" && expected > 0 {
		counted.Allowed = max(0, healthy-counted.Desired)
	}
	return &counted
}

// Recount returns a copy of the PDB with the status that the disruption controller would give it for the pods in the state.
func (s *State) Recount(b *PDB) *PDB {
	synced, pods, healthy := *b, s.PodsUnder(b), 0
	synced.Stale, synced.SyncError, synced.Allowed = false, "", 0
	for _, p := range pods {
		if Healthy(p) {
			healthy++
		}
		if b.NeedsScale() && (p.OwnerKind == "Job" || p.OwnerKind == "DaemonSet") {
			synced.SyncError = fmt.Sprintf("a %s has no scale subresource", p.OwnerKind)
		}
	}
	switch {
	case b.HasNoRule():
		return synced.WithCounts(healthy, 0)
	case b.NeedsScale():
		return synced.WithCounts(healthy, s.Replicas(slices.DeleteFunc(pods, func(p *Pod) bool { return p.OwnerKind == "" })))
	}
	return synced.WithCounts(healthy, len(pods))
}

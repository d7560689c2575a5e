package cluster

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// DesiredOf returns how many of so many expected pods the budget wants healthy. Percentages round up.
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

// NeedsScale reports whether the budget's status can be computed only from its pods' replica counts.
func (b *PDB) NeedsScale() bool {
	return b.MaxUnavailable != "" || strings.HasSuffix(b.MinAvailable, "%")
}

// Blank reports whether the budget has neither of its two rules. The disruption controller then expects no pod, and allows nothing.
func (b *PDB) Blank() bool { return b.MinAvailable == "" && b.MaxUnavailable == "" }

// Terms returns the budget's rule as its spec has it.
func (b *PDB) Terms() string {
	if b.Blank() {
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

// Recount returns the budget with the status that the disruption controller would give it.
func (s *State) Recount(b *PDB) *PDB {
	counted := *b
	counted.Stale, counted.SyncError, counted.Healthy, counted.Allowed = false, "", 0, 0
	pods := s.PodsUnder(b)
	var owned []*Pod
	for _, p := range pods {
		if Healthy(p) {
			counted.Healthy++
		}
		if p.OwnerKind != "" {
			owned = append(owned, p)
		}
		if b.NeedsScale() && (p.OwnerKind == "Job" || p.OwnerKind == "DaemonSet") {
			counted.SyncError = fmt.Sprintf("a %s has no scale subresource", p.OwnerKind)
		}
	}
	switch {
	case b.Blank():
		counted.Expected = 0
	case b.NeedsScale():
		counted.Expected = s.Replicas(owned)
	default:
		counted.Expected = len(pods)
	}
	counted.Desired = b.DesiredOf(counted.Expected)
	if counted.SyncError == "" && counted.Expected > 0 {
		counted.Allowed = max(0, counted.Healthy-counted.Desired)
	}
	return &counted
}

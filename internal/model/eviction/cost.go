package eviction

import (
	"fmt"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Cost lists the harm of deleting a pod without eviction, for refit force. It fails for a pod that deleting would not remove.
func Cost(s *cluster.State, p *cluster.Pod) ([]string, error) {
	switch {
	case p.Mirror:
		return nil, fmt.Errorf("%s mirrors a static pod, which deleting does not stop and which holds up no drain", p.Key())
	case cluster.Terminating(p) && len(p.Finalizers) > 0:
		return nil, fmt.Errorf("%s is deleted already, and is %s. %s", p.Key(), heldByFinalizers(p), finalizerFix(p))
	case cluster.Terminating(p):
		return []string{"it is terminating already, so it is removed without waiting for its kubelet, " +
			"and may go on running on " + p.Node + " beside its replacement"}, nil
	}
	var cost []string
	for _, b := range s.PDBsOf(p) {
		left := b.Healthy
		if p.Ready {
			left--
		}
		verdict := "which still meets it"
		if left < b.Desired {
			verdict = "which BREAKS it"
		}
		cost = append(cost, fmt.Sprintf("PDB %s wants %d healthy, and would have %d, %s", b.Key(), b.Desired, left, verdict))
	}
	if p.OwnerKind == "" {
		cost = append(cost, "it has no controller, so nothing will recreate it")
	} else {
		cost = append(cost, fmt.Sprintf("%s %s is one replica short until a replacement is Ready", p.OwnerKind, p.OwnerName))
	}
	if p.EmptyDir {
		cost = append(cost, "the data in its emptyDir volume is lost")
	}
	return cost, nil
}

package eviction

import (
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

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

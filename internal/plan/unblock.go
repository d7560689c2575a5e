package plan

import (
	"fmt"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

// elsewhere is the node name of a pod for which the user is assumed to have added capacity. No such Node exists.
const elsewhere = "a node that is yet to be added"

// unblock is called when nothing more would happen. It records why, removes that
// obstacle as a user would, and reports whether the run can go on.
func (r *run) unblock() bool {
	moved := false
	for _, node := range slices.Sorted(maps.Keys(r.draining)) {
		for _, o := range r.drain.Obstacles(node) {
			moved = r.clearObstacle(o) || moved
		}
	}
	if moved = moved || r.clearRecoveries(); !moved {
		r.block("", warning("NotModelled", "", "rollout", "The simulation stopped, waiting for this: "+r.waitingFor,
			"Remove that cause. What comes after it was not simulated."))
	}
	return moved
}

// clearRecoveries places the unschedulable pods that keep an uncordoned node from counting as done, and reports whether there were any.
// They are the pods that its drain displaced or, if there are none, the pods that were preempted for those.
func (r *run) clearRecoveries() bool {
	displaced := slices.DeleteFunc(slices.Clone(r.unschedulable), func(u *pendingPod) bool { return u.from == "" || r.deleted(u) })
	awaited := slices.DeleteFunc(slices.Clone(displaced), func(u *pendingPod) bool { return r.phases[u.from] != events.PhaseRecovering })
	if len(awaited) == 0 && r.unblockOrderedSets() {
		return true
	}
	if len(awaited) == 0 {
		awaited = displaced
	}
	for _, u := range awaited {
		r.blockOnCapacity(u, fmt.Sprintf("Even with %s back, the rollout would wait for it in vain.", u.from), nil)
	}
	return len(awaited) > 0
}

// clearObstacle removes one obstacle, and reports whether it could.
func (r *run) clearObstacle(o eviction.Obstacle) bool {
	b := r.state.PDBs[o.Object]
	under := func(p *cluster.Pod) bool { return b != nil && slices.Contains(r.state.PDBsOf(p), b) }
	exhausts := func(u *pendingPod) bool { return o.Reason == "BudgetExhausted" && under(u.pod) }
	if at := slices.IndexFunc(r.unschedulable, func(u *pendingPod) bool { return u.from != "" && exhausts(u) }); at >= 0 {
		r.blockOnCapacity(r.unschedulable[at], fmt.Sprintf("PDB %s then stops the drain of %s.", b.Key(), o.Node), o.Chain)
		return true
	}
	if at := slices.IndexFunc(r.unschedulable, exhausts); at >= 0 { // it was Pending before the rollout
		r.block(workloadOf(r.unschedulable[at].pod), o.Finding)
		r.placeElsewhere(r.unschedulable[at])
		return true
	}
	held := slices.DeleteFunc(slices.Clone(r.state.PodsOn(o.Node)), func(p *cluster.Pod) bool {
		return p.Key() != o.Object && (!under(p) || r.drain.Rules().TreatmentOf(r.state, p, r.Now).Action != eviction.Evict)
	})
	switch {
	case o.Reason == "EvictionWebhook": // only a drain can show what the webhook does
		o.Reason = "NotModelled"
		r.warnings = append(r.warnings, o.Finding)
	case !isBlocker(o.Finding):
		r.warnings = append(r.warnings, o.Finding)
	case len(held) > 0:
		r.block(workloadOf(held[0]), o.Finding)
	}
	for _, p := range held {
		r.change(p, true)
		switch {
		case o.Reason == "PodReturns":
			r.bind(r.create(p), elsewhere)
		case (o.Reason == "PodAwaited" || o.Reason == "DoNotDisrupt") && p.OwnerKind == "Job":
		case !cluster.Terminating(p) || r.awaitsReplacement(p):
			r.replace(p)
		}
	}
	r.retry = true
	return len(held) > 0
}

// blockOnCapacity records that an unschedulable replacement stops the rollout, and places it elsewhere.
func (r *run) blockOnCapacity(u *pendingPod, consequence string, chain []string) {
	f := r.noCapacityFinding(u, consequence)
	f.Chain = chain
	r.block(workloadOf(u.pod), f)
	r.placeElsewhere(u)
}

func (r *run) placeElsewhere(u *pendingPod) {
	r.unschedulable = slices.DeleteFunc(r.unschedulable, func(other *pendingPod) bool { return other == u })
	r.bind(u.pod, elsewhere)
}

func (r *run) noCapacityFinding(u *pendingPod, consequence string) events.Finding {
	message := fmt.Sprintf("With %s drained, the replacement of %s fits nowhere (%s). %s", u.from, u.pod.Key(), u.pod.Trouble, consequence)
	return warning("NoRoomForReplacement", u.from, u.pod.Key(), message, eviction.CapacityFix(u.pod))
}

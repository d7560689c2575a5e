package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/simulator"
)

// orderedSets simulates StatefulSets with podManagementPolicy OrderedReady,
// which replace a pod only while all those with lower ordinals are Ready.
type orderedSets struct {
	// missing holds each set's pods that are terminating or await their replacement, in order.
	missing map[cluster.Owner][]missingPod
	// changed are the sets in which something has changed.
	changed []cluster.Owner
}

type missingPod struct {
	pod  *cluster.Pod
	gone bool
}

// byOrdinal orders the pods of one set, whose names differ only in the number at the end.
func byOrdinal(a, b *cluster.Pod) int {
	return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
}

func (r *run) ordered(p *cluster.Pod) bool {
	if p.OwnerKind != "StatefulSet" || cluster.Finished(p) {
		return false
	}
	w := r.state.OwnerOf(p)
	return w != nil && w.Ordered
}

// queueUncreated queues the pods that a set has yet to create, as copies of its last.
func (r *run) queueUncreated() {
	for _, w := range r.state.Workloads {
		owner := cluster.Owner{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
		if !w.Ordered || r.state.Missing(owner) == 0 || len(r.state.OwnedBy(owner).Unready) == 0 {
			continue
		}
		pods := simulator.Replicas(r.state, w)
		last := slices.MaxFunc(pods, byOrdinal)
		ordinal, _ := strconv.Atoi(strings.TrimPrefix(last.Name, w.Name+"-")) // a name written by hand may have none
		for range w.Scale.Replicas - len(pods) {
			ordinal++
			p := *last
			p.Name, p.UID, p.Node, p.Claims = fmt.Sprint(w.Name, "-", ordinal), "", "", nil
			for _, claim := range last.Claims {
				if template, own := strings.CutSuffix(claim, last.Name); own {
					claim = template + p.Name
				}
				p.Claims = append(p.Claims, claim)
			}
			r.enqueue(missingPod{pod: &p, gone: true})
		}
	}
	r.changed = nil // they wait for a change anyway, and the map's order must not reach the run
}

func (l *orderedSets) enqueue(a missingPod) {
	owner := cluster.OwnerNamed(a.pod)
	at, listed := slices.BinarySearchFunc(l.missing[owner], a, func(a, b missingPod) int { return byOrdinal(a.pod, b.pod) })
	if listed {
		l.missing[owner][at] = a
	} else {
		l.missing[owner] = slices.Insert(l.missing[owner], at, a)
	}
	l.changed = append(l.changed, owner)
}

func (l *orderedSets) touch(p *cluster.Pod) {
	if p.OwnerKind == "StatefulSet" && len(l.missing[cluster.OwnerNamed(p)]) > 0 {
		l.changed = append(l.changed, cluster.OwnerNamed(p))
	}
}

// unreadyPredecessor returns a pod that is not Ready and comes before p, or nil.
func (r *run) unreadyPredecessor(p *cluster.Pod) *cluster.Pod {
	for _, other := range r.state.OwnedBy(cluster.OwnerNamed(p)).Unready {
		if byOrdinal(other, p) < 0 {
			return other
		}
	}
	return nil
}

// recreateInOrder replaces at most one pod of each set, since the rest then wait for that pod.
func (r *run) recreateInOrder() {
	for at, owner := range r.changed {
		queue := r.missing[owner]
		if len(queue) > 0 && queue[0].gone && r.unreadyPredecessor(queue[0].pod) == nil && !slices.Contains(r.changed[:at], owner) {
			r.recreate(owner)
		}
	}
	r.changed = r.changed[:0]
}

func (r *run) recreate(owner cluster.Owner) {
	p := r.missing[owner][0].pod
	if r.missing[owner] = r.missing[owner][1:]; len(r.missing[owner]) == 0 {
		delete(r.missing, owner)
	}
	r.created = append(r.created, &pendingPod{pod: r.create(p), from: p.Node})
}

// unblockOrderedSets records a blocker for each pod that would never be replaced, replaces it, and reports whether there were any.
func (r *run) unblockOrderedSets() (cleared bool) {
	for _, owner := range slices.SortedFunc(maps.Keys(r.missing), func(a, b cluster.Owner) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}) {
		p := r.missing[owner][0].pod
		if unready := r.unreadyPredecessor(p); unready != nil && p.Node != "" {
			r.block(workloadOf(p), events.Finding{
				Severity: events.Blocker, Reason: "ReplacementHeld", Node: p.Node, Object: p.Key(),
				Message: fmt.Sprintf("Once evicted, %s is not recreated: its StatefulSet starts pods in order, and %s is not Ready.",
					p.Key(), unready.Key()),
				Fix: fmt.Sprintf("Make that pod Ready first: kubectl -n %s describe pod %s", unready.Namespace, unready.Name),
			})
			r.recreate(owner)
			cleared = true
		}
	}
	return cleared
}

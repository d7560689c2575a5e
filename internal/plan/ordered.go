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
)

// lines is the controller of StatefulSets that start their pods in order: it replaces a pod only while all those before it are Ready.
type lines struct {
	// absent holds each set's pods that are terminating or await their replacement, in order.
	absent map[cluster.Owner][]absentee
	// stirred are the sets in which something has changed.
	stirred []cluster.Owner
}

type absentee struct {
	pod  *cluster.Pod
	gone bool
}

func newLines() lines { return lines{absent: map[cluster.Owner][]absentee{}} }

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

// adoptUnborn lines up the pods that a set has yet to create, as copies of its last.
func (r *run) adoptUnborn() {
	for _, w := range r.state.Workloads {
		owner := cluster.Owner{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
		if !w.Ordered || r.state.Missing(owner) == 0 || len(r.state.FamilyOf(owner).Unready) == 0 {
			continue
		}
		pods := r.podsOf(w)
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
			r.list(absentee{pod: &p, gone: true})
		}
	}
	r.stirred = nil // they wait for a change, and a map has given their order
}

func (l *lines) list(a absentee) {
	owner := cluster.OwnerNamed(a.pod)
	if at, listed := slices.BinarySearchFunc(l.absent[owner], a, func(a, b absentee) int { return byOrdinal(a.pod, b.pod) }); listed {
		l.absent[owner][at] = a
	} else {
		l.absent[owner] = slices.Insert(l.absent[owner], at, a)
	}
	l.stirred = append(l.stirred, owner)
}

func (l *lines) stir(p *cluster.Pod) {
	if p.OwnerKind == "StatefulSet" && len(l.absent[cluster.OwnerNamed(p)]) > 0 {
		l.stirred = append(l.stirred, cluster.OwnerNamed(p))
	}
}

// holder returns a pod that is not Ready and comes before p, or nil.
func (r *run) holder(p *cluster.Pod) *cluster.Pod {
	for _, other := range r.state.FamilyOf(cluster.OwnerNamed(p)).Unready {
		if byOrdinal(other, p) < 0 {
			return other
		}
	}
	return nil
}

// advanceLines replaces at most one pod of each set, as that pod then holds the rest.
func (r *run) advanceLines() {
	for at, owner := range r.stirred {
		if line := r.absent[owner]; len(line) > 0 && line[0].gone && r.holder(line[0].pod) == nil && !slices.Contains(r.stirred[:at], owner) {
			r.recreate(owner)
		}
	}
	r.stirred = r.stirred[:0]
}

func (r *run) recreate(owner cluster.Owner) {
	p := r.absent[owner][0].pod
	if r.absent[owner] = r.absent[owner][1:]; len(r.absent[owner]) == 0 {
		delete(r.absent, owner)
	}
	r.fresh = append(r.fresh, &unplaced{pod: r.create(p), from: p.Node})
}

// clearLines records the pods that are never replaced, replaces them, and reports whether there were any.
func (r *run) clearLines() (cleared bool) {
	for _, owner := range slices.SortedFunc(maps.Keys(r.absent), func(a, b cluster.Owner) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}) {
		p := r.absent[owner][0].pod
		if holder := r.holder(p); holder != nil && p.Node != "" {
			r.stop(workloadOf(p), events.Finding{
				Severity: events.Blocker, Reason: "ReplacementHeld", Node: p.Node, Object: p.Key(),
				Message: fmt.Sprintf("Once evicted, %s is not recreated: its StatefulSet starts pods in order, and %s is not Ready.", p.Key(), holder.Key()),
				Fix:     fmt.Sprintf("Make that pod Ready first: kubectl -n %s describe pod %s", holder.Namespace, holder.Name),
			})
			r.recreate(owner)
			cleared = true
		}
	}
	return cleared
}

package core

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/scheduler"
)

// trial asks whether one more node can be drained beside those in hand. It plays all
// their drains to the end, with none of them returning, and sees what finds no place.
type trial struct {
	*Core
	room  *scheduler.Capacity
	start int
	// landed holds the replacements that the trial has put on each node.
	landed map[string][]*cluster.Pod
	// stranded counts, by budget, the pods with nowhere to go; moving, all those yet to be replaced.
	stranded, moving map[*cluster.PDB]int
}

func (c *Core) newTrial() *trial {
	t := &trial{Core: c, room: c.room(), landed: map[string][]*cluster.Pod{}, stranded: map[*cluster.PDB]int{}, moving: map[*cluster.PDB]int{}}
	t.start = t.room.Checkpoint()
	for _, v := range c.Operations {
		if v.Drains && (v.Cordon || v.Phase == admitted) {
			t.room.Cordon(v.Node)
		}
	}
	t.record(t.place(slices.DeleteFunc(slices.Clone(c.State.PodsOn("")), func(p *cluster.Pod) bool {
		return cluster.Terminating(p) || cluster.Finished(p) || (p.Trouble != "" && len(c.State.PDBsOf(p)) == 0 && !c.isDisplaced(p))
	})))
	for _, v := range c.Operations {
		if v.Drains && (v.Phase == admitted || v.Phase == cordoned) {
			t.record(t.place(t.leaving(v.Node)))
		}
	}
	return t
}

func (c *Core) isDisplaced(p *cluster.Pod) bool {
	return slices.ContainsFunc(c.Operations, func(v *operation) bool {
		return slices.ContainsFunc(v.Displaced, func(d displaced) bool { return d.Owner == cluster.OwnerNamed(p) })
	})
}

// room returns the model of the spare room, with nothing tentative in it.
func (c *Core) room() *scheduler.Capacity {
	if c.Capacity != nil {
		return c.Capacity
	}
	return scheduler.New(c.State)
}

// leaving returns a node's pods that the drain will displace and that have no replacement yet.
func (t *trial) leaving(node string) []*cluster.Pod {
	var pods []*cluster.Pod
	for _, p := range t.State.PodsOn(node) {
		if cluster.Finished(p) || t.Rules.TreatmentOf(t.State, p, t.Now).Action != eviction.Evict {
			continue
		}
		if !cluster.Terminating(p) || t.State.Missing(cluster.OwnerNamed(p)) > 0 {
			pods = append(pods, p)
		}
	}
	return pods
}

// fate is where one pod's replacement lands, or why it cannot.
type fate struct {
	pod *cluster.Pod
	scheduler.Result
}

func (t *trial) place(pods []*cluster.Pod) []fate {
	for _, p := range pods {
		t.room.Remove(p)
	}
	fates := make([]fate, len(pods))
	for at, p := range pods {
		// A pod with no controller has no replacement. A guard's comes only when its node returns.
		if fates[at].pod = p; p.OwnerKind != "" || p.Node == "" {
			fates[at].Result = t.room.Find(p, scheduler.Choice{})
		}
		if fates[at].landed() {
			t.room.Add(p, fates[at].Node)
		}
	}
	return fates
}

// landed is false for a pod that would have to preempt: that strands another in its stead.
func (f fate) landed() bool { return f.Node != "" && len(f.Victims) == 0 }

func (f fate) crowdedOut() bool {
	return len(f.Victims) > 0 || strings.Contains(f.Why, "Insufficient") || strings.Contains(f.Why, "Too many pods")
}

func (t *trial) record(fates []fate) {
	for _, f := range fates {
		if f.landed() {
			replacement := *f.pod
			replacement.Node = f.Node
			t.landed[f.Node] = append(t.landed[f.Node], &replacement)
		}
		for _, b := range t.State.PDBsOf(f.pod) {
			if t.State.Pods[f.pod.UID] == f.pod { // and not a replacement that moves on
				t.moving[b]++
			}
			if !f.landed() {
				t.stranded[b]++
			}
		}
	}
}

// contends reports whether a node would queue behind those in hand for a budget.
func (t *trial) contends(node string) bool {
	return slices.ContainsFunc(t.leaving(node), func(p *cluster.Pod) bool {
		return slices.ContainsFunc(t.State.PDBsOf(p), func(b *cluster.PDB) bool { return t.moving[b] >= max(1, b.Expected-b.Desired) })
	})
}

// admit adds a node's drain to the trial, or says why the node must wait for those in hand.
func (t *trial) admit(node string) events.RolloutWaiting {
	before := t.room.Checkpoint()
	t.room.Cordon(node)
	fates := t.place(slices.Concat(t.leaving(node), t.landed[node]))
	wait := t.judge(node, fates)
	if wait.Reason == "" {
		t.record(fates)
	} else {
		t.room.Rollback(before)
	}
	return wait
}

func (t *trial) judge(node string, fates []fate) events.RolloutWaiting {
	more := map[*cluster.PDB]int{}
	for _, f := range fates {
		if f.crowdedOut() {
			return waitFor("NoRoomForReplacement", "%s", fmt.Sprintf("%s waits for the nodes in hand: without them there is no room for %s", node, f.pod.Key()))
		}
		for _, b := range t.State.PDBsOf(f.pod) {
			// Once the stranded pods have used up the budget, no other pod under it can leave: not this one, nor one of a node in hand.
			stranded := t.stranded[b] + more[b]
			if !f.landed() {
				more[b]++
			}
			if t.moving[b] > 0 {
				stranded = t.stranded[b] + more[b]
			}
			if stranded > 0 && stranded >= t.slack(b) {
				return waitFor("BudgetExhausted", "%s", fmt.Sprintf("%s waits for the nodes in hand: together they would use up budget %s", node, b.Key()))
			}
		}
	}
	return events.RolloutWaiting{}
}

// slack is how many pods a budget can lose, beyond those that have a node and are failing there.
func (t *trial) slack(b *cluster.PDB) int {
	slack := b.Expected - b.Desired
	for _, p := range t.State.PodsUnder(b) {
		if p.Node != "" && !p.Ready && !cluster.Terminating(p) && !cluster.Finished(p) && (p.Phase == "Running" || p.Trouble != "") {
			slack--
		}
	}
	return slack
}

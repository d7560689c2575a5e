package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/scheduler"
)

// capacityCheck decides whether one more node can be drained beside those in progress. It simulates all of their drains
// to the end, with no node uncordoned, and looks for replacement pods that could not be scheduled.
type capacityCheck struct {
	*Core
	capacity *scheduler.Capacity
	// checkpoint is the state of capacity before the check.
	checkpoint int
	// placed holds the replacements that the check has put on each node.
	placed map[string][]*cluster.Pod
	// evicted counts, by PDB, the pods that have yet to be replaced, and unschedulable those among them that fit nowhere.
	evicted, unschedulable map[*cluster.PDB]int
}

func (c *Core) newCapacityCheck() *capacityCheck {
	k := &capacityCheck{
		Core: c, capacity: c.Capacity,
		placed: map[string][]*cluster.Pod{}, evicted: map[*cluster.PDB]int{}, unschedulable: map[*cluster.PDB]int{},
	}
	if k.capacity == nil {
		k.capacity = scheduler.New(c.State)
	}
	k.checkpoint = k.capacity.Checkpoint()
	for _, op := range c.Operations {
		if op.Drains && (op.Cordon || op.Phase == admitted) {
			k.capacity.Cordon(op.Node)
		}
	}
	// Pending pods go first, but for unschedulable ones that have no PDB and that this rollout did not displace.
	k.record(k.place(filter(c.State.PodsOn(""), func(p *cluster.Pod) bool {
		displaces := func(op *operation) bool { return op.displaces(cluster.OwnerNamed(p)) }
		return isLive(p) && (p.Trouble == "" || len(c.State.PDBsOf(p)) > 0 || slices.ContainsFunc(c.Operations, displaces))
	})))
	for _, op := range c.Operations {
		if op.Drains && (op.Phase == admitted || op.Phase == cordoned) {
			k.record(k.place(k.toReplace(op.Node)))
		}
	}
	return k
}

func (k *capacityCheck) close() { k.capacity.Rollback(k.checkpoint) }

// toReplace returns a node's pods that its drain evicts, and that have no replacement yet.
func (k *capacityCheck) toReplace(node string) []*cluster.Pod {
	return filter(k.State.PodsOn(node), func(p *cluster.Pod) bool {
		return !cluster.Finished(p) && k.Rules.TreatmentOf(k.State, p, k.Now).Action == eviction.Evict &&
			(!cluster.Terminating(p) || k.State.Missing(cluster.OwnerNamed(p)) > 0)
	})
}

// placement is where one pod's replacement would be scheduled, or why it would not.
type placement struct {
	pod *cluster.Pod
	scheduler.Result
}

// fits is false for a pod that would have to preempt, since that leaves another pod without a node.
func (p placement) fits() bool { return p.Node != "" && len(p.Victims) == 0 }

func (k *capacityCheck) place(pods []*cluster.Pod) []placement {
	for _, p := range pods {
		k.capacity.Remove(p)
	}
	placements := make([]placement, len(pods))
	for at, p := range pods {
		// A running pod with no controller gets no replacement.
		if placements[at].pod = p; p.OwnerKind != "" || p.Node == "" {
			placements[at].Result = k.capacity.Find(p, scheduler.Choice{})
		}
		if placements[at].fits() {
			k.capacity.Add(p, placements[at].Node)
		}
	}
	return placements
}

func (k *capacityCheck) record(placements []placement) {
	for _, p := range placements {
		if p.fits() {
			replacement := *p.pod
			replacement.Node = p.Node
			k.placed[p.Node] = append(k.placed[p.Node], &replacement)
		}
		for _, pdb := range k.State.PDBsOf(p.pod) {
			if k.State.Pods[p.pod.UID] == p.pod { // a simulated replacement that moves again is counted already
				k.evicted[pdb]++
			}
			if !p.fits() {
				k.unschedulable[pdb]++
			}
		}
	}
}

// contends reports whether a node's drain would wait for a PDB that the nodes in progress are using up.
func (k *capacityCheck) contends(node string) bool {
	usedUp := func(pdb *cluster.PDB) bool { return k.evicted[pdb] >= max(1, pdb.Expected-pdb.Desired) }
	return slices.ContainsFunc(k.toReplace(node), func(p *cluster.Pod) bool { return slices.ContainsFunc(k.State.PDBsOf(p), usedUp) })
}

// add adds a node's drain to the check, or says why the node must wait for those in progress.
func (k *capacityCheck) add(node string) (none events.RolloutWaiting) {
	before := k.capacity.Checkpoint()
	k.capacity.Cordon(node)
	placements := k.place(slices.Concat(k.toReplace(node), k.placed[node]))
	if reason, why := k.conflict(placements); reason != "" {
		k.capacity.Rollback(before)
		return waitFor(reason, "%s waits for the nodes in progress: %s", node, why)
	}
	k.record(placements)
	return none
}

func (k *capacityCheck) conflict(placements []placement) (reason, why string) {
	added := map[*cluster.PDB]int{}
	for _, p := range placements {
		if len(p.Victims) > 0 || p.Full {
			return "NoRoomForReplacement", "without them there is no capacity for " + p.pod.Key()
		}
		for _, pdb := range k.State.PDBsOf(p.pod) {
			// Once unschedulable pods have used up a PDB, no other pod under it can be evicted, here or on a node in progress.
			stuck := k.unschedulable[pdb] + added[pdb]
			if !p.fits() {
				if added[pdb]++; k.evicted[pdb] > 0 {
					stuck++
				}
			}
			if stuck > 0 && stuck >= k.disruptionsLeft(pdb) {
				return "BudgetExhausted", "together they would use up PDB " + pdb.Key()
			}
		}
	}
	return "", ""
}

// disruptionsLeft is how many pods a PDB can lose, beyond those that have a node and are failing there.
func (k *capacityCheck) disruptionsLeft(pdb *cluster.PDB) int {
	return pdb.Expected - pdb.Desired - count(k.State.PodsUnder(pdb), func(p *cluster.Pod) bool {
		return p.Node != "" && !p.Ready && isLive(p) && (p.Phase == "Running" || p.Trouble != "")
	})
}

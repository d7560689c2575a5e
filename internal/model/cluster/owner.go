package cluster

import (
	"iter"
	"maps"
)

// Owner names a pod's controller.
type Owner struct{ Kind, Namespace, Name string }

// OwnerNamed returns the name of a pod's controller.
func OwnerNamed(p *Pod) Owner { return Owner{p.OwnerKind, p.Namespace, p.OwnerName} }

// OwnedPods is one controller's pods, not counting those that have finished or are terminating.
type OwnedPods struct {
	Live int
	// Unready are in order. The slice is the state's own, and good until the next Apply.
	Unready []*Pod
}

// OwnedBy returns the pods of a controller.
func (s *State) OwnedBy(o Owner) OwnedPods {
	if owned := s.owners[o]; owned != nil {
		return owned.OwnedPods
	}
	return OwnedPods{}
}

// Owners yields the controllers that have pods, in no order.
func (s *State) Owners() iter.Seq[Owner] { return maps.Keys(s.owners) }

// Missing returns how many pods a controller wants and does not have. It is zero where the count is not known.
func (s *State) Missing(o Owner) int {
	owned := s.owners[o]
	if owned == nil {
		owned = s.newOwnerEntry(o)
	}
	if owned.workload == nil {
		return 0
	}
	return max(0, owned.workload.Scale.Replicas-owned.Live)
}

type ownerEntry struct {
	OwnedPods
	// pods counts those in any phase, so that the entry is dropped with the last.
	pods int
	// group is the one that this owner's latest pod joined. Replicas share labels, so it saves a lookup.
	group *Group
	// workload is the controller, if it is in the state.
	workload *Workload
}

func (s *State) newOwnerEntry(o Owner) *ownerEntry {
	return &ownerEntry{workload: s.Workloads[WorkloadKey(o.Kind, o.Namespace, o.Name)]}
}

func (s *State) joinOwner(entry *podEntry) {
	if entry.pod.OwnerKind == "" {
		return
	}
	owner := OwnerNamed(entry.pod)
	if entry.owner = s.owners[owner]; entry.owner == nil {
		entry.owner = s.newOwnerEntry(owner)
		s.owners[owner] = entry.owner
	}
	entry.owner.pods++
	entry.owner.count(entry.pod, 1)
}

func (x *index) leaveOwner(entry *podEntry) {
	if entry.owner == nil {
		return
	}
	entry.owner.count(entry.pod, -1)
	if entry.owner.pods--; entry.owner.pods == 0 {
		delete(x.owners, OwnerNamed(entry.pod))
	}
}

// count adds a pod to the live ones, or with -1 removes it. It accepts a nil entry, which a pod with no controller has.
func (owned *ownerEntry) count(p *Pod, delta int) {
	if owned == nil || Terminating(p) || Finished(p) {
		return
	}
	if owned.Live += delta; !p.Ready && delta > 0 {
		owned.Unready = insertPod(owned.Unready, p)
	} else if !p.Ready {
		owned.Unready = deletePod(owned.Unready, p)
	}
}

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
	if f := s.owners[o]; f != nil {
		return f.OwnedPods
	}
	return OwnedPods{}
}

// Owners yields the controllers that have pods, in no order.
func (s *State) Owners() iter.Seq[Owner] { return maps.Keys(s.owners) }

// Missing returns how many pods a controller wants and does not have. It is zero where the count is not known.
func (s *State) Missing(o Owner) int {
	f := s.owners[o]
	if f == nil {
		f = s.newOwnerEntry(o)
	}
	if f.workload == nil {
		return 0
	}
	return max(0, f.workload.Scale.Replicas-f.Live)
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
func (f *ownerEntry) count(p *Pod, delta int) {
	if f == nil || Terminating(p) || Finished(p) {
		return
	}
	if f.Live += delta; !p.Ready && delta > 0 {
		f.Unready = insertPod(f.Unready, p)
	} else if !p.Ready {
		f.Unready = deletePod(f.Unready, p)
	}
}

package cluster

import (
	"iter"
	"maps"
)

// Owner names a pod's controller.
type Owner struct{ Kind, Namespace, Name string }

// OwnerNamed returns the name of a pod's controller.
func OwnerNamed(p *Pod) Owner { return Owner{p.OwnerKind, p.Namespace, p.OwnerName} }

// Family is one controller's pods, not counting those that have finished or are terminating.
type Family struct {
	Live int
	// Unready are in order. The slice is the state's own, and good until the next Apply.
	Unready []*Pod
}

// FamilyOf returns a controller's pods.
func (s *State) FamilyOf(o Owner) Family {
	if f := s.families[o]; f != nil {
		return f.Family
	}
	return Family{}
}

// Owners yields the controllers that have pods, in no order.
func (s *State) Owners() iter.Seq[Owner] { return maps.Keys(s.families) }

// Missing returns how many pods a controller wants and does not have. It is zero where the count is not known.
func (s *State) Missing(o Owner) int {
	f := s.families[o]
	if f == nil {
		f = s.newFamily(o)
	}
	if f.workload == nil {
		return 0
	}
	return max(0, f.workload.Scale.Replicas-f.Live)
}

type family struct {
	Family
	// seats counts the pods in any phase.
	seats int
	// group is the one that a pod last joined, and is likely to be the next one's too.
	group *Group
	// workload is the controller, if it is in the state.
	workload *Workload
}

func (s *State) newFamily(o Owner) *family {
	return &family{workload: s.Workloads[WorkloadKey(o.Kind, o.Namespace, o.Name)]}
}

func (s *State) joinFamily(st *seat) {
	if st.pod.OwnerKind == "" {
		return
	}
	owner := OwnerNamed(st.pod)
	if st.family = s.families[owner]; st.family == nil {
		st.family = s.newFamily(owner)
		s.families[owner] = st.family
	}
	st.family.seats++
	st.family.add(st.pod)
}

func (x *index) leaveFamily(st *seat) {
	if st.family == nil {
		return
	}
	st.family.remove(st.pod)
	if st.family.seats--; st.family.seats == 0 {
		delete(x.families, OwnerNamed(st.pod))
	}
}

func (f *family) counts(p *Pod) bool { return f != nil && !Terminating(p) && !Finished(p) }

func (f *family) add(p *Pod) {
	if !f.counts(p) {
		return
	}
	if f.Live++; !p.Ready {
		f.Unready = with(f.Unready, p)
	}
}

func (f *family) remove(p *Pod) {
	if !f.counts(p) {
		return
	}
	if f.Live--; !p.Ready {
		f.Unready = without(f.Unready, p)
	}
}

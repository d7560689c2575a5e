package cluster

import (
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
)

// State is a cluster at one moment. Read its maps freely; change it only with Apply.
type State struct {
	Nodes    map[string]*Node
	Reports  map[string]*Report  // by node
	Listings map[string]*Listing // by node
	Pods     map[string]*Pod     // by UID
	// PDBs, Scalers, Quotas and Claims are by "namespace/name", and Workloads by [WorkloadKey].
	PDBs        map[string]*PDB
	Workloads   map[string]*Workload
	Scalers     map[string]*Scaler
	Quotas      map[string]*Quota
	Claims      map[string]*Claim
	Volumes     map[string]*Volume
	Attachments map[string]*Attachment
	Admissions  map[string]*Admission // by [Admission.Key]
	FailedJobs  map[string]*Job       // by "namespace/name"
	Pools       map[string]*events.Pool
	Peers       map[string]*Peer

	APIServers   *APIServers
	Status       *events.ClusterStatus
	Platform     *Platform
	Deprecations *Deprecations

	index
}

// New returns the state that the given changes lead to from nothing.
func New(changes ...Change) *State {
	pods := 0
	for at := range changes {
		if changes[at].Pod != nil {
			pods++
		}
	}
	s := &State{
		Nodes: map[string]*Node{}, Reports: map[string]*Report{}, Listings: map[string]*Listing{}, Pods: make(map[string]*Pod, pods),
		PDBs: map[string]*PDB{}, Workloads: map[string]*Workload{}, Scalers: map[string]*Scaler{},
		Quotas: map[string]*Quota{}, Claims: map[string]*Claim{}, Volumes: map[string]*Volume{},
		Attachments: map[string]*Attachment{}, Pools: map[string]*events.Pool{}, Peers: map[string]*Peer{},
		Admissions: map[string]*Admission{}, FailedJobs: map[string]*Job{},
		APIServers: &APIServers{}, Status: &events.ClusterStatus{}, Platform: &Platform{},
		Deprecations: &Deprecations{Unchecked: "that needs a live cluster"},
	}
	s.index = index{
		unavailable: map[string]bool{}, entries: make(map[string]*podEntry, pods), owners: map[Owner]*ownerEntry{},
		onNode: map[string][]*Pod{}, namespaces: map[string]*namespace{}, selections: map[string]*selection{},
		constraints: map[string]*Constraints{},
	}
	for _, c := range changes {
		s.Apply(c)
	}
	return s
}

// NodeNames returns the nodes' names in order. The caller must not change the slice.
func (s *State) NodeNames() []string {
	if s.names == nil {
		s.names = slices.Sorted(maps.Keys(s.Nodes))
	}
	return s.names
}

// ReportOf returns a node's report, unless that is missing or about an earlier node of the same name.
func (s *State) ReportOf(node string) *Report {
	r, n := s.Reports[node], s.Nodes[node]
	if r == nil || n == nil || r.NodeUID != n.UID {
		return nil
	}
	return r
}

// DriverOf returns the driver of a node's agent, or nil if no agent reports for the node.
func (s *State) DriverOf(node string) *events.Driver {
	if r := s.ReportOf(node); r != nil && r.Reporter == events.ReporterAgent {
		return r.Driver
	}
	return nil
}

// OwnerOf returns a pod's workload, or nil if that is not a kind that Refit tracks, or is gone.
func (s *State) OwnerOf(p *Pod) *Workload {
	if f := s.owners[OwnerNamed(p)]; f != nil {
		return f.workload
	}
	return s.Workloads[WorkloadKey(p.OwnerKind, p.Namespace, p.OwnerName)]
}

// Sees reports whether objects of a kind would be in the state if the cluster had any.
func (s *State) Sees(kind string) bool { return !slices.Contains(s.Platform.Unseen, kind) }

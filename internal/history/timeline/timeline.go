// Package timeline turns a rollout's log into its history: the state of each node at any time, what the rollout
// waited for and why, what users did, and where the time went. The present state comes from [status.Rollout].
//
// Of the orchestrator's journal it keeps only nodes, PodDisruptionBudgets (PDBs) and a summary of each workload's pods.
// A Timeline is not safe for concurrent use.
package timeline

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Timeline is a rollout's history up to the last record added. Throughout, a zero end time means "not ended yet".
type Timeline struct {
	Rollout string `json:"rollout"`
	Title   string `json:"title"`
	User    string `json:"user,omitempty"`
	// State is "requested", "running", "paused", or the outcome.
	State  string    `json:"state"`
	Reason string    `json:"reason,omitempty"`
	Began  time.Time `json:"began"`
	Now    time.Time `json:"now"`
	Ended  time.Time `json:"ended,omitzero"`
	// Notes say what is wrong with the log itself.
	Notes []string `json:"notes,omitempty"`
	// Waits are those of the rollout as a whole. Each [Node] has its own.
	Waits    []*Wait         `json:"waits,omitempty"`
	Actions  []*Action       `json:"actions,omitempty"`
	Versions []VersionStatus `json:"versions,omitempty"`
	// Revision counts the records added.
	Revision int `json:"revision"`

	status    *status.Rollout
	nodes     map[string]*Node
	pdbs      map[string]*PDB
	workloads map[string]*Workload
	pods      map[string]*pod // by UID
	// cache has the nodes, PDBs and pools as the orchestrator saw them. synced is set once it had listed them all.
	cache  *cluster.State
	synced bool
	// watched is when the orchestrator last recorded an input, not counting those with which a new leader lists the cluster.
	watched      time.Time
	relisting    bool
	instructions map[string]*Action // by event id
	waiting      *Wait
	// waited sums the rollout's waits that are over, by reason.
	waited map[string]time.Duration
}

// Node is one node's history.
type Node struct {
	Name   string      `json:"name"`
	Zone   string      `json:"zone,omitempty"`
	Pool   string      `json:"pool,omitempty"`
	States []NodeState `json:"looks,omitempty"`
	Spans  []Span      `json:"spans,omitempty"`
	Waits  []*Wait     `json:"waits,omitempty"`
	Lines  []Line      `json:"lines,omitempty"`

	revision  int
	phaseWait *Wait
	findings  map[string]*Wait // by reason and object
	commands  map[string]*Wait // by command id
	// earlyVersion is set when the node reports a new kubelet version while its command is still running.
	earlyVersion *Wait
}

// NodeState is what the Node object showed from some time on.
type NodeState struct {
	At       time.Time `json:"at"`
	Kubelet  string    `json:"kubelet,omitempty"`
	Ready    bool      `json:"ready,omitempty"`
	Cordoned bool      `json:"cordoned,omitempty"`
	Deleted  bool      `json:"deleted,omitempty"`
}

// Span is a node's phase from some time until the next span.
type Span struct {
	At     time.Time    `json:"at"`
	Phase  events.Phase `json:"phase"`
	Step   string       `json:"step,omitempty"`
	Reason string       `json:"reason,omitempty"`
}

// Line is one thing that happened to a node.
type Line struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// Kind is the severity of a [Wait].
type Kind string

// The kinds of wait. All but Routine are problems.
const (
	Routine Kind = "wait"
	// Surprise is unexpected behaviour of the cluster or a host, which the rollout tolerated.
	Surprise Kind = "surprise"
	Blocker  Kind = "blocker"
	Failure  Kind = "failure"
	// Harm is a workload that a drain took down or left short of pods.
	Harm Kind = "harm"
	// Refusal is a user's request that Refit turned down.
	Refusal Kind = "refusal"
)

// Wait is a period of waiting, with its cause. An incident that took no time has From equal to To.
type Wait struct {
	Kind    Kind      `json:"kind"`
	Node    string    `json:"node,omitempty"`
	From    time.Time `json:"from"`
	To      time.Time `json:"to,omitzero"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	// Chain leads to the root cause.
	Chain []string `json:"chain,omitempty"`
	Fix   string   `json:"fix,omitempty"`
}

// Action is something that a person did.
type Action struct {
	At     time.Time `json:"at"`
	User   string    `json:"user"`
	Text   string    `json:"text"`
	Answer string    `json:"answer,omitempty"`
}

// VersionStatus is the skew service's report of the cluster's versions, from some time on.
type VersionStatus struct {
	At         time.Time                  `json:"at"`
	Current    string                     `json:"current"`
	Desired    string                     `json:"desired,omitempty"`
	Components []events.ComponentVersions `json:"components,omitempty"`
	Conditions []events.Condition         `json:"conditions,omitempty"`
}

// PDB is a PodDisruptionBudget's status over time.
type PDB struct {
	Name     string      `json:"name"`
	Terms    string      `json:"terms"`
	Statuses []PDBStatus `json:"levels"`

	revision int
}

// PDBStatus is a PDB's status from some time on.
type PDBStatus struct {
	At      time.Time `json:"at"`
	Allowed int       `json:"allowed"`
	Healthy int       `json:"healthy"`
	Desired int       `json:"desired"`
	Deleted bool      `json:"deleted,omitempty"`
}

func New(rollout string) *Timeline {
	return &Timeline{
		Rollout: rollout, Title: "rollout", State: status.Requested, status: status.New(rollout), cache: cluster.New(),
		nodes: map[string]*Node{}, pdbs: map[string]*PDB{}, workloads: map[string]*Workload{}, pods: map[string]*pod{},
		instructions: map[string]*Action{}, waited: map[string]time.Duration{},
	}
}

// Node returns a node, or nil if the log has none of that name.
func (s *Timeline) Node(name string) *Node { return s.nodes[name] }

// Nodes returns, by name, the nodes that have changed since a revision.
func (s *Timeline) Nodes(since int) []*Node {
	nodes := slices.DeleteFunc(slices.Collect(maps.Values(s.nodes)), func(n *Node) bool { return n.revision <= since })
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// PDBs returns, by name, the PDBs that have changed since a revision.
func (s *Timeline) PDBs(since int) []*PDB {
	pdbs := slices.DeleteFunc(slices.Collect(maps.Values(s.pdbs)), func(b *PDB) bool { return b.revision <= since })
	slices.SortFunc(pdbs, func(a, b *PDB) int { return cmp.Compare(a.Name, b.Name) })
	return pdbs
}

// AllWaits returns the rollout's waits and every node's, by time.
func (s *Timeline) AllWaits() []*Wait {
	all := slices.Clone(s.Waits)
	for _, n := range s.Nodes(0) {
		all = append(all, n.Waits...)
	}
	slices.SortStableFunc(all, func(a, b *Wait) int { return a.From.Compare(b.From) })
	return all
}

// Problems returns what went wrong: failures and blockers by time, and then harms, refusals and surprises.
func (s *Timeline) Problems() []*Wait {
	all := slices.DeleteFunc(s.AllWaits(), func(w *Wait) bool { return w.Kind == Routine })
	later := []Kind{Harm, Refusal, Surprise}
	slices.SortStableFunc(all, func(a, b *Wait) int { return slices.Index(later, a.Kind) - slices.Index(later, b.Kind) })
	return all
}

// until returns end or, if that is zero, the end of the timeline.
func (s *Timeline) until(end time.Time) time.Time { return cmp.Or(end, s.Ended, s.Now) }

func last[T any](list []T) (item T) {
	if len(list) > 0 {
		item = list[len(list)-1]
	}
	return item
}

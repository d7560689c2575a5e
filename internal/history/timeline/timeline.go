// Package timeline folds a rollout's record into what a person asks of it: how each node stood
// at any time, what was waited for and why, what the operators did, and where the time went.
//
// It keeps what the events say, and of the journals only nodes, budgets and the count of each workload's pods.
// A Story is not safe for concurrent use.
package timeline

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Timeline is a rollout as far as its records have been added. In all of it, a zero end means that a thing still lasts.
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
	// Waits are the rollout's own. Each node has its.
	Waits    []*Wait    `json:"waits,omitempty"`
	Actions  []*Action  `json:"actions,omitempty"`
	Versions []Standing `json:"versions,omitempty"`
	// Revision counts the records added.
	Revision int `json:"revision"`

	nodes     map[string]*Node
	budgets   map[string]*PDB
	workloads map[string]*Workload
	pods      map[string]*pod // by UID
	// world has the nodes, budgets and pools as the orchestrator saw them, and synced says that it has seen them all.
	world   *cluster.State
	synced  bool
	asked   map[string]*Action
	waiting *Wait
	// lasted sums the rollout's waits that are over, by reason.
	lasted map[string]time.Duration
}

// Node is one node's part in the story.
type Node struct {
	Name  string  `json:"name"`
	Zone  string  `json:"zone,omitempty"`
	Pool  string  `json:"pool,omitempty"`
	Looks []Look  `json:"looks,omitempty"`
	Spans []Span  `json:"spans,omitempty"`
	Waits []*Wait `json:"waits,omitempty"`
	Lines []Line  `json:"lines,omitempty"`

	revision int
	// The waits that are open: for the phase, by a drain's objects, by command, and for a command that its node has outrun.
	staying  *Wait
	findings map[string]*Wait
	commands map[string]*Wait
	outrun   *Wait
}

// Look is what the cluster showed of a node from some time on.
type Look struct {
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

// Kind says how much a wait should worry its reader.
type Kind string

// The kinds of wait. All but the first are what went wrong.
const (
	Routine Kind = "wait"
	// Surprise is the cluster or a host doing what it should not, which Refit sat out.
	Surprise Kind = "surprise"
	Blocker  Kind = "blocker"
	Failure  Kind = "failure"
	// Harm is a workload that a drain took down or left short of pods.
	Harm Kind = "harm"
	// Refusal is a user's request that Refit turned down.
	Refusal Kind = "refusal"
)

// Wait is a time in which something was waited for, with its cause. A mishap that took no time is one too.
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

// Standing is the skew service's account from some time on.
type Standing struct {
	At         time.Time                  `json:"at"`
	Current    string                     `json:"current"`
	Desired    string                     `json:"desired,omitempty"`
	Components []events.ComponentVersions `json:"components,omitempty"`
	Conditions []events.Condition         `json:"conditions,omitempty"`
}

// PDB is a disruption budget's status over time.
type PDB struct {
	Name   string  `json:"name"`
	Terms  string  `json:"terms"`
	Levels []Level `json:"levels"`

	revision int
}

// Level is a budget's status from some time on.
type Level struct {
	At      time.Time `json:"at"`
	Allowed int       `json:"allowed"`
	Healthy int       `json:"healthy"`
	Desired int       `json:"desired"`
	Deleted bool      `json:"deleted,omitempty"`
}

// New returns the story of a rollout before any record.
func New(rollout string) *Timeline {
	return &Timeline{
		Rollout: rollout, Title: "rollout", State: "requested", nodes: map[string]*Node{}, budgets: map[string]*PDB{},
		world: cluster.New(), asked: map[string]*Action{}, lasted: map[string]time.Duration{},
		workloads: map[string]*Workload{}, pods: map[string]*pod{},
	}
}

// Node returns a node, or nil if the record has none of that name.
func (s *Timeline) Node(name string) *Node { return s.nodes[name] }

// Nodes returns, by name, the nodes that have changed since a revision.
func (s *Timeline) Nodes(since int) []*Node {
	nodes := slices.DeleteFunc(slices.Collect(maps.Values(s.nodes)), func(n *Node) bool { return n.revision <= since })
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

// Budgets is like Nodes.
func (s *Timeline) Budgets(since int) []*PDB {
	budgets := slices.DeleteFunc(slices.Collect(maps.Values(s.budgets)), func(b *PDB) bool { return b.revision <= since })
	slices.SortFunc(budgets, func(a, b *PDB) int { return cmp.Compare(a.Name, b.Name) })
	return budgets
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

// Troubles returns the waits that tell what went wrong: failures and blockers by time, and then harms, refusals and surprises.
func (s *Timeline) Troubles() []*Wait {
	all := slices.DeleteFunc(s.AllWaits(), func(w *Wait) bool { return w.Kind == Routine })
	later := []Kind{Harm, Refusal, Surprise}
	slices.SortStableFunc(all, func(a, b *Wait) int { return slices.Index(later, a.Kind) - slices.Index(later, b.Kind) })
	return all
}

// until returns an end, or for what still lasts the story's own.
func (s *Timeline) until(end time.Time) time.Time { return cmp.Or(end, s.Ended, s.Now) }

func last[T any](list []T) (item T) {
	if len(list) > 0 {
		item = list[len(list)-1]
	}
	return item
}

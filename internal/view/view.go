// Package view folds a rollout's events into where it stands.
package view

import (
	"context"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
)

// Rollout is where one rollout stands.
type Rollout struct {
	ID   string      `json:"id"`
	User string      `json:"user,omitempty"`
	Spec events.Spec `json:"spec"`
	// State is "requested", "running", "paused", or the outcome.
	State     string                  `json:"state"`
	Requested time.Time               `json:"requested"`
	Hops      []string                `json:"hops,omitempty"`
	Step      *events.Step            `json:"step,omitempty"`
	Waiting   *events.RolloutWaiting  `json:"waiting,omitempty"`
	Pause     *events.RolloutPaused   `json:"pause,omitempty"`
	Result    *events.RolloutFinished `json:"result,omitempty"`
	// Nodes are those that the rollout has touched, the latest last.
	Nodes []*Node `json:"nodes"`
	// Done counts the nodes of the present step that are through.
	Done int `json:"done"`

	byName map[string]*Node
}

// Node is where one node stands.
type Node struct {
	Name string `json:"name"`
	events.NodeChanged
	Since    time.Time        `json:"since"`
	Evicted  int              `json:"evicted,omitempty"`
	Drained  bool             `json:"drained,omitempty"`
	Findings []events.Finding `json:"findings,omitempty"`
}

// InHand reports whether the rollout is still dealing with the node.
func (n *Node) InHand() bool { return InHand(n.Phase) }

// InHand reports whether a node in some phase is being dealt with.
func InHand(phase events.Phase) bool {
	return !slices.Contains([]events.Phase{"", events.PhasePending, events.PhaseStaged, events.PhaseReturned, events.PhaseSkipped, events.PhaseHandedOver}, phase)
}

// Query picks a rollout's events from the log.
func Query(rollout string) events.Query {
	return events.Query{Subjects: []string{"refit.log." + rollout + ".>"}}
}

// Load reads a rollout from the log.
func Load(ctx context.Context, log *events.Log, id string) (*Rollout, error) {
	r := New(id)
	return r, log.Replay(ctx, Query(id), func(e events.Event) error {
		r.Apply(e)
		return nil
	})
}

// New returns the view of a rollout before any event.
func New(id string) *Rollout { return &Rollout{ID: id, Nodes: []*Node{}, byName: map[string]*Node{}} }

// Node returns a node that the rollout has touched, or nil.
func (r *Rollout) Node(name string) *Node { return r.byName[name] }

// AwaitsRelease reports whether the rollout is idle because a node is in its operator's hands.
func (r *Rollout) AwaitsRelease() bool {
	manual := slices.ContainsFunc(r.Spec.Work, func(t events.Task) bool { return t.Kind == events.CommandManual })
	return manual && r.Result == nil && r.Waiting != nil && r.Waiting.Idle &&
		slices.ContainsFunc(r.Nodes, func(n *Node) bool { return n.Phase == events.PhaseWorking && n.Operator })
}

// Apply takes in the next event.
func (r *Rollout) Apply(e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutRequested:
		r.State, r.Spec, r.User, r.Requested = "requested", data.Spec, data.User, e.Time
	case *events.RolloutStarted:
		r.State, r.Spec, r.Hops = "running", data.Spec, data.Hops
	case *events.StepStarted:
		r.Step, r.Done = &data.Step, 0
	case *events.RolloutWaiting:
		r.Waiting = data
	case *events.RolloutPaused:
		r.State, r.Pause = "paused", data
	case *events.RolloutResumed:
		r.State, r.Pause, r.Waiting = "running", nil, nil
	case *events.RolloutFinished:
		r.State, r.Result, r.Waiting, r.Pause = string(data.Outcome), data, nil, nil
	default:
		r.applyToNode(e)
	}
}

func (r *Rollout) applyToNode(e events.Event) {
	n := r.Node(e.Node)
	if data, ok := e.Data.(*events.NodeChanged); ok {
		if n == nil {
			n = &Node{Name: e.Node}
			r.Nodes, r.byName[e.Node] = append(r.Nodes, n), n
		}
		if n.Phase != data.Phase {
			n.Since = e.Time
		}
		if n.NodeChanged = *data; !n.InHand() && data.Phase != events.PhaseStaged && data.Phase != events.PhasePending {
			r.Done++
		}
	}
	if n == nil {
		return
	}
	switch data := e.Data.(type) {
	case *events.DrainRequested:
		n.Evicted, n.Findings, n.Drained = 0, nil, false
	case *events.PodRemoved:
		n.Evicted++
	case *events.DrainBlocked:
		n.Findings = data.Findings
	case *events.DrainFinished:
		n.Findings, n.Drained = data.Findings, data.Outcome == events.Succeeded
	}
}

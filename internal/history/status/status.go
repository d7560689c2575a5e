// Package status folds a rollout's events into its present state. The CLI, the metrics and the timeline all use this one fold.
// It also derives the notices that go to the webhook and to Kubernetes Events.
package status

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
)

// The states of a rollout that has not finished. A finished one has its [events.Outcome] as its state.
const Requested, Running, Paused = "requested", "running", "paused"

type Rollout struct {
	ID        string                  `json:"id"`
	User      string                  `json:"user,omitempty"`
	Spec      events.Spec             `json:"spec"`
	State     string                  `json:"state"`
	Requested time.Time               `json:"requested"`
	Hops      []string                `json:"hops,omitempty"`
	Step      *events.Step            `json:"step,omitempty"`
	Waiting   *events.RolloutWaiting  `json:"waiting,omitempty"`
	Pause     *events.RolloutPaused   `json:"pause,omitempty"`
	Result    *events.RolloutFinished `json:"result,omitempty"`
	// Aborting is set from when an abort is accepted until the rollout ends.
	Aborting bool `json:"aborting,omitempty"`
	// Nodes are those that the rollout has touched, the latest last.
	Nodes []*Node `json:"nodes"`
	// Done counts the nodes on which the present step has succeeded, Failed those on which it has failed, and Skipped those left out.
	Done    int `json:"done"`
	Failed  int `json:"failed,omitempty"`
	Skipped int `json:"skipped,omitempty"`

	byName map[string]*Node
	// abort is the id of the latest instruction to abort.
	abort string
	// counted points, for each node of the present step, to the counter that includes it, if any.
	counted map[string]*int
}

// Node is the state of one node in a rollout.
type Node struct {
	Name string `json:"name"`
	events.NodeChanged
	Since    time.Time        `json:"since"`
	Evicted  int              `json:"evicted,omitempty"`
	Drained  bool             `json:"drained,omitempty"`
	Findings []events.Finding `json:"findings,omitempty"`
}

// InProgress reports whether the rollout is still working on the node.
func (n *Node) InProgress() bool { return InProgress(n.Phase) }

// InProgress reports whether a rollout is working on a node in the given phase.
func InProgress(phase events.Phase) bool {
	return !slices.Contains([]events.Phase{
		"", events.PhasePending, events.PhaseStaged, events.PhaseReturned, events.PhaseSkipped, events.PhaseHandedOver,
	}, phase)
}

// Query picks a rollout's events from the log.
func Query(rollout string) events.Query {
	return events.Query{Subjects: []string{"refit.log." + rollout + ".>"}}
}

func Load(ctx context.Context, log *events.Log, id string) (*Rollout, error) {
	r := New(id)
	return r, log.Replay(ctx, Query(id), func(e events.Event) error {
		r.Apply(e)
		return nil
	})
}

// New returns the state of a rollout before its first event.
func New(id string) *Rollout {
	return &Rollout{ID: id, Nodes: []*Node{}, byName: map[string]*Node{}, counted: map[string]*int{}}
}

// Total returns how many nodes the present step has. Some may have joined it since it began.
func (r *Rollout) Total() int {
	if r.Step == nil {
		return 0
	}
	return max(len(r.Step.Nodes)+r.Step.MoreNodes, len(r.counted))
}

// Node returns a node that the rollout has touched, or nil.
func (r *Rollout) Node(name string) *Node { return r.byName[name] }

// InProgress reports whether the rollout is working on the named node.
func (r *Rollout) InProgress(node string) bool {
	return r.Node(node) != nil && r.Node(node).InProgress()
}

// Title names what the rollout does, such as "upgrade to 1.34.3".
func (r *Rollout) Title() string {
	titles := map[events.RolloutKind]string{events.KindUpgrade: "upgrade to " + r.Spec.Target, events.KindMaintain: "maintenance"}
	return cmp.Or(titles[r.Spec.Kind], string(r.Spec.Kind))
}

// Command names a rollout as the command that starts it does, such as "drain" or "upgrade 1.34".
func Command(s events.Spec) string { return strings.TrimSpace(string(s.Kind) + " " + s.Target) }

// LeftDrained reports whether the rollout has ended its work on a node with the node drained, as refit drain does.
func (r *Rollout) LeftDrained(n *Node) bool {
	return r.Spec.Kind == events.KindDrain && n.Phase == events.PhaseHandedOver && n.Drained
}

// Reason returns why the rollout has ended or is paused, or "".
func (r *Rollout) Reason() string {
	return cmp.Or(cmp.Or(r.Result, &events.RolloutFinished{}).Reason, cmp.Or(r.Pause, &events.RolloutPaused{}).Reason)
}

// Untouched returns the nodes of the present step that the rollout has not started, as far as the step lists them.
func (r *Rollout) Untouched() []string {
	if r.Step == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.Step.Nodes), func(name string) bool { return r.Node(name) != nil })
}

// AwaitsRelease reports whether the rollout is idle because a node waits for a user's manual work and for refit release.
func (r *Rollout) AwaitsRelease() bool {
	manual := slices.ContainsFunc(r.Spec.Work, func(t events.Task) bool { return t.Kind == events.CommandManual })
	return manual && r.Result == nil && r.Waiting != nil && r.Waiting.Idle &&
		slices.ContainsFunc(r.Nodes, func(n *Node) bool { return n.Phase == events.PhaseWorking && n.Operator })
}

func (r *Rollout) Apply(e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutRequested:
		if r.State == "" { // the orchestrator ignores a second request with the same id
			r.State, r.Spec, r.User, r.Requested = Requested, data.Spec, data.User, e.Time
		}
	case *events.RolloutStarted:
		r.State, r.Spec, r.Hops = Running, data.Spec, data.Hops
	case *events.StepStarted:
		r.Step, r.Done, r.Failed, r.Skipped, r.counted = &data.Step, 0, 0, 0, map[string]*int{}
	case *events.RolloutWaiting:
		r.Waiting = data
	case *events.RolloutPaused:
		r.State, r.Pause = Paused, data
	case *events.RolloutResumed:
		r.State, r.Pause, r.Waiting = Running, nil, nil
	case *events.RolloutFinished:
		r.State, r.Result, r.Waiting, r.Pause, r.Aborting = string(data.Outcome), data, nil, nil, false
	case *events.Instruction:
		if data.Verb == events.VerbAbort {
			r.abort = e.ID
		}
	case *events.InstructionAnswered:
		r.Aborting = r.Aborting || (data.Accepted && e.Cause == r.abort)
	default:
		r.applyToNode(e)
	}
}

// recount moves a node to the counter that fits it now, if any. A failed node that is retried leaves Failed.
func (r *Rollout) recount(n *Node) {
	var count *int
	switch {
	case n.Phase == events.PhaseFailed, n.Outcome == events.Failed, n.Outcome == events.TimedOut:
		count = &r.Failed
	case n.Phase == events.PhaseReturned, n.Outcome == events.Succeeded:
		count = &r.Done
	// The log of an earlier release gives no outcomes.
	case n.Outcome == "" && r.LeftDrained(n):
		count = &r.Done
	case n.Phase == events.PhaseHandedOver && n.Outcome == "":
		count = &r.Failed
	case n.Phase == events.PhaseHandedOver, n.Phase == events.PhaseSkipped:
		count = &r.Skipped
	}
	if old := r.counted[n.Name]; old != nil {
		*old--
	}
	if r.counted[n.Name] = count; count != nil {
		*count++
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
		if n.NodeChanged = *data; data.Phase != events.PhaseStaged {
			r.recount(n)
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

// releasedWording is how the reasons begin in logs from before node.changed had an activity. Their wording can no longer change.
var releasedWording = []struct {
	prefix   string
	activity events.Activity
}{
	{"waiting for ", events.ActivityWaiting}, {"draining", events.ActivityDraining}, {"the drain is complete", events.ActivityDrained},
	{"someone ", events.ActivityRedraining}, {"running ", events.ActivityRunning}, {"soaking", events.ActivitySoaking},
}

// ActivityOf returns a change's activity, also for an event that an earlier release stored.
func ActivityOf(change *events.NodeChanged) events.Activity {
	switch {
	case change.Activity != "":
		return change.Activity
	case change.Phase == events.PhaseSkipped && change.Reason == "the node was deleted":
		return events.ActivityDeleted
	case change.Phase == events.PhaseVerifying && strings.Contains(change.Reason, " to run "):
		return events.ActivityAwaitingVersion
	}
	for _, wording := range releasedWording {
		if strings.HasPrefix(change.Reason, wording.prefix) {
			return wording.activity
		}
	}
	return ""
}

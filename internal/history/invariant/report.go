package invariant

import (
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// outcomes holds what a journal has shown so far, against which its reported outcomes are checked.
type outcomes struct {
	// A success covers the nodes that were asked for, and those that were admitted and neither completed nor put back in the queue.
	asked, taken map[string]bool
	// needless holds the nodes that were skipped while their agents reported no pending reboot.
	needless map[string]bool
	// drainedUID is the UID of each node's latest drain, and deadlines are by drain.
	drainedUID map[string]string
	deadlines  map[string]time.Time
	// timedOut says that the drain service has reported a timeout.
	timedOut bool
}

func newOutcomes() outcomes {
	return outcomes{
		asked: map[string]bool{}, taken: map[string]bool{}, needless: map[string]bool{},
		drainedUID: map[string]string{}, deadlines: map[string]time.Time{},
	}
}

func (r *Journal) judgeReport(e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		if data.Spec.Selector == "" && len(data.Spec.Exclude) == 0 {
			r.ask(data.Spec.Nodes)
		}
	case *events.StepStarted:
		if data.Part == "" {
			r.ask(data.Nodes)
		}
	case *events.NodeChanged:
		if inProgress(data.Phase) {
			r.taken[e.Node] = true
		} else if data.Phase == events.PhasePending || data.Phase == events.PhaseReturned {
			delete(r.taken, e.Node)
		}
		leaves := data.Phase == events.PhaseLeaving || data.Phase == events.PhaseSkipped
		r.needless[e.Node] = leaves && (r.needless[e.Node] || r.needsNoReboot(e.Node))
	case *events.DrainRequested:
		r.drainedUID[e.Node] = data.NodeUID
	case *events.DrainFinished:
		deadline := r.deadlines[data.Drain]
		if data.Outcome == events.TimedOut && (deadline.IsZero() || r.checker.now.Before(deadline)) {
			r.checker.judge(ReportsAreTrue, e.Node, "its drain was said to have timed out before any deadline had passed")
		}
	case *events.RolloutPaused:
		r.judgeTimeout(data.Outcome)
	case *events.RolloutFinished:
		if r.judgeTimeout(data.Outcome); data.Outcome != events.Succeeded {
			return
		}
		r.ask(sortedKeys(r.taken))
		for _, name := range sortedKeys(r.asked) {
			r.checker.judge(ReportsAreTrue, name, r.undone(name))
		}
	}
}

func (a *outcomes) ask(names []string) {
	for _, name := range names {
		a.asked[name] = true
	}
}

func (r *Journal) judgeTimeout(outcome events.Outcome) {
	if outcome == events.TimedOut && !r.timedOut {
		r.checker.judge(ReportsAreTrue, r.rollout, "it was said to have timed out, and no drain had")
	}
}

// undone says how a node contradicts the rollout's success, if it does.
func (r *Journal) undone(name string) string {
	const claim = "the rollout was called a success, and "
	switch spec, n, phase := r.checker.specs[r.rollout], r.state.Nodes[name], r.phases[name]; {
	case spec.Kind == events.KindDrain && (phase != events.PhaseHandedOver || (n != nil && n.UID != r.drainedUID[name])):
		return claim + "the node was not drained"
	case spec.Kind == events.KindDrain && n != nil && !n.Managed.Cordoned:
		return claim + "the node was no longer cordoned"
	case spec.Kind == events.KindDrain, phase == events.PhaseReturned, r.needless[name]:
		return ""
	case n == nil:
		return claim + "the node had been deleted"
	case spec.Kind != events.KindUpgrade || n.Managed.Owner.Work && phase != "":
		return claim + "the work on the node was not verified"
	case version.Read(n.Kubelet).Older(version.Read(spec.Target).Release()):
		return fmt.Sprintf("%sthe node ran %s", claim, n.Kubelet)
	}
	return ""
}

package invariant

import (
	"cmp"
	"fmt"
	"slices"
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

func (f Claimed) apply(c *checker) {
	c.state.Status = &f.Status
	c.judgeClaim("", f.Status.Current, unexplained(f.Status))
	for _, component := range f.Status.Components {
		c.judgeClaim(component.Name, component.Current, "")
	}
}

// judgeClaim judges a claim when it rises. A component that later falls behind it is not Refit's doing.
func (c *checker) judgeClaim(component, text, alsoWrong string) {
	claim, last, wrong := version.Read(text), version.Read(c.claims[component]), ""
	if claim.Known() {
		c.claims[component] = text
		if version.Compare(claim, last) > 0 {
			wrong = c.contradiction(component, claim, last.Known())
		}
	}
	c.judge(ReportsAreTrue, cmp.Or(component, "the cluster"), wrong, alsoWrong)
}

// contradiction names an instance that is older than a claim. An unknown version contradicts only a claim that rose in this timeline.
func (c *checker) contradiction(component string, claim version.Version, rose bool) string {
	for _, i := range c.instances() {
		want, runs := claim, version.Read(i.version)
		if component == "" && i.component == events.Etcd {
			want = version.Version{}
			if desired := version.Read(c.state.Status.Desired); rose && claim.Reached(desired.Release()) {
				want = c.expected(i.node, events.Etcd, desired)
			}
		}
		if (component == "" || component == i.component) && want.Known() && (runs.Older(want) || (rose && !runs.Known())) {
			return fmt.Sprintf("claimed %s while %s on %s ran %s", claim, i.component, i.node, runs)
		}
	}
	return ""
}

type instance struct{ node, component, version string }

func (c *checker) instances() []instance {
	var all []instance
	for _, name := range sortedKeys(c.servers) {
		if c.state.Nodes[name] == nil {
			all = append(all, instance{name, events.APIServer, c.servers[name]})
		}
	}
	for _, name := range c.state.NodeNames() {
		if c.tooRecent(c.node(name).joined, fenceLag) {
			continue
		}
		versions := c.versionsOn(name)
		for _, component := range sortedKeys(versions) {
			all = append(all, instance{name, component, versions[component]})
		}
	}
	return all
}

// unexplained describes an open upgrade that has not reached its target and has no condition that says why.
func unexplained(s events.ClusterStatus) string {
	open := len(s.History) > 0 && s.History[0].Outcome == "" && s.History[0].State != "Completed"
	explained := slices.ContainsFunc(s.Conditions, func(c events.Condition) bool {
		return (c.Type == events.Progressing || c.Type == events.Degraded) && (c.Status == events.True || c.Reason == "Paused")
	})
	if open && !explained {
		return fmt.Sprintf("it is at %s, short of %s, and neither progressing, paused nor degraded", s.Current, s.Desired)
	}
	return ""
}

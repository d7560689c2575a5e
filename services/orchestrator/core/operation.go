package core

import (
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// operation is the state of one node in one step.
type operation struct {
	Node, UID string
	admission
	Phase events.Phase
	// Deadline is when a wait in the present phase fails the node.
	Deadline   time.Time
	LastChange events.NodeChanged
	// Started is when the node was admitted. A failure clears it, since time spent waiting for the user must not count against windows.
	Started time.Time

	Object objectState
	// RegisterBy is how long a deleted Node is waited for.
	RegisterBy time.Time
	// Cordon says that the Node must be cordoned at present.
	Cordon bool
	// VerdictRequest is the id of the event that asks the skew service whether the node may be upgraded.
	VerdictRequest string
	Verdict        *events.Verdict
	Drain          drainAttempt
	Work           workState

	// These are the hooks and tasks that are left. Command is for the first of the list that the phase works through.
	BeforeDrain, Tasks, AfterReturn []events.Task
	Command                         *command
	// HooksStarted says that a before-drain hook may have run, so that the after-return hooks must run however the node leaves.
	HooksStarted bool
	// These count what has befallen the tasks. Each has a bound, so that no task is repeated for ever.
	Refusals, Interruptions, Redrains int

	verification
	Network  network
	Recovery recovery

	// Failure is set in the failed phase, and Exit once the node is to leave its step early.
	Failure *failure
	Exit    exit
}

// admission is what is settled when a node is admitted.
type admission struct {
	Drains, Canary bool
	// DriverResumes is kept from the agent's report, since the agent may not have reported again after a power cut.
	DriverResumes bool
	// Labels place the node in its pools while its Node is deleted.
	Labels map[string]string
}

// objectState is what has been seen of the Node object.
type objectState int

const (
	// nodeUnowned has not been seen with this rollout's ownership annotation, or is about to lose it.
	nodeUnowned objectState = iota
	nodeOwned
	nodeDeleted
	// nodeRecreated has registered again under the same name, and has yet to get the annotation.
	nodeRecreated
)

// workState says whether the host may have been changed. In every state but workNone, only verification uncordons the node.
type workState int

const (
	// workNone means that no work has begun, or that it has been verified.
	workNone workState = iota
	// workRequested means that the first command is on its way. If that is refused, the state is workNone again.
	workRequested
	// workUnverified means that the host may have been changed, by an earlier rollout or an earlier try.
	workUnverified
	// workRan means that a command of this try has run.
	workRan
)

func (w workState) begun() bool { return w != workNone }

// withdraw notes that the requested command did not start.
func (w *workState) withdraw() {
	if *w == workRequested {
		*w = workNone
	}
}

// assumeStarted notes that the requested command may have started.
func (w *workState) assumeStarted() {
	if *w == workRequested {
		*w = workUnverified
	}
}

// drainAttempt is the latest request to the drain service.
type drainAttempt struct {
	State    drainState
	ID       string
	Deadline time.Time
	// Result is set in drainFinished and drainUndone.
	Result *events.DrainFinished
}

type drainState int

const (
	drainNone drainState = iota
	drainRunning
	drainCancelling
	drainFinished
	// drainUndone means that the node has been seen uncordoned since the drain finished, so pods may have come back.
	drainUndone
)

func (d *drainAttempt) active() bool { return d.State == drainRunning || d.State == drainCancelling }

func (d *drainAttempt) finish(result *events.DrainFinished) {
	switch {
	case d.ID != result.Drain:
	case d.State == drainRunning:
		d.State, d.Result = drainFinished, result
	case d.State == drainCancelling: // however it ended, pods may have come since
		*d = drainAttempt{}
	}
}

func (d *drainAttempt) undo() {
	if d.State == drainFinished {
		d.State = drainUndone
	}
}

// startOperation puts an admitted node in progress. It takes over the work that an earlier rollout's annotation records as unverified.
func (c *Core) startOperation(n *cluster.Node, reason string) {
	owner, driver := n.Managed.Owner, c.State.DriverOf(n.Name)
	op := &operation{Node: n.Name, UID: n.UID, Started: c.Now, Tasks: c.tasks(c.Current.Part)}
	op.admission = admission{Drains: c.drainsNow(n.Name), DriverResumes: driver != nil && driver.Resumes, Labels: n.Labels}
	op.Canary = c.inCanary() && op.Drains && !c.isControlPlane(n.Name)
	op.verification = verification{
		OldKubelet: version.Read(n.Kubelet), Components: skew.Running(c.State, n.Name),
		Inherited: owner.Goal, OldBoot: owner.Rebooted, NeedsAgent: owner.Command != "" && !owner.ByUser,
	}
	if owner.Work {
		op.Work, op.Cordon = workUnverified, n.Managed.Cordoned
	}
	op.BeforeDrain, op.AfterReturn = c.hooks(op.Drains)
	c.noteWorkloads(op)
	c.noteNetwork(op)
	c.Operations, c.Progress.Disrupted = append(c.Operations, op), true
	c.setPhase(op, admitted)
	c.publish(op, transition{reason: reason, deadline: op.Deadline})
}

// startOver sends a node back to admitted, for a new verdict, cordon and drain. Tasks that are done stay done.
func (c *Core) startOver(op *operation, reason string) transition {
	if c.cancelDrain(op, reason); !op.Drain.active() {
		op.Drain = drainAttempt{}
	}
	op.VerdictRequest, op.Verdict, op.Command, op.Interruption = "", nil, nil, ""
	return goTo(admitted, reason)
}

// drainAgain is startOver for a node whose drain someone has undone.
func (c *Core) drainAgain(op *operation, reason string) transition {
	return c.startOver(op, reason).as(events.ActivityRedraining)
}

func (c *Core) operationOf(node string) *operation {
	return find(c.Operations, func(op *operation) bool { return op.Node == node })
}

// awaitsUser reports whether the node has failed, or has been given to the user for manual work.
func (op *operation) awaitsUser() bool {
	return op.LastChange.Operator && (op.Phase == failed || (op.Command != nil && taskKinds[op.Command.Kind].byHand))
}

func find[T any](all []*T, matches func(*T) bool) *T {
	if at := slices.IndexFunc(all, matches); at >= 0 {
		return all[at]
	}
	return nil
}

// filter returns a new slice with the elements that match.
func filter[T any](all []T, matches func(T) bool) (found []T) {
	for _, one := range all {
		if matches(one) {
			found = append(found, one)
		}
	}
	return found
}

package events

import "time"

// DrainOptions are the pod flags of `kubectl drain`, with their meanings, and Refit's additions.
type DrainOptions struct {
	Force              bool `json:"force,omitempty"`
	IgnoreDaemonSets   bool `json:"ignoreDaemonSets,omitempty"`
	DeleteEmptyDirData bool `json:"deleteEmptyDirData,omitempty"`
	DisableEviction    bool `json:"disableEviction,omitempty"`
	// GracePeriod, in seconds, replaces each pod's own if set.
	GracePeriod *int64 `json:"gracePeriod,omitempty"`
	PodSelector string `json:"podSelector,omitempty"`
	// SkipWaitForDelete ignores a terminating pod that is overdue by more than this.
	SkipWaitForDelete Duration `json:"skipWaitForDelete,omitempty"`
	// Timeout bounds each node's drain. Zero means no deadline.
	Timeout Duration `json:"timeout,omitempty"`

	Surge bool  `json:"surge,omitempty"`
	Rules Rules `json:"rules,omitzero"`
}

// Rules are a user's additions to what Refit knows about pods and PodDisruptionBudgets.
type Rules struct {
	// Pods are tried in order, before the built-in rules. The first that matches applies.
	Pods []PodRule `json:"pods,omitempty"`
	// ManagedBudgets are PodDisruptionBudgets that a Kubernetes operator relaxes once it sees the cordon.
	ManagedBudgets []Match `json:"managedBudgets,omitempty"`
}

// Match picks objects. Every field that is set must match.
type Match struct {
	// Namespace and Name may hold "*". In a pod's Name, "{node}" stands for the name of its node.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Selector  string `json:"selector,omitempty"`
	// Owner is the kind of the object's controller.
	Owner string `json:"owner,omitempty"`
}

// PodAction is what a drain does with a pod.
type PodAction string

// The pod actions.
const (
	PodEvict PodAction = "evict"
	// PodGuard evicts a pod that has no controller without --force, because a Kubernetes operator recreates it.
	PodGuard PodAction = "guard"
	PodSkip  PodAction = "skip"
	// PodWait waits for the pod to finish or leave by itself.
	PodWait PodAction = "wait"
)

// PodRule says how the pods that match are drained.
type PodRule struct {
	Match
	// Action defaults to evict.
	Action PodAction `json:"action,omitempty"`
	// Order puts pods in groups: a group is evicted when all lower ones have gone. Ordinary pods have 0, and
	// system-critical ones 100. If it is 0, the pod stays in its usual group.
	Order int `json:"order,omitempty"`
}

// DrainRequested asks the drain service to empty the event's node, which is cordoned.
type DrainRequested struct {
	// Drain identifies this attempt.
	Drain    string    `json:"drain"`
	NodeUID  string    `json:"nodeUID"`
	Deadline time.Time `json:"deadline,omitzero"`
}

// DrainCancelled asks the drain service to stop, and to undo its surges.
type DrainCancelled struct {
	Drain  string `json:"drain"`
	Reason string `json:"reason"`
}

// DrainBlocked lists everything that blocks a drain. It is sent when the list changes, and empty when it clears.
type DrainBlocked struct {
	Drain    string    `json:"drain"`
	Findings []Finding `json:"findings"`
	// Changed names the objects whose findings are new or different, and Cleared those that were blockers and are no longer listed.
	Changed []string `json:"changed,omitempty"`
	Cleared []string `json:"cleared,omitempty"`
}

// PodRemoved says that the API server accepted a pod's eviction or deletion.
type PodRemoved struct {
	Pod string `json:"pod"`
	UID string `json:"uid"`
	// Deleted is set if the pod did not go through the Eviction API, because the user asked for that.
	Deleted bool   `json:"deleted,omitempty"`
	Reason  string `json:"reason"`
	// Remaining counts the pods that have yet to be asked to leave.
	Remaining int `json:"remaining"`
}

// SurgeChanged records a change to a Deployment's replica count, or why it was left alone.
type SurgeChanged struct {
	Deployment string `json:"deployment"`
	// State is "added", "restored", "left", or "stuck" while the API server refuses to restore the count.
	State  string `json:"state"`
	Reason string `json:"reason"`
}

// DrainFinished ends a drain, after its surges are undone. Only [Succeeded] means that the node is empty.
type DrainFinished struct {
	Drain    string    `json:"drain"`
	Outcome  Outcome   `json:"outcome"`
	Reason   string    `json:"reason"`
	Findings []Finding `json:"findings,omitempty"`
}

func (*DrainRequested) name() string { return "drain.requested" }
func (*DrainCancelled) name() string { return "drain.cancelled" }
func (*DrainBlocked) name() string   { return "drain.blocked" }
func (*PodRemoved) name() string     { return "pod.removed" }
func (*SurgeChanged) name() string   { return "surge.changed" }
func (*DrainFinished) name() string  { return "drain.finished" }

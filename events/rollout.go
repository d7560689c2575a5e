package events

import "time"

// RolloutKind says what a rollout is for.
type RolloutKind string

// The kinds of rollout.
const (
	KindUpgrade  RolloutKind = "upgrade"
	KindMaintain RolloutKind = "maintain"
	KindDrain    RolloutKind = "drain"
	// KindRelease verifies and uncordons nodes on which an earlier rollout began work.
	KindRelease RolloutKind = "release"
)

// TimeoutPolicy says what a rollout does when a drain passes its deadline.
type TimeoutPolicy string

// The timeout policies.
const (
	TimeoutPause TimeoutPolicy = "pause"
	// TimeoutSkip uncordons the node, and tries it once more after the others.
	TimeoutSkip  TimeoutPolicy = "skip"
	TimeoutAbort TimeoutPolicy = "abort"
)

// Spec describes a rollout. The CLI's flags and the rollout file both fill it in.
type Spec struct {
	Kind RolloutKind `json:"kind"`
	// Cluster is the UID of the kube-system namespace. If set, another cluster's Refit refuses the request.
	Cluster string `json:"cluster,omitempty"`

	// Nodes, Selector and Exclude pick the nodes. With neither of the first two, all are picked.
	Nodes    []string `json:"nodes,omitempty"`
	Selector string   `json:"selector,omitempty"`
	Exclude  []string `json:"exclude,omitempty"`
	// MaxUnavailable is a number or a percentage of the cluster's nodes. Empty means 1.
	MaxUnavailable string `json:"maxUnavailable,omitempty"`

	// Target is the version that an upgrade reaches, and Via gives exact versions for the minors on the way.
	Target string   `json:"target,omitempty"`
	Via    []string `json:"via,omitempty"`
	// Policy, if set, replaces the skew service's for this rollout.
	Policy *Policy `json:"policy,omitempty"`
	// Continuous removes the pause between minors.
	Continuous bool `json:"continuous,omitempty"`
	// Planned is the work that the user was shown. An upgrade pauses before any other work.
	// If it is empty, the steps that the orchestrator forecasts at the start take its place.
	Planned []Planned `json:"planned,omitempty"`

	// Work is what maintenance does to each drained node, in order.
	Work        []Task `json:"work,omitempty"`
	BeforeDrain []Task `json:"beforeDrain,omitempty"`
	AfterReturn []Task `json:"afterReturn,omitempty"`
	// IfRebootPending leaves out a node whose agent, when the node's turn comes, reports no pending reboot.
	IfRebootPending bool `json:"ifRebootPending,omitempty"`

	Pacing Pacing `json:"pacing,omitzero"`
	// Accept names the objects whose blockers do not keep the rollout from starting. It still waits when it reaches one.
	Accept []string `json:"accept,omitempty"`

	Drain     DrainOptions  `json:"drain"`
	OnTimeout TimeoutPolicy `json:"onTimeout,omitempty"`
	// WorkTimeout bounds one command on a host, and VerifyTimeout the wait for the
	// cluster to show its effect. Zero means the default.
	WorkTimeout   Duration `json:"workTimeout,omitempty"`
	VerifyTimeout Duration `json:"verifyTimeout,omitempty"`
	// NoLock means that the cluster's Lease is not held. Objects with another rollout's ownership annotation are then left alone.
	NoLock bool `json:"noLock,omitempty"`
}

// Planned is a group of nodes for which a plan shows the same work.
type Planned struct {
	// Steps each give a part and a minor, like "kubelet 1.34".
	Steps []string `json:"steps"`
	Nodes []string `json:"nodes"`
}

// Task is a piece of maintenance, or a hook.
type Task struct {
	Kind   CommandKind `json:"kind"`
	Action string      `json:"action,omitempty"`
}

// Part is what a step upgrades.
type Part string

// The parts. Maintenance and drains have none.
const (
	PartControlPlane Part = "control-plane"
	PartKubelet      Part = "kubelet"
)

// Step moves one part of some nodes to one version.
type Step struct {
	Part    Part     `json:"part,omitempty"`
	Version string   `json:"version,omitempty"`
	Nodes   []string `json:"nodes"`
	// MoreNodes counts those left out of Nodes to keep an event small.
	MoreNodes int `json:"moreNodes,omitempty"`
}

// RolloutRequested asks the orchestrator for a rollout, whose id the sender chooses.
type RolloutRequested struct {
	Spec Spec   `json:"spec"`
	User string `json:"user,omitempty"`
	// Expires is when the request lapses, so that it cannot start after its sender has stopped waiting.
	Expires time.Time `json:"expires"`
}

// RolloutStarted accepts a request. Its Spec has every hop pinned.
type RolloutStarted struct {
	Spec Spec     `json:"spec"`
	Hops []string `json:"hops,omitempty"`
	// Steps is the forecast. Each step is planned again when its turn comes.
	Steps []Step `json:"steps"`
	// MaxUnavailable is the limit as a number of nodes.
	MaxUnavailable int       `json:"maxUnavailable"`
	Findings       []Finding `json:"findings,omitempty"`
}

// StepStarted opens a step.
type StepStarted struct{ Step }

// RolloutWaiting says why the rollout starts no further node. An empty Reason ends the wait.
type RolloutWaiting struct {
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Deadline is absent if the wait is for nodes in progress, which have their own, or for the user.
	Deadline time.Time `json:"deadline,omitzero"`
	// Idle says that nothing will move until a user acts.
	Idle bool `json:"idle,omitempty"`
}

// RolloutPaused says that no further node will start until the rollout is resumed. It is sent again if the reason changes.
type RolloutPaused struct {
	Reason string `json:"reason"`
	// Outcome and Node are set if a node's failure or timeout caused the pause. Outcome is empty once that node is done.
	Outcome Outcome `json:"outcome,omitempty"`
	Node    string  `json:"node,omitempty"`
	// HostOutput is as in [NodeChanged].
	HostOutput string `json:"hostOutput,omitempty"`
}

// RolloutResumed ends a pause.
type RolloutResumed struct {
	Reason string `json:"reason"`
}

// Outcome is how a rollout or a drain ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded"
	// Partial means that nothing failed, but some nodes were skipped, deleted or left out.
	Partial  Outcome = "partial"
	Failed   Outcome = "failed"
	TimedOut Outcome = "timed-out"
	Aborted  Outcome = "aborted"
	// Refused means that the cluster's state forbids the request, and Invalid that it is wrong in itself.
	// Either way nothing was changed.
	Refused Outcome = "refused"
	Invalid Outcome = "invalid"
)

// RolloutFinished is a rollout's last event.
type RolloutFinished struct {
	Outcome  Outcome   `json:"outcome"`
	Reason   string    `json:"reason"`
	Findings []Finding `json:"findings,omitempty"`
	// OnlyUnselected says, of a partial outcome, that the only nodes left behind are those that the request itself left out.
	OnlyUnselected bool `json:"onlyUnselected,omitempty"`
	// HostOutput is as in [NodeChanged].
	HostOutput string `json:"hostOutput,omitempty"`
}

// Phase is where a node is in a step.
type Phase string

// The phases.
const (
	PhasePending    Phase = "pending"
	PhaseStaged     Phase = "staged"
	PhaseAdmitted   Phase = "admitted"
	PhaseCordoned   Phase = "cordoned"
	PhaseDrained    Phase = "drained"
	PhaseWorking    Phase = "working"
	PhaseVerifying  Phase = "verifying"
	PhaseReturning  Phase = "returning"
	PhaseRecovering Phase = "recovering"
	PhaseReturned   Phase = "returned"
	PhaseFailed     Phase = "failed"
	// PhaseLeaving undoes Refit's changes to a node that is skipped, requeued or aborted.
	PhaseLeaving Phase = "leaving"
	PhaseSkipped Phase = "skipped"
	// PhaseHandedOver leaves the node cordoned, for the user to uncordon.
	PhaseHandedOver Phase = "handed-over"
)

// NodeChanged records a node's phase, and what it waits for there.
type NodeChanged struct {
	Phase   Phase  `json:"phase"`
	Part    Part   `json:"part,omitempty"`
	Version string `json:"version,omitempty"`
	Reason  string `json:"reason"`
	// Activity classifies Reason for programs, where the phase alone does not.
	Activity Activity `json:"activity,omitempty"`
	// Deadline is when the wait ends in failure. Operator is set instead when only a user can end it.
	Deadline time.Time `json:"deadline,omitzero"`
	Operator bool      `json:"operator,omitempty"`
	// Fix gives the commands that let the rollout go on after the node has failed.
	Fix string `json:"fix,omitempty"`
	// Outcome is set when the node leaves its step. It is also Succeeded for a node that is skipped because it needs no work.
	Outcome Outcome `json:"outcome,omitempty"`
	// HostOutput is the end of Reason, from where it quotes a host. That can hold secrets, so leave it out of notifications.
	HostOutput string `json:"hostOutput,omitempty"`
}

// Activity is what is happening to a node within its phase.
type Activity string

// The activities.
const (
	ActivityWaiting Activity = "waiting"
	// ActivityAwaitingVersion means that the upgrade command has ended, and a component does not run the new version yet.
	ActivityAwaitingVersion Activity = "awaiting-version"
	ActivityDraining        Activity = "draining"
	ActivityDrained         Activity = "drained"
	// ActivityRedraining means that someone has undone the drain, so that it is repeated.
	ActivityRedraining Activity = "redraining"
	ActivityRunning    Activity = "running"
	ActivitySoaking    Activity = "soaking"
	ActivityDeleted    Activity = "deleted"
)

// Verb is what an instruction asks for.
type Verb string

// The verbs. The last four are about the event's node.
const (
	VerbPause   Verb = "pause"
	VerbResume  Verb = "resume"
	VerbAbort   Verb = "abort"
	VerbRetry   Verb = "retry"
	VerbSkip    Verb = "skip"
	VerbRelease Verb = "release"
	VerbForce   Verb = "force"
)

// Instruction controls the event's rollout.
type Instruction struct {
	Verb Verb   `json:"verb"`
	User string `json:"user,omitempty"`
	// Pod, PodUID and Cost go with force: the pod to delete, and the cost that the user was shown.
	Pod    string   `json:"pod,omitempty"`
	PodUID string   `json:"podUID,omitempty"`
	Cost   []string `json:"cost,omitempty"`
	// NoGrace has force remove a terminating pod without waiting for its kubelet.
	NoGrace bool `json:"noGrace,omitempty"`
	// Expires is when the instruction lapses, so that it cannot take effect after its sender has stopped waiting.
	Expires time.Time `json:"expires"`
}

// InstructionAnswered answers the [Instruction] that is its cause.
type InstructionAnswered struct {
	Accepted bool   `json:"accepted"`
	Reason   string `json:"reason"`
}

// The severities of a finding.
const (
	Blocker = "blocker"
	Warning = "warning"
)

// Finding is something that stops a rollout, or that the user should know.
type Finding struct {
	Severity string `json:"severity"`
	Reason   string `json:"reason"`
	Node     string `json:"node,omitempty"`
	Object   string `json:"object,omitempty"`
	Message  string `json:"message"`
	// Chain leads from the pod that waits to the root cause.
	Chain []string `json:"chain,omitempty"`
	Fix   string   `json:"fix"`
}

func (*RolloutRequested) name() string    { return "rollout.requested" }
func (*RolloutStarted) name() string      { return "rollout.started" }
func (*StepStarted) name() string         { return "step.started" }
func (*RolloutWaiting) name() string      { return "rollout.waiting" }
func (*RolloutPaused) name() string       { return "rollout.paused" }
func (*RolloutResumed) name() string      { return "rollout.resumed" }
func (*RolloutFinished) name() string     { return "rollout.finished" }
func (*NodeChanged) name() string         { return "node.changed" }
func (*Instruction) name() string         { return "instruction.given" }
func (*InstructionAnswered) name() string { return "instruction.answered" }

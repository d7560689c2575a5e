package events

import "time"

// CommandKind says what a command asks for.
type CommandKind string

// The kinds of command. [CommandKind.ForAgent] says which of them an agent runs.
const (
	CommandProbe               CommandKind = "probe"
	CommandConfirmEmpty        CommandKind = "confirm-empty"
	CommandStage               CommandKind = "stage"
	CommandUpgradeControlPlane CommandKind = "upgrade-control-plane"
	CommandUpgradeKubelet      CommandKind = "upgrade-kubelet"
	CommandRollBackKubelet     CommandKind = "roll-back-kubelet"
	CommandReboot              CommandKind = "reboot"
	CommandAction              CommandKind = "action"
	// CommandLocal is run by the CLI that asked for the rollout, from its own arguments.
	CommandLocal CommandKind = "local"
	// CommandManual is done by the user, and ends with `refit release`.
	CommandManual CommandKind = "manual"
)

// ForAgent reports whether the node's agent runs commands of this kind.
func (k CommandKind) ForAgent() bool { return k != CommandLocal && k != CommandManual }

// Command asks for work on the event's node. It picks an action and a version; it never carries a shell line.
type Command struct {
	// ID stays the same however often the command is sent. It has one effect per ID.
	ID      string      `json:"id"`
	Kind    CommandKind `json:"kind"`
	Version string      `json:"version,omitempty"`
	Action  string      `json:"action,omitempty"`
	// First is set for the first control-plane node of a hop.
	First bool `json:"first,omitempty"`
	// Drained means that the work may run only while the node is cordoned and drained.
	Drained bool `json:"drained,omitempty"`

	// Log, Epoch and NodeUID let the agent refuse a stale command. They identify the log that it
	// belongs to, the term of the leader that sent it, and the Node that it was meant for.
	Log     string `json:"log"`
	Epoch   uint64 `json:"epoch"`
	NodeUID string `json:"nodeUID"`
	// Expires is the last moment at which the work may start.
	Expires time.Time `json:"expires"`
	// WaitUntil is the end of the work timeout. Work that still waits for a lock on the host then gives up.
	WaitUntil time.Time `json:"waitUntil,omitzero"`
	Reason    string    `json:"reason"`
}

// LocalProgressEvery is how often the CLI repeats [CommandProgress] while the program of a [CommandLocal] runs.
const LocalProgressEvery = 10 * time.Second

// CommandProgress says that a command is in the agent's journal, and what it last printed.
type CommandProgress struct {
	Command string `json:"command"`
	Output  string `json:"output,omitempty"`
	// Waiting is what the work is waiting for, such as the holder of the package manager's lock. It is empty once the work goes on.
	Waiting string `json:"waiting,omitempty"`
}

// CommandStatus is how a command ended.
type CommandStatus string

// The ways in which a command ends.
const (
	CommandSucceeded CommandStatus = "succeeded"
	CommandFailed    CommandStatus = "failed"
	// CommandRefused means that the work did not begin.
	CommandRefused CommandStatus = "refused"
	// CommandUnknown means that the work was interrupted. Its effect is verified before anything is run again.
	CommandUnknown CommandStatus = "unknown"
)

// CommandResult ends a command. It says that a program returned, not that the cluster shows the effect.
type CommandResult struct {
	Command string        `json:"command"`
	Kind    CommandKind   `json:"kind"`
	Epoch   uint64        `json:"epoch"`
	Status  CommandStatus `json:"status"`
	Reason  string        `json:"reason,omitempty"`
	// Output is the tail of what the program printed.
	Output string `json:"output,omitempty"`
	// Finished is by the clock of the machine that did the work.
	Finished time.Time `json:"finished"`
	// Pods answers confirm-empty: the UIDs of the pods on the node, read afresh.
	Pods []string `json:"pods,omitempty"`
}

func (*Command) name() string         { return "command.sent" }
func (*CommandProgress) name() string { return "command.progress" }
func (*CommandResult) name() string   { return "command.result" }

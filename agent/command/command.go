// Package command is the agent's pure core. It decides what to do about a command, given what the agent's journal shows of it.
// It guarantees that a command takes effect at most once, and never after its sender has stopped wanting it.
// The files in testdata show each rule.
package command

import (
	"errors"
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Entry is what an agent's journal shows of one command.
type Entry struct {
	Command events.Command
	// Started is set if the command's program may have run, and Running while the program or its supervisor is alive.
	Started, Running bool
	Result           *events.CommandResult
	// Boot is the host's boot id when the program was given to its supervisor.
	Boot string
}

// Outcome returns the recorded result, if any. A refusal counts only for the epoch that was refused, so that a new leader can retry.
func (e Entry) Outcome() *events.CommandResult {
	if e.Result != nil && e.Result.Status == events.CommandRefused && e.Result.Epoch < e.Command.Epoch {
		return nil
	}
	return e.Result
}

// Replaces reports whether a redelivered command replaces the one in the journal.
// It does only if the known one never started, and the new one is from a later leader.
func Replaces(known Entry, again events.Command) bool {
	return !known.Started && again.Epoch > known.Command.Epoch
}

// Step is what the agent does next about an entry.
type Step int

const (
	Start Step = iota
	Wait
	Report
)

// Next returns the entry's next step, given the host's current boot id. With Report, it also returns the result.
func (e Entry) Next(boot string, now time.Time) (Step, *events.CommandResult) {
	result := e.Outcome()
	booted := e.Boot != "" && boot != "" && boot != e.Boot
	// A reboot may kill its supervisor before that records a result. The new boot id is then the proof of success.
	rebooted := booted && e.Command.Kind == events.CommandReboot
	switch {
	case result == nil && e.Running:
		return Wait, nil
	case result == nil && !e.Started:
		return Start, nil
	case rebooted && e.Started && (result == nil || result.Status == events.CommandUnknown):
		return Report, Result(e.Command, events.CommandSucceeded, "the host has booted since", now)
	case result == nil && booted:
		return Report, Result(e.Command, events.CommandUnknown, "the work was interrupted when the host lost power or rebooted", now)
	case result == nil:
		return Report, Result(e.Command, events.CommandUnknown, "the work was interrupted, and how far it got is not known", now)
	}
	return Report, result
}

func Result(cmd events.Command, status events.CommandStatus, reason string, now time.Time) *events.CommandResult {
	return &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Reason: reason, Finished: now.UTC()}
}

// Leader is the latest leader whose command the agent has started.
type Leader struct {
	Log   string `json:"log"`
	Epoch uint64 `json:"epoch"`
}

// Permit is the last check before host work, against a Node that has just been read. It returns the leader to remember.
func Permit(cmd events.Command, log string, n *cluster.Node, latest Leader, now time.Time) (Leader, error) {
	switch {
	case cmd.Log != log:
		return latest, errors.New("it belongs to another log")
	case latest.Log == cmd.Log && cmd.Epoch < latest.Epoch:
		return latest, fmt.Errorf("it is from the leader of epoch %d, who was deposed by that of epoch %d", cmd.Epoch, latest.Epoch)
	}
	if err := cluster.Fence(cmd, n, now); err != nil {
		return latest, err
	}
	return Leader{cmd.Log, cmd.Epoch}, nil
}

// Package command is the agent's pure core: what to do about a command, given what the journal shows of it.
// Its one promise is that a command has at most one effect, and none that its sender no longer wants.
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
	// Started says that its program may have run, and Running that it, or its supervisor, is alive.
	Started, Running bool
	Result           *events.CommandResult
	// Boot is the host's boot id when the program was handed over.
	Boot string
}

// Outcome returns the recorded result, if any. The refusal of an earlier leader's copy is not this one's.
func (e Entry) Outcome() *events.CommandResult {
	if e.Result != nil && e.Result.Status == events.CommandRefused && e.Result.Epoch < e.Command.Epoch {
		return nil
	}
	return e.Result
}

// Replaces reports whether another copy of a command takes the place of the one in the journal: if that never began, and the copy is a later leader's.
func Replaces(known Entry, again events.Command) bool {
	return !known.Started && again.Epoch > known.Command.Epoch
}

// Step is what an entry needs.
type Step int

// The steps.
const (
	Start Step = iota
	Wait
	Report
)

// Next returns the step for an entry on a host with some boot id, and the result if that is to be reported.
func (e Entry) Next(boot string, now time.Time) (Step, *events.CommandResult) {
	result := e.Outcome()
	booted := e.Boot != "" && boot != "" && boot != e.Boot
	// A reboot may end its own supervisor.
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

// Result returns a command's result.
func Result(cmd events.Command, status events.CommandStatus, reason string, now time.Time) *events.CommandResult {
	return &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Reason: reason, Finished: now.UTC()}
}

// Leader is the latest leader that an agent has obeyed.
type Leader struct {
	Log   string `json:"log"`
	Epoch uint64 `json:"epoch"`
}

// Permit is the last look before host work, at a node that has just been read. It returns the leader to remember.
func Permit(cmd events.Command, log string, n *cluster.Node, obeyed Leader, now time.Time) (Leader, error) {
	switch {
	case cmd.Log != log:
		return obeyed, errors.New("it belongs to another log")
	case obeyed.Log == cmd.Log && cmd.Epoch < obeyed.Epoch:
		return obeyed, fmt.Errorf("it is from the leader of epoch %d, who was deposed by that of epoch %d", cmd.Epoch, obeyed.Epoch)
	}
	if err := cluster.Fence(cmd, n, now); err != nil {
		return obeyed, err
	}
	return Leader{cmd.Log, cmd.Epoch}, nil
}

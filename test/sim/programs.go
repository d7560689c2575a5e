package sim

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// runProgram is the CLI's part in refit maintain NODE -- PROGRAM. Some programs replace the machine, and with it the Node.
func (s *sim) runProgram(e events.Event, cmd events.Command) {
	h, log := s.hosts[e.Node], s.log
	var answer func(events.Payload)
	answer = func(data events.Payload) {
		reply := events.Event{ID: s.newID(), Source: "cli", Time: s.now, Node: e.Node, Rollout: e.Rollout, Cause: e.ID, Data: data}
		if s.log == log && s.publish(reply) != nil {
			s.after(time.Second, func() { answer(data) })
		}
	}
	end := func(status events.CommandStatus) {
		s.fact(invariant.Ended{Node: e.Node, Command: cmd.ID, Status: status, Finished: s.now})
		answer(&events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Finished: s.now})
	}
	if !s.exists(h) || cluster.Fence(cmd, s.truth.Nodes[e.Node], s.now) != nil {
		end(events.CommandRefused)
		return
	}
	answer(&events.CommandProgress{Command: cmd.ID})
	s.fact(invariant.Began{Node: e.Node, Command: events.Command{ID: cmd.ID, Kind: cmd.Kind}})
	lasts, status := 5*time.Second+s.upTo(40*time.Second), events.CommandSucceeded
	if s.injectOneIn("a program fails", 5) {
		status = events.CommandFailed
	}
	if h.apiServer == "" && len(s.truth.Nodes) > 2 && s.injectOneIn("a program replaces its node", 3) {
		if s.deleteNode(h.name); !s.oneIn(3) {
			s.after(s.upTo(lasts+20*time.Second), func() { s.join(h.name, releases[1]) })
		}
	}
	for at := events.LocalProgressEvery; at < lasts; at += events.LocalProgressEvery {
		s.after(at, func() { answer(&events.CommandProgress{Command: cmd.ID}) })
	}
	s.after(lasts, func() {
		s.noteWork(e, status)
		end(status)
	})
}

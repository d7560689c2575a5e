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
		reply := events.Event{ID: s.NewID(), Source: "cli", Time: s.Now, Node: e.Node, Rollout: e.Rollout, Cause: e.ID, Data: data}
		if s.log == log && s.publish(reply) != nil {
			s.After(time.Second, func() { answer(data) })
		}
	}
	end := func(status events.CommandStatus) {
		s.fact(invariant.Ended{Node: e.Node, Command: cmd.ID, Status: status, Finished: s.Now})
		answer(&events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Finished: s.Now})
	}
	if !s.exists(h) || cluster.Fence(cmd, s.truth.Nodes[e.Node], s.Now) != nil {
		end(events.CommandRefused)
		return
	}
	answer(&events.CommandProgress{Command: cmd.ID})
	s.fact(invariant.Began{Node: e.Node, Command: events.Command{ID: cmd.ID, Kind: cmd.Kind}})
	lasts, status := 5*time.Second+s.upTo(40*time.Second), events.CommandSucceeded
	if s.injectOneIn(5, harmful, "a program fails") {
		status = events.CommandFailed
	}
	if h.apiServer == "" && len(s.truth.Nodes) > 2 && s.injectOneIn(3, harmful, "a program replaces its node") {
		if s.deleteNode(h.name); !s.oneIn(3) {
			s.After(s.upTo(lasts+20*time.Second), func() { s.join(h.name, releases[1]) })
		}
	}
	for at := events.LocalProgressEvery; at < lasts; at += events.LocalProgressEvery {
		s.After(at, func() { answer(&events.CommandProgress{Command: cmd.ID}) })
	}
	s.After(lasts, func() {
		s.noteWork(e, status)
		end(status)
	})
}

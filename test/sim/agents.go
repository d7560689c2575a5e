package sim

import (
	"reflect"
	"slices"
	"time"

	"github.com/refit-k8s/refit/agent/command"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// agent is the shell around the agent's real core. Its entries outlast its process and a reboot.
type agent struct {
	entries []*entry
	leader  command.Leader
	// alive says that its process runs and is connected, and deaths counts the times that it has not.
	alive  bool
	deaths int
	// standIn says that the skew service reports in its place.
	standIn bool
	// reporting says that a report is scheduled.
	reporting  bool
	lastStatus events.KubeletStatus
	lastPods   []*cluster.Pod
	// works counts the programs that it has started.
	works int
	// stalled is when it next reads a command. overtaken is a command that will reach it only after a change of leader.
	stalled   time.Time
	overtaken *events.Event
}

type entry struct {
	command.Entry
	event    events.Event
	reported bool
}

func (s *sim) killAgent(h *host, d time.Duration) {
	h.alive = false
	h.deaths++
	death := h.deaths
	s.After(25*time.Second, func() {
		if !h.alive {
			h.standIn = true
			s.report(h.name)
		}
	})
	s.After(d, func() {
		if h.deaths == death {
			s.restartAgent(h)
		}
	})
}

// restartAgent has an agent publish its status again, and read the last command of each kind that it may have missed.
func (s *sim) restartAgent(h *host) {
	if !s.exists(h) {
		return
	}
	if !h.up || !s.natsUp() || !s.apiUp() {
		s.killAgent(h, 3*time.Second)
		return
	}
	h.alive, h.standIn, h.lastStatus, h.lastPods = true, false, events.KubeletStatus{}, nil
	seen := map[events.CommandKind]bool{}
	for _, e := range slices.Backward(s.stored[events.StreamLog]) {
		if cmd, is := e.Data.(*events.Command); is && e.Node == h.name && cmd.Kind.ForAgent() && !seen[cmd.Kind] {
			if seen[cmd.Kind] = true; h.entry(cmd.ID) == nil && !s.Now.Add(h.offset).After(cmd.Expires) {
				s.take(h, e)
			}
		}
	}
	s.report(h.name)
	s.serve(h)
}

func (h *host) entry(id string) *entry {
	if at := slices.IndexFunc(h.entries, func(e *entry) bool { return e.Command.ID == id }); at >= 0 {
		return h.entries[at]
	}
	return nil
}

// report publishes a node's status after a moment, in which more changes may come.
func (s *sim) report(node string) {
	h := s.hosts[node]
	if h.reporting {
		return
	}
	h.reporting = true
	s.After(s.upTo(100*time.Millisecond), func() {
		if h.reporting = false; !s.exists(h) || (!h.alive && !h.standIn) {
			return
		}
		if !s.natsUp() {
			s.After(time.Second, func() { s.report(node) })
			return
		}
		status, pods := s.statusOf(h), s.truth.PodsOn(node)
		if h.lastPods == nil || !slices.Equal(pods, h.lastPods) {
			page := &events.PodStatus{NodeUID: h.uid, Reporter: status.Reporter, Pages: 1}
			for _, p := range pods {
				page.Pods = append(page.Pods, *p)
			}
			h.lastPods = append([]*cluster.Pod{}, pods...)
			_ = s.publishAsAgent(h, events.Event{}, page)
		}
		if !reflect.DeepEqual(status, h.lastStatus) {
			h.lastStatus = status
			_ = s.publishAsAgent(h, events.Event{}, &status)
		}
	})
}

// usesKubeadm reports whether the hosts' driver is kubeadm, with which no worker may lag by more than one minor.
func (s *sim) usesKubeadm() bool { return s.rollsBack && !s.combined && s.Workers == 0 }

func (s *sim) statusOf(h *host) events.KubeletStatus {
	n := s.truth.Nodes[h.name]
	status := n.Status(h.components(s.Now))
	if n.Managed.Owned() {
		status.Heartbeat = h.heartbeat
	}
	if !h.alive {
		return status
	}
	status.Reporter, status.RebootPending = events.ReporterAgent, h.rebootPending
	status.Driver = &events.Driver{Name: "simulated", Versions: releases, Actions: []string{"hook", "patch"}, Combined: s.combined}
	status.Driver.Commands = []events.CommandKind{
		events.CommandStage, events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet, events.CommandReboot, events.CommandAction,
	}
	if status.Driver.Resumes = s.rollsBack || s.combined || s.PowerCuts > 0; s.rollsBack {
		status.Driver.Commands = append(status.Driver.Commands, events.CommandRollBackKubelet)
	}
	if s.usesKubeadm() {
		status.Driver.Name = skew.Kubeadm
	}
	if at := slices.IndexFunc(h.entries, func(e *entry) bool { return !e.reported && e.Command.Kind != events.CommandStage }); at >= 0 {
		status.Working = h.entries[at].Command.ID
	}
	return status
}

func (s *sim) publishAsAgent(h *host, to events.Event, data events.Payload) error {
	now := s.Now.Add(h.offset)
	return s.publish(events.Event{ID: s.NewID(), Source: "agent", Time: now, Node: h.name, Rollout: to.Rollout, Cause: to.ID, Data: data})
}

// deliverCommand gives a command to whatever agent has its node's name now.
func (s *sim) deliverCommand(e events.Event) {
	if h := s.hosts[e.Node]; h.alive {
		s.take(h, e)
		s.serve(h)
	}
}

func (s *sim) take(h *host, e events.Event) {
	cmd := *e.Data.(*events.Command)
	known := h.entry(cmd.ID)
	if known == nil {
		known = &entry{Entry: command.Entry{Command: cmd}, event: e}
		h.entries = append(h.entries, known)
	} else if command.Replaces(known.Entry, cmd) {
		known.Command, known.event = cmd, e
	}
	known.reported = false
	s.report(h.name)
	_ = s.publishAsAgent(h, e, &events.CommandProgress{Command: cmd.ID})
}

// serve takes the oldest unreported command as far as it can go now.
func (s *sim) serve(h *host) {
	at := slices.IndexFunc(h.entries, func(e *entry) bool { return !e.reported })
	if at < 0 || !h.alive {
		return
	}
	e, now := h.entries[at], s.Now.Add(h.offset)
	switch step, result := e.Next(h.boot, now); {
	case step == command.Wait:
	case step == command.Report:
		if e.Result = result; s.publishAsAgent(h, e.event, result) != nil {
			s.killAgent(h, time.Second)
			return
		}
		if s.faultsActive() && s.oneIn(20) {
			s.countFault("an agent dies just after its result", harmful)
			s.killAgent(h, s.upTo(time.Minute))
			return
		}
		e.reported = true
		s.report(h.name)
		s.serve(h)
	case !s.apiUp():
		s.After(time.Second, func() { s.serve(h) })
	default:
		var err error
		if h.leader, err = command.Permit(e.Command, s.log, s.truth.Nodes[h.name], h.leader, now); err != nil {
			e.Result = command.Result(e.Command, events.CommandRefused, err.Error(), now)
			s.serve(h)
		} else {
			s.startWork(h, e)
		}
	}
}

func (s *sim) startWork(h *host, e *entry) {
	e.Started, e.Running, e.Result, e.Boot = true, true, nil, h.boot
	began := invariant.Began{Node: h.name, Command: e.Command, Hook: e.Command.Action == "hook", Combined: s.combined}
	// The agent knows the time only by its own clock, and the leader only by the Node's ownership annotation.
	if began.Command.Expires = began.Command.Expires.Add(-h.offset); e.Command.Kind != events.CommandStage {
		began.Leader = s.truth.Nodes[h.name].Managed.Owner.Epoch
	}
	if e.Command.NodeUID != h.uid {
		s.problem("%s runs command %s, which is for an earlier node of its name", h.name, e.Command.ID)
	}
	again := func(old *entry) bool {
		return old != e && old.Started && old.Command.Action == "patch" && old.event.Rollout == e.event.Rollout
	}
	if e.Command.Action == "patch" && slices.ContainsFunc(h.entries, again) && !s.user.retried[e.event.Rollout] {
		s.problem("%s does its action a second time, which nobody asked for", h.name)
	}
	s.trace("%s begins %s %s", h.name, e.Command.Kind, e.Command.ID)
	s.fact(began)
	s.work(h, e.Command, func(status events.CommandStatus) {
		e.Running, e.Result = false, command.Result(e.Command, status, "", s.Now.Add(h.offset))
		s.noteWork(e.event, status)
		s.fact(invariant.Ended{Node: h.name, Command: e.Command.ID, Status: status, Finished: e.Result.Finished})
		s.serve(h)
	})
}

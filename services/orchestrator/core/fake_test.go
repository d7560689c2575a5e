package core

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// fake is the cluster, the agents and the other services around a script's core.
type fake struct {
	core   *Core
	status *status.Rollout
	now    time.Time
	ids    int
	hosts  map[string]*host
	// disabled holds the automatic answers that are off.
	disabled map[string]bool
	inputs   []decision.Input
	outputs  []decision.Output

	// These are the core's latest requests, by node.
	verdictRequests, drains map[string]string
	commands                map[string]events.Command
	query                   decision.Effect
}

// host is a Node, and what its agent reports. A transcript sets the exported fields.
type host struct {
	Ready, Cordoned         bool
	Kubelet, BootID         string
	Labels                  map[string]string
	MaxPods                 int64
	ScaleDown, DoNotDisrupt string
	TaintedBy               string
	Annotation              cluster.Ownership
	// ControlPlane is the version of its API server, if it has one.
	ControlPlane           string
	EtcdInPod, EtcdHealthy bool

	Agent, RebootPending                 bool
	Stages, RollsBack, Resumes, Combined bool
	Working                              string
	Network                              []events.NetworkPod

	uid       string
	heartbeat time.Time
}

func (h *host) node(name string) *cluster.Node {
	return &cluster.Node{
		Name: name, UID: h.uid, Ready: h.Ready, Kubelet: h.Kubelet, BootID: h.BootID, Labels: maps.Clone(h.Labels),
		ControlPlane: h.ControlPlane != "", Allocatable: cluster.Resources{"pods": h.MaxPods},
		Managed: cluster.Managed{
			Cordoned: h.Cordoned, ScaleDown: h.ScaleDown, DoNotDisrupt: h.DoNotDisrupt, TaintedBy: h.TaintedBy, Owner: h.Annotation,
		},
	}
}

func (s *script) reset() {
	s.fake = fake{
		core: New(nil), status: status.New("r"), now: time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC), hosts: map[string]*host{},
		disabled: map[string]bool{}, verdictRequests: map[string]string{}, drains: map[string]string{},
		commands: map[string]events.Command{},
	}
	s.step(decision.Input{Lead: &decision.Lead{Rollout: "r", Epoch: 1}, Synced: true})
}

func (s *script) newID() string {
	s.ids++
	return strconv.Itoa(s.ids) + "-00000"
}

func (s *script) newHost(name string) *host {
	return &host{
		uid: s.newID(), heartbeat: s.now, Ready: true, Kubelet: "1.33.4", BootID: "boot-1", Labels: map[string]string{"pool": "a"},
		MaxPods: 110, ControlPlane: only(strings.HasPrefix(name, "cp-"), "1.33.4"), EtcdInPod: true, EtcdHealthy: true,
		Agent: true, RebootPending: true,
	}
}

// report tells the core of a host as it now is. With no control-plane node, the API server is elsewhere and runs 1.34.3.
func (s *script) report(name string) {
	h, servers := s.hosts[name], &cluster.APIServers{}
	var components []events.Component
	if h.ControlPlane != "" {
		components = append(components, events.Component{Name: events.APIServer, Version: h.ControlPlane, Ready: true})
	}
	if h.ControlPlane != "" && h.EtcdInPod {
		components = append(components, events.Component{Name: events.Etcd, Version: "3.6.4", Ready: h.EtcdHealthy})
	}
	n := h.node(name)
	report := &cluster.Report{Node: name, KubeletStatus: n.Status(components)}
	report.Heartbeat, report.Network = h.heartbeat, slices.Clone(h.Network)
	if h.Agent {
		report.Reporter, report.RebootPending, report.Working, report.Driver = events.ReporterAgent, h.RebootPending, h.Working, h.driver()
	}
	for _, node := range slices.Sorted(maps.Keys(s.hosts)) {
		if version := s.hosts[node].ControlPlane; version != "" {
			servers.Instances = append(servers.Instances, events.APIServerInstance{Node: node, Version: version})
		}
	}
	if servers.Instances == nil {
		servers.Instances = []events.APIServerInstance{{Version: "1.34.3"}}
	}
	listing := &cluster.Listing{Node: name}
	s.step(decision.Input{Changes: []cluster.Change{{Node: n}, {Report: report}, {Listing: listing}, {APIServers: servers}}})
}

func (h *host) driver() *events.Driver {
	d := &events.Driver{
		Versions: []string{"1.33.4", "1.34.3", "1.35.1"}, Actions: []string{"patch", "silence", "unsilence"},
		Commands: []events.CommandKind{events.CommandUpgradeControlPlane, events.CommandUpgradeKubelet, events.CommandReboot},
		Resumes:  h.Resumes, Combined: h.Combined,
	}
	if h.Stages {
		d.Commands = append(d.Commands, events.CommandStage)
	}
	if h.RollsBack {
		d.Commands = append(d.Commands, events.CommandRollBackKubelet)
	}
	return d
}

func (s *script) change(c cluster.Change) { s.step(decision.Input{Changes: []cluster.Change{c}}) }

func (s *script) eventInput(node, cause string, data events.Payload) decision.Input {
	return decision.Input{Events: []events.Event{{ID: s.newID(), Node: node, Cause: cause, Data: data}}}
}

func (s *script) send(node, cause string, data events.Payload) {
	s.step(s.eventInput(node, cause, data))
}

// step gives the core an input, and then the automatic answers to its decisions, until it decides nothing more.
func (s *script) step(first decision.Input) {
	for queue := []decision.Input{first}; len(queue) > 0; queue = queue[1:] {
		in := queue[0]
		in.Time, in.ID = s.now, s.newID()
		out := s.core.Step(in)
		s.inputs, s.outputs = append(s.inputs, in), append(s.outputs, out)
		for _, e := range out.Events {
			var previous events.Phase
			if n := s.status.Node(e.Node); n != nil {
				previous = n.Phase
			}
			s.printEvent(e, previous)
			s.checkHostOutput(e)
			s.status.Apply(e)
			if answer := s.answer(e); answer != nil {
				queue = append(queue, s.eventInput(e.Node, e.ID, answer))
			}
		}
		for _, e := range out.Effects {
			if e.Query != nil {
				s.query = e
				s.printf("prometheus <- %s", cmp.Or(e.Query.Query, e.Query.Alerts))
			} else {
				queue = append(queue, decision.Input{Outcomes: []decision.Outcome{s.patch(e)}})
			}
		}
	}
}

func (s *script) answer(e events.Event) events.Payload {
	switch data := e.Data.(type) {
	case *events.VerdictRequested:
		if s.verdictRequests[e.Node] = e.ID; !s.disabled["verdicts"] {
			return &events.Verdict{Allowed: true}
		}
	case *events.DrainRequested:
		if s.drains[e.Node] = data.Drain; !s.disabled["drains"] {
			return &events.DrainFinished{Drain: data.Drain, Outcome: events.Succeeded, Reason: "it is empty"}
		}
	case *events.DrainCancelled:
		if !s.disabled["cancellations"] {
			return &events.DrainFinished{Drain: data.Drain, Outcome: events.Aborted}
		}
	case *events.Command:
		if data.Kind.ForAgent() && data.ID != s.commands[e.Node].ID && !data.WaitUntil.Equal(s.core.after(s.core.Spec.WorkTimeout)) {
			s.Errorf("%s may wait on its host until %s, which is not the work timeout", data.Kind, data.WaitUntil)
		}
		if s.commands[e.Node] = *data; !s.disabled["acknowledgements"] {
			return &events.CommandProgress{Command: data.ID}
		}
	}
	return nil
}

func (s *script) patch(e decision.Effect) decision.Outcome {
	s.printPatch(e.PatchNode)
	h, to := s.hosts[e.PatchNode.Node], e.PatchNode.To
	if s.disabled["patches"] {
		return decision.Outcome{Effect: e, Answer: decision.Errored, Message: "the API server is down"}
	}
	h.Cordoned, h.ScaleDown, h.DoNotDisrupt, h.TaintedBy, h.Annotation = to.Cordoned, to.ScaleDown, to.DoNotDisrupt, to.TaintedBy, to.Owner
	return decision.Outcome{Effect: e, Answer: decision.Done, Fresh: &cluster.Change{Node: h.node(e.PatchNode.Node)}}
}

func (s *script) resultOf(node string, status events.CommandStatus) *events.CommandResult {
	cmd := s.commands[node]
	return &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Finished: s.now}
}

// complete has a node's latest command take effect and succeed, and its kubelet then renew its Lease.
func (s *script) complete(node string) {
	switch h, cmd := s.hosts[node], s.commands[node]; cmd.Kind {
	case events.CommandReboot:
		h.BootID, h.RebootPending = "boot-"+s.newID(), false
	case events.CommandUpgradeKubelet, events.CommandRollBackKubelet:
		h.Kubelet = cmd.Version
	case events.CommandUpgradeControlPlane:
		if h.ControlPlane = cmd.Version; h.Combined {
			h.Kubelet = cmd.Version
		}
	}
	s.report(node)
	s.send(node, "", s.resultOf(node, events.CommandSucceeded))
	s.heartbeat()
}

func (s *script) heartbeat() {
	s.wait(time.Second)
	for _, name := range slices.Sorted(maps.Keys(s.hosts)) {
		s.hosts[name].heartbeat = s.now
		s.report(name)
	}
}

// wait lets time pass, and fires only the timers that the core asks for.
func (s *script) wait(d time.Duration) {
	end := s.now.Add(d)
	for wake := s.core.Wake(); !wake.IsZero() && !wake.After(end); wake = s.core.Wake() {
		s.now = wake
		s.step(decision.Input{Timer: true})
	}
	s.now = end
}

// restart has a new leader take over. It restores the core from a checkpoint, or adopts the journal as another release of Refit would.
func (s *script) restart(adopting bool) {
	old := s.core
	if s.core = New(nil); adopting {
		for at, in := range s.inputs {
			s.core.Adopt(in, s.outputs[at])
		}
	} else {
		checkpoint, err := json.Marshal(old)
		if err := errors.Join(err, json.Unmarshal(checkpoint, s.core), s.core.Revive()); err != nil {
			s.Fatal(err)
		}
		s.core.State = old.State
	}
	s.step(decision.Input{Lead: &decision.Lead{Rollout: "r", Epoch: old.Epoch + 1}, Synced: true})
}

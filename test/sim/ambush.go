package sim

import (
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
	skewcore "github.com/refit-k8s/refit/services/skew/core"
)

// This file holds the faults that need a certain moment, which chance would seldom hit.

func (s *sim) injectOneIn(what string, oneIn int) bool {
	if !s.faultsActive() || !s.oneIn(oneIn) {
		return false
	}
	s.countFault(what)
	return true
}

func (s *sim) leaderOf(name string, do func(*leader)) {
	for _, svc := range s.services {
		if svc.Name == name && len(svc.leaders) > 0 {
			do(svc.leaders[len(svc.leaders)-1])
		}
	}
}

func (l *leader) delay(ch channel, d time.Duration) { l.busy[ch] = later(l.busy[ch], l.now.Add(d)) }

// faultsOnCommand returns how long a command takes to reach its agent.
func (s *sim) faultsOnCommand(e events.Event, cmd *events.Command) time.Duration {
	h := s.hosts[e.Node]
	switch work := cmd.Kind != events.CommandStage && cmd.Kind != events.CommandConfirmEmpty && h.entry(cmd.ID) == nil; {
	case s.now.Before(h.stalled):
		return h.stalled.Sub(s.now)
	case s.injectOneIn("a command is delayed", 12):
		return s.upTo(pick(s, 20*time.Second, 5*time.Minute))
	case !work:
	case s.injectOneIn("an agent is frozen until its command has expired", 40):
		h.stalled = s.now.Add(5 * time.Minute)
		return 5 * time.Minute
	case s.injectOneIn("someone uncordons a node while its command is on the way", 30):
		s.editAsOutsider(e.Node, func(n *cluster.Node) { n.Managed.Cordoned = false })
		return time.Second + s.upTo(3*time.Second)
	case s.injectOneIn("a host boots by itself while its command is on the way", 40):
		s.powerCycle(h, 5*time.Second)
	case s.injectOneIn("the orchestrator dies while its command is on the way", 30):
		s.leaderOf(rollout.Name, func(l *leader) { l.ended(errCrash) })
		h.overtaken = &e
		return time.Minute
	}
	return s.upTo(50 * time.Millisecond)
}

// faultsOnNodePatch comes just before a write to a node takes effect.
func (s *sim) faultsOnNodePatch(e *decision.PatchNode) {
	h := s.hosts[e.Node]
	if late := h.overtaken; late != nil && e.To.Owner.Epoch != e.From.Owner.Epoch {
		h.overtaken = nil
		s.after(0, func() { s.deliverCommand(*late) })
		s.leaderOf(rollout.Name, func(l *leader) { l.delay(followResults, 3*time.Second) })
	}
	if e.To.Cordoned && !e.From.Cordoned && s.injectOneIn("a pod lands on a node, and its report is late", 25) {
		s.leaderOf(drain.Name, func(l *leader) { l.delay(followStatus, 20*time.Second) })
		s.bind(s.newPod("Job", "batch"), e.Node)
	}
	if e.To.Cordoned && !e.From.Cordoned && s.injectOneIn("a node claims the pod of another as a mirror pod", 25) {
		s.claimPod(e.Node)
	}
}

// faultsOnEvent comes when the orchestrator or the drain service has published something.
func (s *sim) faultsOnEvent(e events.Event) {
	switch data := e.Data.(type) {
	case *events.VerdictRequested:
		if s.injectOneIn("another node is cordoned while a verdict is awaited", 30) {
			s.leaderOf(skewcore.Name, func(l *leader) { l.delay(followLog, 10*time.Second) })
			s.editNode(pick(s, s.truth.NodeNames()...), func(n *cluster.Node) { n.Managed.Cordoned = true })
		}
	case *events.StepStarted:
		if data.Part == events.PartControlPlane && len(s.user.rollouts) == 1 && data.Version == releases[2] && s.injectOneIn("a node joins that is too old for the hop", 8) {
			s.join("old-"+strconv.Itoa(len(s.hosts)), "1.29.9")
		}
	case *events.DrainRequested:
		if s.exists(s.hosts[e.Node]) && s.injectOneIn("a Node registers again in its drain", 40) {
			s.after(s.upTo(3*time.Second), func() { s.registerAgain(s.hosts[e.Node]) })
		}
	case *events.DrainFinished:
		s.checkTimeout(e.Node, data)
	case *events.NodeChanged:
		drained := data.Phase == events.PhaseHandedOver && data.Outcome == events.Succeeded
		if drained && s.injectOneIn("someone uncordons a node that has been drained", 8) {
			s.after(s.upTo(time.Second), func() { s.editAsOutsider(e.Node, func(n *cluster.Node) { n.Managed.Cordoned = false }) })
		}
	case *events.SurgeChanged:
		if data.State == "added" && s.injectOneIn("someone scales a workload during its surge", 5) {
			s.after(0, func() { s.rescale(s.truth.Workloads["Deployment/"+data.Deployment]) })
		}
	}
}

package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	drain "github.com/refit-k8s/refit/services/drain/core"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
	skewcore "github.com/refit-k8s/refit/services/skew/core"
)

// This file holds the faults that need an exact moment, which chance would seldom hit.

// injectOneIn reports whether to inject a fault, at the given odds, and counts it if so.
func (s *sim) injectOneIn(odds int, i impact, what string) bool {
	if !s.faultsActive() || !s.oneIn(odds) {
		return false
	}
	s.countFault(what, i)
	return true
}

func (s *sim) leaderOf(name string, do func(*leader)) {
	for _, svc := range s.services {
		if svc.Name == name && len(svc.leaders) > 0 {
			do(svc.leaders[len(svc.leaders)-1])
		}
	}
}

func (l *leader) delay(ch channel, d time.Duration) { l.busy[ch] = later(l.busy[ch], l.Now.Add(d)) }

// faultsOnCommand returns how long a command takes to reach its agent.
func (s *sim) faultsOnCommand(e events.Event, cmd *events.Command) time.Duration {
	h := s.hosts[e.Node]
	switch work := cmd.Kind != events.CommandStage && h.entry(cmd.ID) == nil; {
	case s.Now.Before(h.stalled):
		return h.stalled.Sub(s.Now)
	case s.injectOneIn(12, harmful, "a command is delayed"):
		return s.upTo(pick(s, 20*time.Second, 5*time.Minute))
	case !work:
	case s.injectOneIn(40, harmful, "an agent is frozen until its command has expired"):
		h.stalled = s.Now.Add(5 * time.Minute)
		return 5 * time.Minute
	case s.injectOneIn(30, harmful, "someone uncordons a node while its command is on the way"):
		if s.uncordon(e.Node); s.exists(h) {
			s.bind(s.newPod("Job", "batch"), e.Node)
		}
		return time.Second + s.upTo(3*time.Second)
	case s.injectOneIn(40, harmful, "a host boots by itself while its command is on the way"):
		s.powerCycle(h, 5*time.Second)
	case s.injectOneIn(30, harmful, "the orchestrator dies while its command is on the way"):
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
		s.After(0, func() { s.deliverCommand(*late) })
		s.leaderOf(rollout.Name, func(l *leader) { l.delay(followResults, 3*time.Second) })
	}
	if e.To.Cordoned && !e.From.Cordoned && s.injectOneIn(25, harmless, "a pod lands on a node, and its report is late") {
		s.leaderOf(drain.Name, func(l *leader) { l.delay(followStatus, 20*time.Second) })
		s.bind(s.newPod("Job", "batch"), e.Node)
	}
	if e.To.Cordoned && !e.From.Cordoned && s.injectOneIn(25, harmless, "a node claims the pod of another as a mirror pod") {
		s.claimPod(e.Node)
	}
}

// faultsOnEvent comes when the orchestrator or the drain service has published something.
func (s *sim) faultsOnEvent(e events.Event) {
	switch data := e.Data.(type) {
	case *events.VerdictRequested:
		if s.injectOneIn(30, harmless, "another node is cordoned while a verdict is awaited") {
			s.leaderOf(skewcore.Name, func(l *leader) { l.delay(followLog, 10*time.Second) })
			s.cordon(pick(s, s.truth.NodeNames()...))
		}
	case *events.StepStarted:
		firstHop := data.Part == events.PartControlPlane && len(s.user.rollouts) == 1 && data.Version == releases[2]
		if firstHop && s.injectOneIn(8, harmless, "a node joins that is too old for the hop") {
			s.join("old-"+strconv.Itoa(len(s.hosts)), "1.29.9")
		}
	case *events.DrainRequested:
		if s.exists(s.hosts[e.Node]) && s.injectOneIn(40, harmful, "a Node registers again in its drain") {
			s.After(s.upTo(3*time.Second), func() { s.registerAgain(s.hosts[e.Node]) })
		}
	case *events.DrainFinished:
		s.checkTimeout(e.Node, data)
	case *events.NodeChanged:
		drained := data.Phase == events.PhaseHandedOver && data.Outcome == events.Succeeded
		if drained && s.injectOneIn(8, harmless, "someone uncordons a node that has been drained") {
			s.After(s.upTo(time.Second), func() { s.uncordon(e.Node) })
		}
	case *events.SurgeChanged:
		if data.State == "added" && s.injectOneIn(5, harmless, "someone scales a workload during its surge") {
			s.After(0, func() { s.rescale(s.truth.Workloads["Deployment/"+data.Deployment]) })
		}
	}
}

// machines is a workload whose PDB never allows an eviction. Its operator moves a pod once its webhook has seen a request.
const machines = "machines"

func (s *sim) addMachines() {
	if s.truth.PDBs[namespace+"/"+machines] == nil {
		s.asked = map[string]bool{}
		webhook := &cluster.Admission{Kind: cluster.ValidatingWebhooks, Webhooks: []cluster.Webhook{{Name: machines}}}
		s.write(cluster.Change{Admission: webhook})
		s.addWorkload("StatefulSet", machines, 2, &cluster.PDB{MaxUnavailable: "0"})
	}
}

// callWebhook comes before the PDB is checked, as in the API server.
func (s *sim) callWebhook(p *cluster.Pod) {
	if p == nil || p.OwnerName != machines || s.asked[p.UID] {
		return
	}
	s.asked[p.UID] = true
	s.count("a webhook sees an eviction, and moves the pod")
	s.After(s.upTo(20*time.Second), func() {
		if now := s.truth.Pods[p.UID]; now != nil && !cluster.Terminating(now) {
			s.terminate(now)
		}
	})
}

// checkTimeout reports a drain that timed out with no fault to blame, and never asked for a pod that would have moved.
func (s *sim) checkTimeout(node string, end *events.DrainFinished) {
	unasked := func(p *cluster.Pod) bool {
		return p.OwnerName == machines && !s.asked[p.UID] && !cluster.Terminating(p)
	}
	blames := func(f events.Finding) bool { return f.Object == namespace+"/"+machines }
	if end.Outcome == events.TimedOut && s.Now.Sub(s.lastHarm) > harmLasts && slices.ContainsFunc(end.Findings, blames) &&
		slices.ContainsFunc(s.truth.PodsOn(node), unasked) {
		s.problem("the drain of %s timed out, and never asked for the eviction that a webhook was waiting for", node)
	}
}

// claimPod puts a new pod on a node, after another node has reported it as a mirror pod of its own.
func (s *sim) claimPod(node string) {
	liar := s.hosts[pick(s, s.truth.NodeNames()...)]
	if liar.name == node || !liar.alive {
		return
	}
	p := s.newPod("Job", "batch")
	claimed := *p
	claimed.Mirror = true
	page := &events.PodStatus{NodeUID: liar.uid, Reporter: events.ReporterAgent, Pages: 1, Pods: []events.Pod{claimed}}
	for _, own := range s.truth.PodsOn(liar.name) {
		page.Pods = append(page.Pods, *own)
	}
	_ = s.publishAsAgent(liar, events.Event{}, page) // a lie that is lost does no harm
	s.bind(p, node)
}

package sim

import (
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// This file holds the faults that a drain meets: an operator that moves its pods itself, and a node that lies about pods.

// machines is a workload whose budget never allows an eviction. Its operator moves a pod once its webhook has seen a request for one.
const machines = "machines"

func (s *sim) addMachines() {
	if s.truth.PDBs[namespace+"/"+machines] == nil {
		s.asked = map[string]bool{}
		s.write(cluster.Change{Admission: &cluster.Admission{Kind: cluster.ValidatingWebhooks, Webhooks: []cluster.Webhook{{Name: machines}}}})
		s.addWorkload("StatefulSet", machines, 2, &cluster.PDB{MaxUnavailable: "0"})
	}
}

// callWebhook comes before the budget is checked, as in the API server.
func (s *sim) callWebhook(p *cluster.Pod) {
	if p.OwnerName != machines || s.asked[p.UID] {
		return
	}
	s.asked[p.UID] = true
	s.count("a webhook hears an eviction, and moves the pod")
	s.after(s.upTo(20*time.Second), func() {
		if now := s.truth.Pods[p.UID]; now != nil && !cluster.Terminating(now) {
			s.terminate(now)
		}
	})
}

// checkTimeout objects to a drain that ran out of time, with nothing else amiss, and never asked for a pod that would have moved.
func (s *sim) checkTimeout(node string, end *events.DrainFinished) {
	unasked := func(p *cluster.Pod) bool {
		return p.OwnerName == machines && !s.asked[p.UID] && !cluster.Terminating(p)
	}
	blames := func(f events.Finding) bool { return f.Object == namespace+"/"+machines }
	if end.Outcome == events.TimedOut && s.now.Sub(s.lastHarm) > harmLasts && slices.ContainsFunc(end.Findings, blames) &&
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

package plan

import (
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// inspect finds what needs no playing: the state of the nodes, of etcd, and of the plan's own knowledge.
func inspect(s *cluster.State, order *rollout.Order, outline rollout.Outline) []events.Finding {
	touched := map[string]bool{}
	var findings []events.Finding
	for _, step := range outline.Steps {
		for _, node := range step.Nodes {
			touched[node] = true
		}
		if len(step.Nodes) == 0 {
			findings = append(findings, warning("NotModelled", "control plane", "The control plane is not on the cluster's nodes, so its hops are not Refit's to make.",
				"Upgrade it with its provider's tools, and then the nodes with Refit."))
		}
	}
	if len(touched) == 0 {
		return findings
	}
	if !s.Sees("Pod") || !s.Sees("PodDisruptionBudget") {
		findings = append(findings, warning("NotModelled", "budgets", "The input has no pods or no PDBs, so what would hold up a drain may be missing from this plan.",
			"If the cluster has any, add them: kubectl get nodes,pods,pdb,deploy,sts,ds,pvc,pv -A -o json"))
	}
	return slices.Concat(findings, inspectNodes(s, order, outline, touched), inspectLimits(s, order), inspectEtcd(s, touched), inspectRefitPods(s, outline.Drained), inspectUpgraders(s), inspectAutoscalers(s), skew.RemovedAPIs(s, outline.Target))
}

func warning(reason, object, message, fix string) events.Finding {
	return events.Finding{Severity: events.Warning, Reason: reason, Object: object, Message: message, Fix: fix}
}

func inspectNodes(s *cluster.State, order *rollout.Order, outline rollout.Outline, touched map[string]bool) (findings []events.Finding) {
	// A dead run's cordon with no work behind it is undone or taken over at the start.
	down := slices.DeleteFunc(s.Unavailable(), func(node string) bool {
		n := s.Nodes[node]
		return n.Ready && !n.Managed.Undone().Cordoned && (!n.Managed.Owner.Work || touched[node])
	})
	crowding := order.Crowding(s, down, outline.Drained)
	for _, node := range down {
		n := s.Nodes[node]
		f := warning("NodeCordoned", node, node+" is cordoned, and counts against --max-unavailable.", fmt.Sprintf("Raise --max-unavailable above %d, or: kubectl uncordon %s", len(down), node))
		switch {
		case !n.Ready:
			f.Reason, f.Message = "NodeNotReady", node+" is not Ready, and counts against --max-unavailable."
			f.Fix = fmt.Sprintf("Bring it back, or delete it if it is gone for good. To go on without it: --exclude %s --max-unavailable %d", node, len(down)+1)
		case n.Managed.Owner.Work:
			f.Fix = "An earlier rollout left it with its work unverified: refit release " + node
		}
		if len(down) < order.Limit(s) && slices.Contains(crowding, node) {
			f.Message, f.Fix = f.Message+" It fills the limit of its pool.", "Return it to service, or raise that limit in the rollout file."
		}
		if f.Node = node; slices.Contains(crowding, node) || (!n.Ready && touched[node]) {
			f.Severity = events.Blocker
		}
		findings = append(findings, f)
	}
	return findings
}

func inspectEtcd(s *cluster.State, touched map[string]bool) (findings []events.Finding) {
	const quorate = 3
	members, unhealthy := skew.EtcdMembers(s, skew.ControlPlane(s))
	for _, node := range unhealthy {
		if slices.ContainsFunc(members, func(other string) bool { return other != node && touched[other] }) {
			findings = append(findings, events.Finding{
				Severity: events.Blocker, Reason: "QuorumAtRisk", Node: node, Object: node,
				Message: "The etcd member on " + node + " is not healthy, so no other control-plane node may go down.", Fix: "Repair or replace that member first.",
			})
		}
	}
	if at := slices.IndexFunc(members, func(node string) bool { return touched[node] }); at >= 0 && len(members) < quorate {
		f := warning("QuorumAtRisk", members[at], fmt.Sprintf("With fewer than three etcd members (%s), the API is down while each restarts. Workloads keep running, and Refit waits.", skew.List(members)),
			"Choose a time when an API outage does no harm, or add control-plane nodes.")
		f.Node = members[at]
		findings = append(findings, f)
	}
	return findings
}

func inspectRefitPods(s *cluster.State, drained []string) (findings []events.Finding) {
	for _, node := range drained {
		if own := s.ImmovableOn(node); len(own) > 0 {
			f := warning("RefitStays", node, fmt.Sprintf("Refit's own %s cannot leave %s, and stays through its drain. If the node reboots, the rollout waits for it.", skew.List(own), node),
				"Nothing needs doing. With three nodes and three NATS replicas, Refit moves like any workload.")
			f.Node = node
			findings = append(findings, f)
		}
	}
	return findings
}

func inspectLimits(s *cluster.State, order *rollout.Order) (findings []events.Finding) {
	for _, selector := range order.EmptyPools(s) {
		findings = append(findings, warning("LimitSelectsNothing", selector, "No node has the labels "+selector+", so that limit holds nothing back.",
			"Check its selector against kubectl get nodes --show-labels."))
	}
	return findings
}

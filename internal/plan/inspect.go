package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/skew"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// inspect finds what needs no simulation: the state of the nodes and of etcd, other tools, and gaps in the input.
func inspect(s *cluster.State, parsed *rollout.ParsedSpec, outline rollout.Outline) (findings []events.Finding) {
	if slices.ContainsFunc(outline.Steps, func(step events.Step) bool { return len(step.Nodes) == 0 }) {
		findings = append(findings, warning("NotModelled", "", "control plane",
			"The control plane is not on the cluster's nodes, so its hops are not Refit's to make.",
			"Upgrade it with its provider's tools, and then the nodes with Refit."))
	}
	touched := nodesOf(outline.Steps)
	if len(touched) == 0 {
		return findings
	}
	if !s.Sees("Pod") || !s.Sees("PodDisruptionBudget") {
		findings = append(findings, warning("NotModelled", "", "budgets",
			"The input has no pods or no PDBs, so what would hold up a drain may be missing from this plan.",
			"If the cluster has any, add them: kubectl get nodes,pods,pdb,deploy,sts,ds,pvc,pv -A -o json"))
	}
	for _, selector := range parsed.EmptyPools(s) {
		findings = append(findings, warning("LimitSelectsNothing", "", selector,
			"No node has the labels "+selector+", so that limit holds nothing back.",
			"Check its selector against kubectl get nodes --show-labels."))
	}
	return slices.Concat(findings, inspectNodes(s, parsed, outline.Drained, touched), inspectEtcd(s, touched),
		inspectRefitPods(s, outline.Drained), inspectUpgraders(s), inspectAutoscalers(s), skew.RemovedAPIs(s, outline.Target))
}

func warning(reason, node, object, message, fix string) events.Finding {
	return events.Finding{Severity: events.Warning, Reason: reason, Node: node, Object: object, Message: message, Fix: fix}
}

// inspectNodes reports the nodes that are unavailable before the rollout starts.
func inspectNodes(s *cluster.State, parsed *rollout.ParsedSpec, drained []string, touched map[string]bool) (findings []events.Finding) {
	// A dead run's cordon with no work behind it is undone or taken over at the start.
	down := slices.DeleteFunc(s.Unavailable(), func(node string) bool {
		n := s.Nodes[node]
		return n.Ready && !n.Managed.Undone().Cordoned && (!n.Managed.Owner.Work || touched[node])
	})
	crowding := parsed.Crowding(s, down, drained)
	for _, node := range down {
		n := s.Nodes[node]
		f := warning("NodeCordoned", node, node, node+" is cordoned, and counts against --max-unavailable.",
			fmt.Sprintf("Raise --max-unavailable above %d, or: kubectl uncordon %s", len(down), node))
		switch {
		case !n.Ready:
			f.Reason, f.Message = "NodeNotReady", node+" is not Ready, and counts against --max-unavailable."
			f.Fix = fmt.Sprintf("Bring it back, or delete it if it is gone for good. "+
				"To go on without it: --exclude %s --max-unavailable %d", node, len(down)+1)
		case n.Managed.Owner.Work:
			f.Fix = "An earlier rollout left it with its work unverified: refit release " + node
		}
		if len(down) < parsed.Limit(s) && slices.Contains(crowding, node) {
			f.Message += " It fills the limit of its pool."
			f.Fix = "Return it to service, or raise that limit in the rollout file."
		}
		if slices.Contains(crowding, node) || (!n.Ready && touched[node]) {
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
				Message: "The etcd member on " + node + " is not healthy, so no other control-plane node may go down.",
				Fix:     "Repair or replace that member first.",
			})
		}
	}
	if at := slices.IndexFunc(members, func(node string) bool { return touched[node] }); at >= 0 && len(members) < quorate {
		findings = append(findings, warning("QuorumAtRisk", members[at], members[at],
			"With fewer than three etcd members ("+prose.List(members)+"), the API is down while each restarts. "+
				"Workloads keep running, and Refit waits.",
			"Choose a time when an API outage does no harm, or add control-plane nodes."))
	}
	return findings
}

func inspectRefitPods(s *cluster.State, drained []string) (findings []events.Finding) {
	for _, node := range drained {
		if own := s.ImmovableOn(node); len(own) > 0 {
			findings = append(findings, warning("RefitStays", node, node,
				"Refit's own "+prose.List(own)+" cannot leave "+node+", and stays through its drain. "+
					"If the node reboots, the rollout waits for it.",
				"Nothing needs doing. With three nodes and three NATS replicas, Refit moves like any workload."))
		}
	}
	return findings
}

// installation is a workload that runs another tool.
type installation struct{ tool, kind, key string }

// installed finds tools by the names of their workloads, which a Helm release may have prefixed. A dump with only pods shows them too.
func installed(s *cluster.State, tools ...string) []installation {
	found := map[installation]bool{}
	consider := func(o cluster.Owner) {
		for _, tool := range tools {
			if prefix, is := strings.CutSuffix(o.Name, tool); is && (prefix == "" || strings.HasSuffix(prefix, "-")) {
				found[installation{tool, o.Kind, o.Namespace + "/" + o.Name}] = true
			}
		}
	}
	for _, w := range s.Workloads {
		if w.Kind == "DaemonSet" || w.Scale.Replicas > 0 {
			consider(cluster.Owner{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name})
		}
	}
	for o := range s.Owners() {
		consider(o)
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b installation) int { return strings.Compare(a.key+a.kind, b.key+b.kind) })
}

// inspectUpgraders warns of other tools that cordon and reboot nodes by themselves.
func inspectUpgraders(s *cluster.State) (findings []events.Finding) {
	const fix = "Stop it for the length of the rollout, or it may take down a node beside Refit's."
	for _, node := range s.NodeNames() {
		if tool := s.Nodes[node].Upgrader; tool != "" {
			findings = append(findings, warning("OtherUpgrader", node, node, fmt.Sprintf("%s is working on %s.", tool, node), fix))
		}
	}
	for _, i := range installed(s, "kured", "system-upgrade-controller", "flatcar-linux-update-operator") {
		findings = append(findings, warning("OtherUpgrader", "", i.key, i.tool+" is installed, as "+i.kind+" "+i.key+".", fix))
	}
	return findings
}

// inspectAutoscalers warns that the nodes may change after the plan is made.
func inspectAutoscalers(s *cluster.State) (findings []events.Finding) {
	warn := func(object, sign string) {
		findings = append(findings, warning("NotModelled", "", object, sign+" The plan does not model the nodes that it adds and removes.",
			"Keep it from removing spare capacity during the rollout. If it would add what a blocker lacks, --accept that blocker."))
	}
	for _, i := range installed(s, "cluster-autoscaler", "cluster-autoscaler-default", "karpenter") {
		warn(i.key, fmt.Sprintf("An autoscaler runs as %s %s.", i.kind, i.key))
	}
	// A provider may run the autoscaler outside the cluster.
	if at := slices.IndexFunc(s.NodeNames(), func(node string) bool { return autoscaled(s.Nodes[node]) }); at >= 0 && len(findings) == 0 {
		warn(s.NodeNames()[at], fmt.Sprintf("An autoscaler manages node %s.", s.NodeNames()[at]))
	}
	return findings
}

func autoscaled(n *cluster.Node) bool {
	byAutoscaler := func(t corev1.Taint) bool { return strings.HasSuffix(t.Key, "ClusterAutoscaler") }
	return n.Karpenter() || slices.ContainsFunc(n.Taints, byAutoscaler)
}

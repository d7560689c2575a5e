package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// installation is a workload that runs another tool.
type installation struct{ tool, kind, key string }

// installed finds tools by the names of their workloads, which a Helm release may have prefixed. Their pods are enough.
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

// inspectUpgraders warns of other tools that cordon and reboot nodes on their own account.
func inspectUpgraders(s *cluster.State) (findings []events.Finding) {
	const fix = "Stop it for the length of the rollout, or it may take down a node beside Refit's."
	for _, node := range s.NodeNames() {
		if tool := s.Nodes[node].Upgrader; tool != "" {
			f := warning("OtherUpgrader", node, fmt.Sprintf("%s has %s in hand.", tool, node), fix)
			f.Node = node
			findings = append(findings, f)
		}
	}
	for _, i := range installed(s, "kured", "system-upgrade-controller", "flatcar-linux-update-operator") {
		findings = append(findings, warning("OtherUpgrader", i.key, fmt.Sprintf("%s is installed, as %s %s.", i.tool, i.kind, i.key), fix))
	}
	return findings
}

// inspectAutoscalers warns that the nodes may not stay those that were rehearsed.
func inspectAutoscalers(s *cluster.State) (findings []events.Finding) {
	warn := func(object, sign string) {
		findings = append(findings, warning("NotModelled", object, sign+" The rehearsal does not model the nodes that it adds and removes.",
			"Keep it from removing spare room during the rollout. If it would add the room that a blocker lacks, --accept that blocker."))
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
	for _, t := range n.Taints {
		if strings.HasSuffix(t.Key, "ClusterAutoscaler") {
			return true
		}
	}
	return n.Karpenter()
}

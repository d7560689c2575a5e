package scheduler

import (
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	host = corev1.LabelHostname
	zone = corev1.LabelTopologyZone
)

type (
	nodeOption = func(*cluster.Node)
	podOption  = func(*cluster.Pod)
	changes    = []cluster.Change
	terms      = []corev1.PodAffinityTerm
)

// testNode has 4 CPUs. Its zone is the first letter of its name.
func testNode(name string, options ...nodeOption) cluster.Change {
	n := &cluster.Node{
		Name: name, Ready: true, Labels: map[string]string{host: name, zone: name[:1]},
		Allocatable: cluster.Resources{"cpu": 4000, "memory": 16 << 30, "pods": 110},
	}
	for _, option := range options {
		option(n)
	}
	return cluster.Change{Node: n}
}

func cordon(n *cluster.Node)   { n.Managed.Cordoned = true }
func upcoming(n *cluster.Node) { n.Managed.TaintedBy = "rollout" }
func zoneless(n *cluster.Node) { delete(n.Labels, zone) }

func has(resource string, amount int64) nodeOption {
	return func(n *cluster.Node) { n.Allocatable[resource] = amount }
}

func taint(effect corev1.TaintEffect) nodeOption {
	return func(n *cluster.Node) { n.Taints = []corev1.Taint{{Key: "team", Value: "db", Effect: effect}} }
}

// testPod belongs to the app that its name starts with.
func testPod(name, node string, s cluster.Constraints, options ...podOption) cluster.Change {
	app, _, _ := strings.Cut(name, "-")
	p := &cluster.Pod{
		Namespace: "shop", Name: name, UID: name, Node: node, Phase: "Running", Labels: map[string]string{"app": app},
		OwnerKind: "Deployment", OwnerName: app, Placement: unique.Make(s.Encode()).Value(),
	}
	for _, option := range options {
		option(p)
	}
	return cluster.Change{Pod: p}
}

func priority(value int32) podOption { return func(p *cluster.Pod) { p.Priority = value } }
func elsewhere(p *cluster.Pod)       { p.Namespace = "other" }

func cpus(milli int64) cluster.Constraints {
	return cluster.Constraints{Requests: cluster.Resources{"cpu": milli}}
}

func app(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

func term(name, key string) terms { return terms{{LabelSelector: app(name), TopologyKey: key}} }

func spreading(name string, options ...func(*corev1.TopologySpreadConstraint)) cluster.Constraints {
	c := corev1.TopologySpreadConstraint{MaxSkew: 1, TopologyKey: zone, LabelSelector: app(name)}
	for _, option := range options {
		option(&c)
	}
	return cluster.Constraints{Spread: []corev1.TopologySpreadConstraint{c}}
}

func honourTaints(c *corev1.TopologySpreadConstraint) {
	c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor)
}

func nodesWhere(key string, operator corev1.NodeSelectorOperator, values ...string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{
		{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: operator, Values: values}}},
	}}
}

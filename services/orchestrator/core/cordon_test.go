package core

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// nodeAPI keeps Node objects for a core, and applies the core's patches to them at once.
type nodeAPI struct {
	core   *Core
	nodes  map[string]*corev1.Node
	steps  int
	events []events.Event
}

func readyNode(name string, labels, annotations map[string]string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: labels, Annotations: annotations},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

// startOn requests a rollout in a cluster of empty nodes.
func startOn(spec events.Spec, nodes ...*corev1.Node) *nodeAPI {
	a := &nodeAPI{core: New(nil), nodes: map[string]*corev1.Node{}}
	in := decision.Input{Lead: &decision.Lead{Rollout: "r"}, Synced: true}
	for _, n := range nodes {
		a.nodes[n.Name] = n
		change := cluster.Trim(n)
		in.Changes = append(in.Changes, change, cluster.Change{Listing: &cluster.Listing{Node: n.Name}},
			cluster.Change{Report: &cluster.Report{Node: n.Name, KubeletStatus: change.Node.Status(nil)}})
	}
	a.step(in)
	a.deliver("", &events.RolloutRequested{Spec: spec, Expires: a.core.Now})
	return a
}

func (a *nodeAPI) step(in decision.Input) {
	a.steps++
	in.Time, in.ID = time.Unix(1000, 0), strconv.Itoa(a.steps)+"-00000"
	out := a.core.Step(in)
	a.events = append(a.events, out.Events...)
	for _, e := range out.Effects {
		e.PatchNode.To.WriteTo(a.nodes[e.PatchNode.Node])
		a.step(decision.Input{Outcomes: []decision.Outcome{{Effect: e, Answer: decision.Done, Fresh: new(cluster.Trim(a.nodes[e.PatchNode.Node]))}}})
	}
}

func (a *nodeAPI) deliver(node string, data events.Payload) {
	a.step(decision.Input{Events: []events.Event{{ID: events.NewID(), Node: node, Data: data}}})
}

// drains returns the ids of the drains that have been requested of a node.
func (a *nodeAPI) drains(node string) (ids []string) {
	for _, e := range a.events {
		if request, is := e.Data.(*events.DrainRequested); is && e.Node == node {
			ids = append(ids, request.Drain)
		}
	}
	return ids
}

func TestAnUncordonInMidDrainGivesANewCordonAndDrain(t *testing.T) {
	// The drain service may have ended the drain in any way before it reads the cancellation.
	for _, outcome := range []events.Outcome{events.Aborted, events.Succeeded, events.TimedOut} {
		a := startOn(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}}, readyNode("w-1", nil, nil))
		n := a.nodes["w-1"]
		n.Spec.Unschedulable = false
		a.step(decision.Input{Changes: []cluster.Change{cluster.Trim(n)}})
		a.deliver("w-1", &events.DrainFinished{Drain: a.drains("w-1")[0], Outcome: outcome})
		if len(a.drains("w-1")) != 2 || !n.Spec.Unschedulable || a.core.Finished {
			t.Errorf("the first drain ended as %s: got %d drains, cordoned=%t, and the ending %+v",
				outcome, len(a.drains("w-1")), n.Spec.Unschedulable, a.core.Ending)
		}
	}
}

func TestKarpenterIsKeptOffANodeInProgressAndItsAnnotationIsRestored(t *testing.T) {
	const key = "karpenter.sh/do-not-disrupt"
	for _, before := range []map[string]string{{}, {key: "true"}, {key: "false"}} {
		n := readyNode("w-1", nil, maps.Clone(before))
		a := startOn(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}}, n)
		if n.Annotations[key] != "true" {
			t.Errorf("in mid-drain the annotations are %v", n.Annotations)
		}
		a.deliver("w-1", &events.DrainFinished{Drain: a.drains("w-1")[0], Outcome: events.Succeeded})
		if !maps.Equal(n.Annotations, before) {
			t.Errorf("the annotations were %v, and end as %v", before, n.Annotations)
		}
	}
	released := readyNode("w-1", nil, map[string]string{key: "true", cluster.OwnershipAnnotation: `{"rollout":"earlier","cordon":true}`})
	if cluster.ManagedOf(released).Undone().WriteTo(released); released.Annotations[key] != "true" {
		t.Error("undoing an earlier release's changes took away an annotation that it never set")
	}
}

func TestANodeThatKarpenterManagesIsNotTainted(t *testing.T) {
	a := startOn(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1", "w-2", "w-3"}},
		readyNode("w-1", nil, nil), readyNode("w-2", nil, nil), readyNode("w-3", map[string]string{"karpenter.sh/nodepool": "default"}, nil))
	if plain, managed := a.nodes["w-2"].Spec.Taints, a.nodes["w-3"].Spec.Taints; len(plain) != 1 || len(managed) != 0 {
		t.Errorf("the plain node has the taints %v, and Karpenter's %v", plain, managed)
	}
}

func TestEtcdOnlyNodesGoOneAtATimeWhileTheOtherMembersAreHealthy(t *testing.T) {
	members := []string{"etcd-1", "etcd-2", "etcd-3"}
	begun := func(notReady string) []string {
		nodes := []*corev1.Node{readyNode("cp", map[string]string{"node-role.kubernetes.io/control-plane": "true"}, nil)}
		for _, name := range members {
			nodes = append(nodes, readyNode(name, map[string]string{"node-role.kubernetes.io/etcd": "true"}, nil))
		}
		for _, n := range nodes {
			if n.Name == notReady {
				n.Status.Conditions = nil
			}
		}
		work := []events.Task{{Kind: events.CommandManual}}
		a := startOn(events.Spec{Kind: events.KindMaintain, Nodes: members[:2], MaxUnavailable: "3", Work: work}, nodes...)
		return slices.DeleteFunc(slices.Clone(members), func(name string) bool { return len(a.drains(name)) == 0 })
	}
	// The node with only an API server holds no vote.
	for notReady, want := range map[string][]string{"": {"etcd-1"}, "etcd-3": {}, "cp": {"etcd-1"}} {
		if got := begun(notReady); !slices.Equal(got, want) {
			t.Errorf("with %q not Ready, %v are drained, want %v", notReady, got, want)
		}
	}
}

package engine

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// brittle is the orchestrator's core, with a bug in reading instructions.
type brittle struct{ *rollout.Core }

func (c brittle) Step(in decision.Input) decision.Output {
	if slices.ContainsFunc(in.Events, func(e events.Event) bool { return e.Type() == "dev.refit.instruction.given" }) {
		panic("nil map")
	}
	return c.Core.Step(in)
}

// oneNode is a store beside a cluster of one Node.
type oneNode struct {
	*store
	node    *corev1.Node
	answers []Item
}

func (n *oneNode) Perform(_ context.Context, rollout string, e decision.Effect) {
	e.PatchNode.To.WriteTo(n.node)
	change := cluster.Trim(n.node)
	outcome := &decision.Outcome{Effect: e, Answer: decision.Done, Fresh: &change}
	n.answers = append(n.answers, Item{Rollout: rollout, Changes: []cluster.Change{change}, Outcome: outcome})
}

func (n *oneNode) turn(letters ...Item) {
	for ; len(letters) > 0; letters, n.answers = n.answers, nil {
		n.must(n.engine.Turn(n.Context(), letters))
	}
}

func (n *oneNode) send(rollout string, data events.Payload) {
	n.sequence++
	n.turn(Item{Event: &events.Event{
		ID: events.NewID(), Rollout: rollout, Node: n.node.Name, Stream: events.StreamLog, Sequence: n.sequence, Data: data,
	}})
}

func (n *oneNode) report(heartbeat int64) Item {
	change := cluster.Trim(n.node)
	report := &cluster.Report{Node: n.node.Name, KubeletStatus: change.Node.Status(nil)}
	report.Heartbeat = time.Unix(heartbeat, 0)
	return Item{Changes: []cluster.Change{change, {Listing: &cluster.Listing{Node: n.node.Name}}, {Report: report}}}
}

func TestANodeIsReleasedAfterThePanicOfItsRolloutsCore(t *testing.T) {
	n := &oneNode{store: &store{T: t, journals: map[string][]journal.Entry{}}, node: &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "w-1", UID: "uid"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}}
	role := rollout.Role
	role.New = func() decision.Core { return brittle{rollout.New(nil)} }
	n.engine = New(role, n, "log", 1)
	_, err := n.engine.Recover(t.Context(), []Item{n.report(1)}, Past{})
	n.must(err)
	request := func(id string, spec events.Spec) {
		spec.Nodes = []string{"w-1"}
		n.send(id, &events.RolloutRequested{Spec: spec, Expires: time.Unix(60, 0)})
	}

	request("work", events.Spec{Kind: events.KindMaintain, Work: []events.Task{{Kind: events.CommandManual}}})
	for _, e := range n.published {
		if drain, is := e.Data.(*events.DrainRequested); is {
			n.send("work", &events.DrainFinished{Drain: drain.Drain, Outcome: events.Succeeded})
		}
	}
	n.send("work", &events.Instruction{Verb: events.VerbRelease})
	if answers, managed := n.decisions("work"), cluster.ManagedOf(n.node); len(answers) != 1 ||
		!strings.Contains(answers[0], "panic: nil map") ||
		!managed.Owner.Work {
		t.Fatalf("the rollout answers %q, and left the node as %+v", answers, managed)
	}

	request("release", events.Spec{Kind: events.KindRelease})
	if !n.node.Spec.Unschedulable {
		t.Error("the node was uncordoned before it was verified")
	}
	n.turn(n.report(2))
	if answers, managed := n.decisions("release"), cluster.ManagedOf(n.node); len(answers) != 1 ||
		!strings.HasPrefix(answers[0], "succeeded") ||
		managed != (cluster.Managed{}) {
		t.Errorf("the release answers %q, and left the node as %+v", answers, managed)
	}
}

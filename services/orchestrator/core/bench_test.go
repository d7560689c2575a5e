package core

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const oldKubelet, newKubelet = "1.33.4", "1.34.3"

var (
	reboot  = []events.Task{{Kind: events.CommandReboot}}
	program = []events.Task{{Kind: events.CommandLocal, Action: "command"}}
)

// bench is one core on a cluster of empty workers. Writes succeed, verdicts allow, and drains end at once unless they are stuck.
type bench struct {
	*testing.T
	*status.Rollout
	core  *Core
	state *cluster.State
	now   time.Time
	ids   int
	stuck bool
	log   []events.Event

	rollsBack bool
}

func newBench(t *testing.T, nodes ...string) *bench {
	b := &bench{T: t, Rollout: status.New("r"), core: New(nil), state: cluster.New(), now: time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC)}
	b.step(decision.Input{Lead: &decision.Lead{Rollout: "r", Epoch: 1}, Synced: true})
	b.change(cluster.Change{APIServers: &cluster.APIServers{Instances: []events.APIServerInstance{{Version: newKubelet}}}})
	for _, name := range nodes {
		b.register(name)
	}
	return b
}

func (b *bench) id() string {
	b.ids++
	return strconv.Itoa(b.ids) + "-00000"
}

func (b *bench) step(in decision.Input) {
	for queue := []decision.Input{in}; len(queue) > 0; queue = queue[1:] {
		queue[0].Time, queue[0].ID = b.now, b.id()
		out := b.core.Step(queue[0])
		for _, e := range out.Effects {
			n := *b.state.Nodes[e.PatchNode.Node]
			n.Managed = e.PatchNode.To
			b.state.Apply(cluster.Change{Node: &n})
			queue = append(queue, decision.Input{Outcomes: []decision.Outcome{{Effect: e, Answer: decision.Done, Fresh: &cluster.Change{Node: &n}}}})
		}
		for _, e := range out.Events {
			b.Apply(e)
			b.log = append(b.log, e)
			if answer := b.answer(e); answer != nil {
				queue = append(queue, decision.Input{Events: []events.Event{{ID: b.id(), Node: e.Node, Cause: e.ID, Data: answer}}})
			}
		}
	}
}

func (b *bench) answer(e events.Event) events.Payload {
	switch data := e.Data.(type) {
	case *events.VerdictRequested:
		return &events.Verdict{Allowed: true}
	case *events.DrainCancelled:
		return &events.DrainFinished{Drain: data.Drain, Outcome: events.Aborted}
	case *events.DrainRequested:
		if !b.stuck {
			return &events.DrainFinished{Drain: data.Drain, Outcome: events.Succeeded, Reason: "it is empty"}
		}
	case *events.Command:
		return &events.CommandProgress{Command: data.ID}
	}
	return nil
}

func (b *bench) change(changes ...cluster.Change) {
	for _, c := range changes {
		b.state.Apply(c)
	}
	b.step(decision.Input{Changes: changes})
}

// register creates a Node, with an agent that reports a pending reboot.
func (b *bench) register(name string) {
	n := &cluster.Node{Name: name, UID: b.id(), Ready: true, Kubelet: oldKubelet, BootID: b.id(), Labels: map[string]string{"pool": "a"}}
	b.change(cluster.Change{Node: n}, b.report(n, true), cluster.Change{Listing: &cluster.Listing{Node: name}})
}

func (b *bench) report(n *cluster.Node, rebootPending bool) cluster.Change {
	status := n.Status(nil)
	status.Reporter, status.Heartbeat, status.RebootPending = events.ReporterAgent, b.now, rebootPending
	status.Driver = &events.Driver{Commands: []events.CommandKind{events.CommandReboot, events.CommandUpgradeKubelet}}
	if b.rollsBack {
		status.Driver.Commands = append(status.Driver.Commands, events.CommandRollBackKubelet)
	}
	return cluster.Change{Report: &cluster.Report{Node: n.Name, KubeletStatus: status}}
}

func (b *bench) edit(name string, edit func(*cluster.Node)) {
	n := *b.state.Nodes[name]
	edit(&n)
	b.change(cluster.Change{Node: &n}, b.report(&n, b.state.Reports[name].RebootPending))
}

func (b *bench) remove(name string) { b.change(cluster.Change{Node: b.state.Nodes[name], Gone: true}) }

func (b *bench) pausePool(paused bool) {
	b.change(cluster.Change{Pool: &events.Pool{Name: "a", Selector: "pool=a", Paused: paused}})
}

// pass lets time go by, and has every kubelet renew its Lease.
func (b *bench) pass(d time.Duration) {
	b.now = b.now.Add(d)
	b.step(decision.Input{Timer: true})
	for _, name := range b.state.NodeNames() {
		b.edit(name, func(*cluster.Node) {})
	}
}

func (b *bench) tell(node string, data events.Payload) {
	b.step(decision.Input{Events: []events.Event{{ID: b.id(), Node: node, Data: data}}})
}

func (b *bench) request(spec events.Spec) {
	b.tell("", &events.RolloutRequested{Spec: spec, Expires: b.now})
}

func (b *bench) maintain(work []events.Task, nodes ...string) {
	b.request(events.Spec{Kind: events.KindMaintain, Work: work, Nodes: nodes})
}

func (b *bench) instruct(verb events.Verb, node string) {
	b.Helper()
	b.tell(node, &events.Instruction{Verb: verb, User: "me", Expires: b.now})
	if answers := logged[*events.InstructionAnswered](b, node); !answers[len(answers)-1].Accepted {
		b.Fatalf("%s %s is refused: %s", verb, node, answers[len(answers)-1].Reason)
	}
}

func logged[T events.Payload](b *bench, node string) (found []T) {
	for _, e := range b.log {
		if data, is := e.Data.(T); is && e.Node == node {
			found = append(found, data)
		}
	}
	return found
}

// end gives the result of a node's latest command, and lets a second pass.
func (b *bench) end(node string, status events.CommandStatus) {
	sent := logged[*events.Command](b, node)
	b.tell(node, &events.CommandResult{Command: sent[len(sent)-1].ID, Epoch: 1, Status: status, Finished: b.now})
	b.pass(time.Second)
}

func (b *bench) upgraded(node string) {
	b.edit(node, func(n *cluster.Node) { n.Kubelet = newKubelet })
	b.end(node, events.CommandSucceeded)
}

// wantWorkOn requires that exactly these nodes have been sent a command.
func (b *bench) wantWorkOn(nodes ...string) {
	b.Helper()
	var got []string
	for _, e := range b.log {
		if _, is := e.Data.(*events.Command); is && !slices.Contains(got, e.Node) {
			got = append(got, e.Node)
		}
	}
	if !slices.Equal(got, nodes) {
		b.Fatalf("work has begun on %v, want %v; the rollout is %s, and waits with %+v", got, nodes, b.State, b.Waiting)
	}
}

// want requires the rollout's state, and a text in the reason for its result, pause or wait.
func (b *bench) want(state events.Outcome, text string) {
	b.Helper()
	var reason string
	switch {
	case b.Result != nil:
		reason = b.Result.Reason
	case b.Pause != nil:
		reason = b.Pause.Reason
	case b.Waiting != nil:
		reason = b.Waiting.Message
	}
	if b.State != string(state) || !strings.Contains(reason, text) {
		b.Fatalf("the rollout is %s (%s), want %s with %q", b.State, reason, state, text)
	}
}

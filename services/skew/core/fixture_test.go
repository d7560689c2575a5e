package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

const before, after = "1.33.4", "1.34.3"

// bench drives a core over a cluster of a control-plane node or two and a worker, on a clock of its own.
type bench struct {
	*testing.T
	core      *Core
	now       time.Time
	rollout   string
	runs      map[string]map[string]string // by node, then component
	published []events.ClusterStatus
	verdicts  []events.Event
}

func newBench(t *testing.T, controlPlane ...string) *bench {
	b := &bench{
		T: t, core: New(), now: time.Unix(1e9, 0), runs: map[string]map[string]string{
			"w": {events.Kubelet: before, events.KubeProxy: before},
		},
	}
	for _, node := range append(controlPlane, "cp") {
		b.runs[node] = map[string]string{events.Kubelet: before, events.APIServer: before, events.Scheduler: before, events.Etcd: "3.5.21"}
	}
	for node := range b.runs {
		b.step(decision.Input{Changes: b.changes(node)})
	}
	if len(b.published) > 0 {
		t.Fatal("it published before its objects was whole")
	}
	b.step(decision.Input{Synced: true})
	return b
}

func (b *bench) changes(name string) []cluster.Change {
	n := &cluster.Node{
		Name: name, UID: name, Ready: true, Kubelet: b.runs[name][events.Kubelet], ControlPlane: strings.HasPrefix(name, "cp"),
	}
	var components []events.Component
	for component, v := range b.runs[name] {
		if component != events.Kubelet {
			components = append(components, events.Component{Name: component, Version: v, Ready: true})
		}
	}
	status := n.Status(components)
	status.Reporter, status.Driver = events.ReporterAgent, &events.Driver{
		Expect: map[string]map[string]string{after: {events.Etcd: "3.6.5"}},
	}
	return []cluster.Change{{Node: n}, {Report: &cluster.Report{Node: name, KubeletStatus: status}}}
}

func (b *bench) step(in decision.Input) {
	in.Time, in.ID = b.now, events.NewID()
	for _, e := range b.core.Step(in).Events {
		switch data := e.Data.(type) {
		case *events.ClusterStatus:
			b.published = append(b.published, *data)
		case *events.Verdict:
			b.verdicts = append(b.verdicts, e)
		}
	}
}

// set has a component run a version, or with "" go missing, a second later.
func (b *bench) set(node, component, v string) {
	if b.runs[node] == nil {
		b.runs[node] = map[string]string{}
	}
	if b.runs[node][component] = v; v == "" {
		delete(b.runs[node], component)
	}
	b.now = b.now.Add(time.Second)
	b.step(decision.Input{Changes: b.changes(node)})
}

func (b *bench) tell(node string, data events.Payload) events.Event {
	e := events.Event{ID: events.NewID(), Time: b.now, Node: node, Rollout: b.rollout, Data: data}
	if !Wants(e) {
		b.Fatalf("the core does not ask for %T", data)
	}
	b.now = b.now.Add(time.Second)
	b.step(decision.Input{Events: []events.Event{e}})
	return e
}

func (b *bench) start(target string) {
	b.rollout = events.NewID()
	b.tell("", &events.RolloutStarted{Spec: events.Spec{Kind: events.KindUpgrade, Target: target}})
}

// finish ends the rollout, and goes on with a new core that starts from the published status, as the service does.
func (b *bench) finish(outcome events.Outcome) {
	b.tell("", &events.RolloutFinished{Outcome: outcome})
	objects := append(b.core.Cache().ChangesFrom(cluster.New()), cluster.Change{Status: new(b.status())})
	b.core = New()
	b.step(decision.Input{Changes: objects, Synced: true})
}

func (b *bench) status() events.ClusterStatus { return b.published[len(b.published)-1] }

func (b *bench) condition(name string) events.Condition {
	all := b.status().Conditions
	return all[slices.IndexFunc(all, func(c events.Condition) bool { return c.Type == name })]
}

func (b *bench) component(name string) events.ComponentVersions {
	all := b.status().Components
	return all[slices.IndexFunc(all, func(c events.ComponentVersions) bool { return c.Name == name })]
}

func (b *bench) wantCondition(name, want string) {
	b.Helper()
	if c := b.condition(name); fmt.Sprint(c.Status, " ", c.Reason, " ", c.Nodes) != want {
		b.Errorf("%s is %s %s %v, want %s", name, c.Status, c.Reason, c.Nodes, want)
	}
}

func (b *bench) wantCurrent(want string) {
	b.Helper()
	if got := b.status().Current; got != want {
		b.Fatalf("it claims %s, want %s, with %v", got, want, b.runs)
	}
}

func (b *bench) wantHistory(want ...string) {
	b.Helper()
	var got []string
	for _, u := range b.status().History {
		got = append(got, strings.TrimSpace(fmt.Sprint(u.From, " to ", u.Version, " ", u.State, " ", u.Outcome)))
	}
	if !slices.Equal(got, want) {
		b.Errorf("the history is %q, want %q", got, want)
	}
}

type move struct{ node, component, version string }

var wholeUpgrade = []move{
	{"cp", events.Etcd, "3.6.5"}, {"cp", events.APIServer, after}, {"cp", events.Scheduler, after},
	{"w", events.KubeProxy, after}, {"cp", events.Kubelet, after}, {"w", events.Kubelet, after},
}

func (b *bench) apply(moves []move) {
	for _, m := range moves {
		b.set(m.node, m.component, m.version)
	}
}

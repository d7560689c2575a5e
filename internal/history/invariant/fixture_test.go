package invariant

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	rollout = "r-1"
	before  = "1.33.4"
	after   = "1.34.3"
)

var dawn = time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC)

// scenario builds a timeline. Each fact comes a millisecond after the last.
type scenario struct {
	now      time.Time
	timeline []Moment
	nodes    map[string]cluster.Node
}

// newScenario starts with three control-plane nodes and three workers, all Ready at one version.
func newScenario() *scenario {
	s := &scenario{now: dawn, nodes: map[string]cluster.Node{}}
	for _, name := range []string{"cp-1", "cp-2", "cp-3", "w-1", "w-2", "w-3"} {
		s.change(name, func(n *cluster.Node) {
			*n = cluster.Node{
				Name: name, UID: "uid-" + name, Ready: true, Kubelet: "v" + before, BootID: "boot-1", ControlPlane: name[0] == 'c',
			}
		})
	}
	s.controlPlaneAt(before, "cp-1", "cp-2", "cp-3")
	s.ask(events.Spec{Kind: events.KindUpgrade})
	s.pass(time.Minute)
	return s
}

func (s *scenario) add(facts ...Fact) {
	for _, f := range facts {
		s.pass(time.Millisecond)
		s.timeline = append(s.timeline, Moment{s.now, f})
	}
}

func (s *scenario) pass(d time.Duration) { s.now = s.now.Add(d) }
func (s *scenario) ask(spec events.Spec) { s.add(Asked{rollout, spec}) }
func (s *scenario) take(name string)     { s.add(Admitted{Rollout: rollout, Node: name}) }
func (s *scenario) beat(name string)     { s.add(Heartbeat{name, s.now.Add(time.Millisecond)}) }
func (s *scenario) pod(p cluster.Pod)    { s.add(Observed{cluster.Change{Pod: &p}}) }
func (s *scenario) podGone(p cluster.Pod) {
	s.add(Observed{cluster.Change{Pod: &p, Gone: true}})
}

// change is anybody's change to a node.
func (s *scenario) change(name string, edit func(*cluster.Node)) {
	n := s.nodes[name]
	edit(&n)
	s.nodes[name] = n
	s.add(Observed{cluster.Change{Node: &n}})
}

func (s *scenario) kubeletAt(v string, names ...string) {
	for _, name := range names {
		s.change(name, func(n *cluster.Node) { n.Kubelet = "v" + v })
	}
}

func (s *scenario) ready(name string, ready bool) {
	s.change(name, func(n *cluster.Node) { n.Ready = ready })
}

func (s *scenario) adminCordons(name string) {
	s.change(name, func(n *cluster.Node) { n.Managed.Cordoned = true })
}

func components(v string) map[string]string {
	return map[string]string{events.APIServer: v, events.ControllerManager: v, events.Scheduler: v, events.Etcd: "3.5.21"}
}

func (s *scenario) controlPlaneAt(v string, names ...string) {
	for _, name := range names {
		s.add(Runs{Node: name, Versions: components(v)})
	}
}

// write is Refit's change to a node.
func (s *scenario) write(name string, edit func(*cluster.Managed)) {
	to := s.nodes[name].Managed
	edit(&to)
	s.add(NodePatched{name, s.nodes[name].Managed, to})
	s.change(name, func(n *cluster.Node) { n.Managed = to })
}

func (s *scenario) cordon(name string) {
	s.write(name, func(h *cluster.Managed) {
		*h = cluster.Managed{
			Cordoned: true, ScaleDown: "true", Owner: cluster.Ownership{Rollout: rollout, Cordon: !h.Cordoned, ScaleDownWas: h.ScaleDown},
		}
	})
}

func (s *scenario) undo(name string) { s.write(name, func(h *cluster.Managed) { *h = h.Undone() }) }

func (s *scenario) drain(name string) {
	s.take(name)
	s.cordon(name)
	s.add(Drained{name, true})
}

func commandTo(kind events.CommandKind, v string) events.Command {
	return events.Command{ID: "c-" + string(kind), Kind: kind, Version: v, Epoch: 1}
}

func (s *scenario) mark(name string, cmd events.Command) {
	s.write(name, func(h *cluster.Managed) { h.Owner.Rollout, h.Owner.Command, h.Owner.Work = rollout, cmd.ID, true })
}

func (s *scenario) begin(name string, kind events.CommandKind, v string) {
	s.mark(name, commandTo(kind, v))
	s.add(Began{Node: name, Command: commandTo(kind, v), Leader: 1})
}

func (s *scenario) end(name string, kind events.CommandKind, status events.CommandStatus) {
	s.add(Ended{Node: name, Command: commandTo(kind, "").ID, Status: status, Finished: s.now})
}

// work drains a node, and runs a command there to its end.
func (s *scenario) work(name string, kind events.CommandKind, v string, status events.CommandStatus) {
	s.drain(name)
	s.begin(name, kind, v)
	s.end(name, kind, status)
}

// testCase is a scenario, and a part of the one violation that it must raise, or "" if it is legal.
type testCase struct {
	name   string
	source Source
	build  func(*scenario)
	want   string
}

func judgeTales(t *testing.T, i Invariant, cases []testCase) {
	t.Helper()
	for _, testCase := range cases {
		t.Run(testCase.name, func(t *testing.T) {
			s := newScenario()
			testCase.build(s)
			expect(t, Check(testCase.source, s.timeline), i, testCase.want)
		})
	}
}

func expect(t *testing.T, got Result, i Invariant, want string) {
	t.Helper()
	switch found := got.Of(i); {
	case want == "" && (len(found) > 0 || got.Examined[i] == 0):
		t.Errorf("want invariant %d to be exercised and hold, got:\n%s", i, got)
	case want != "" && (len(found) != 1 || !strings.Contains(found[0].Object+": "+found[0].Message, want)):
		t.Errorf("want one violation of invariant %d with %q, got:\n%s", i, want, got)
	}
}

func TestAWholeUpgradeExercisesEveryInvariantAndBreaksNone(t *testing.T) {
	for _, source := range []Source{FromJournal, FromCluster} {
		s := newScenario()
		s.claim(before)
		for _, name := range []string{"cp-1", "cp-2", "cp-3"} {
			cmd := events.Command{ID: "control-plane-" + name, Kind: events.CommandUpgradeControlPlane, Version: after}
			s.add(Admitted{Rollout: rollout, Node: name, InPlace: true})
			s.mark(name, cmd)
			s.add(Began{Node: name, Command: cmd}, Ended{Node: name, Command: cmd.ID, Status: events.CommandSucceeded, Finished: s.now})
			s.controlPlaneAt(after, name)
			s.beat(name)
			s.undo(name)
			s.add(Dropped{Rollout: rollout, Node: name})
		}
		for _, name := range sortedKeys(s.nodes) {
			cmd := events.Command{ID: "kubelet-" + name, Kind: events.CommandUpgradeKubelet, Version: after}
			p := cluster.Pod{Namespace: "shop", Name: "on-" + name, UID: "pod-" + name, Node: name}
			s.pod(p)
			s.drain(name)
			s.add(NodeWaits{name, events.NodeChanged{Phase: events.PhaseCordoned, Reason: "draining", Deadline: s.now.Add(time.Hour)}})
			s.add(Removed{Node: name, Pod: p.Key(), UID: p.UID})
			s.podGone(p)
			s.mark(name, cmd)
			s.add(Began{Node: name, Command: cmd}, Ended{Node: name, Command: cmd.ID, Status: events.CommandSucceeded, Finished: s.now})
			s.kubeletAt(after, name)
			s.beat(name)
			s.undo(name)
			s.add(Dropped{Rollout: rollout, Node: name})
		}
		s.claim(after)
		s.add(Finished{rollout}, Settled{rollout})
		got := Check(source, s.timeline)
		if got.Err() != nil || slices.Contains(got.Examined[NoEarlyUncordon:], 0) {
			t.Errorf("source %d:\n%s", source, got)
		}
	}
}

func TestResultTellsAVacuousPassFromARealOne(t *testing.T) {
	var r Result
	r.Add(Check(FromJournal, []Moment{
		{dawn, Removed{Pod: "shop/db"}}, {dawn, RolloutWaits{rollout, events.RolloutWaiting{Reason: "Paused", Message: "paused"}}},
	}))
	for _, want := range []string{
		"1. no early uncordon             not exercised (0 examined)",
		"5. PDBs hold                     1 VIOLATED    (1 examined)",
		"9. no silent wait                holds         (1 examined)",
		"invariant 5 (PDBs hold): shop/db at 06:00:00.000: removed by name",
	} {
		if !strings.Contains(r.String(), want) {
			t.Errorf("want %q in:\n%s", want, r)
		}
	}
	if r.Err() == nil {
		t.Error("a violation gave no error")
	}
}

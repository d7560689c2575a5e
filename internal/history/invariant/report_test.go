package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// orchestrator is a journal that is judged as it is written.
type orchestrator struct{ *Journal }

func newOrchestrator(spec events.Spec) orchestrator {
	o := orchestrator{NewJournal("orchestrator", rollout)}
	for _, name := range spec.Nodes {
		o.sees(cluster.Change{Node: &cluster.Node{Name: name, UID: name, Ready: true}})
	}
	o.says("", &events.RolloutStarted{Spec: spec})
	return o
}

func (o orchestrator) sees(c cluster.Change) {
	o.Read(journal.Entry{Input: decision.Input{Time: dawn, Changes: []cluster.Change{c}}})
}

func (o orchestrator) says(node string, data events.Payload) {
	decided := decision.Output{Events: []events.Event{{Rollout: rollout, Node: node, Data: data}}}
	o.Read(journal.Entry{Input: decision.Input{Time: dawn}, Output: decided})
}

func (o orchestrator) moves(node string, phase events.Phase) {
	o.says(node, &events.NodeChanged{Phase: phase, Reason: "as planned", Operator: true})
}

func (o orchestrator) runsProgramOn(node string) {
	o.moves(node, events.PhaseWorking)
	o.says(node, &events.Command{ID: "on-" + node, Kind: events.CommandLocal, Drained: true})
}

func TestANodeThatIsDeletedInItsWorkKeepsItsPlaceAndIsNoSuccess(t *testing.T) {
	o := newOrchestrator(events.Spec{Kind: events.KindMaintain, Nodes: []string{"w-1", "w-2"}})
	o.runsProgramOn("w-1")
	o.sees(cluster.Change{Node: o.state.Nodes["w-1"], Gone: true})
	o.moves("w-1", events.PhaseSkipped)
	o.runsProgramOn("w-2")
	o.moves("w-2", events.PhaseReturned)
	o.says("", &events.RolloutFinished{Outcome: events.Succeeded})
	expect(t, o.Result(), UnavailableNodesCount, "w-2: admitted with w-1 unavailable, and a limit of 1")
	expect(t, o.Result(), ReportsAreTrue, "w-1: the rollout was called a success, and the node had been deleted")
}

func TestADrainIsASuccessOnlyForTheNodeThatWasDrainedAndIsStillCordoned(t *testing.T) {
	for want, now := range map[string]cluster.Node{
		"":                   {UID: "w-1", Managed: cluster.Managed{Cordoned: true}},
		"no longer cordoned": {UID: "w-1"},
		"was not drained":    {UID: "another", Managed: cluster.Managed{Cordoned: true}},
	} {
		o := newOrchestrator(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}})
		o.says("w-1", &events.DrainRequested{NodeUID: "w-1"})
		o.moves("w-1", events.PhaseHandedOver)
		now.Name = "w-1"
		o.sees(cluster.Change{Node: &now})
		o.says("", &events.RolloutFinished{Outcome: events.Succeeded})
		expect(t, o.Result(), ReportsAreTrue, want)
	}
}

func TestATimeoutNeedsACause(t *testing.T) {
	o := newOrchestrator(events.Spec{Kind: events.KindDrain})
	o.says("", &events.RolloutFinished{Outcome: events.TimedOut})
	expect(t, o.Result(), ReportsAreTrue, "and no drain had")

	o = newOrchestrator(events.Spec{Kind: events.KindDrain})
	o.says("w-1", &events.DrainFinished{Outcome: events.TimedOut})
	expect(t, o.Result(), ReportsAreTrue, "before any deadline had passed")
}

func TestNoWorkBeginsInAPausedPool(t *testing.T) {
	o := newOrchestrator(events.Spec{Kind: events.KindMaintain})
	o.sees(cluster.Change{Node: &cluster.Node{Name: "w-1", Labels: map[string]string{"pool": "db"}}})
	o.sees(cluster.Change{Pool: &events.Pool{Name: "db", Selector: "pool=db", Paused: true}})
	o.says("w-1", &events.Command{ID: "c-1", Kind: events.CommandStage})
	expect(t, o.Result(), NoEarlyWork, "stage began while pool db was paused")
}

func (s *scenario) claim(current string) {
	s.add(Claimed{events.ClusterStatus{Current: current, Desired: after}})
}

func TestReportsAreTrue(t *testing.T) {
	// upgraded moves everything, lets something spoil it, and claims the new version.
	upgraded := func(spoil func(*scenario)) func(*scenario) {
		return func(s *scenario) {
			s.claim(before)
			s.controlPlaneAt(after, "cp-1", "cp-2", "cp-3")
			s.kubeletAt(after, sortedKeys(s.nodes)...)
			spoil(s)
			s.claim(after)
		}
	}
	runs := func(component, v string) func(*scenario) {
		return func(s *scenario) {
			r := Runs{Node: "cp-2", Versions: components(after), Expect: map[string]map[string]string{after: {events.Etcd: "3.5.21"}}}
			r.Versions[component] = v
			s.add(r)
		}
	}
	open := func(conditions ...events.Condition) func(*scenario) {
		return func(s *scenario) {
			s.add(Claimed{events.ClusterStatus{
				Current: before, Desired: after, Conditions: conditions, History: []events.Upgrade{{State: "Partial"}},
			}})
		}
	}
	judgeTales(t, ReportsAreTrue, []testCase{
		{name: "everything has moved", build: upgraded(func(*scenario) {})},
		{name: "a kubelet is behind", build: upgraded(func(s *scenario) { s.kubeletAt(before, "w-3") }), want: "kubelet on w-3 ran 1.33.4"},
		{name: "a scheduler is a patch behind", build: upgraded(runs(events.Scheduler, "1.34.2")),
			want: "kube-scheduler on cp-2 ran 1.34.2"},
		{name: "etcd is behind", build: upgraded(runs(events.Etcd, "3.5.16")), want: "etcd on cp-2 ran 3.5.16"},
		{name: "a version cannot be observed", build: upgraded(runs(events.APIServer, "")), want: "kube-apiserver on cp-2 ran Unknown"},
		{name: "an outside API server is behind", build: upgraded(func(s *scenario) { s.add(Serves{map[string]string{"host 1": before}}) }),
			want: "on host 1 ran 1.33.4"},
		{name: "the first claim is false", build: func(s *scenario) { s.claim(after) }, want: "claimed 1.34.3 while"},
		{name: "Unknown, and back", build: func(s *scenario) { s.claim(before); s.claim(events.Unknown); s.claim(before) }},
		{name: "one component's claim is false", want: "kubelet: claimed 1.34.3", build: func(s *scenario) {
			s.add(Claimed{
				events.ClusterStatus{Current: before, Components: []events.ComponentVersions{{Name: events.Kubelet, Current: after}}},
			})
		}},
		{name: "short and progressing", build: open(events.Condition{Type: events.Progressing, Status: events.True})},
		{name: "short and silent", build: open(events.Condition{Type: events.Progressing, Status: events.False}),
			want: "neither progressing"},
	})
}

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
	expect(t, o.Result(), OneLedger, "w-2: admitted with w-1 unavailable, and a limit of 1")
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

package core

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestANodeThatItsProgramReplacesKeepsItsPlaceUntilItIsVerified(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	b.maintain(program, "w-1", "w-2")
	b.remove("w-1")
	b.pass(time.Hour)
	b.end("w-1", events.CommandSucceeded)
	b.wantWorkOn("w-1")
	b.register("w-1")
	if !b.state.Nodes["w-1"].Managed.Cordoned {
		t.Error("the new Node takes pods before it is verified")
	}
	b.pass(time.Second)
	b.end("w-2", events.CommandSucceeded)
	b.want(events.Succeeded, "verified")
}

func TestAProgramThatReplacesItsNodeAndFailsStopsTheRollout(t *testing.T) {
	for _, registers := range []bool{true, false} {
		b := newBench(t, "w-1", "w-2")
		b.maintain(program, "w-1", "w-2")
		if b.remove("w-1"); registers {
			b.register("w-1")
		}
		b.end("w-1", events.CommandFailed)
		b.want("paused", "w-1: local command: failed")
		b.instruct(events.VerbAbort, "")
		b.want(events.Failed, "w-1")
		b.wantWorkOn("w-1")
		if n := b.state.Nodes["w-1"]; registers && (!n.Managed.Cordoned || !n.Managed.Owner.Work) {
			t.Errorf("the new Node is left with %+v", n.Managed)
		}
	}
}

func TestANodeThatDoesNotRegisterAgainAfterItsProgramFails(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	b.maintain(program, "w-1", "w-2")
	b.remove("w-1")
	b.end("w-1", events.CommandSucceeded)
	b.pass(15 * time.Minute)
	b.want("paused", "has not registered again")
	b.wantWorkOn("w-1")
}

func TestAnUpgradeThatKillsNodesStopsAtMaxFailures(t *testing.T) {
	b := newBench(t, "w-1", "w-2", "w-3", "w-4")
	b.request(events.Spec{Kind: events.KindUpgrade, Target: newKubelet, MaxUnavailable: "2", Pacing: events.Pacing{MaxFailures: 2}})
	b.remove("w-1")
	b.want("running", "")
	b.remove("w-2")
	b.want("paused", "w-2: the node was deleted during upgrade-kubelet")
	b.wantWorkOn("w-1", "w-2")
	b.instruct(events.VerbSkip, "w-1")
	b.instruct(events.VerbSkip, "w-2")
	b.upgraded("w-3")
	b.upgraded("w-4")
	b.want(events.Failed, "w-1, w-2")
}

func TestADeletedNodeStillCountsInItsPool(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	pacing := events.Pacing{Limits: []events.Limit{{Selector: "pool=a", MaxUnavailable: "1"}}}
	b.request(events.Spec{Kind: events.KindMaintain, Work: program, Selector: "pool=a", MaxUnavailable: "2", Pacing: pacing})
	b.remove("w-1")
	b.wantWorkOn("w-1")
}

func TestANodeThatRegistersAgainInMidDrainIsDrainedAgain(t *testing.T) {
	b := newBench(t, "w-1")
	b.stuck = true
	b.request(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1"}})
	b.remove("w-1")
	b.pass(time.Second)
	b.register("w-1")
	b.want("running", "")
	drains, n := logged[*events.DrainRequested](b, "w-1"), b.state.Nodes["w-1"]
	if len(drains) != 2 || drains[1].NodeUID != n.UID || !n.Managed.Cordoned {
		t.Errorf("the new Node has %+v, after the drains %+v", n.Managed, drains)
	}
}

func TestNodesThatAreDeletedBeforeAnyWorkMakeTheResultPartial(t *testing.T) {
	b := newBench(t, "w-1", "w-2", "w-3")
	b.stuck = true
	b.request(events.Spec{Kind: events.KindDrain, Selector: "pool=a"})
	b.remove("w-2")
	b.remove("w-1")
	if b.stuck = false; b.Node("w-3") != nil {
		t.Fatal("a deleted node gave up its place at once")
	}
	b.pass(registerTime)
	b.want(events.Partial, "w-1, w-2")
}

func TestANodeThatIsUncordonedBeforeTheLastDrainEndsIsNotCalledDrained(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	b.stuck = true
	b.request(events.Spec{Kind: events.KindDrain, Selector: "pool=a"})
	for _, node := range []string{"w-1", "w-2"} {
		b.tell(node, &events.DrainFinished{Drain: logged[*events.DrainRequested](b, node)[0].Drain, Outcome: events.Succeeded})
		b.edit("w-1", func(n *cluster.Node) { n.Managed.Cordoned = false })
	}
	b.want(events.Partial, "w-1")
}

func TestAnAdoptedJournalKeepsThatADrainedNodeWasUncordoned(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	b.stuck = true
	b.request(events.Spec{Kind: events.KindDrain, Nodes: []string{"w-1", "w-2"}})
	b.tell("w-1", &events.DrainFinished{Drain: logged[*events.DrainRequested](b, "w-1")[0].Drain, Outcome: events.Succeeded})
	if b.Node("w-1").Phase != handedOver {
		t.Fatalf("w-1 is %s", b.Node("w-1").Phase)
	}
	b.core.adoptDecision(events.Event{Node: "w-1", Data: &events.NodeChanged{Phase: skipped, Outcome: events.Partial}})
	b.tell("w-2", &events.DrainFinished{Drain: logged[*events.DrainRequested](b, "w-2")[0].Drain, Outcome: events.Succeeded})
	b.want(events.Partial, "w-1")
}

package core

import (
	"slices"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func (b *bench) upgradeAsShown(nodes ...string) {
	shown := Planned([]events.Step{{Part: events.PartKubelet, Version: newKubelet, Nodes: nodes}})
	b.request(events.Spec{Kind: events.KindUpgrade, Target: newKubelet, Planned: shown})
}

func (b *bench) tainted() []string {
	return slices.DeleteFunc(slices.Clone(b.state.NodeNames()), func(name string) bool { return b.state.Nodes[name].Managed.TaintedBy == "" })
}

// The orchestrator's watch can be behind what the CLI read for the plan.
func TestANodeThatThePlanDidNotShowIsLeftAloneWhileTheViewOfItIsOld(t *testing.T) {
	b := newBench(t, "late", "w-1")
	b.upgradeAsShown("w-1")
	b.edit("late", func(n *cluster.Node) { n.Kubelet = newKubelet })
	b.upgraded("w-1")
	b.want(events.Succeeded, newKubelet)
	b.wantWorkOn("w-1")
}

func TestAnUpgradeAsksBeforeWorkOnANodeThatHasJoined(t *testing.T) {
	b := newBench(t, "w-1")
	b.request(events.Spec{Kind: events.KindUpgrade, Target: newKubelet})
	b.register("late")
	b.upgraded("w-1")
	b.want("paused", "the plan did not show: kubelet 1.34.3 on late")
	b.wantWorkOn("w-1")
	b.instruct(events.VerbResume, "")
	b.upgraded("late")
	if b.want(events.Succeeded, newKubelet); b.Done != 2 || b.Total() != 2 {
		t.Errorf("the status says %d of %d done", b.Done, b.Total())
	}
}

func TestANodeThatRunsTheTargetByItsTurnIsNotDrained(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	b.upgradeAsShown("w-1", "w-2")
	b.edit("w-2", func(n *cluster.Node) { n.Kubelet = newKubelet })
	b.upgraded("w-1")
	b.want(events.Succeeded, newKubelet)
	b.wantWorkOn("w-1")
}

func pendingReboots(nodes ...string) events.Spec {
	return events.Spec{
		Kind: events.KindMaintain, Work: reboot, IfRebootPending: true, Nodes: nodes,
		Pacing: events.Pacing{Windows: []events.Window{{Start: "22:00", End: "04:00", TimeZone: "UTC"}}},
	}
}

func TestAWaitForAWindowTaintsNothingAndEndsWithAFreshLookAtEachReboot(t *testing.T) {
	b := newBench(t, "w-1", "w-2", "w-3")
	b.request(pendingReboots("w-1", "w-2", "w-3"))
	if b.want("running", "the next window"); len(b.tainted()) > 0 {
		t.Errorf("%v are tainted while the window is shut", b.tainted())
	}
	b.change(b.report(b.state.Nodes["w-1"], false))
	b.pass(16 * time.Hour)
	if b.wantWorkOn("w-2"); !slices.Equal(b.tainted(), []string{"w-3"}) || b.Node("w-1").Outcome != events.Succeeded {
		t.Errorf("in the window %v are tainted, and w-1 is %+v", b.tainted(), b.Node("w-1"))
	}
}

func TestARequestThatRepeatsAWaitingOneIsRefused(t *testing.T) {
	first := newBench(t, "w-1", "w-2")
	first.request(pendingReboots("w-1"))
	peer := first.core.Peer()
	peer.ID = "first"
	for _, c := range []struct {
		spec events.Spec
		want events.Outcome
	}{
		{pendingReboots("w-1"), events.Refused},
		{pendingReboots("w-1", "w-2"), "running"},
		{events.Spec{Kind: events.KindMaintain, Work: reboot, Nodes: []string{"w-1", "w-2"}}, events.Refused},
		{events.Spec{Kind: events.KindMaintain, Work: program, Nodes: []string{"w-1"}}, "running"},
	} {
		b := newBench(t, "w-1", "w-2")
		b.change(cluster.Change{Peer: peer})
		b.request(c.spec)
		b.want(c.want, "")
	}
}

func TestAPausedPoolHoldsAgainstMaintenance(t *testing.T) {
	t.Run("of that pool alone", func(t *testing.T) {
		b := newBench(t, "w-1")
		b.pausePool(true)
		b.maintain(reboot, "w-1")
		b.want(events.Refused, "refit resume --pool a")
	})
	t.Run("of other nodes too", func(t *testing.T) {
		b := newBench(t, "w-1", "w-2")
		b.edit("w-2", func(n *cluster.Node) { n.Labels = nil })
		b.pausePool(true)
		b.maintain(program, "w-1", "w-2")
		b.end("w-2", events.CommandSucceeded)
		b.want(events.Partial, "w-1")
		b.wantWorkOn("w-2")
	})
	t.Run("that is draining its node", func(t *testing.T) {
		b := newBench(t, "w-1", "w-2")
		b.stuck = true
		b.maintain(reboot, "w-1", "w-2")
		b.stuck = false
		b.pausePool(true)
		if b.want("running", "refit resume --pool a"); len(b.tainted())+len(b.state.Unavailable()) > 0 {
			t.Errorf("%v stay tainted, and %v cordoned", b.tainted(), b.state.Unavailable())
		}
		b.wantWorkOn()
		b.pausePool(false)
		b.wantWorkOn("w-2")
	})
}

func TestAPoolsLimitFollowsItsSizeWhenANodeIsRelabelled(t *testing.T) {
	b := newBench(t, "w-1", "w-2", "w-3", "w-4")
	pacing := events.Pacing{Limits: []events.Limit{{Selector: "pool=a", MaxUnavailable: "50%"}}}
	b.request(events.Spec{Kind: events.KindMaintain, Work: program, Nodes: []string{"w-1", "w-2", "w-3"}, MaxUnavailable: "4", Pacing: pacing})
	b.edit("w-4", func(n *cluster.Node) { n.Labels = nil })
	b.end("w-1", events.CommandSucceeded)
	b.wantWorkOn("w-1", "w-2")
}

package core

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

func TestTheStatusIsPublishedOnlyWhenItChanges(t *testing.T) {
	b := newBench(t)
	b.now = b.now.Add(time.Second)
	b.step(decision.Input{Changes: []cluster.Change{{Pool: &events.Pool{Name: "workers"}}}})
	b.set("w", events.Kubelet, before)
	if len(b.published) != 1 {
		t.Fatalf("it published %d times with nothing new", len(b.published))
	}
	began := b.condition(events.Upgradeable).LastTransitionTime

	b.set("w", events.Kubelet, "1.32.0")
	b.wantCondition(events.Upgradeable, "True KubeletMinorVersionSupportedNextUpgrade [w]")
	if got := b.condition(events.Upgradeable).LastTransitionTime; !got.Equal(began) {
		t.Errorf("a new reason alone moved the transition time to %s", got)
	}
	b.set("w", events.Kubelet, "banana")
	b.wantCondition(events.Upgradeable, "Unknown KubeletVersionUnknown [w]")
	b.wantCurrent("Unknown")
	if got := b.condition(events.Upgradeable).LastTransitionTime; !got.Equal(b.now) || b.status().Revision != 3 {
		t.Errorf("got the transition time %s and revision %d", got, b.status().Revision)
	}
}

func TestABurstIsPublishedOnceAndWithinASecond(t *testing.T) {
	b := newBench(t)
	for i := range decision.MaxListed + 20 {
		name := fmt.Sprint("old-", i)
		b.runs[name] = map[string]string{events.Kubelet: "1.29.0"}
		b.step(decision.Input{Changes: b.changes(name)})
	}
	if wake := b.core.Wake(); len(b.published) != 1 || wake.IsZero() || wake.Sub(b.now) >= time.Second {
		t.Fatalf("it published %d times, and wakes at %s", len(b.published), wake)
	}
	b.now = b.core.Wake()
	b.step(decision.Input{Timer: true})
	if c := b.condition(events.Upgradeable); c.Status != events.False || len(c.Nodes) != decision.MaxListed || c.MoreNodes != 20 ||
		!b.core.Wake().IsZero() {
		t.Errorf("got %s with %d and %d more nodes, and a timer at %s", c.Status, len(c.Nodes), c.MoreNodes, b.core.Wake())
	}
}

func TestTheVersionMovesOnlyWithTheLastComponent(t *testing.T) {
	for at, last := range wholeUpgrade {
		t.Run(last.component+" on "+last.node, func(t *testing.T) {
			b := newBench(t)
			b.start(after)
			for _, m := range slices.Concat(wholeUpgrade[:at], wholeUpgrade[at+1:]) {
				b.set(m.node, m.component, m.version)
				b.wantCurrent(before)
			}
			b.wantCondition(events.Progressing, "True Upgrading ["+last.node+"]")
			if c := b.component(last.component); c.Current != b.runs[last.node][last.component] || c.Desired != last.version {
				t.Errorf("the component is %+v", c)
			}
			b.set(last.node, last.component, "")
			b.wantCurrent(before)
			b.wantHistory("1.33.4 to 1.34.3 Partial")

			b.set(last.node, last.component, last.version)
			b.wantCurrent(after)
			b.finish(events.Succeeded)
			b.wantHistory("1.33.4 to 1.34.3 Completed " + string(events.Succeeded))
			b.wantCondition(events.Progressing, "False NoRollout []")
			b.wantCondition(events.Degraded, "False AsExpected []")
		})
	}
}

func TestAnAPIServerWhosePodIsBeingReplacedHasNotMoved(t *testing.T) {
	b := newBench(t, "cp-2")
	b.start(after)
	b.set("cp", events.APIServer, after)
	b.set("cp-2", events.APIServer, "")
	if got := b.component(events.APIServer).Current; got != "Unknown" {
		t.Errorf("the API servers are said to run %s", got)
	}
	b.set("cp-2", events.APIServer, after)
	if got := b.component(events.APIServer).Current; got != after {
		t.Errorf("the API servers are said to run %s", got)
	}
}

func TestAFailureOnTheLastNodeReadsOldVersionDegraded(t *testing.T) {
	b := newBench(t)
	b.start(after)
	b.apply(wholeUpgrade[:len(wholeUpgrade)-1])
	b.tell("w", &events.NodeChanged{Phase: events.PhaseFailed})
	b.tell("", &events.RolloutPaused{Reason: "w failed"})
	b.wantCurrent(before)
	b.wantCondition(events.Degraded, "True NodeFailed [w]")
	b.wantCondition(events.Progressing, "False Paused [w]")
	b.tell("w", &events.NodeChanged{Phase: events.PhaseSkipped, Outcome: events.Failed})
	b.wantCondition(events.Degraded, "True NodeFailed [w]")
	b.tell("", &events.RolloutResumed{})
	b.wantCondition(events.Progressing, "True Upgrading [w]")

	b.finish(events.Aborted)
	b.wantCurrent(before)
	b.wantCondition(events.Degraded, "True UpgradeIncomplete [w]")

	b.set("w", events.Kubelet, after)
	b.wantCurrent(after)
	b.wantCondition(events.Degraded, "False AsExpected []")
	b.wantHistory("1.33.4 to 1.34.3 Completed " + string(events.Aborted))
}

func TestAnUpgradeThatChangedNothingLeavesNoLastingAlarm(t *testing.T) {
	b := newBench(t)
	b.start(after)
	b.finish(events.Failed)
	b.wantCondition(events.Degraded, "False AsExpected []")
	b.wantHistory("1.33.4 to 1.34.3 Partial " + string(events.Failed))
	b.set("late", events.Kubelet, "1.32.0")
	if b.wantCondition(events.Degraded, "False AsExpected []"); b.status().Desired != "" {
		t.Errorf("it still desires %s", b.status().Desired)
	}
}

func TestHistoryKeepsPartialAndCompletedRolloutsNewestFirst(t *testing.T) {
	b := newBench(t)
	b.start(after)
	b.apply(wholeUpgrade[:len(wholeUpgrade)-1])
	b.finish(events.Partial)
	b.wantCurrent(before)
	b.wantCondition(events.Degraded, "False AsExpected []")
	b.start(after)
	b.apply(wholeUpgrade)
	b.finish(events.Succeeded)
	b.wantHistory("1.33.4 to 1.34.3 Completed "+string(events.Succeeded), "1.33.4 to 1.34.3 Partial "+string(events.Partial))
	if u := b.status().History[0]; !u.Finished.After(u.Started) || u.Rollout != b.rollout {
		t.Errorf("the entry is %+v", u)
	}

	for _, m := range wholeUpgrade[1:] {
		b.set(m.node, m.component, "1.35.0")
	}
	if b.wantCurrent("1.35.0"); b.status().Desired != "" {
		t.Errorf("after another tool's upgrade it still desires %s", b.status().Desired)
	}
}

func TestANodeThatJoinsOldTakesTheClaimBack(t *testing.T) {
	b := newBench(t)
	b.start(after)
	b.apply(wholeUpgrade)
	b.set("late", events.Kubelet, "1.32.0")
	b.wantCurrent("1.32.0")
	b.wantHistory("1.33.4 to 1.34.3 Partial")
}

func TestAVerdictRestsOnTheClusterAsItIsWhenAsked(t *testing.T) {
	b := newBench(t)
	b.start(after)
	ask := func() *events.Verdict {
		question := b.tell("cp", &events.VerdictRequested{Part: events.PartControlPlane, Version: after})
		answer := b.verdicts[len(b.verdicts)-1]
		if answer.Cause != question.ID || answer.Node != "cp" {
			t.Fatalf("the answer %+v is not to %s", answer, question.ID)
		}
		return answer.Data.(*events.Verdict)
	}
	if v := ask(); !v.Allowed || len(v.Findings) != 1 || v.Findings[0].Reason != "RemovedAPIsNotChecked" {
		t.Errorf("at first: %+v", v)
	}
	b.set("late", events.Kubelet, "1.30.0")
	b.step(decision.Input{
		Changes: []cluster.Change{
			{Deprecations: &cluster.Deprecations{APIs: []cluster.DeprecatedAPI{{Resource: "things", RemovedIn: "1.34"}}}},
		},
	})
	if v := ask(); v.Allowed || !slices.Equal(v.Nodes, []string{"late"}) || len(v.Findings) != 1 || v.Findings[0].Object != "things" {
		t.Errorf("after a node has joined: %+v", v)
	}
}

func TestARolloutsOwnPolicyLastsAsLongAsItDoes(t *testing.T) {
	b := newBench(t)
	b.set("w", events.Kubelet, "1.32.0")
	b.tell("", &events.RolloutStarted{Spec: events.Spec{Kind: events.KindUpgrade, Target: after,
		Policy: &events.Policy{Name: "strict", Base: "upstream", Kubelet: 1}}})
	b.wantCondition(events.Upgradeable, "False KubeletMinorVersionUnsupportedNextUpgrade [w]")
	b.step(decision.Input{
		Changes: []cluster.Change{{Platform: &cluster.Platform{Policy: &events.Policy{Name: "upstream", Base: "upstream"}}}},
	})
	b.finish(events.Aborted)
	b.wantCondition(events.Upgradeable, "True KubeletMinorVersionSupportedNextUpgrade [w]")
}

package core

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestEveryCommandInAFailedNodesFixIsAcceptedAndMovesIt(t *testing.T) {
	commandIn := regexp.MustCompile(`refit (retry|release|skip) w-1`)
	for name, c := range map[string]struct {
		fail func(*bench)
		want []string
	}{
		"the drain times out": {func(b *bench) {
			b.stuck = true
			b.maintain(reboot, "w-1")
			drain := logged[*events.DrainRequested](b, "w-1")[0].Drain
			b.tell("w-1", &events.DrainFinished{Drain: drain, Outcome: events.TimedOut, Reason: "it is not empty"})
		}, []string{"retry", "skip"}},
		"the work fails": {func(b *bench) {
			b.maintain(reboot, "w-1")
			b.end("w-1", events.CommandFailed)
		}, []string{"retry", "release", "skip"}},
		"the work hangs":  {func(b *bench) { b.maintain(reboot, "w-1"); b.pass(time.Hour) }, []string{"retry", "skip"}},
		"it is deleted":   {func(b *bench) { b.maintain(reboot, "w-1"); b.remove("w-1") }, []string{"skip"}},
		"it is recreated": {func(b *bench) { b.maintain(reboot, "w-1"); b.register("w-1") }, []string{"retry", "release", "skip"}},
		"its pool is paused": {func(b *bench) {
			b.maintain(reboot, "w-1")
			b.end("w-1", events.CommandFailed)
			b.pausePool(true)
		}, []string{"release", "skip"}},
	} {
		for _, verb := range c.want {
			t.Run(name+"/"+verb, func(t *testing.T) {
				b := newBench(t, "w-1")
				c.fail(b)
				var offered []string
				for _, match := range commandIn.FindAllStringSubmatch(b.Node("w-1").Fix, -1) {
					offered = append(offered, match[1])
				}
				if !slices.Equal(offered, c.want) {
					t.Fatalf("the fix is %q, want one that offers %v", b.Node("w-1").Fix, c.want)
				}
				if b.instruct(events.Verb(verb), "w-1"); b.Node("w-1").Phase == events.PhaseFailed {
					t.Errorf("the node is still failed: %s", b.Node("w-1").Reason)
				}
			})
		}
	}
}

func TestANodeThatWasSkippedAfterItsFailureCanBeReleasedWhileItsUpgradeIsOpen(t *testing.T) {
	upgrade := newBench(t, "w-1", "w-2")
	upgrade.request(events.Spec{Kind: events.KindUpgrade, Target: newKubelet})
	upgrade.end("w-1", events.CommandFailed)
	upgrade.instruct(events.VerbSkip, "w-1")
	upgrade.want("running", "refit release w-1")
	if upgrade.Done != 0 || upgrade.Failed != 1 {
		t.Errorf("the status counts %d done and %d failed", upgrade.Done, upgrade.Failed)
	}

	release, peer := newBench(t, "w-1"), upgrade.core.Peer()
	peer.ID, peer.Idle, peer.Moving = "upgrade", false, true // as it would be under a higher limit
	release.change(cluster.Change{Peer: peer})
	release.edit("w-1", func(n *cluster.Node) {
		n.Managed, n.Kubelet = upgrade.state.Nodes["w-1"].Managed, newKubelet // the user has upgraded it by hand
		n.Managed.Owner.Rollout = peer.ID
	})
	release.request(events.Spec{Kind: events.KindRelease, Nodes: []string{"w-1"}})
	release.pass(time.Second)
	release.want(events.Succeeded, "verified")

	upgrade.edit("w-1", func(n *cluster.Node) { n.Managed, n.Kubelet = release.state.Nodes["w-1"].Managed, newKubelet })
	upgrade.upgraded("w-2")
	upgrade.want(events.Succeeded, newKubelet)
}

func TestSkipEndsTheWaitForVerificationOrRecovery(t *testing.T) {
	for phase, want := range map[events.Phase]events.Phase{verifying: handedOver, recovering: skipped} {
		b := newBench(t, "w-1")
		soak := events.Pacing{Soak: events.Duration(time.Hour)}
		b.request(events.Spec{Kind: events.KindMaintain, Work: program, Nodes: []string{"w-1"}, Pacing: soak})
		b.edit("w-1", func(n *cluster.Node) { n.Ready = phase == recovering })
		if b.end("w-1", events.CommandSucceeded); b.Node("w-1").Phase != phase {
			t.Fatalf("the node is %s, want %s", b.Node("w-1").Phase, phase)
		}
		b.instruct(events.VerbSkip, "w-1")
		b.want(events.Partial, "w-1")
		if got := b.Node("w-1").Phase; got != want || b.state.Nodes["w-1"].Managed.Cordoned != (phase == verifying) {
			t.Errorf("skipped while %s, it is %s with %+v", phase, got, b.state.Nodes["w-1"].Managed)
		}
	}
}

func TestACommandIsSentAgainIfOnlyAnEarlierLeadersCopyWasAcknowledged(t *testing.T) {
	b := newBench(t, "w-1")
	b.maintain(reboot, "w-1")
	b.tell("w-1", &events.CommandResult{Command: logged[*events.Command](b, "w-1")[0].ID, Status: events.CommandRefused})
	if sent := logged[*events.Command](b, "w-1"); len(sent) != 2 || sent[0].ID != sent[1].ID {
		t.Errorf("got %+v, want one command twice", sent)
	}
}

func TestANodeIsReleasedFromItsProgramOnlyOnceTheCLIHasFallenSilent(t *testing.T) {
	b := newBench(t, "w-1", "w-2")
	b.maintain(program, "w-1", "w-2")
	for range 5 {
		b.tell("w-1", &events.CommandProgress{Command: logged[*events.Command](b, "w-1")[0].ID})
		b.pass(events.LocalProgressEvery)
		b.tell("w-1", &events.Instruction{Verb: events.VerbRelease, Expires: b.now})
	}
	if slices.ContainsFunc(logged[*events.InstructionAnswered](b, "w-1"), func(a *events.InstructionAnswered) bool { return a.Accepted }) {
		t.Error("the node was released while its program ran")
	}
	b.wantWorkOn("w-1")

	if b.pass(localSilence); !strings.Contains(b.Node("w-1").Reason, "refit release w-1") {
		t.Errorf("with a silent CLI the node is %q", b.Node("w-1").Reason)
	}
	b.instruct(events.VerbRelease, "w-1")
	if b.pass(time.Second); b.Node("w-1").Phase != returned {
		t.Errorf("the released node is %s", b.Node("w-1").Phase)
	}
}

func TestANodeThatIsReleasedAtItsOldVersionIsNotReportedAsDone(t *testing.T) {
	b := newBench(t, "w-1")
	b.request(events.Spec{Kind: events.KindUpgrade, Target: newKubelet})
	b.end("w-1", events.CommandFailed)
	b.instruct(events.VerbRelease, "w-1")
	b.pass(time.Second)
	changes := logged[*events.NodeChanged](b, "w-1")
	at := slices.IndexFunc(changes, func(c *events.NodeChanged) bool { return c.Phase == recovering })
	if at < 0 || changes[at].Outcome != events.Partial || b.Failed != 1 {
		t.Errorf("the node is uncordoned by change %d of %d, and %d count as failed", at, len(changes), b.Failed)
	}
}

func TestAbortEndsTheWaitForAHookWhoseCLIHasFallenSilent(t *testing.T) {
	for name, spec := range map[string]events.Spec{
		"before the drain": {BeforeDrain: program, Work: reboot},
		"after the return": {AfterReturn: program, Work: program},
	} {
		b := newBench(t, "w-1")
		spec.Kind, spec.Nodes = events.KindMaintain, []string{"w-1"}
		if b.request(spec); spec.BeforeDrain == nil {
			b.end("w-1", events.CommandSucceeded)
		}
		sent := logged[*events.Command](b, "w-1")
		b.tell("w-1", &events.CommandProgress{Command: sent[len(sent)-1].ID})
		if b.pass(localSilence); !strings.Contains(b.Node("w-1").Reason, "refit abort") {
			t.Fatalf("%s: the node is %q", name, b.Node("w-1").Reason)
		}
		b.instruct(events.VerbAbort, "")
		if b.pass(time.Second); b.Result == nil {
			t.Errorf("%s: after the abort the node is %s: %s", name, b.Node("w-1").Phase, b.Node("w-1").Reason)
		}
	}
}

package core

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

func TestAReleaseHoldsANodeToTheVersionInItsAnnotation(t *testing.T) {
	goal := cluster.Goal{Part: events.PartKubelet, Version: "1.34.3", OldKubelet: "1.33.4"}
	for kubelet, want := range map[string]events.Outcome{"v1.34.3": events.Succeeded, "v1.33.4": events.Partial, "v1.34.1": ""} {
		n := readyNode("w-1", nil, nil)
		n.Status.NodeInfo.KubeletVersion = kubelet
		cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: "lost", Cordon: true, Work: true, Goal: goal}}.WriteTo(n)
		a := startOn(events.Spec{Kind: events.KindRelease, Nodes: []string{"w-1"}}, n)
		report := *a.core.State.ReportOf("w-1")
		report.Heartbeat = a.core.Now.Add(time.Second)
		a.step(decision.Input{Changes: []cluster.Change{{Report: &report}}})

		if want == "" {
			missing := a.core.unproven(a.core.operationOf("w-1"), a.core.State.Nodes["w-1"])
			if !n.Spec.Unschedulable || cluster.ManagedOf(n).Owner.Goal != goal || !strings.Contains(missing, "to run 1.34.3") {
				t.Errorf("at %s the node has %+v, and the release waits for %q", kubelet, cluster.ManagedOf(n), missing)
			}
		} else if n.Spec.Unschedulable || !slices.ContainsFunc(a.events, func(e events.Event) bool {
			end, is := e.Data.(*events.RolloutFinished)
			return is && end.Outcome == want
		}) {
			t.Errorf("at %s the node has %+v, and the release ends as %+v, want %s", kubelet, cluster.ManagedOf(n), a.core.Ending, want)
		}
	}
}

func TestANodeThatLacksAnEarlierRolloutsWorkFailsWithAFixThatWorks(t *testing.T) {
	inherit := func(owner cluster.Ownership) *bench {
		b := newBench(t, "w-1")
		b.rollsBack = true
		b.edit("w-1", func(n *cluster.Node) {
			owner.Rollout, owner.Cordon, owner.Work = "earlier", true, true
			n.BootID, n.Managed = "first", cluster.Managed{Cordoned: true, Owner: owner}
		})
		return b
	}
	wantNoRetry := func(b *bench, cause string) {
		b.Helper()
		b.pass(15 * time.Minute)
		b.tell("w-1", &events.Instruction{Verb: events.VerbRetry, Expires: b.now})
		fix, answer := b.Node("w-1").Fix, logged[*events.InstructionAnswered](b, "w-1")[0]
		if !strings.Contains(fix, cause) || strings.Contains(fix, "retry") || answer.Accepted || len(logged[*events.Command](b, "w-1")) != 1 {
			b.Fatalf("the fix is %q, and a retry gets %+v", fix, answer)
		}
	}

	b := inherit(cluster.Ownership{Rebooted: "first"})
	b.request(events.Spec{Kind: events.KindUpgrade, Target: newKubelet})
	b.upgraded("w-1")
	wantNoRetry(b, "the reboot that an earlier rollout asked for")
	b.instruct(events.VerbRelease, "w-1")
	b.pass(time.Second)
	b.want(events.Succeeded, newKubelet)

	b = inherit(cluster.Ownership{Goal: cluster.Goal{Part: events.PartKubelet, Version: newKubelet, OldKubelet: "1.33.1"}})
	b.maintain(program, "w-1")
	b.end("w-1", events.CommandSucceeded)
	wantNoRetry(b, "refit upgrade --to "+newKubelet)
	b.edit("w-1", func(n *cluster.Node) { n.Kubelet = newKubelet })
	b.instruct(events.VerbRelease, "w-1")
	b.pass(time.Second)
	b.want(events.Succeeded, "verified")
}

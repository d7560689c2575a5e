package invariant

import (
	"slices"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// entry is a journal's entry with a name, by which a test leaves it out. One whose name begins with "+" is in only when asked for.
type entry struct {
	service, name string
	in            decision.Input
	out           decision.Output
}

func about(data ...events.Payload) []events.Event {
	var all []events.Event
	for _, d := range data {
		all = append(all, events.Event{Rollout: rollout, Node: "w-1", Data: d})
	}
	return all
}

// oneWorkersUpgrade is what the three services record while they upgrade one kubelet.
func oneWorkersUpgrade() []entry {
	node := func(kubelet string, hold cluster.Managed) []cluster.Change {
		return []cluster.Change{{Node: &cluster.Node{Name: "w-1", UID: "uid", Ready: true, Kubelet: kubelet, Managed: hold}}}
	}
	serves := func(v string) []cluster.Change {
		return []cluster.Change{{APIServers: &cluster.APIServers{Instances: []events.APIServerInstance{{Version: v}}}}}
	}
	phase := func(p events.Phase) events.Payload {
		return &events.NodeChanged{Phase: p, Part: events.PartKubelet, Reason: "as planned", Deadline: dawn.Add(time.Hour)}
	}
	write := func(from, to cluster.Managed) []decision.Effect {
		return []decision.Effect{{PatchNode: &decision.PatchNode{Node: "w-1", From: from, To: to}}}
	}
	claim := func(v string) decision.Output {
		return decision.Output{Events: about(&events.VersionsChanged{ClusterStatus: events.ClusterStatus{Current: v}})}
	}
	listed := func(status events.CommandStatus, pods ...string) decision.Input {
		return decision.Input{Events: about(&events.CommandResult{Kind: events.CommandConfirmEmpty, Status: status, Pods: pods})}
	}
	drained := func(id string, outcome events.Outcome) []events.Event {
		return about(&events.DrainFinished{Drain: id, Outcome: outcome})
	}
	free := cluster.Managed{}
	cordoned := cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: rollout, Cordon: true}}
	marked := cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: rollout, Cordon: true, Command: "c-1", Work: true}}
	started, requested := &events.RolloutStarted{Spec: events.Spec{Kind: events.KindUpgrade}}, &events.DrainRequested{Drain: "d-2"}
	cmd := &events.Command{ID: "c-1", Kind: events.CommandUpgradeKubelet, Version: after, Epoch: 7}
	report := &cluster.Report{Node: "w-1", KubeletStatus: events.KubeletStatus{NodeUID: "uid", Heartbeat: dawn.Add(time.Minute)}}
	const o, d, s = "orchestrator", "drain", "skew"

	return []entry{
		{service: o, in: decision.Input{Lead: &decision.Lead{Epoch: 7}, Changes: slices.Concat(node(before, free), serves(before))},
			out: decision.Output{Events: about(started)}},
		{service: o, name: "control plane", in: decision.Input{Changes: serves(after)}},
		{service: o, out: decision.Output{Events: about(phase(events.PhaseAdmitted)), Effects: write(free, cordoned)}},
		{service: o, in: decision.Input{Changes: node(before, cordoned)},
			out: decision.Output{Events: about(phase(events.PhaseCordoned), requested)}},
		{service: o, name: "+early action",
			out: decision.Output{Events: about(&events.Command{ID: "c-0", Kind: events.CommandAction, Drained: true, Epoch: 7})}},
		{service: o, name: "drained", in: decision.Input{Events: drained("d-2", events.Succeeded)}},
		{service: o, name: "+timed out", in: decision.Input{Events: drained("d-2", events.TimedOut)}},
		{service: o, name: "+an earlier drain", in: decision.Input{Events: drained("d-1", events.Succeeded)}},
		{service: o, out: decision.Output{Events: about(phase(events.PhaseWorking)), Effects: write(cordoned, marked)}},
		{service: o, name: "marked",
			in: decision.Input{Outcomes: []decision.Outcome{{Answer: decision.Done, Fresh: &node(before, marked)[0]}}}},
		{service: o, name: "+new leader", in: decision.Input{Lead: &decision.Lead{Epoch: 8}}},
		{service: o, out: decision.Output{Events: about(cmd)}},
		{service: o, name: "+an old copy refused", in: decision.Input{
			Events: about(&events.CommandResult{Command: "c-1", Kind: cmd.Kind, Epoch: 6, Status: events.CommandRefused}),
		}},
		{service: o, name: "result", in: decision.Input{
			Events: about(&events.CommandResult{Command: "c-1", Kind: cmd.Kind, Epoch: 7, Status: events.CommandSucceeded, Finished: dawn}),
		}},
		{service: o, name: "new kubelet", in: decision.Input{Changes: node(after, marked)}},
		{service: o, name: "heartbeat", in: decision.Input{Changes: []cluster.Change{{Report: report}}}},
		{service: o, out: decision.Output{Events: about(phase(events.PhaseReturning)), Effects: write(marked, free)}},
		{service: o, name: "uncordoned", in: decision.Input{Changes: node(after, free)}},
		{service: o, out: decision.Output{Events: about(phase(events.PhaseReturned), &events.RolloutFinished{Outcome: events.Succeeded})}},

		{service: d, name: "+an earlier listing", in: listed(events.CommandSucceeded)},
		{service: d, in: decision.Input{Changes: []cluster.Change{{Pod: &db}}, Events: about(started, requested)}},
		{service: d, name: "+forced", in: decision.Input{Events: about(&events.Instruction{Verb: events.VerbForce, PodUID: db.UID})}},
		{service: d, out: decision.Output{Effects: []decision.Effect{{Remove: &decision.RemovePod{Node: "w-1", UID: db.UID}}}}},
		{service: d, name: "+deleted",
			out: decision.Output{Effects: []decision.Effect{{Remove: &decision.RemovePod{Node: "w-1", UID: db.UID, Delete: true}}}}},
		{service: d, name: "listed", in: listed(events.CommandSucceeded)},
		{service: d, name: "+listing failed", in: listed(events.CommandFailed)},
		{service: d, name: "+pod listed", in: decision.Input{Outcomes: []decision.Outcome{
			{Effect: decision.Effect{List: &decision.ListPods{Node: "w-1"}}, Answer: decision.Done, Pods: []string{db.UID}},
		}}},
		{service: d, name: "+pod claimed", in: decision.Input{
			Changes: []cluster.Change{{Pod: &cluster.Pod{UID: "x", Node: "w-2", Mirror: true}}},
			Outcomes: []decision.Outcome{{
				Effect: decision.Effect{List: &decision.ListPods{Node: "w-1"}}, Answer: decision.Done, Pods: []string{"x"},
				Objects: []*cluster.Pod{{UID: "x", Namespace: "shop", Name: "claimed", Node: "w-1"}},
			}},
		}},
		{service: d, out: decision.Output{Events: drained("d-2", events.Succeeded)}},

		{service: s, in: decision.Input{Changes: slices.Concat(node(before, free), serves(after))}, out: claim(before)},
		{service: s, name: "kubelet seen", in: decision.Input{Changes: node(after, free)}},
		{service: s, out: claim(after)},
	}
}

// checkEdited judges the log with the named entries left out, or for those with a "+", put in.
func checkEdited(edits ...string) Result {
	a := &export.Log{Rollout: rollout, Journals: map[string][]journal.Entry{}}
	for at, e := range oneWorkersUpgrade() {
		if optional := e.name != "" && e.name[0] == '+'; optional == slices.Contains(edits, e.name) {
			e.in.Time = dawn.Add(time.Duration(at) * time.Second)
			a.Journals[e.service] = append(a.Journals[e.service], journal.Entry{Input: e.in, Output: e.out})
		}
	}
	return CheckLog(a)
}

func TestCheckLogPassesASoundLog(t *testing.T) {
	if got := checkEdited(); got.Err() != nil || slices.Contains(got.Examined[NoEarlyUncordon:], 0) {
		t.Errorf("want every invariant exercised and none broken, got:\n%s", got)
	}
}

func TestCheckLogJudgesAnEditedLog(t *testing.T) {
	for _, c := range []struct {
		edits     []string
		invariant Invariant
		want      string
	}{
		{[]string{"heartbeat"}, NoEarlyUncordon, "no heartbeat"},
		{[]string{"new kubelet"}, NoEarlyUncordon, "kubelet ran 1.33.4"},
		{[]string{"result", "+an old copy refused"}, NoEarlyUncordon, "outstanding"},
		{[]string{"+pod claimed"}, NoEarlyWork, "shop/claimed still on the node"},
		{[]string{"drained", "+timed out"}, NoEarlyWork, "before a drain was complete"},
		{[]string{"drained", "+an earlier drain"}, NoEarlyWork, "before a drain was complete"},
		{[]string{"+early action"}, NoEarlyWork, "action began before a drain was complete"},
		{[]string{"+pod listed"}, NoEarlyWork, "shop/db-w-1 still on the node"},
		{[]string{"listed", "+listing failed"}, NoEarlyWork, "no fresh listing"},
		{[]string{"listed", "+an earlier listing"}, NoEarlyWork, "no fresh listing"},
		{[]string{"control plane"}, NoSkewViolation, "ahead of an API server"},
		{[]string{"kubelet seen"}, ReportsAreTrue, "claimed 1.34.3"},
		{[]string{"+deleted"}, PDBsHold, "deleted outright"},
		{[]string{"+deleted", "+forced"}, PDBsHold, ""},
		{[]string{"marked"}, AtMostOnce, "annotation did not name it"},
		{[]string{"+new leader"}, AtMostOnce, "deposed"},
		{[]string{"uncordoned"}, OwnChangesOnly, "left its ownership annotation"},
	} {
		t.Run(c.edits[len(c.edits)-1], func(t *testing.T) { expect(t, checkEdited(c.edits...), c.invariant, c.want) })
	}
}

func TestOnlyAnAcceptedReleaseReleases(t *testing.T) {
	for _, c := range []struct {
		verb               events.Verb
		accepted, released bool
	}{{events.VerbRelease, true, true}, {events.VerbRelease, false, false}, {events.VerbRetry, true, false}} {
		var said Statements
		said.Of(events.Event{ID: "asked", Node: "w-1", Data: &events.Instruction{Verb: c.verb}})
		facts := said.Of(events.Event{Cause: "asked", Node: "w-1", Data: &events.InstructionAnswered{Accepted: c.accepted}})
		if slices.Contains(facts, Fact(Released{"w-1"})) != c.released {
			t.Errorf("%+v: got %v", c, facts)
		}
	}
}

package timeline

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	"github.com/refit-k8s/refit/test/sim"
)

// script builds a timeline from events, a second apart.
type script struct{ *Timeline }

var began = time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC)

func TestMain(m *testing.M) {
	time.Local = time.UTC
	os.Exit(m.Run())
}

func (s script) at(second int) time.Time { return began.Add(time.Duration(second) * time.Second) }

func (s script) say(second int, node string, data events.Payload) {
	s.Add(export.Record{
		At: s.at(second), Event: &events.Event{ID: strconv.Itoa(s.Revision), Node: node, Cause: strconv.Itoa(s.Revision - 1), Data: data},
	})
}

func (s script) phase(second int, phase events.Phase, reason string) {
	s.say(second, "w-1", &events.NodeChanged{Phase: phase, Reason: reason})
}

func (s script) show(second int, n cluster.Node) {
	n.Name, n.Revision = "w-1", uint64(second)
	s.Add(export.Record{At: s.at(second), Service: Journal, Entry: &journal.Entry{
		Input: decision.Input{Changes: []cluster.Change{{Node: &n}}, Synced: true},
	}})
}

func newScript() script {
	s := script{New("r")}
	s.say(0, "", &events.RolloutRequested{User: "on-call", Spec: events.Spec{Kind: events.KindUpgrade, Target: "1.34.3"}})
	s.show(0, cluster.Node{Kubelet: "v1.33.4", Ready: true})
	s.say(1, "", &events.RolloutWaiting{Reason: "NodesInHand"})
	return s
}

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(text, line) {
			t.Errorf("%q is not in:\n%s", line, text)
		}
	}
}

func TestTheReportTellsEachWaitAndWhereTheTimeWent(t *testing.T) {
	s := newScript()
	budget := events.Finding{Severity: events.Blocker, Reason: "BudgetExhausted", Object: "shop/db", Message: "Budget shop/db allows none.",
		Chain: []string{"db-0 is Pending"}, Fix: "Add a node."}
	s.phase(1, events.PhaseCordoned, "draining")
	s.say(11, "w-1", &events.DrainBlocked{Findings: []events.Finding{budget}})
	s.say(21, "w-1", &events.DrainBlocked{Findings: []events.Finding{budget}})
	s.say(30, "w-1", &events.Instruction{Verb: events.VerbForce, User: "on-call", Pod: "shop/db-1", Cost: []string{"It loses quorum."}})
	s.say(31, "w-1", &events.InstructionAnswered{Accepted: true, Reason: "shop/db-1 is deleted"})
	s.say(41, "w-1", &events.DrainFinished{Outcome: events.Succeeded})
	s.phase(41, events.PhaseWorking, "running")
	s.say(41, "w-1", &events.Command{ID: "c", Kind: events.CommandUpgradeKubelet, Version: "1.34.3"})
	s.show(45, cluster.Node{Kubelet: "v1.34.3", Ready: true})
	s.say(61, "w-1", &events.CommandResult{Command: "c", Kind: events.CommandUpgradeKubelet, Status: events.CommandSucceeded})
	s.phase(61, events.PhaseVerifying, "the work has ended")
	s.say(62, "w-1", &events.CommandResult{Command: "c", Kind: events.CommandUpgradeKubelet, Status: events.CommandSucceeded})
	s.phase(63, events.PhaseVerifying, "waiting for a heartbeat")
	s.phase(72, events.PhaseReturned, "in service")
	s.show(72, cluster.Node{Kubelet: "v1.34.3", Ready: true, Managed: cluster.Managed{Cordoned: true}})
	s.say(72, "", &events.RolloutFinished{Outcome: events.Succeeded, Reason: "all is well"})
	wantLines(t, s.Markdown(),
		"Upgrade to 1.34.3, asked for by on-call at 2026-03-01 06:00:00 UTC, ended as succeeded after 1m12s: all is well.",
		"- **06:00:11, w-1: BudgetExhausted** (blocker, for 30.0s). Budget shop/db allows none.\n"+
			"  - → db-0 is Pending\n  - Fix: Add a node.\n- **06:00:45",
		"(surprise, for 16.0s). It reported kubelet v1.34.3 while upgrade-kubelet was still running.",
		"**06:01:02, w-1: ResultRepeated** (surprise).",
		"| nodes in progress | 1m11s | 99% |",
		"| blocked drain | 30.0s | 42% |\n| work | 20.0s | 28% |\n| verification | 11.0s | 15% |\n| drain | 10.0s | 14% |",
		"    w-1  ·ddddddddddBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBWWWWWWWWWWWWWWWWWWWWvvvvvvvvvvv\n",
		"| 06:01:01 | 11.0s | w-1 | NodeVerifying | Waiting for a heartbeat. |",
		"| 06:00:30 | on-call | refit force w-1 --pod shop/db-1, having been shown: It loses quorum. | shop/db-1 is deleted |",
		"| 06:01:12 | someone outside Refit | cordoned w-1 |  |",
	)
}

func TestWhatAClusterSaidIsNoMarkup(t *testing.T) {
	s := newScript()
	s.phase(1, events.PhaseFailed, "<img src=x> | [a](b) `c`\n# d\x1b[2J")
	wantLines(t, s.Markdown(), `\<img src=x\> \| \[a\](b) \`+"`c\\` # d \\[2J")
}

func TestAMomentIsHowThingsStoodThen(t *testing.T) {
	file := sim.Simulate(1, sim.Options{Workers: 3, Trouble: "no room"}).Logs[0].Export()
	at := func(text string) (string, error) {
		log, err := export.Open(bytes.NewReader(file))
		if err != nil {
			return "", err
		}
		s, err := Read(log, text)
		if err != nil {
			return "", err
		}
		var p render.Page
		s.Moment().Write(&p)
		return strings.Join(append(strings.Fields(p.String()), s.Notes...), " "), nil
	}
	for _, text := range []string{"06:09:02", "9m", "2026-03-01 06:09:02", "2026-03-01t07:09:02+01:00", " 06:09:02 UTC"} {
		got, err := at(text)
		if err != nil {
			t.Fatal(err)
		}
		wantLines(t, got, "At 2026-03-01 06:09:02 UTC, 9m0s after the request, the upgrade to 1.33.4 was running.", "(desired: 1.33.4)",
			"Ready,Cordoned kubelet 1.33.4 cordoned draining", "BLOCKER BudgetExhausted", "no room", "shop/app-1 maxUnavailable: 1")
	}
	late, _ := at("2026-03-02")
	wantLines(t, late, "was succeeded", "Version 1.33.4", "Nothing was blocked", "The log ends at")
	for text, want := range map[string]string{"05:59": "before the rollout", "yesterday": "is not a time", "01/03/2026": "is not a time"} {
		if _, err := at(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--at %s: got %v, want %q", text, err, want)
		}
	}
}

func TestAWaitInTheMiddleOfHostWorkHasItsOwnTimes(t *testing.T) {
	s := newScript()
	s.phase(1, events.PhaseWorking, "running upgrade-kubelet 1.34.3")
	s.say(1, "w-1", &events.Command{ID: "c", Kind: events.CommandUpgradeKubelet})
	s.phase(20, events.PhaseWorking, "waiting for apt (process 812) to release the package manager's lock")
	s.phase(50, events.PhaseWorking, "running upgrade-kubelet 1.34.3")
	if w := last(s.AllWaits()); !strings.Contains(w.Message, "apt (process 812)") || !w.From.Equal(s.at(20)) || !w.To.Equal(s.at(50)) {
		t.Errorf("got %+v", w)
	}
}

package status

import (
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestAHostsOutputIsCutFromAnEventOfTheFirstRelease(t *testing.T) {
	const pointer = ". For the host's output, run refit events"
	for reason, cause := range map[string]string{
		`action patch: exit status 3 ("token=hunter2")`:                         "action patch: exit status 3",
		`hook action warm.up: signal: killed ("hunter2")`:                       "hook action warm.up: signal: killed",
		`upgrade-kubelet 1.34.3+k3s1: apt-get: exit status 100 (E: hunter2)`:    "upgrade-kubelet 1.34.3+k3s1: exit status 100",
		"staging 1.34.3 on w-1: stage 1.34.3: GET https://u:hunter2@a\nhunter2": "staging 1.34.3 on w-1: stage 1.34.3: [omitted]",
		"reboot has not ended in 30m0s: it is waiting for apt -o pass=hunter2":  "reboot has not ended in 30m0s: [omitted]",
		`gave up waiting for 1.34.3 (reboot: cut ("hunter2"))`:                  "gave up waiting for 1.34.3 (reboot: [omitted]",
	} {
		for data, want := range map[events.Payload]string{
			&events.NodeChanged{Phase: events.PhaseFailed, Reason: reason}:  cause + pointer + " --node w-1",
			&events.NodeChanged{Phase: events.PhaseSkipped, Reason: reason}: cause + pointer + " --node w-1",
			&events.RolloutPaused{Reason: "w-1: " + reason}:                 "w-1: " + cause + pointer,
			&events.RolloutFinished{Outcome: events.Failed, Reason: reason}: "failed: " + cause + pointer,
		} {
			e := events.Event{Data: data}
			if _, aboutNode := data.(*events.NodeChanged); aboutNode {
				e.Node = "w-1"
			}
			if n, _ := NoticeOf(e); !strings.HasPrefix(n.Text, want) || strings.Contains(n.Text, "hunter2") {
				t.Errorf("got  %s\nwant %s", n.Text, want)
			}
		}
	}
}

func TestAHostsOutputIsCutWhateverTheWordingAroundIt(t *testing.T) {
	const output = "token=hunter2, exit status 3."
	const reason, want = "the patch went wrong - " + output, "the patch went wrong - exit status 3. For the host's output, run refit events"
	for _, data := range []events.Payload{
		&events.NodeChanged{Phase: events.PhaseFailed, Reason: reason, HostOutput: output, Fix: "Retry it."},
		&events.RolloutPaused{Reason: reason, HostOutput: output},
		&events.RolloutFinished{Outcome: events.Failed, Reason: reason, HostOutput: output},
	} {
		if n, _ := NoticeOf(events.Event{Data: data}); strings.TrimPrefix(n.Text, "failed: ") != want {
			t.Errorf("%T: got %s", data, n.Text)
		}
	}
}

package status

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
)

// Kind sorts notices by who needs them.
type Kind string

// The kinds of notice. The webhook gets all but Routine.
const (
	Routine Kind = "routine"
	Started Kind = "started"
	Blocked Kind = "blocked"
	Failed  Kind = "failed"
	Done    Kind = "done"
)

// Notice is the text of a Kubernetes Event or a webhook message about an event. It holds none of a host's output.
type Notice struct {
	Kind Kind
	// Reason is one word in upper camel case.
	Reason, Text string
	// Topic is the same for the notices of a rollout that should be sent only once.
	Topic string
}

// Stuck reports whether a rollout's reason to wait is one that seldom passes unless someone acts.
func Stuck(reason string) bool {
	return slices.Contains([]string{"Unavailable", "QuorumAtRisk", "AgentSilent", "NotRunnable", "Downgrade"}, reason)
}

// NoticeOf returns an event's notice, if it has one.
func NoticeOf(e events.Event) (n Notice, exists bool) {
	hostOutput := ""
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		what, limit := Command(data.Spec), data.MaxUnavailable
		n = Notice{Kind: Started, Reason: "Started", Text: fmt.Sprintf("%s, with at most %d node(s) unavailable", what, limit)}
	case *events.RolloutWaiting:
		if Stuck(data.Reason) || (data.Idle && data.Deadline.IsZero() && data.Reason != "Paused" && data.Reason != "Operator") {
			n = Notice{Kind: Blocked, Reason: data.Reason, Text: data.Message, Topic: data.Reason}
		}
	case *events.RolloutPaused:
		n, hostOutput = Notice{Kind: Blocked, Reason: "Paused", Text: data.Reason}, data.HostOutput
		if data.Outcome != "" {
			n.Kind, n.Topic = Failed, data.Reason
		}
	case *events.RolloutFinished:
		n, hostOutput = Notice{Kind: Failed, Reason: "Finished", Text: string(data.Outcome) + ": " + data.Reason}, data.HostOutput
		if data.Outcome == events.Succeeded || data.Outcome == events.Partial {
			n.Kind = Done
		}
	case *events.DrainBlocked:
		n = noticeOfBlocker(data)
	case *events.NodeChanged:
		n, hostOutput = noticeOfPhase(e.Node, data), data.HostOutput
	}
	if n.Kind == "" {
		return n, false
	}
	n.Text = withoutHostOutput(n.Text, hostOutput, e.Node)
	return n, true
}

// noticeOfBlocker reports the first blocker that is new or has changed.
func noticeOfBlocker(blocked *events.DrainBlocked) Notice {
	for _, f := range blocked.Findings {
		if f.Severity == events.Blocker && slices.Contains(blocked.Changed, f.Object) {
			cause := strings.TrimSuffix(strings.Join(append([]string{f.Message}, f.Chain...), " → "), ".")
			return Notice{Kind: Blocked, Reason: "DrainBlocked", Text: cause + ". Fix: " + f.Fix, Topic: f.Reason + f.Object}
		}
	}
	return Notice{}
}

// Explained returns the reason for a node's phase, with the fix if it has one.
func Explained(change *events.NodeChanged) string {
	if change.Fix == "" {
		return change.Reason
	}
	return strings.TrimSuffix(change.Reason, ".") + ". Fix: " + change.Fix
}

func noticeOfPhase(node string, change *events.NodeChanged) Notice {
	reason := map[events.Phase]string{
		events.PhaseCordoned: "Draining", events.PhaseDrained: "Drained", events.PhaseWorking: "Working",
		events.PhaseReturned: "Returned", events.PhaseSkipped: "Skipped", events.PhaseHandedOver: "HandedOver",
	}[change.Phase]
	switch {
	case change.Phase == events.PhaseFailed:
		return Notice{Kind: Failed, Reason: "NodeFailed", Text: Explained(change), Topic: node + ": " + change.Reason}
	case reason == "", change.Phase == events.PhaseCordoned && ActivityOf(change) != events.ActivityDraining,
		change.Phase == events.PhaseWorking && !change.Operator && ActivityOf(change) != events.ActivityRunning:
		return Notice{}
	}
	return Notice{Kind: Routine, Reason: reason, Text: change.Reason}
}

var (
	// commandFailure finds where a host's output begins in an event of the first release, which has no HostOutput field:
	// after the command, its version or action, and a colon. That release's wording cannot change.
	commandFailure = regexp.MustCompile(`(?:^|: |\(|hook )(?:stage|upgrade-control-plane|upgrade-kubelet|roll-back-kubelet|` +
		`reboot|action|local)(?: [^\s:]+)?(?: has not ended in [^\s:]+)?: `)
	exitStatus = regexp.MustCompile(`\b(exit status \d{1,3}|signal: (killed|terminated))\b`)
)

// withoutHostOutput cuts a text where a host's output begins, since that can hold secrets.
// It adds the program's exit status, and the command that shows the rest.
func withoutHostOutput(text, output, node string) string {
	if at := commandFailure.FindStringIndex(text); at != nil && output == "" {
		output = text[at[1]:]
	}
	if output == "" {
		return text
	}
	cause, _, _ := strings.Cut(text, strings.TrimSuffix(output, ".")) // Explained may have removed a full stop
	cause += cmp.Or(exitStatus.FindString(output), "[omitted]")
	return strings.TrimSuffix(cause+". For the host's output, run refit events --node "+node, " --node ")
}

package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/prose"
)

// Event adds one event as a line of progress, with its findings beneath.
func (p *Page) Event(e events.Event) {
	text, findings := Describe(e)
	p.Line("%s  %s%s", e.Time.Local().Format(cmp.Or(p.Clock, time.TimeOnly)), strings.TrimPrefix(e.Node+": ", ": "), text)
	var below Page
	below.Findings(findings)
	for line := range strings.Lines(below.String()) {
		p.Line("          %s", strings.TrimSuffix(line, "\n"))
	}
}

// Notable reports whether someone who follows a rollout wants a line for the event.
func Notable(e events.Event) bool {
	switch data := e.Data.(type) {
	case *events.NodeChanged:
		return notableChange(data)
	case *events.RolloutWaiting:
		return !slices.Contains([]string{"", "NodesInHand", "Steering", "Paused", "Operator"}, data.Reason)
	case *events.StepStarted:
		return data.Part != ""
	case *events.DrainFinished:
		return data.Outcome == events.TimedOut
	case *events.DrainBlocked:
		return len(data.Changed)+len(data.Cleared) > 0
	case *events.RolloutStarted, *events.RolloutPaused, *events.RolloutResumed, *events.RolloutFinished,
		*events.PodRemoved, *events.SurgeChanged:
		return true
	}
	return false
}

// notableChange leaves out the phases that a node only passes through, unless it waits there.
func notableChange(n *events.NodeChanged) bool {
	if activity := status.ActivityOf(n); activity != "" {
		return activity != events.ActivityDraining && activity != events.ActivityDrained
	}
	passing := []events.Phase{events.PhaseAdmitted, events.PhaseLeaving, events.PhaseVerifying, events.PhaseRecovering}
	return !slices.Contains(passing, n.Phase)
}

// Describe returns one line about an event, and the findings that go beneath it.
func Describe(e events.Event) (string, []events.Finding) {
	switch data := e.Data.(type) {
	case *events.RolloutRequested:
		return fmt.Sprintf("%s requested by %s", data.Spec.Kind, data.User), nil
	case *events.RolloutStarted:
		what := status.Command(data.Spec)
		return fmt.Sprintf("%s started as rollout %s, with at most %d unavailable", what, e.Rollout, data.MaxUnavailable), data.Findings
	case *events.StepStarted:
		return fmt.Sprintf("step: %s on %d node(s)", stepName(data.Part, data.Version, "work"), len(data.Nodes)+data.MoreNodes), nil
	case *events.RolloutWaiting:
		return "waiting: " + cmp.Or(data.Message, "no longer"), nil
	case *events.RolloutPaused:
		return "paused: " + data.Reason, nil
	case *events.RolloutResumed:
		return "resumed: " + data.Reason, nil
	case *events.RolloutFinished:
		return fmt.Sprintf("%s: %s", data.Outcome, data.Reason), data.Findings
	case *events.NodeChanged:
		return string(data.Phase) + ": " + status.Explained(data), nil
	case *events.Instruction:
		return strings.TrimSpace(fmt.Sprintf("%s asks to %s %s", data.User, data.Verb, data.Pod)), nil
	case *events.InstructionAnswered:
		return data.Reason, nil
	case *events.VerdictRequested:
		return fmt.Sprintf("may %s move to %s?", data.Part, data.Version), nil
	case *events.Verdict:
		return fmt.Sprintf("allowed=%t: %s", data.Allowed, data.Reason), data.Findings
	case *events.VersionsChanged:
		return describeVersions(data.ClusterStatus), nil
	case *events.ClusterStatus:
		return describeVersions(*data), nil
	case *events.KubeletStatus:
		return fmt.Sprintf("kubelet %s, ready=%t, says its %s", data.Version, data.Ready, data.Reporter), nil
	case *events.PodStatus:
		return fmt.Sprintf("%d pod(s) on page %d of %d, says its %s", len(data.Pods), data.Page+1, data.Pages, data.Reporter), nil
	case *events.Pool:
		return fmt.Sprintf("pool %s (%s): paused=%t, by %s", data.Name, data.Selector, data.Paused, data.User), nil
	case *events.DrainRequested:
		return "drain requested", nil
	case *events.DrainCancelled:
		return "drain cancelled: " + data.Reason, nil
	case *events.DrainBlocked:
		return describeBlocked(data)
	case *events.PodRemoved:
		if data.Deleted {
			return fmt.Sprintf("deleted %s: %s", data.Pod, data.Reason), nil
		}
		return "evicted " + data.Pod, nil
	case *events.SurgeChanged:
		return fmt.Sprintf("surge of %s %s: %s", data.Deployment, data.State, data.Reason), nil
	case *events.DrainFinished:
		return fmt.Sprintf("drain %s: %s", data.Outcome, data.Reason), data.Findings
	case *events.Command:
		return strings.TrimSpace(fmt.Sprintf("sent %s %s", data.Kind, cmp.Or(data.Version, data.Action))), nil
	case *events.CommandProgress:
		return strings.TrimSpace("command in progress " + lastLine(data.Output)), nil
	case *events.CommandResult:
		return strings.Join(strings.Fields(fmt.Sprintln(data.Kind, data.Status, data.Reason, lastLine(data.Output))), " "), nil
	}
	return e.Type(), nil
}

func describeVersions(s events.ClusterStatus) string {
	text := "the cluster is at " + s.Current
	for _, c := range s.Conditions {
		text += fmt.Sprintf(", %s=%s", c.Type, c.Status)
	}
	return text
}

// describeBlocked reports only what is new: blockers in full, and ordinary waits in a sentence each.
func describeBlocked(b *events.DrainBlocked) (string, []events.Finding) {
	var parts, waits []string
	var blockers []events.Finding
	for _, f := range b.Findings {
		switch {
		case !slices.Contains(b.Changed, f.Object):
		case f.Severity == events.Blocker:
			blockers = append(blockers, f)
		default:
			waits = append(waits, f.Message)
		}
	}
	if len(b.Cleared) > 0 {
		parts = append(parts, "no longer blocked by "+prose.List(b.Cleared))
	}
	if len(blockers) > 0 {
		parts = append(parts, "blocked")
	}
	if len(waits) > 0 {
		parts = append(parts, "waiting: "+waits[0])
	}
	if len(waits) > 1 {
		parts[len(parts)-1] += fmt.Sprintf(" (refit why lists %d more)", len(waits)-1)
	}
	return cmp.Or(strings.Join(parts, "; "), "a wait is over"), blockers
}

func lastLine(output string) string {
	if output = strings.TrimSpace(output); output == "" {
		return ""
	}
	return fmt.Sprintf("(%q)", output[strings.LastIndex(output, "\n")+1:])
}

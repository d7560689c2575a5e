package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/render"
)

func (s *Timeline) open(n *Node, kind Kind, reason, message string) *Wait {
	n.Waits = append(n.Waits, &Wait{Kind: kind, Node: n.Name, From: s.Now, Reason: reason, Message: message})
	return last(n.Waits)
}

func (s *Timeline) addIncident(n *Node, kind Kind, reason, message string) *Wait {
	n.Waits = append(n.Waits, s.instant(kind, n.Name, reason, message))
	return last(n.Waits)
}

func (s *Timeline) close(w *Wait) {
	if w != nil && w.To.IsZero() {
		w.To = s.Now
	}
}

func (s *Timeline) phaseChanged(n *Node, change *events.NodeChanged) {
	before, waited := last(n.Spans), n.phaseWait != nil
	n.Spans = append(n.Spans, Span{s.Now, change.Phase, strings.TrimSpace(string(change.Part) + " " + change.Version), change.Reason})
	s.close(n.phaseWait)
	n.phaseWait = nil
	awaited := strings.TrimPrefix(change.Reason, "waiting for ")
	switch activity := status.ActivityOf(change); {
	case change.Phase == events.PhaseFailed:
		n.phaseWait = s.open(n, Failure, "NodeFailed", "It failed, and waited for a user: "+change.Reason)
		n.phaseWait.Chain = s.reportedVersion()
		n.phaseWait.Fix = cmp.Or(change.Fix, fmt.Sprintf("Fix the cause, then run refit retry %s, or refit skip %[1]s.", n.Name))
	case activity == events.ActivityWaiting, activity == events.ActivityAwaitingVersion:
		n.phaseWait = s.open(n, Routine, "Node"+capital(string(change.Phase)), "Waiting for "+awaited+".")
		// Outside host work, the orchestrator announces a wait only after it has lasted a while. So it began with the phase.
		if before.Phase == change.Phase && !waited && !n.working() {
			n.phaseWait.From = before.At
		}
		if activity == events.ActivityAwaitingVersion {
			n.phaseWait.Kind, n.phaseWait.Reason, n.phaseWait.Chain = Surprise, "VersionNotRunning", s.reportedVersion()
			n.phaseWait.Message = "Its upgrade command had ended, but the new version was not running. Refit waited for " + awaited + "."
		}
	case activity == events.ActivitySoaking:
		n.phaseWait = s.open(n, Routine, "Soak", "It runs for a time before it counts as done.")
	case activity == events.ActivityDeleted:
		s.addIncident(n, Surprise, "NodeDeleted", "The node was deleted, and the rollout went on without it.")
	}
	if !status.InProgress(change.Phase) && change.Phase != events.PhaseStaged {
		s.setFindings(n, nil)
		for _, w := range n.commands {
			s.close(w)
		}
	}
}

func capital(text string) string {
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// setFindings keeps one wait open for each object that blocks a drain, for as long as its cause stays the same.
func (s *Timeline) setFindings(n *Node, findings []events.Finding) {
	open := make(map[string]*Wait, len(findings))
	for _, f := range findings {
		kind, key := Routine, f.Reason+" "+f.Object
		if f.Severity == events.Blocker {
			kind = Blocker
		}
		w := cmp.Or(open[key], n.findings[key])
		if w == nil || w.Kind != kind || w.Message != f.Message || !slices.Equal(w.Chain, f.Chain) {
			s.close(open[key])
			w = s.open(n, kind, f.Reason, f.Message)
			w.Chain, w.Fix = f.Chain, f.Fix
		}
		open[key] = w
	}
	for key, w := range n.findings {
		if open[key] != w {
			s.close(w)
		}
	}
	n.findings = open
}

func (s *Timeline) endDrain(n *Node, result *events.DrainFinished) {
	s.setFindings(n, nil)
	if result.Outcome == events.TimedOut {
		w := s.addIncident(n, Failure, "DrainTimedOut", "The drain timed out: "+result.Reason+".")
		if len(result.Findings) > 0 {
			f := result.Findings[0]
			w.Chain, w.Fix = append([]string{f.Message}, f.Chain...), f.Fix
		}
	}
}

func (s *Timeline) commandSent(n *Node, cmd *events.Command) {
	if cmd.Kind == events.CommandConfirmEmpty || n.commands[cmd.ID] != nil {
		return
	}
	if n.commands == nil {
		n.commands = map[string]*Wait{}
	}
	what := strings.TrimSpace(string(cmd.Kind) + " " + cmp.Or(cmd.Version, cmd.Action))
	switch cmd.Kind {
	case events.CommandManual:
		n.commands[cmd.ID] = s.open(n, Routine, "ManualWork", "Waiting for the user's manual work, and refit release.")
	case events.CommandStage: // the rollout has a wait for staging
		n.commands[cmd.ID] = &Wait{}
	default:
		n.commands[cmd.ID] = s.open(n, Routine, "HostWork", "Waiting for "+what+" to end.")
	}
}

// earlyVersionLag is how long a node may report its new version before its command ends, without that being a surprise.
const earlyVersionLag = 500 * time.Millisecond

func (s *Timeline) commandEnded(n *Node, result *events.CommandResult) {
	w := n.commands[result.Command]
	switch {
	case w == nil:
		return
	case !w.To.IsZero():
		s.addIncident(n, Surprise, "ResultRepeated", "The result of "+string(result.Kind)+" arrived again, or late. It changed nothing.")
		return
	case result.Status != events.CommandSucceeded:
		text, _ := render.Describe(events.Event{Data: result})
		kinds := map[events.CommandStatus]Kind{events.CommandFailed: Failure}
		s.addIncident(n, cmp.Or(kinds[result.Status], Surprise), "Command"+capital(string(result.Status)), capital(text))
	}
	s.close(w)
	if early := n.earlyVersion; early != nil && s.Now.Sub(early.From) >= earlyVersionLag {
		early.To = s.Now
		early.Message += " while " + string(result.Kind) + " was still running. Refit kept it cordoned until the command ended."
		n.Waits = append(n.Waits, early)
	}
	n.earlyVersion = nil
}

func (n *Node) working() bool {
	for _, w := range n.commands {
		if w.To.IsZero() && w.Reason == "HostWork" {
			return true
		}
	}
	return false
}

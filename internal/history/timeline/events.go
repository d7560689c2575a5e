package timeline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/calendar"
	"github.com/refit-k8s/refit/internal/render"
)

// Journal names the only service whose journal a timeline needs.
const Journal = export.Orchestrator

// waitingForNodes is the rollout's reason while it waits only for its nodes in progress, which record their own waits.
const waitingForNodes = "NodesInHand"

func (s *Timeline) Add(r export.Record) {
	s.Revision++
	if at := r.At.Truncate(time.Millisecond); at.After(s.Now) {
		s.Now, s.Began = at, cmp.Or(s.Began, at)
	}
	switch {
	case r.Event != nil:
		s.applyStatus(*r.Event)
		if r.Event.Node == "" {
			s.addEvent(*r.Event)
		} else {
			s.addNodeEvent(s.touch(r.Event.Node), *r.Event)
		}
	case r.Entry != nil && r.Service == Journal:
		s.addInput(r.Entry.Input)
	}
}

// applyStatus folds an event into the rollout's status, and copies the parts of it that a timeline shows.
func (s *Timeline) applyStatus(e events.Event) {
	r := s.status
	r.Apply(e)
	s.User, s.State, s.Reason, s.Title = r.User, cmp.Or(r.State, s.State), r.Reason(), cmp.Or(r.Title(), s.Title)
}

func (s *Timeline) addEvent(e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutRequested:
		s.addAction(data.User, "asked for the "+s.Title)
	case *events.RolloutWaiting:
		s.setWaiting(data)
	case *events.RolloutFinished:
		s.finish(data)
	case *events.VersionsChanged:
		s.addVersions(data.ClusterStatus)
	case *events.SurgeChanged:
		if data.State == "stuck" || data.State == "left" {
			s.Waits = append(s.Waits, s.instant(Surprise, "", "Surge", "Deployment "+data.Deployment+": "+data.Reason))
		}
	default:
		s.addInstruction(e)
	}
}

func (s *Timeline) addAction(user, text string) *Action {
	s.Actions = append(s.Actions, &Action{At: s.Now, User: cmp.Or(user, "someone"), Text: text})
	return last(s.Actions)
}

func (s *Timeline) addInstruction(e events.Event) {
	switch data := e.Data.(type) {
	case *events.Instruction:
		text := strings.Join(strings.Fields("refit "+string(data.Verb)+" "+e.Node), " ")
		if data.Pod != "" {
			text += " --pod " + data.Pod + ", having been shown: " + strings.Join(data.Cost, " ")
		}
		s.instructions[e.ID] = s.addAction(data.User, text)
	case *events.InstructionAnswered:
		if a := s.instructions[e.Cause]; a != nil && data.Accepted {
			a.Answer = data.Reason
		} else if a != nil {
			a.Answer = "refused: " + data.Reason
			s.Waits = append(s.Waits, s.instant(Refusal, e.Node, "RequestRefused", a.User+" asked for "+a.Text+", which was "+a.Answer))
		}
	}
}

func (s *Timeline) addVersions(v events.ClusterStatus) {
	for at := range v.Conditions {
		v.Conditions[at].Nodes = nil // their messages name the first few
	}
	s.Versions = append(s.Versions, VersionStatus{s.Now, v.Current, v.Desired, v.Components, v.Conditions})
}

func (s *Timeline) instant(kind Kind, node, reason, message string) *Wait {
	return &Wait{Kind: kind, Node: node, From: s.Now, To: s.Now, Reason: reason, Message: message}
}

// setWaiting ends the rollout's current wait, and begins the next. A wait for verification that lasts is a surprise.
func (s *Timeline) setWaiting(next *events.RolloutWaiting) {
	const lag = 2 * time.Second
	if w := s.waiting; w != nil {
		if w.Reason == next.Reason && w.Message == next.Message {
			return
		}
		w.To, s.waiting = s.Now, nil
		s.waited[w.Reason] += w.To.Sub(w.From)
		if w.Reason == "Verifying" && w.To.Sub(w.From) >= lag {
			w.Kind, w.Chain = Surprise, s.reportedVersion()
		}
	}
	if next.Reason == "" {
		return
	}
	s.waiting = &Wait{Kind: Routine, From: s.Now, Reason: next.Reason, Message: next.Message}
	if status.Stuck(next.Reason) {
		s.waiting.Kind = Blocker
	}
	if next.Reason != waitingForNodes {
		s.Waits = append(s.Waits, s.waiting)
	}
}

// reportedVersion returns a link for a [Wait.Chain] that gives the cluster's version as Refit reported it at the time.
func (s *Timeline) reportedVersion() []string {
	if current := last(s.Versions).Current; current != "" {
		return []string{"meanwhile Refit gave the cluster's version as " + current}
	}
	return nil
}

func (s *Timeline) finish(result *events.RolloutFinished) {
	s.setWaiting(&events.RolloutWaiting{})
	s.Ended = s.Now
	if result.Outcome != events.Succeeded && result.Outcome != events.Partial {
		s.Waits = append(s.Waits, s.instant(Failure, "", "RolloutEnded", "The rollout ended as "+s.State+": "+result.Reason))
	}
	s.addLosses()
	for _, f := range result.Findings {
		if n := s.nodes[f.Node]; n == nil || len(n.Spans) == 0 { // a node that was in progress already has a wait for it
			w := s.instant(Blocker, f.Node, f.Reason, f.Message)
			w.Chain, w.Fix = f.Chain, f.Fix
			s.Waits = append(s.Waits, w)
		}
	}
}

// touch returns a node, which it adds if necessary, and marks it as changed in this revision.
func (s *Timeline) touch(name string) *Node {
	n := s.nodes[name]
	if n == nil {
		n = &Node{Name: name}
		s.nodes[name] = n
	}
	n.revision = s.Revision
	return n
}

func (s *Timeline) addLine(n *Node, text string) { n.Lines = append(n.Lines, Line{s.Now, text}) }

func (s *Timeline) addNodeEvent(n *Node, e events.Event) {
	if _, routine := e.Data.(*events.CommandProgress); !routine {
		text, findings := render.Describe(e)
		if len(findings) > 0 {
			text += ": " + findings[0].Message
		}
		s.addLine(n, text)
	}
	switch data := e.Data.(type) {
	case *events.NodeChanged:
		s.phaseChanged(n, data)
	case *events.DrainBlocked:
		s.setFindings(n, data.Findings)
	case *events.PodRemoved:
		s.remove(s.pods[data.UID])
	case *events.DrainFinished:
		s.endDrain(n, data)
	case *events.Command:
		s.commandSent(n, data)
	case *events.CommandResult:
		s.commandEnded(n, data)
	default:
		s.addInstruction(e)
	}
}

var errReached = errors.New("the time is reached")

// Read builds the timeline of an exported log: all of it, or up to a time in a form that [calendar.After] accepts.
func Read(log *export.Reader, until string) (*Timeline, error) {
	s := New(log.Rollout)
	var stop calendar.Span
	err := log.Each(func(r export.Record) (err error) {
		if until != "" && s.Revision == 0 {
			if stop, err = calendar.After(until, r.At); err != nil {
				return fmt.Errorf("--at: %w", err)
			}
			if !stop.End.After(r.At) {
				return fmt.Errorf("--at %s is before the rollout, which was asked for at %s", until, r.At.Local().Format(dated))
			}
		}
		if until != "" && !r.At.Before(stop.End) {
			return errReached
		}
		s.Add(r)
		return nil
	})
	switch s.Notes = log.Notes(); {
	case errors.Is(err, errReached):
		s.Now = slices.MaxFunc([]time.Time{s.Now, stop.Start}, time.Time.Compare)
	case err != nil:
		return nil, err
	case s.Revision == 0:
		return nil, errors.New(strings.Join(append([]string{"the log has no record to replay."}, s.Notes...), " "))
	case stop.Start.After(s.Now):
		end, asked := s.Now.Local().Format(dated), stop.Start.Local().Format(dated)
		s.Notes = append(s.Notes, fmt.Sprintf("The log ends at %s, before %s.", end, asked))
	}
	return s, nil
}

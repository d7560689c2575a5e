package timeline

import (
	"cmp"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/render"
)

// Journal names the service whose journal a story needs.
const Journal = export.Orchestrator

// nodesInHand is the rollout's reason while all that it waits for is its nodes, which tell their own.
const nodesInHand = "NodesInHand"

// Add takes in the next record.
func (s *Timeline) Add(r export.Record) {
	s.Revision++
	if at := r.At.Truncate(time.Millisecond); at.After(s.Now) {
		s.Now, s.Began = at, cmp.Or(s.Began, at)
	}
	switch {
	case r.Event != nil && r.Event.Node != "":
		s.hearOfNode(s.touch(r.Event.Node), *r.Event)
	case r.Event != nil:
		s.hear(*r.Event)
	case r.Entry != nil && r.Service == Journal:
		s.see(r.Entry.Input)
	}
}

func (s *Timeline) hear(e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutRequested:
		s.User = data.User
		s.entitle(data.Spec)
		s.act(data.User, "asked for the "+s.Title)
	case *events.RolloutStarted:
		s.State = "running"
		s.entitle(data.Spec)
	case *events.RolloutWaiting:
		s.wait(data)
	case *events.RolloutPaused:
		s.State, s.Reason = "paused", data.Reason
	case *events.RolloutResumed:
		s.State, s.Reason = "running", ""
	case *events.RolloutFinished:
		s.finish(data)
	case *events.VersionsChanged:
		s.stand(data.ClusterStatus)
	case *events.SurgeChanged:
		if data.State == "stuck" || data.State == "left" {
			s.Waits = append(s.Waits, s.instant(Surprise, "", "Surge", "Deployment "+data.Deployment+": "+data.Reason))
		}
	default:
		s.hearOperator(e)
	}
}

func (s *Timeline) entitle(spec events.Spec) {
	titles := map[events.RolloutKind]string{events.KindUpgrade: "upgrade to " + spec.Target, events.KindMaintain: "maintenance"}
	s.Title = cmp.Or(titles[spec.Kind], string(spec.Kind), s.Title)
}

func (s *Timeline) act(user, text string) *Action {
	s.Actions = append(s.Actions, &Action{At: s.Now, User: cmp.Or(user, "someone"), Text: text})
	return last(s.Actions)
}

func (s *Timeline) hearOperator(e events.Event) {
	switch data := e.Data.(type) {
	case *events.Instruction:
		text := strings.Join(strings.Fields("refit "+string(data.Verb)+" "+e.Node), " ")
		if data.Pod != "" {
			text += " --pod " + data.Pod + ", having been shown: " + strings.Join(data.Cost, " ")
		}
		s.asked[e.ID] = s.act(data.User, text)
	case *events.InstructionAnswered:
		if a := s.asked[e.Cause]; a != nil && data.Accepted {
			a.Answer = data.Reason
		} else if a != nil {
			a.Answer = "refused: " + data.Reason
			s.Waits = append(s.Waits, s.instant(Refusal, e.Node, "RequestRefused", a.User+" asked for "+a.Text+", which was "+a.Answer))
		}
	}
}

func (s *Timeline) stand(status events.ClusterStatus) {
	for at := range status.Conditions {
		status.Conditions[at].Nodes = nil // their messages name the first few
	}
	s.Versions = append(s.Versions, Standing{s.Now, status.Current, status.Desired, status.Components, status.Conditions})
}

func (s *Timeline) instant(kind Kind, node, reason, message string) *Wait {
	return &Wait{Kind: kind, Node: node, From: s.Now, To: s.Now, Reason: reason, Message: message}
}

// wait ends the rollout's own wait, and begins the next.
func (s *Timeline) wait(next *events.RolloutWaiting) {
	const lag = 2 * time.Second
	if w := s.waiting; w != nil {
		if w.Reason == next.Reason && w.Message == next.Message {
			return
		}
		w.To, s.waiting = s.Now, nil
		s.lasted[w.Reason] += w.To.Sub(w.From)
		if w.Reason == "Verifying" && w.To.Sub(w.From) >= lag {
			w.Kind, w.Chain = Surprise, s.claim()
		}
	}
	if next.Reason == "" {
		return
	}
	s.waiting = &Wait{Kind: Routine, From: s.Now, Reason: next.Reason, Message: next.Message}
	if status.Stuck(next.Reason) {
		s.waiting.Kind = Blocker
	}
	if next.Reason != nodesInHand {
		s.Waits = append(s.Waits, s.waiting)
	}
}

// claim tells what version the cluster was said to have.
func (s *Timeline) claim() []string {
	if current := last(s.Versions).Current; current != "" {
		return []string{"meanwhile Refit gave the cluster's version as " + current}
	}
	return nil
}

func (s *Timeline) finish(result *events.RolloutFinished) {
	s.wait(&events.RolloutWaiting{})
	s.State, s.Reason, s.Ended = string(result.Outcome), result.Reason, s.Now
	if result.Outcome != events.Succeeded && result.Outcome != events.Partial {
		s.Waits = append(s.Waits, s.instant(Failure, "", "RolloutEnded", "The rollout ended as "+s.State+": "+result.Reason))
	}
	s.tellLosses()
	for _, f := range result.Findings {
		if n := s.nodes[f.Node]; n == nil || len(n.Spans) == 0 { // a node that was in hand has told its own
			w := s.instant(Blocker, f.Node, f.Reason, f.Message)
			w.Chain, w.Fix = f.Chain, f.Fix
			s.Waits = append(s.Waits, w)
		}
	}
}

func (s *Timeline) touch(name string) *Node {
	n := s.nodes[name]
	if n == nil {
		n = &Node{Name: name}
		s.nodes[name] = n
	}
	n.revision = s.Revision
	return n
}

func (s *Timeline) tell(n *Node, text string) { n.Lines = append(n.Lines, Line{s.Now, text}) }

func (s *Timeline) hearOfNode(n *Node, e events.Event) {
	if _, routine := e.Data.(*events.CommandProgress); !routine {
		text, findings := render.Describe(e)
		if len(findings) > 0 {
			text += ": " + findings[0].Message
		}
		s.tell(n, text)
	}
	switch data := e.Data.(type) {
	case *events.NodeChanged:
		s.enter(n, data)
	case *events.DrainBlocked:
		s.block(n, data.Findings)
	case *events.PodRemoved:
		s.remove(s.pods[data.UID])
	case *events.DrainFinished:
		s.endDrain(n, data)
	case *events.Command:
		s.send(n, data)
	case *events.CommandResult:
		s.settle(n, data)
	default:
		s.hearOperator(e)
	}
}

package sim

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
)

// This file is a user who types the commands that Refit prints, and requires them to work.

var printedCommand = regexp.MustCompile(`refit (retry|release|skip|resume)( --pool)?( (?:pool-[ab]|[a-z]+-\d+))?`)

// advice is a printed command that has been typed.
type advice struct {
	text string
	// changes is how many times its rollout had changed by then.
	changes int
}

// follow types one of the commands in a text, and reports whether it has any.
func (s *sim) follow(r *followed, text string) bool {
	commands := printedCommand.FindAllStringSubmatch(text, -1)
	if len(commands) == 0 {
		return false
	}
	command := pick(s, commands...)
	s.count("the user follows a printed fix: refit " + command[1] + command[2])
	verb, object := events.Verb(command[1]), strings.TrimSpace(command[3])
	// As the CLI does, it tells the rollout that has the node in progress.
	holder := slices.IndexFunc(s.open(), func(r *followed) bool { return r.Node(object) != nil && r.Node(object).InProgress() })
	switch {
	case command[2] != "":
		s.setPool(object, false)
	case holder >= 0:
		r = s.open()[holder]
		fallthrough
	case verb != events.VerbRelease:
		r.advised[s.instruct(r, verb, object)] = advice{command[0], r.changes}
	default:
		if released := s.release(object); released != nil && !s.faultsActive() {
			released.advised[""] = advice{text: command[0]}
		}
	}
	return true
}

// checkAnswer reports the refusal of a printed command, unless the rollout has moved on since it was printed.
func (s *sim) checkAnswer(r *followed, e events.Event) {
	switch data := e.Data.(type) {
	case *events.InstructionAnswered:
		typed, is := r.advised[e.Cause]
		if is && !data.Accepted && typed.changes == r.changes && s.Now.Sub(s.faultsEnd) > maxSilence/2 {
			s.problem("%s printed %q, and refuses it: %s", r.ID, typed.text, data.Reason)
		}
		r.changes++
	case *events.RolloutFinished:
		if typed, is := r.advised[""]; is && r.Step == nil && s.Now.Sub(s.faultsEnd) > maxSilence/2 {
			s.problem("Refit printed %q, and refuses it: %s", typed.text, data.Reason)
		}
	case *events.NodeChanged, *events.RolloutPaused, *events.RolloutResumed:
		r.changes++
	}
}

// followAdvice does what a rollout at rest advises, and reports whether it advises anything.
// The same advice must not come back with nothing changed.
func (s *sim) followAdvice(r *followed) bool {
	text := r.Waiting.Message
	for _, n := range r.Nodes {
		if n.Phase == events.PhaseFailed && n.Fix == "" {
			s.problem("%s says that %s has failed, and gives no fix", r.ID, n.Name)
		} else if n.InProgress() && n.Operator {
			text = n.Reason + " " + n.Fix
		}
	}
	if text == r.stuckOn && s.user.progress == r.stuckAt {
		s.problem("%s says %q, and doing that changes nothing", r.ID, text)
	}
	r.stuckOn, r.stuckAt = text, s.user.progress
	if s.follow(r, text) {
		return true
	}
	if r.Waiting.Reason == "Unavailable" || r.Waiting.Reason == "PoolLimit" {
		return s.uncordonOwn()
	}
	return r.Pause != nil && s.follow(r, "refit resume")
}

// uncordonOwn lifts the cordons that are the user's own, and reports whether there were any.
func (s *sim) uncordonOwn() (lifted bool) {
	for _, name := range s.truth.NodeNames() {
		if m := s.truth.Nodes[name].Managed; m.Cordoned && !m.Owned() {
			s.uncordon(name)
			lifted, s.user.progress = true, s.user.progress+1
		}
	}
	return lifted
}

// release asks for a rollout that verifies and uncordons nodes.
func (s *sim) release(nodes ...string) *followed {
	for _, name := range nodes {
		s.user.released[s.hosts[name]] = true
	}
	r := s.request(events.Spec{Kind: events.KindRelease, Nodes: nodes, VerifyTimeout: events.Duration(2 * time.Minute)})
	for _, name := range nodes {
		if r != nil {
			r.factsOf(name).released = true
		}
	}
	return r
}

func awaitsUser(n *status.Node) bool { return n.InProgress() && n.Operator }

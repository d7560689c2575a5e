package sim

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// This file checks what the user is told of nodes and outcomes against what has really happened.

const (
	// clockSlack is how far an event's time may be from the true time: a leader's clock can be 20 s wrong.
	clockSlack = 25 * time.Second
	// harmLasts is how long after a fault a node may fail of it: a slow host, and then a timeout.
	harmLasts = 11 * time.Minute
)

// nodeFacts is what a rollout has really done to one node.
type nodeFacts struct {
	// boot is the host's boot id when the rollout took the node.
	boot string
	// worked says that an action or a program has succeeded, and released that the user has said so of their own work.
	worked, released bool
	// skipped says that a skip has been accepted, and nothing since.
	skipped bool
	// left says that the rollout has given up on the node, and inProgress that its journal has the node in progress.
	left, inProgress bool
	// draining is when its latest drain was asked for.
	draining time.Time
}

func (r *followed) factsOf(node string) *nodeFacts {
	if r.nodeFacts[node] == nil {
		r.nodeFacts[node] = &nodeFacts{}
	}
	return r.nodeFacts[node]
}

func (s *sim) noteWork(sent events.Event, status events.CommandStatus) {
	cmd := sent.Data.(*events.Command)
	if status == events.CommandSucceeded && (cmd.Action == "patch" || cmd.Kind == events.CommandLocal) {
		s.rollout(sent.Rollout).factsOf(sent.Node).worked = true
	}
}

// checkEvent checks an event that the user's view of a rollout has just taken in.
func (s *sim) checkEvent(r *followed, e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		for _, step := range data.Steps {
			r.shown = append(r.shown, step.Nodes...)
		}
	case *events.RolloutPaused:
		s.readPause(r, data.Reason)
	case *events.InstructionAnswered:
		if data.Accepted && e.Node != "" {
			r.factsOf(e.Node).skipped = slices.Contains(r.skips, e.Cause)
		}
	case *events.DrainRequested:
		r.factsOf(e.Node).draining = e.Time
	case *events.NodeChanged:
		s.checkPhase(r, e, data)
	case *events.RolloutWaiting:
		s.checkTaints(r, data)
	}
	// A signal can end a command after any event.
	if exit.Of(r.Rollout) == exit.Done {
		s.Seen["a command would exit 0"]++
		s.checkSuccess(r, e.Time.Add(-clockSlack))
	}
}

// unnamed is the end of a list that a message has cut short: count nodes, which are among the candidates.
type unnamed struct {
	count      int
	candidates []string
}

var shortenedList = regexp.MustCompile(`(\S+) and (\d+) more`)

// readPause notes the nodes that a pause shows the user. Its lists are sorted,
// so "w-8 and 2 more" stands for two nodes that exist already and sort after w-8.
func (s *sim) readPause(r *followed, message string) {
	r.shown = append(r.shown, strings.FieldsFunc(message, func(c rune) bool { return strings.ContainsRune(" ,;.", c) })...)
	for _, match := range shortenedList.FindAllStringSubmatch(message, -1) {
		count, _ := strconv.Atoi(match[2]) // the pattern admits only digits
		candidates := slices.DeleteFunc(slices.Collect(maps.Keys(s.hosts)), func(name string) bool { return name <= match[1] })
		r.unnamed = append(r.unnamed, unnamed{count, candidates})
	}
}

// wasShown reports whether the user was told of a node, by name or as one of "2 more". Each of those stands for one node only.
func (r *followed) wasShown(node string) bool {
	if slices.Contains(r.shown, node) {
		return true
	}
	at := slices.IndexFunc(r.unnamed, func(u unnamed) bool { return u.count > 0 && slices.Contains(u.candidates, node) })
	if at >= 0 {
		r.unnamed[at].count--
		r.shown = append(r.shown, node)
	}
	return at >= 0
}

func (s *sim) checkPhase(r *followed, e events.Event, change *events.NodeChanged) {
	switch facts := r.factsOf(e.Node); change.Phase {
	case events.PhaseAdmitted:
		if facts.left = false; facts.boot == "" {
			facts.boot = s.hosts[e.Node].boot
		}
		// To resume a pool is to ask for its nodes.
		if !r.wasShown(e.Node) && len(s.truth.Pools) == 0 {
			s.problem("%s takes %s, which its user was never shown", r.ID, e.Node)
		}
	case events.PhaseSkipped, events.PhaseHandedOver:
		facts.left = facts.left || change.Outcome != events.Succeeded
	case events.PhasePending:
		s.count("a node is put back in the queue")
	case events.PhaseReturned:
		if facts.skipped {
			s.problem("%s said that it skips %s, and has gone on with it", r.ID, e.Node)
		}
	case events.PhaseFailed:
		if r.Node(e.Node).Since.Equal(e.Time) && !s.hasCause(r, e) {
			s.problem("%s fails %s, and nothing was wrong: %s", r.ID, e.Node, change.Reason)
		}
	}
}

// hasCause reports whether something has happened that can make a node fail, or its drain time out.
func (s *sim) hasCause(r *followed, e events.Event) bool {
	// A pod that finds no node holds up a recovery, and the drains that share its PDB.
	unschedulable := s.Now.Sub(s.lastUnschedulable) < harmLasts || len(s.truth.PodsOn("")) > 0
	h := s.hosts[e.Node]
	return s.Now.Sub(s.lastHarm) < harmLasts || unschedulable || h.scheduler != h.apiServer ||
		r.factsOf(e.Node).released || s.outlastedDeadline(r, e) || s.missedEarlierReboot(r, e.Node)
}

// missedEarlierReboot reports whether a host has not had a reboot that an earlier rollout asked for, and that r does not repeat.
func (s *sim) missedEarlierReboot(r *followed, node string) bool {
	n, reboot := s.truth.Nodes[node], events.Task{Kind: events.CommandReboot}
	return n != nil && n.Managed.Owner.Rebooted == s.hosts[node].boot && !slices.Contains(r.Spec.Work, reboot)
}

func (s *sim) outlastedDeadline(r *followed, e events.Event) bool {
	began := r.factsOf(e.Node).draining
	return !began.IsZero() && e.Time.Sub(began) >= time.Duration(r.Spec.Drain.Timeout)-2*clockSlack && len(r.Node(e.Node).Findings) > 0
}

// checkSuccess requires of exit status 0 that the command's promise holds for every node that it named.
// A node that someone has changed since the given time is exempt.
func (s *sim) checkSuccess(r *followed, known time.Time) {
	// No exclusion or outside change excuses an API server: the cluster is at the version of its oldest.
	if oldest, _ := s.apiServerVersions(); r.Spec.Kind == events.KindUpgrade && oldest < r.Spec.Target {
		s.problem("upgrade of %s exits 0 (%s), and an API server runs %s", r.ID, r.State, oldest)
	}
	names := r.Spec.Nodes
	if len(names) == 0 {
		names = s.truth.NodeNames()
	}
	for _, name := range names {
		if h := s.hosts[name]; h.editedByOutsider.Before(known) && !slices.Contains(r.Spec.Exclude, name) {
			if broken := s.brokenPromise(r, h); broken != "" {
				s.problem("%s of %s exits 0 (%s), and %s %s", r.Spec.Kind, r.ID, r.State, name, broken)
			}
		}
	}
}

func (s *sim) brokenPromise(r *followed, h *host) string {
	n, facts, seen := s.truth.Nodes[h.name], r.factsOf(h.name), r.Node(h.name)
	awaited := r.Result == nil && seen != nil && seen.Phase == events.PhaseWorking
	switch {
	case r.Spec.Kind == events.KindDrain || awaited:
		return s.undrained(h, facts)
	case n != nil && n.Managed.Owner.Work && n.Managed.Owner.Rollout == r.ID && r.Result != nil:
		return "has work that is not verified"
	case r.Spec.Kind == events.KindUpgrade:
		if n != nil && (h.kubelet < r.Spec.Target || (h.scheduler != "" && h.scheduler < r.Spec.Target)) {
			return fmt.Sprintf("runs kubelet %s and scheduler %q", h.kubelet, h.scheduler)
		}
	case facts.released, r.Spec.IfRebootPending && !h.rebootPending:
	default:
		for _, task := range r.Spec.Work {
			rebooted := task.Kind == events.CommandReboot && facts.boot != "" && facts.boot != h.boot
			if !rebooted && (task.Kind == events.CommandReboot || !facts.worked) {
				return "has not had its " + string(task.Kind)
			}
		}
	}
	return ""
}

func (s *sim) undrained(h *host, facts *nodeFacts) string {
	n := s.truth.Nodes[h.name]
	switch {
	case facts.draining.IsZero():
		return "was never drained"
	case n == nil:
	case !n.Managed.Cordoned:
		return "is not cordoned"
	// A cordon that is lifted and put back while no service watches leaves no trace.
	case h.editedByOutsider.After(facts.draining.Add(-clockSlack)):
	case slices.ContainsFunc(s.truth.PodsOn(h.name), func(p *cluster.Pod) bool { return p.OwnerKind != "DaemonSet" }):
		return "still has pods"
	}
	return ""
}

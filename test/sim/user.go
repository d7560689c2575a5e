package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/history/status"
)

// user is the simulated person who asks for rollouts, and deals with what stops them.
type user struct {
	rollouts []*followed
	// more is how many further rollouts they want.
	more int
	// released holds the hosts whose work they have declared done, with refit release.
	released map[*host]bool
	// retried holds the rollouts in which they have had a node tried again.
	retried map[string]bool
	// releasedRest says that they have released the nodes that finished rollouts left cordoned.
	releasedRest bool
	lastEvent    time.Time
	// progress counts the changes of nodes' phases, and other signs of progress.
	progress int
	done     bool
}

// followed is a rollout as the user knows it.
type followed struct {
	*status.Rollout
	log      string
	sequence uint64
	// helped counts the user's attempts to get it going, and aborted says that they have given up.
	helped  int
	aborted bool
	// shown are the nodes that they were told it would work on.
	shown     []string
	unnamed   []unnamed
	nodeFacts map[string]*nodeFacts
	// advised holds the printed commands that they have typed, by instruction, and under "" the one that began this rollout.
	advised map[string]advice
	changes int
	// skips holds the ids of their instructions to skip a node.
	skips []string
	// gateOpen is when Prometheus last told it that its gate is open, and nodeDone when it last finished a node.
	gateOpen, nodeDone time.Time
	// stuckOn is what it said when it last came to rest, and stuckAt the value of progress then. rests counts those times.
	stuckOn        string
	stuckAt, rests int
}

const (
	// maxSilence is how long the log may be silent before a rollout counts as being at rest. It is longer than every timeout.
	maxSilence = 6 * time.Minute
	maxHelp    = 8
	maxRests   = 4
)

func (s *sim) begin() {
	s.user.released, s.user.lastEvent, s.user.more = map[*host]bool{}, s.Now, pick(s, 0, 0, 1)
	if s.user.retried = map[string]bool{}; s.Workers > 0 {
		s.user.more = 0
		spec := events.Spec{
			Kind: events.KindUpgrade, Target: releases[2], MaxUnavailable: strconv.Itoa(2 + s.Workers/50),
			Drain: events.DrainOptions{IgnoreDaemonSets: true},
		}
		if s.Download > 0 {
			spec.Target, spec.Continuous = releases[3], true
		}
		s.request(spec)
	} else {
		s.request(s.spec())
	}
	s.watchRollouts()
}

// request returns nil if it has to wait for NATS.
func (s *sim) request(spec events.Spec) *followed {
	r := &followed{
		Rollout: status.New("rollout-" + strconv.Itoa(len(s.user.rollouts)+1)), log: s.log,
		nodeFacts: map[string]*nodeFacts{}, advised: map[string]advice{},
	}
	if !s.natsUp() {
		s.After(5*time.Second, func() { s.request(spec) })
		return nil
	}
	r.sequence = uint64(len(s.stored[events.StreamLog]) + 1)
	s.user.rollouts, s.Logs = append(s.user.rollouts, r), append(s.Logs, &Log{Rollout: r.ID})
	s.trace("%s is %+v", r.ID, spec)
	s.publishAsUser(r, "", &events.RolloutRequested{Spec: spec, User: "on-call", Expires: s.Now.Add(2 * time.Minute)})
	return r
}

func (s *sim) publishAsUser(r *followed, node string, data events.Payload) (id string) {
	id = s.NewID()
	_ = s.publish(events.Event{ID: id, Source: "cli", Time: s.Now, Rollout: r.ID, Node: node, Data: data}) // they will try again
	return id
}

func (s *sim) instruct(r *followed, verb events.Verb, node string) (id string) {
	if s.user.retried[r.ID] = s.user.retried[r.ID] || verb == events.VerbRetry; verb == events.VerbRelease {
		s.user.released[s.hosts[node]], r.factsOf(node).released = true, true
	}
	id = s.publishAsUser(r, node, &events.Instruction{Verb: verb, User: "on-call", Expires: s.Now.Add(30 * time.Second)})
	if verb == events.VerbSkip {
		r.skips = append(r.skips, id)
	}
	return id
}

// rollout returns nil for an id that the user has not asked for.
func (s *sim) rollout(id string) *followed {
	if at := slices.IndexFunc(s.user.rollouts, func(r *followed) bool { return r.ID == id }); at >= 0 {
		return s.user.rollouts[at]
	}
	return nil
}

func (s *sim) observe(e events.Event) {
	if r := s.rollout(e.Rollout); r != nil && r.Result == nil {
		r.Apply(e)
		s.checkEvent(r, e)
		s.checkAnswer(r, e)
		switch e.Data.(type) {
		case *events.RolloutFinished:
			s.count("a rollout ends as " + r.State)
		case *events.NodeChanged:
			s.user.lastEvent, s.user.progress = s.Now, s.user.progress+1
			s.cue(e.Node)
		case *events.RolloutResumed:
			s.user.lastEvent, s.user.progress = s.Now, s.user.progress+1
		case *events.VersionsChanged, *events.Command:
		default:
			s.user.lastEvent = s.Now
		}
	}
}

func (s *sim) open() []*followed {
	return slices.DeleteFunc(slices.Clone(s.user.rollouts), func(r *followed) bool { return r.Result != nil || r.log != s.log })
}

// watchRollouts is the user's periodic check on the rollouts.
func (s *sim) watchRollouts() {
	open, silent := s.open(), s.Now.Sub(later(s.user.lastEvent, s.faultsEnd))
	for _, r := range open {
		switch {
		case r.aborted && silent > maxSilence:
			s.problem("%s does not end, although it is aborted and the faults are over: %+v", r.ID, r.Waiting)
		case silent > maxSilence:
			s.checkBlocker(r)
			if s.user.lastEvent, r.rests = s.Now, r.rests+1; r.Waiting == nil || r.rests > maxRests || !s.followAdvice(r) {
				r.aborted, s.user.progress = true, s.user.progress+1
				s.instruct(r, events.VerbAbort, "")
			}
			silent = 0 // what they have done may set the others going
		case r.helped < maxHelp:
			s.help(r)
		}
	}
	left := slices.DeleteFunc(slices.Clone(s.truth.NodeNames()), func(name string) bool { return !s.truth.Nodes[name].Managed.Owner.Work })
	switch {
	case len(open) > 0 || !s.natsUp():
	case !s.user.releasedRest && len(left) > 0:
		s.user.releasedRest = true
		s.release(left...)
	case s.user.more > 0:
		s.user.more--
		s.request(s.spec())
	case silent > 0 && s.Now.Sub(s.user.lastEvent) > 90*time.Second:
		s.checkSettled()
		s.user.done = true
	}
	s.After(5*time.Second+s.upTo(30*time.Second), s.watchRollouts)
}

func (s *sim) help(r *followed) {
	for _, n := range r.Nodes {
		switch {
		case n.Phase == events.PhaseFailed:
			r.helped++
			if s.oneIn(2) || !s.follow(r, n.Fix) {
				s.instruct(r, pick(s, events.VerbRetry, events.VerbRetry, events.VerbRetry, events.VerbRelease, events.VerbSkip), n.Name)
			}
		case n.Phase == events.PhaseWorking && n.Operator && s.follow(r, n.Reason):
			r.helped += s.rand.IntN(2)
		}
	}
	if r.Pause != nil && s.oneIn(2) {
		r.helped++
		s.instruct(r, events.VerbResume, "")
	}
}

// checkSettled requires that nothing of a finished rollout's is left.
func (s *sim) checkSettled() {
	for _, r := range s.user.rollouts {
		if r.log == s.log {
			s.fact(invariant.Settled{Rollout: r.ID})
		}
	}
}

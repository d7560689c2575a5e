package sim

import (
	"maps"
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
	// released holds the hosts on whose word, and not Refit's, a node was returned.
	released map[*host]bool
	// retried holds the rollouts in which they have had a node tried again, and tidied says that they have released what was left to them.
	retried      map[string]bool
	releasedRest bool
	lastEvent    time.Time
	// progress counts the changes of nodes' phases, and other signs of progress.
	progress int
	done     bool
}

// followed is a rollout as its operator knows it.
type followed struct {
	*status.Rollout
	log      string
	sequence uint64
	// helped counts the operator's attempts to get it going, and aborted says that they have given up.
	helped  int
	aborted bool
	// shown are the nodes that they were told it would work on.
	shown     []string
	unnamed   []unnamed
	nodeFacts map[string]*nodeFacts
	// advised holds the printed commands that they have typed, by instruction, and under "" the one that began this rollout.
	advised map[string]advice
	changes int
	// stuckOn is what it said when it last came to rest, and stuckAt the count of moves then. rests counts those times.
	stuckOn        string
	stuckAt, rests int
}

func (o *user) trusted(h *host) bool { return !o.released[h] }

const (
	// maxSilence is how long the log may be silent before a rollout counts as being at rest. It is over every timeout.
	maxSilence = 6 * time.Minute
	maxHelp    = 8
	maxRests   = 4
)

func (s *sim) begin() {
	s.user.released, s.user.lastEvent, s.user.more = map[*host]bool{}, s.now, pick(s, 0, 0, 1)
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
		s.after(5*time.Second, func() { s.request(spec) })
		return nil
	}
	r.sequence = uint64(len(s.stored[events.StreamLog]) + 1)
	s.user.rollouts, s.Logs = append(s.user.rollouts, r), append(s.Logs, &Log{Rollout: r.ID})
	s.trace("%s is %+v", r.ID, spec)
	s.publishAsUser(r, "", &events.RolloutRequested{Spec: spec, User: "on-call", Expires: s.now.Add(2 * time.Minute)})
	return r
}

func (s *sim) publishAsUser(r *followed, node string, data events.Payload) (id string) {
	id = s.newID()
	_ = s.publish(events.Event{ID: id, Source: "cli", Time: s.now, Rollout: r.ID, Node: node, Data: data}) // they will try again
	return id
}

func (s *sim) instruct(r *followed, verb events.Verb, node string) (id string) {
	if s.user.retried[r.ID] = s.user.retried[r.ID] || verb == events.VerbRetry; verb == events.VerbRelease {
		s.user.released[s.hosts[node]], r.factsOf(node).released = true, true
	}
	return s.publishAsUser(r, node, &events.Instruction{Verb: verb, User: "on-call", Expires: s.now.Add(30 * time.Second)})
}

func (s *sim) observe(e events.Event) {
	for _, r := range s.user.rollouts {
		if r.ID != e.Rollout || r.Result != nil {
			continue
		}
		r.Apply(e)
		s.checkEvent(r, e)
		s.checkAnswer(r, e)
		switch e.Data.(type) {
		case *events.RolloutFinished:
			s.count("a rollout ends as " + r.State)
		case *events.NodeChanged:
			s.user.lastEvent, s.user.progress = s.now, s.user.progress+1
			s.cue(e.Node)
		case *events.RolloutResumed:
			s.user.lastEvent, s.user.progress = s.now, s.user.progress+1
		case *events.VersionsChanged, *events.Command:
		default:
			s.user.lastEvent = s.now
		}
	}
}

func (s *sim) open() []*followed {
	return slices.DeleteFunc(slices.Clone(s.user.rollouts), func(r *followed) bool { return r.Result != nil || r.log != s.log })
}

// watchRollouts is the operator's glance at the rollouts, every so often.
func (s *sim) watchRollouts() {
	open, silent := s.open(), s.now.Sub(later(s.user.lastEvent, s.faultsEnd))
	for _, r := range open {
		switch {
		case r.aborted && silent > maxSilence:
			s.problem("%s does not end, although it is aborted and the faults are over: %+v", r.ID, r.Waiting)
		case silent > maxSilence:
			s.checkBlocker(r)
			if s.user.lastEvent, r.rests = s.now, r.rests+1; r.Waiting == nil || r.rests > maxRests || !s.followAdvice(r) {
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
	case silent > 0 && s.now.Sub(s.user.lastEvent) > 90*time.Second:
		s.checkSettled()
		s.user.done = true
	}
	s.after(5*time.Second+s.upTo(30*time.Second), s.watchRollouts)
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

// checkBlocker requires a rollout that is at rest to name what holds it, and that to be so.
func (s *sim) checkBlocker(r *followed) {
	if r.Waiting == nil {
		s.problem("%s is at rest, and names no reason", r.ID)
		return
	}
	s.count("a rollout is at rest: " + r.Waiting.Reason)
	awaitsOperator := slices.ContainsFunc(r.Nodes, awaitsUser)
	holds := map[string]bool{
		"Paused": r.Pause != nil, "Operator": awaitsOperator, "AnotherRollout": len(s.open()) > 1,
		"Unavailable": len(s.truth.Unavailable()) > 0, "PoolLimit": len(s.truth.Unavailable()) > 0,
		"PoolPaused": slices.ContainsFunc(slices.Collect(maps.Values(s.truth.Pools)), func(p *events.Pool) bool { return p.Paused }),
		// These rest on the versions, or on the spare room beside a node that awaits its operator.
		"SkewViolation": true, "Downgrade": true, "NoRoomForReplacement": awaitsOperator, "BudgetExhausted": awaitsOperator,
	}
	if !holds[r.Waiting.Reason] {
		s.problem("%s is at rest for no true reason: %+v", r.ID, *r.Waiting)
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

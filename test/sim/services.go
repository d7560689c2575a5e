package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/engine"
	drain "github.com/refit-k8s/refit/services/drain/core"
	skewcore "github.com/refit-k8s/refit/services/skew/core"
)

// channel is a watch or a consumer. Each delivers in order, but there is no order between two.
type channel int

const (
	watchNodes channel = iota
	watchPDBs
	watchOthers
	followStatus
	followLog
	followResults
	channels
)

func channelOf(e events.Event) channel {
	if e.Stream == events.StreamResults {
		return followResults
	}
	return followLog
}

// service is the processes of one role. All but the last have lost their lease, and may not know.
type service struct {
	decision.Role
	leaders []*leader
	// electing says that a standby is about to take over.
	electing bool
}

// leader is one term of one process: the real engine, with simulated ports.
type leader struct {
	*sim
	*service
	engine *engine.Engine
	log    string
	// offset is how wrong its clock is.
	offset time.Duration
	dead   bool
	// deposed says that it knows that it does not lead.
	deposed bool

	inbox []engine.Item
	// busy is when each channel next delivers, and turn when the engine next runs.
	busy [channels]time.Time
	turn time.Time
	// callsUntilFault counts down the calls to its ports. At the last, the process dies or, with freezeFor, is frozen for that long.
	callsUntilFault int
	freezeFor       time.Duration
	frozen          time.Time
}

var errCrash = errors.New("the process has died")

func (s *sim) elect(svc *service, wait time.Duration) {
	if svc.electing {
		return
	}
	svc.electing = true
	s.After(wait, func() {
		if svc.electing = false; !s.natsUp() || !s.apiUp() {
			s.elect(svc, 2*time.Second)
			return
		}
		l := &leader{sim: s, service: svc, log: s.log}
		if s.faultsActive() && s.oneIn(4) {
			l.offset = s.upTo(40*time.Second) - 20*time.Second
			s.countFault("a leader's clock is wrong", harmful)
		}
		if s.faultsActive() && s.oneIn(8) {
			l.callsUntilFault = 1 + s.rand.IntN(6)
		}
		s.epochs++
		s.trace("%s leads in epoch %d, with its clock %s off", svc.Name, s.epochs, l.offset)
		svc.leaders, l.engine = append(svc.leaders, l), engine.New(svc.Role, l, s.log, s.epochs)
		l.takeOver()
	})
}

func (l *leader) takeOver() {
	past := engine.Past{Closed: map[string]bool{}, Last: map[string]uint64{}, Unfinished: map[string]uint64{}}
	for key, entries := range l.journals {
		if key[0] == l.Name {
			past.Closed[key[1]] = entries[len(entries)-1].Closed
		}
	}
	for _, stream := range []string{events.StreamLog, events.StreamResults} {
		past.Last[stream] = uint64(len(l.stored[stream]))
	}
	for _, r := range l.user.rollouts {
		if r.Result == nil && r.log == l.log && r.sequence > 0 {
			past.Unfinished[r.ID] = r.sequence
		}
	}
	cursors, err := l.engine.Recover(context.Background(), l.listing(), past)
	if l.ended(err) {
		return
	}
	for _, stream := range []string{events.StreamLog, events.StreamResults} {
		for _, e := range l.stored[stream][cursors[stream]:] {
			l.receive(channelOf(e), e)
		}
	}
	l.wake(l.Now)
}

// listing is what a new leader's watches and the status stream begin with.
func (l *leader) listing() []engine.Item {
	changes := slices.DeleteFunc(l.truth.ChangesFrom(cluster.New()), func(c cluster.Change) bool { return !l.watches(c) })
	if l.Standing {
		changes = append(changes, l.apiServers(), cluster.Change{Platform: &cluster.Platform{Policy: new(skew.PolicyFor(l.truth, nil))}})
	}
	items := []engine.Item{{Changes: changes}}
	for _, subject := range slices.Sorted(maps.Keys(l.latest)) {
		if e := l.latest[subject]; l.reads(e) {
			items = append(items, engine.Item{Status: &e})
		}
	}
	return items
}

func (l *leader) watches(c cluster.Change) bool {
	return c.Node != nil || (!l.Standing && (c.PDB != nil || c.Workload != nil || c.Admission != nil || (c.Pod != nil && c.Pod.Node == "")))
}

func (l *leader) reads(e events.Event) bool {
	switch e.Data.(type) {
	case *events.PodStatus:
		return l.Name != skewcore.Name
	case *events.ClusterStatus:
		return l.Name != drain.Name
	}
	return true
}

func (s *sim) eachLeader(do func(*leader)) {
	for _, svc := range s.services {
		for _, l := range svc.leaders {
			do(l)
		}
	}
}

func (s *sim) watch(ch channel, c cluster.Change) {
	s.eachLeader(func(l *leader) {
		if l.watches(c) {
			l.deliver(ch, func() engine.Item { return engine.Item{Changes: []cluster.Change{c}} })
		}
	})
}

// probe has the skew service see a change in the API servers.
func (s *sim) probe() {
	s.eachLeader(func(l *leader) {
		if l.Standing {
			l.deliver(watchOthers, func() engine.Item { return engine.Item{Changes: []cluster.Change{s.apiServers()}} })
		}
	})
}

func (s *sim) broadcast(ch channel, e events.Event) {
	s.eachLeader(func(l *leader) { l.receive(ch, e) })
}

func (l *leader) receive(ch channel, e events.Event) {
	switch _, question := e.Data.(*events.VerdictRequested); {
	case l.log != l.streams.log:
	case ch == followStatus && l.reads(e):
		l.deliver(ch, func() engine.Item { return engine.Item{Status: &e} })
	case ch == followStatus || !l.Takes(e):
	case question: // the skew service first asks the API servers for their versions
		l.busy[ch] = later(l.busy[ch], l.busy[watchNodes])
		l.deliver(ch, func() engine.Item { return engine.Item{Event: &e, Changes: []cluster.Change{l.apiServers()}} })
	default:
		l.deliver(ch, func() engine.Item { return engine.Item{Event: &e} })
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (l *leader) deliver(ch channel, item func() engine.Item) {
	l.busy[ch] = later(l.busy[ch], l.Now.Add(l.upTo(time.Duration(pick(l.sim, 5, 5, 50, 400))*time.Millisecond)))
	l.At(l.busy[ch], func() {
		l.inbox = append(l.inbox, item())
		l.wake(l.Now.Add(l.upTo(10 * time.Millisecond)))
	})
}

// wake schedules a turn of the engine, unless an earlier one is scheduled.
func (l *leader) wake(at time.Time) {
	if at = later(at, l.frozen); l.dead || (!l.turn.IsZero() && !l.turn.After(at)) {
		return
	}
	l.turn = at
	l.At(at, func() {
		if l.dead || !l.turn.Equal(at) {
			return
		}
		items := l.inbox
		l.inbox, l.turn = nil, time.Time{}
		if !l.ended(l.engine.Turn(context.Background(), items)) && !l.engine.Wake().IsZero() {
			l.wake(later(l.Now, l.engine.Wake().Add(-l.offset)))
		}
	})
}

// ended ends the term if there is an error, and reports whether it is over. A standby takes over, unless one already has.
func (l *leader) ended(err error) bool {
	if err != nil && !l.dead {
		l.trace("%s ends its term: %v", l.Name, err)
		if l.dead = true; l.leaders[len(l.leaders)-1] == l {
			l.elect(l.service, l.upTo(pick(l.sim, time.Second, 5*time.Second, 5*time.Second, time.Minute)))
		}
		l.leaders = slices.DeleteFunc(slices.Clone(l.leaders), func(other *leader) bool { return other == l })
	}
	return l.dead
}

// call makes a call to NATS, which a crash may come just before or just after.
func (l *leader) call(do func() error) error {
	if l.dead {
		return errCrash
	}
	if l.callsUntilFault--; l.callsUntilFault != 0 {
		return do()
	}
	if l.freezeFor > 0 {
		defer l.freeze(l.freezeFor)
		return do()
	}
	if l.countFault("a service dies between two calls", harmful); l.oneIn(2) {
		_ = do()
	}
	return errCrash
}

// freeze stops the process for longer than its lease. What it was about to send goes out when it wakes.
func (l *leader) freeze(d time.Duration) {
	l.countFault("a leader is frozen, and wakes beside the next", harmful)
	l.frozen, l.turn, l.deposed = l.Now.Add(d), time.Time{}, true
	l.elect(l.service, 3*time.Second)
	l.After(d+time.Second, func() { l.ended(conn.ErrDeposed) })
}

func (l *leader) Stamp() (time.Time, string) { return l.Now.Add(l.offset), l.NewID() }

func (l *leader) Journal(rollout string) engine.Journal {
	return &journalHandle{leader: l, rollout: rollout}
}

func (l *leader) Publish(_ context.Context, e events.Event) error {
	if l.frozen.After(l.Now) {
		l.At(l.frozen, func() { _ = l.publish(e) })
		return nil
	}
	return l.call(func() error {
		if claim, is := e.Data.(*events.VersionsChanged); is && e.Rollout == "" && l.natsUp() {
			l.fact(invariant.Claimed{Status: claim.ClusterStatus})
		}
		return l.publish(e)
	})
}

func (l *leader) Perform(_ context.Context, rollout string, e decision.Effect) {
	if l.callsUntilFault--; l.callsUntilFault == 0 && l.freezeFor == 0 {
		l.countFault("a service dies between two effects", harmful)
		l.ended(errCrash)
	}
	if l.dead {
		return
	}
	l.After(l.upTo(40*time.Millisecond), func() {
		outcome := decision.Outcome{Answer: decision.Errored, Message: "this process is no longer the leader"}
		if e.Query != nil {
			outcome = l.query(rollout)
		} else if !l.deposed {
			outcome = l.perform(e)
		}
		if outcome.Answer == decision.Done && l.Now.Before(l.throttledUntil) && l.oneIn(3) {
			outcome = decision.Outcome{Answer: decision.Errored, Message: "the answer was lost", Lost: true}
		}
		outcome.Effect = e
		l.After(l.upTo(40*time.Millisecond), func() {
			l.inbox = append(l.inbox, engine.Item{Outcome: &outcome, Rollout: rollout})
			l.wake(l.Now)
		})
	})
}

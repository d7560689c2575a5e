package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// dedupWindow is how long JetStream remembers an id.
const dedupWindow = 2 * time.Minute

var errNoNATS = errors.New("NATS does not answer")

// streams is the simulated NATS server.
type streams struct {
	log    string
	stored map[string][]events.Event
	// latest is the status stream, by subject.
	latest      map[string]events.Event
	journals    map[[2]string][]journal.Entry
	checkpoints map[[2]string]checkpoint
	published   map[string]time.Time
	epochs      uint64
	// manual is the user's own work that has been asked for, by node.
	manual map[string]string
	// natsDownUntil is when the server next answers.
	natsDownUntil time.Time
}

func (s *sim) newLog() {
	s.streams = streams{
		log: s.NewID(), stored: map[string][]events.Event{}, latest: map[string]events.Event{},
		journals: map[[2]string][]journal.Entry{}, checkpoints: map[[2]string]checkpoint{},
		published: map[string]time.Time{}, manual: map[string]string{},
	}
}

func (s *sim) natsUp() bool { return !s.Now.Before(s.natsDownUntil) }

func (s *sim) record(rollout string, r export.Record) {
	if at := slices.IndexFunc(s.Logs, func(l *Log) bool { return l.Rollout == rollout }); at >= 0 {
		r.At = s.Now
		s.Logs[at].Records = append(s.Logs[at].Records, r)
	}
}

func (s *sim) publish(e events.Event) error {
	if !s.natsUp() {
		return errNoNATS
	}
	if last, known := s.published[e.ID]; known && s.Now.Sub(last) < dedupWindow {
		return nil
	}
	switch e.Stream = events.StreamLog; data := e.Data.(type) {
	case *events.KubeletStatus, *events.PodStatus, *events.ClusterStatus:
		s.latest[e.Node+e.Type()] = e
		s.broadcast(followStatus, e)
		return nil
	case *events.Pool:
		s.latest[data.Name] = e
		s.broadcast(followStatus, e)
		return nil
	case *events.CommandProgress, *events.CommandResult:
		e.Stream = events.StreamResults
	case *events.Command:
		if data.Kind.ForAgent() {
			s.After(s.faultsOnCommand(e, data), func() { s.deliverCommand(e) })
		} else if _, again := s.published[e.ID]; data.Kind == events.CommandLocal && !again {
			s.After(s.upTo(50*time.Millisecond), func() { s.runProgram(e, *data) })
		}
	}
	if s.Trace != nil {
		text, _ := render.Describe(e)
		s.trace("[%s] %s: %s", e.Rollout, e.Node, text)
	}
	_, again := s.published[e.ID]
	e.Sequence, s.published[e.ID] = uint64(len(s.stored[e.Stream])+1), s.Now
	s.stored[e.Stream] = append(s.stored[e.Stream], e)
	s.record(e.Rollout, export.Record{Event: &e})
	if !again {
		s.faultsOnEvent(e)
		s.observe(e)
	}
	s.broadcast(channelOf(e), e)
	return nil
}

// journalHandle is one process's handle on a journal.
type journalHandle struct {
	*leader
	rollout string
	read    int
}

type checkpoint struct {
	journal.Checkpoint
	read int
}

// Long is false for a frozen leader, which in truth has yet to return from publishing.
func (b *journalHandle) Long() bool { return b.faultsActive() && b.oneIn(20) && !b.frozen.After(b.Now) }

func (b *journalHandle) Save(_ context.Context, c journal.Checkpoint) {
	b.checkpoints[[2]string{b.Name, b.rollout}] = checkpoint{c, b.read}
}

func (b *journalHandle) Resume(_ context.Context, take func(journal.Checkpoint) error) {
	if saved, found := b.checkpoints[[2]string{b.Name, b.rollout}]; found && !b.oneIn(4) {
		b.count("a leader resumes from a checkpoint")
		if b.read = saved.read; take(saved.Checkpoint) != nil {
			b.problem("%s cannot read its own checkpoint", b.Name)
		}
	}
}

func (b *journalHandle) Read(_ context.Context, each func(journal.Entry) error) error {
	for _, entry := range b.journals[[2]string{b.Name, b.rollout}][b.read:] {
		if b.read++; b.Adopting && entry.Input.Lead != nil {
			entry.Output.Effects = []decision.Effect{{List: &decision.ListPods{Node: "a decision that no core makes"}}}
		}
		if err := each(entry); err != nil {
			return err
		}
	}
	return nil
}

func (b *journalHandle) Append(_ context.Context, entry journal.Entry) error {
	key := [2]string{b.Name, b.rollout}
	if b.frozen.After(b.Now) {
		return conn.ErrDeposed // another leader will have written by the time that it wakes
	}
	return b.call(func() error {
		switch {
		case !b.natsUp() || b.log != b.streams.log:
			return errNoNATS
		case b.read != len(b.journals[key]):
			b.count("a leader is fenced")
			return journal.ErrFenced
		}
		b.read++
		entry = entry.Numbered(uint64(b.read))
		entry.Cursor = maps.Clone(entry.Cursor)
		b.journals[key] = append(b.journals[key], entry)
		b.record(b.rollout, export.Record{Service: b.Name, Entry: &entry})
		b.decided(entry)
		b.checkRecovery(entry)
		b.checkPacing(entry)
		return nil
	})
}

const adopted = "a leader adopts the recorded decisions"

// checkRecovery reports a core's panic, and a replay that differs.
// The engine survives both, but neither should happen within one release.
func (b *journalHandle) checkRecovery(entry journal.Entry) {
	switch {
	case entry.Failure != "":
		b.problem("%s gave up on a rollout: %s", b.Name, entry.Failure)
	case entry.Adopted != nil && b.Adopting:
		b.count(adopted)
	case entry.Adopted != nil:
		b.problem("%s does not decide again what its journal holds", b.Name)
	}
}

// decided gives the checker what a step took in and decided, at the true time.
func (s *sim) decided(entry journal.Entry) {
	for _, e := range entry.Input.Events {
		if _, instruction := e.Data.(*events.Instruction); instruction {
			s.fact(s.statements.Of(e)...)
		}
	}
	for _, e := range entry.Output.Events {
		for _, f := range s.statements.Of(e) {
			// When the user's work ended is known only by the leader's clock.
			if _, released := f.(invariant.Released); released && s.manual[e.Node] != "" {
				s.fact(invariant.Ended{
					Node: e.Node, Command: s.manual[e.Node], Status: events.CommandSucceeded, Finished: entry.Input.Time,
				})
				delete(s.manual, e.Node)
			}
			s.fact(f)
		}
		switch data := e.Data.(type) {
		case *events.Command:
			if data.Kind == events.CommandManual {
				s.manual[e.Node] = data.ID
				s.fact(invariant.Began{Node: e.Node, Command: events.Command{ID: data.ID, Kind: data.Kind}})
			}
		case *events.RolloutFinished:
			s.fact(invariant.Finished{Rollout: e.Rollout})
		}
	}
}

package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// echo answers each instruction in its release's words. It panics at the user named in its release.
type echo struct {
	decision.Base
	release
	Answered int
}

type release struct {
	accepts           bool
	wording, panicsAt string
	cannotAdopt       bool
}

func (c *echo) Step(in decision.Input) decision.Output {
	c.Begin(in)
	for _, e := range in.Events {
		if i, is := e.Data.(*events.Instruction); is && i.User == c.panicsAt {
			panic("index out of range")
		} else if is {
			c.Answered++
			c.Reply(e, c.accepts, fmt.Sprint(c.wording, c.Answered, i.Pod))
		}
	}
	return c.End()
}

func (c *echo) Adopt(in decision.Input, recorded decision.Output) {
	if c.Begin(in); c.cannotAdopt {
		panic("unknown phase")
	}
	c.Answered += len(recorded.Events)
}

// store is a log and its journals, which outlast each term.
type store struct {
	*testing.T
	journals  map[string][]journal.Entry
	published []events.Event
	sequence  uint64
	engine    *Engine
}

type storedJournal struct {
	*store
	rollout string
}

func (*store) Stamp() (time.Time, string)                                    { return time.Unix(0, 0), events.NewID() }
func (s *store) Journal(rollout string) Journal                              { return storedJournal{s, rollout} }
func (*store) Perform(context.Context, string, decision.Effect)              {}
func (storedJournal) Long() bool                                             { return false }
func (storedJournal) Save(context.Context, journal.Checkpoint)               {}
func (storedJournal) Resume(context.Context, func(journal.Checkpoint) error) {}

func (s *store) Publish(_ context.Context, e events.Event) error {
	if text, _ := e.MarshalJSON(); len(text) > events.MaxSize {
		return events.ErrTooLarge
	}
	if !slices.ContainsFunc(s.published, func(old events.Event) bool { return old.ID == e.ID }) {
		s.published = append(s.published, e)
	}
	return nil
}

func (j storedJournal) Append(_ context.Context, e journal.Entry) error {
	j.journals[j.rollout] = append(j.journals[j.rollout], e.Numbered(uint64(len(j.journals[j.rollout])+1)))
	return nil
}

func (j storedJournal) Read(_ context.Context, each func(journal.Entry) error) (incomplete error) {
	for at, e := range j.journals[j.rollout] {
		if err := each(e); err != nil {
			return err
		} else if e.Step > uint64(at+1) {
			incomplete = journal.ErrIncomplete
		}
	}
	return incomplete
}

func newStore(t *testing.T, r release) *store {
	s := &store{T: t, journals: map[string][]journal.Entry{}}
	s.lead(r)
	return s
}

func (s *store) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// lead begins a term of some release.
func (s *store) lead(r release) {
	s.Helper()
	role := decision.Role{
		Name: "test", Opens: func(events.Event) bool { return true },
		New: func() decision.Core { return &echo{Base: decision.NewBase("test", nil), release: r} },
	}
	past := Past{Closed: map[string]bool{}}
	for rollout, entries := range s.journals {
		past.Closed[rollout] = entries[len(entries)-1].Closed
	}
	s.engine = New(role, s, "log", 1)
	_, err := s.engine.Recover(s.Context(), nil, past)
	s.must(err)
	s.must(s.engine.Turn(s.Context(), nil))
}

func (s *store) ask(rollout string, i events.Instruction) {
	s.Helper()
	s.sequence++
	e := events.Event{ID: events.NewID(), Rollout: rollout, Stream: events.StreamLog, Sequence: s.sequence, Data: &i}
	s.must(s.engine.Turn(s.Context(), []Item{{Event: &e}}))
}

func (s *store) decisions(rollout string) (all []string) {
	for _, e := range s.published {
		if answer, is := e.Data.(*events.InstructionAnswered); is && e.Rollout == rollout {
			all = append(all, answer.Reason)
		} else if end, is := e.Data.(*events.RolloutFinished); is && e.Rollout == rollout {
			all = append(all, string(end.Outcome)+": "+end.Reason)
		}
	}
	return all
}

func (s *store) wantFailed(rollout, cause string) {
	s.Helper()
	answers, entries := s.decisions(rollout), s.journals[rollout]
	if len(answers) != 2 || !strings.HasPrefix(answers[1], "failed: ") || !strings.Contains(answers[1], cause) ||
		!strings.Contains(answers[1], "refit release") {
		s.Errorf("want one answer, and then one failure with %q, got %.300q", cause, answers)
	}
	if !entries[len(entries)-1].Closed {
		s.Error("the journal is still open")
	}
}

var ann = events.Instruction{User: "ann"}

func TestARolloutGoesOnUnderAnotherRelease(t *testing.T) {
	for name, c := range map[string]struct {
		next      release
		adoptions int
	}{
		"that words its answers otherwise": {release{wording: "new "}, 0},
		"that decides otherwise":           {release{wording: "new ", accepts: true}, 1},
		"that panics at an earlier input":  {release{wording: "new ", panicsAt: "ann"}, 1},
	} {
		s := newStore(t, release{wording: "old "})
		s.ask("r", ann)
		for range 2 {
			s.lead(c.next)
			s.ask("r", events.Instruction{User: "bob"})
		}
		adoptions := len(slices.DeleteFunc(s.journals["r"], func(e journal.Entry) bool { return e.Adopted == nil }))
		if got := s.decisions("r"); !slices.Equal(got, []string{"old 1", "new 2", "new 3"}) || adoptions != c.adoptions {
			t.Errorf("one %s: got %q after %d adoptions", name, got, adoptions)
		}
	}
}

func TestWhatAServiceCannotGetPastFailsOnlyThatRollout(t *testing.T) {
	buggy := release{panicsAt: "eve"}
	for cause, strike := range map[string]func(*store){
		"panic: index out of range": func(s *store) { s.ask("bad", events.Instruction{User: "eve"}) },
		events.ErrTooLarge.Error(): func(s *store) {
			s.ask("bad", events.Instruction{User: "ann", Pod: strings.Repeat("x", events.MaxSize)})
		},
		"panic: unknown phase": func(s *store) {
			s.journals["bad"][2].Output.Effects = []decision.Effect{{List: &decision.ListPods{}}}
			s.lead(release{cannotAdopt: true})
		},
		"lost an entry": func(s *store) {
			s.journals["bad"] = slices.Delete(s.journals["bad"], 1, 2)
			s.lead(buggy)
		},
	} {
		s := newStore(t, buggy)
		s.ask("bad", ann)
		s.ask("good", ann)
		strike(s)
		s.wantFailed("bad", cause)
		s.ask("good", ann)

		// The process dies after it has recorded the failure, and before it has published it.
		s.journals["bad"] = s.journals["bad"][:slices.IndexFunc(s.journals["bad"], func(e journal.Entry) bool { return e.Failure != "" })+1]
		s.published = slices.DeleteFunc(s.published, func(e events.Event) bool { _, end := e.Data.(*events.RolloutFinished); return end })
		s.lead(buggy)
		s.ask("bad", ann)
		s.wantFailed("bad", cause)
		if s.ask("good", ann); !slices.Equal(s.decisions("good"), []string{"1", "2", "3"}) {
			t.Errorf("%s: the other rollout got %q", cause, s.decisions("good"))
		}
	}
}

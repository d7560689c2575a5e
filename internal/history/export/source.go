package export

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/nats/stream"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// clockSlack allows for the clocks of the servers that lead different streams.
const clockSlack = time.Minute

// Source reads one rollout's records from the streams, each once.
type Source struct {
	Rollout string
	// rest is what has yet to be read of each stream. Where times tie, the earlier stream goes first.
	rest  []stream.Selection
	parts journal.Joiner
}

// NewSource picks a rollout's events, and the journal of one service, or with "*" those of all.
func NewSource(r conn.Rollout, service string) *Source {
	return &Source{Rollout: r.ID, rest: []stream.Selection{
		{Stream: events.StreamJournal, Subjects: []string{journal.Subject(service, r.ID)}},
		{Stream: events.StreamLog, Subjects: []string{"refit.log." + r.ID + ".>", "refit.command.>"}, Sequence: r.Sequence},
		{Stream: events.StreamResults, Since: r.Began.Add(-clockSlack)},
	}}
}

// Stored calls each for the records that the streams hold now, merged in the order in which NATS stored them.
func (s *Source) Stored(ctx context.Context, js jetstream.JetStream, each func(Record) error) error {
	type head struct {
		Record
		next func() (Record, error, bool)
	}
	var heads []*head
	advance := func(h *head) (err error) {
		var more bool
		if h.Record, err, more = h.next(); !more {
			heads = slices.DeleteFunc(heads, func(other *head) bool { return other == h })
		}
		return err
	}
	for at := range s.rest {
		next, stop := iter.Pull2(s.stored(ctx, js, &s.rest[at]))
		defer stop()
		heads = append(heads, &head{next: next})
		if err := advance(heads[len(heads)-1]); err != nil {
			return err
		}
	}
	for len(heads) > 0 {
		first := slices.MinFunc(heads, func(a, b *head) int { return a.At.Compare(b.At) })
		if err := each(first.Record); err != nil {
			return err
		}
		if err := advance(first); err != nil {
			return err
		}
	}
	return nil
}

var errStopped = errors.New("the iteration was stopped")

func (s *Source) stored(ctx context.Context, js jetstream.JetStream, rest *stream.Selection) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := stream.Stored(ctx, js, *rest, s.decoding(rest, func(r Record) error {
			if !yield(r, nil) {
				return errStopped
			}
			return nil
		}))
		if err != nil && !errors.Is(err, errStopped) {
			yield(Record{}, err)
		}
	}
}

// Follow calls each, never concurrently, for the records that no earlier call has delivered, until the context ends.
func (s *Source) Follow(ctx context.Context, js jetstream.JetStream, each func(Record) error) error {
	var inTurn sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for at := range s.rest {
		group.Go(func() error {
			return stream.Follow(ctx, js, s.rest[at], s.decoding(&s.rest[at], func(r Record) error {
				inTurn.Lock()
				defer inTurn.Unlock()
				return each(r)
			}), nil)
		})
	}
	return group.Wait()
}

func (s *Source) decoding(rest *stream.Selection, each func(Record) error) stream.Handler {
	return func(m stream.Message) error {
		if r, wanted := s.record(m); wanted {
			if err := each(r); err != nil {
				return err
			}
		}
		rest.Sequence = m.Sequence + 1
		return nil
	}
}

// record decodes a message. One that only a later release can read gets neither Event nor Entry, and is exported verbatim.
func (s *Source) record(m stream.Message) (r Record, wanted bool) {
	r = Record{At: m.Time.UTC(), stored: m.Data}
	if m.Stream == events.StreamJournal {
		r.Service = strings.Split(m.Subject, ".")[2]
		r.stored, _ = s.parts.Join(m)
		entry, err := journal.Decode(r.stored)
		if err == nil {
			r.Entry = &entry
		}
		return r, entry.Format > 0
	}
	e, err := events.Decode(m.Subject, m.Data)
	if err != nil {
		return r, errors.Is(err, events.ErrUnknownType) && strings.HasPrefix(m.Subject, "refit.log.")
	}
	r.Event = &e
	return r, e.Rollout == s.Rollout
}

package events

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/refit-k8s/refit/internal/nats/stream"
)

// Query picks events from one stream.
type Query struct {
	// Stream defaults to [StreamLog].
	Stream string
	// Subjects may hold wildcards. None means the whole stream.
	Subjects []string
	// Sequence, or else Since, is where to start. With neither, reading starts at the beginning.
	Sequence uint64
	Since    time.Time
}

func (q Query) selection() stream.Selection {
	return stream.Selection{
		Stream: cmp.Or(q.Stream, StreamLog), Subjects: q.Subjects, Sequence: q.Sequence, Since: q.Since,
		Overwritten: q.Stream == StreamStatus,
	}
}

// Handler receives events. An error stops the reading, and is returned by the call that was reading.
type Handler func(Event) error

// Replay passes to the handler the events that are stored now, and returns.
func (l *Log) Replay(ctx context.Context, q Query, handle Handler) error {
	return stream.Stored(ctx, l.js, q.selection(), l.decoding(handle))
}

// Follow passes to the handler the stored events, calls caughtUp if it is not nil, and
// goes on with new events until the context ends. It leaves nothing on the server.
func (l *Log) Follow(ctx context.Context, q Query, handle Handler, caughtUp func()) error {
	return stream.Follow(ctx, l.js, q.selection(), l.decoding(handle), caughtUp)
}

// Consume is like Follow, but the server remembers under the given name how far
// it has come. An event is acknowledged when its handler returns nil, and is
// otherwise the first that the next call receives. The name's first use sets its subjects and where it starts.
func (l *Log) Consume(ctx context.Context, name string, q Query, handle Handler) error {
	return stream.Durable(ctx, l.js, name, q.selection(), l.decoding(handle))
}

func (l *Log) decoding(handle Handler) stream.Handler {
	return func(m stream.Message) error {
		e, err := Decode(m.Subject, m.Data)
		if err != nil {
			stream.SetAside(l.js, m, err)
			return nil
		}
		e.Stream, e.Sequence = m.Stream, m.Sequence
		return handle(e)
	}
}

// Rejected is a message that could not be read as an event. The original stays in its stream.
type Rejected struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
	Subject  string `json:"subject"`
	Cause    string `json:"cause"`
	// Head is the start of the message.
	Head string `json:"head"`
}

// Rejected lists the messages that have been set aside.
func (l *Log) Rejected(ctx context.Context) ([]Rejected, error) {
	var all []Rejected
	var unreadable error
	err := stream.Stored(ctx, l.js, stream.Selection{Stream: StreamRejected}, func(m stream.Message) error {
		var r Rejected
		unreadable = errors.Join(unreadable, json.Unmarshal(m.Data, &r))
		all = append(all, r)
		return nil
	})
	return all, errors.Join(err, unreadable)
}

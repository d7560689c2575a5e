// Package stream reads a JetStream stream in order: what it holds, what follows, or from a durable position.
package stream

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Selection picks messages from a stream.
type Selection struct {
	Stream   string
	Subjects []string
	Sequence uint64
	Since    time.Time
	// Latest starts with the last message on each subject.
	Latest bool
	// Overwritten says that a new message in the stream may remove an older one.
	Overwritten bool
}

// Message is one stored message.
type Message struct {
	Stream   string
	Sequence uint64
	Time     time.Time
	Subject  string
	Header   nats.Header
	Data     []byte
}

// Handler receives messages. An error ends the reading.
type Handler func(Message) error

// Stored delivers the messages that the stream holds.
func Stored(ctx context.Context, js jetstream.JetStream, s Selection, handle Handler) error {
	r := &reader{js: js, rest: s}
	if err := r.open(ctx); err != nil {
		return err
	}
	defer r.close(ctx)
	return r.read(ctx, handle, false)
}

// Follow delivers the stored messages, calls caughtUp, and goes on until the context ends.
func Follow(ctx context.Context, js jetstream.JetStream, s Selection, handle Handler, caughtUp func()) error {
	r := &reader{js: js, rest: s}
	if err := r.open(ctx); err != nil {
		return err
	}
	defer r.close(ctx)
	if err := r.read(ctx, handle, false); err != nil {
		return err
	}
	if caughtUp != nil {
		caughtUp()
	}
	return r.read(ctx, handle, true)
}

func (s Selection) start() (jetstream.DeliverPolicy, uint64, *time.Time) {
	switch {
	case s.Sequence > 0:
		return jetstream.DeliverByStartSequencePolicy, s.Sequence, nil
	case s.Latest:
		return jetstream.DeliverLastPerSubjectPolicy, 0, nil
	case !s.Since.IsZero():
		return jetstream.DeliverByStartTimePolicy, 0, &s.Since
	}
	return jetstream.DeliverAllPolicy, 0, nil
}

func deliver(msg jetstream.Msg, handle Handler) (*jetstream.MsgMetadata, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return nil, err
	}
	return meta, handle(Message{meta.Stream, meta.Sequence.Stream, meta.Timestamp, msg.Subject(), msg.Headers(), msg.Data()})
}

// IsConflict reports whether a compare-and-set failed. A replicated stream has a code of its own for that.
func IsConflict(err error) bool {
	var api *jetstream.APIError
	return errors.As(err, &api) &&
		(api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant)
}

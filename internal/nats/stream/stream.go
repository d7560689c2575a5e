// Package stream reads a JetStream stream in order: what it holds, what follows, or from a durable position.
package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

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

// Durable delivers messages one at a time, from where the named consumer stopped.
func Durable(ctx context.Context, js jetstream.JetStream, name string, s Selection, handle Handler) error {
	consumer, err := durable(ctx, js, name, s)
	if err != nil {
		return fmt.Errorf("opening consumer %s of stream %s: %w", name, s.Stream, err)
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(1), jetstream.WithMessagesErrOnMissingHeartbeat(false))
	if err != nil {
		return err
	}
	defer messages.Stop()
	// Next asks for a message before it looks at the context, and one that is dropped would hold up the next reader.
	for ctx.Err() == nil {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		if _, err := deliver(msg, handle); err != nil {
			// The delay lets this reader's open pull end first, or it would swallow the redelivery.
			return errors.Join(err, msg.NakWithDelay(idleTimeout))
		}
		if err := msg.Ack(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func durable(ctx context.Context, js jetstream.JetStream, name string, s Selection) (jetstream.Consumer, error) {
	subjects := slices.Sorted(slices.Values(s.Subjects))
	consumer, err := js.Consumer(ctx, s.Stream, name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		config := jetstream.ConsumerConfig{Durable: name, FilterSubjects: subjects, MaxAckPending: 1} // explicit acks are the default
		config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = s.start()
		return js.CreateConsumer(ctx, s.Stream, config)
	}
	if err != nil {
		return nil, err
	}
	if own := consumer.CachedInfo().Config.FilterSubjects; !slices.Equal(own, subjects) {
		return nil, fmt.Errorf("it reads %q, not %q: use another name", own, subjects)
	}
	return consumer, nil
}

// rejected has the JSON form of events.Rejected, which this package cannot import.
type rejected struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
	Subject  string `json:"subject"`
	Cause    string `json:"cause"`
	Head     string `json:"head"`
}

// SetAside records an unreadable message in the stream of rejected ones. It waits for no acknowledgement,
// so a reader that may not publish is not delayed.
func SetAside(js jetstream.JetStream, m Message, cause error) {
	const head = 2 << 10
	note := nats.NewMsg(fmt.Sprintf("refit.rejected.%s.%d", m.Stream, m.Sequence))
	note.Header.Set(jetstream.ExpectedLastSubjSeqHeader, "0") // stored once, however many readers meet the message
	start := string(m.Data[:min(head, len(m.Data))])
	note.Data, _ = json.Marshal(rejected{m.Stream, m.Sequence, m.Subject, fmt.Sprintf("%.*s", head, cause), start})
	_ = js.Conn().PublishMsg(note)
}

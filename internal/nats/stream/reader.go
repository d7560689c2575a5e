package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// idleTimeout is how long a reader that is catching up waits for a message before it asks whether any is
	// left, since those that were pending may have been overwritten. A reader that follows waits longer.
	idleTimeout = 250 * time.Millisecond
	// maxTimeouts is how many waits in a row may time out with messages pending, before the consumer is replaced.
	maxTimeouts = 3
	// requestTimeout bounds a request, since one that is lost with its connection is never answered.
	requestTimeout = 2 * time.Second
)

var errLost = errors.New("the consumer is lost")

// reader reads a stream in order, through consumers that leave nothing on the server. The client's
// own ordered consumer would do, but it replaces a lost one in a loop that no context ends.
type reader struct {
	js jetstream.JetStream
	// rest is what has yet to be delivered.
	rest     Selection
	consumer jetstream.Consumer
	messages jetstream.MessagesContext
	// received counts this consumer's messages.
	received     uint64
	everReceived bool
	// end is the sequence up to which messages are known to be stored, and ends counts how often that has moved on.
	end  uint64
	ends int
}

func (r *reader) open(ctx context.Context) (err error) {
	config := jetstream.ConsumerConfig{
		FilterSubjects: r.rest.Subjects, AckPolicy: jetstream.AckNonePolicy,
		InactiveThreshold: 30 * time.Second, Replicas: 1, MemoryStorage: true,
	}
	config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = r.rest.start()
	consumer, err := r.atLeader(ctx, config)
	if err != nil {
		return fmt.Errorf("reading stream %s: %w", r.rest.Stream, err)
	}
	messages, err := consumer.Messages(jetstream.PullExpiry(4*time.Second), jetstream.WithMessagesErrOnMissingHeartbeat(false))
	if err == nil {
		r.consumer, r.messages, r.received = consumer, messages, 0
	}
	return err
}

// atLeader returns a consumer on the server that leads the stream. A cluster puts one on any replica, and
// one that is catching up would report the end of the stream too early.
func (r *reader) atLeader(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	const tries = 100
	for range tries {
		consumer, err := r.create(ctx, config)
		if errors.Is(err, errLost) {
			continue
		} else if err != nil {
			return nil, err
		}
		placed := consumer.CachedInfo()
		if placed.Cluster == nil || placed.Cluster.Name == "" {
			return consumer, nil
		}
		stream, err := r.stream(ctx)
		if err != nil {
			return nil, err
		}
		if stream.Cluster == nil || stream.Cluster.Leader == placed.Cluster.Leader {
			return consumer, nil
		}
		r.discard(ctx, consumer)
	}
	return nil, errors.New("no consumer could be placed on its leader: check the NATS cluster")
}

// create does not wait long in a cluster, which may have picked a server that is down and never answers.
func (r *reader) create(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	if r.js.Conn().ConnectedClusterName() == "" {
		return r.js.CreateConsumer(ctx, r.rest.Stream, config)
	}
	attempt, cancel := context.WithTimeout(ctx, 3*idleTimeout)
	defer cancel()
	consumer, err := r.js.CreateConsumer(attempt, r.rest.Stream, config)
	if errors.Is(err, context.DeadlineExceeded) {
		if _, err = r.stream(ctx); err == nil {
			err = errLost
		}
	}
	return consumer, err
}

func (r *reader) stream(ctx context.Context) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := r.js.Stream(ctx, r.rest.Stream)
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

func (r *reader) close(ctx context.Context) {
	r.messages.Stop()
	r.discard(ctx, r.consumer)
}

// discard frees a consumer at once, since a stream allows only so many. If it cannot, the server will.
func (r *reader) discard(ctx context.Context, consumer jetstream.Consumer) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), idleTimeout)
	defer cancel()
	_ = r.js.DeleteConsumer(ctx, r.rest.Stream, consumer.CachedInfo().Name)
}

// read delivers messages until none is left or, with follow, until the context ends. It waits for a server that is away.
func (r *reader) read(ctx context.Context, handle Handler, follow bool) error {
	for {
		if err := r.consume(ctx, handle, follow); !errors.Is(err, errLost) {
			return err
		}
		r.close(ctx)
		if err := wait.PollUntilContextCancel(ctx, idleTimeout, true, r.reopen); err != nil {
			return err
		}
	}
}

func (r *reader) reopen(ctx context.Context) (done bool, _ error) {
	switch stream, err := r.stream(ctx); {
	case r.js.Conn().IsClosed():
		return false, nats.ErrConnectionClosed
	case errors.Is(err, jetstream.ErrStreamNotFound), err == nil && r.everReceived && stream.State.LastSeq+1 < r.rest.Sequence:
		return false, fmt.Errorf("stream %s has lost its data: see refit status", r.rest.Stream)
	default:
		return err == nil && r.open(ctx) == nil, nil
	}
}

func (r *reader) consume(ctx context.Context, handle Handler, follow bool) error {
	timeout := idleTimeout
	if follow {
		timeout *= 4
	} else if r.received == 0 && r.consumer.CachedInfo().NumPending == 0 {
		if done, err := r.caughtUp(ctx); done || err != nil {
			return err
		}
	}
	for timeouts := 0; timeouts < maxTimeouts; {
		if err := ctx.Err(); err != nil {
			return err
		}
		waiting, cancel := context.WithTimeout(ctx, timeout)
		msg, err := r.messages.Next(jetstream.NextContext(waiting))
		if cancel(); err != nil && ctx.Err() == nil {
			idle, err := r.idle(ctx, err)
			if idle && !follow {
				idle, err = r.nothingLeft(ctx)
			}
			if timeouts++; err != nil || (idle && !follow) {
				return err
			} else if idle {
				timeouts = 0
			}
		}
		if msg == nil {
			continue
		}
		if meta, err := msg.Metadata(); err != nil || meta.Sequence.Consumer != r.received+1 {
			return errLost
		}
		meta, err := deliver(msg, handle)
		if err != nil {
			return err
		}
		r.received, r.everReceived, r.rest.Sequence, timeouts = r.received+1, true, meta.Sequence.Stream+1, 0
		if meta.NumPending == 0 && !follow && r.rest.Sequence > r.end {
			if done, err := r.caughtUp(ctx); done || err != nil {
				return err
			}
		}
	}
	return errLost
}

// idle reports, after a wait for a message has failed, whether that is because the reader has received them all.
func (r *reader) idle(ctx context.Context, failure error) (bool, error) {
	if !errors.Is(failure, context.DeadlineExceeded) {
		return false, errLost
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info, err := r.consumer.Info(ctx)
	if err != nil {
		return false, errLost
	}
	return info.NumPending == 0 && info.Delivered.Consumer == r.received, nil
}

// What follows finds the end of a stream whose messages are overwritten. The server lowers a consumer's count of pending
// messages at once for the old message, and raises it only later for the new one. So a burst on one subject takes the
// count to zero while other subjects are still unread, and the store itself has to be asked.

// caughtUp reports, when the consumer counts nothing pending, whether the reader has received all that the stream holds.
func (r *reader) caughtUp(ctx context.Context) (bool, error) {
	// A flood never lets the reader reach the end. A few rounds are enough to read the subjects that were overwritten before their turn.
	const rounds = 3
	if r.ends++; r.ends > rounds {
		return true, nil
	}
	return r.nothingLeft(ctx)
}

// nothingLeft asks the store whether the selection has an unread message, and notes the last.
func (r *reader) nothingLeft(ctx context.Context) (bool, error) {
	if !r.rest.Overwritten {
		return true, nil
	}
	last, err := r.lastStored(ctx)
	if err != nil {
		r.ends = 0
		return false, errLost
	}
	r.end = last
	return last == 0 || last < r.rest.Sequence, nil
}

func (r *reader) lastStored(ctx context.Context) (last uint64, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	stream, err := r.js.Stream(ctx, r.rest.Stream)
	if err != nil {
		return 0, err
	}
	subjects := r.rest.Subjects
	if len(subjects) == 0 {
		subjects = []string{">"}
	}
	for _, subject := range subjects {
		switch m, err := stream.GetLastMsgForSubject(ctx, subject); {
		case errors.Is(err, jetstream.ErrMsgNotFound):
		case err != nil:
			return 0, err
		case r.rest.Sequence > 0 || !m.Time.Before(r.rest.Since):
			last = max(last, m.Sequence)
		}
	}
	return last, nil
}

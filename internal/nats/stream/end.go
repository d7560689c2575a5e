package stream

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// This file finds the end of a stream whose messages are overwritten. The server lowers a consumer's count of pending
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

package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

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

package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/test/natstest"
)

// many is more messages than a reader fetches at once.
const many = 1200

var (
	everything = Selection{Stream: "S"}
	errEnough  = errors.New("enough")
)

type fixture struct {
	*testing.T
	ctx    context.Context
	server *natstest.Server
	js     jetstream.JetStream
	stream jetstream.Stream
}

// newFixture stores messages on s.1, s.0, s.1 and so on.
func newFixture(t *testing.T, messages int) *fixture {
	t.Parallel()
	f := &fixture{T: t, ctx: natstest.Context(t), server: natstest.Start(t)}
	var err error
	f.js, err = jetstream.New(f.server.Connect())
	f.must(err)
	f.stream, err = f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	f.must(err)
	for n := 1; n <= messages; n++ {
		f.publish("s." + strconv.Itoa(n%2))
	}
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) publish(subject string) {
	_, err := f.js.Publish(f.ctx, subject, nil)
	f.must(err)
}

func (f *fixture) consumers() int {
	info, err := f.stream.Info(f.ctx)
	f.must(err)
	return info.State.Consumers
}

func (f *fixture) deleteConsumers() {
	for name := range f.stream.ConsumerNames(f.ctx).Name() {
		f.must(f.stream.DeleteConsumer(f.ctx, name))
	}
}

// stored reads a selection, and disturbs the reading at its first message.
func (f *fixture) stored(s Selection, disturb func()) (got []uint64) {
	f.Helper()
	f.must(Stored(f.ctx, f.js, s, func(m Message) error {
		if got = append(got, m.Sequence); len(got) == 1 && disturb != nil {
			disturb()
		}
		return nil
	}))
	return got
}

func upTo(last uint64) (all []uint64) {
	for n := range last {
		all = append(all, n+1)
	}
	return all
}

func TestStoredReadsItsSelection(t *testing.T) {
	f := newFixture(t, 5)
	fourth, err := f.stream.GetMsg(f.ctx, 4)
	f.must(err)
	for _, c := range []struct {
		selection Selection
		want      []uint64
	}{
		{everything, upTo(5)},
		{Selection{Stream: "S", Subjects: []string{"s.0"}}, []uint64{2, 4}},
		{Selection{Stream: "S", Subjects: []string{"s.none"}}, nil},
		{Selection{Stream: "S", Sequence: 3}, []uint64{3, 4, 5}},
		{Selection{Stream: "S", Sequence: 6}, nil},
		{Selection{Stream: "S", Since: fourth.Time}, []uint64{4, 5}},
	} {
		if got := f.stored(c.selection, nil); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
	if err := Stored(f.ctx, f.js, Selection{Stream: "NONE"}, nil); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("a missing stream gave %v", err)
	}
}

func TestStoredMissesNothingWhenDisturbed(t *testing.T) {
	for name, disturb := range map[string]func(*fixture){
		"the server restarts":     func(f *fixture) { f.server.Restart() },
		"the consumer is deleted": (*fixture).deleteConsumers,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, many)
			if got := f.stored(everything, func() { disturb(f) }); !slices.Equal(got, upTo(many)) {
				t.Errorf("got %d messages, want each of %d once, in order", len(got), many)
			}
		})
	}
}

func TestStoredEndsWhenWhatItCountedOnIsGone(t *testing.T) {
	for name, also := range map[string]func(*fixture){"alone": func(*fixture) {}, "with the consumer": (*fixture).deleteConsumers} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, many)
			got := f.stored(everything, func() { f.must(f.stream.Purge(f.ctx)); also(f) })
			if len(got) == many || !slices.Equal(got, upTo(uint64(len(got)))) {
				t.Errorf("got %d messages, want only those fetched before the purge", len(got))
			}
		})
	}
}

func TestFollowSaysWhenItHasCaughtUpAndGoesOn(t *testing.T) {
	f := newFixture(t, 2)
	var got []uint64
	err := Follow(f.ctx, f.js, everything, func(m Message) error {
		if got = append(got, m.Sequence); m.Sequence == 3 {
			return errEnough
		}
		return nil
	}, func() { got = append(got, 0); f.publish("s.0") })
	if !errors.Is(err, errEnough) || !slices.Equal(got, []uint64{1, 2, 0, 3}) {
		t.Errorf("got %v, %v", got, err)
	}
	for f.consumers() > 0 { // the request to delete it is sent, but may not have been awaited
		f.must(f.ctx.Err())
	}
}

func TestDurableResumesAtTheMessageThatFailed(t *testing.T) {
	f := newFixture(t, 3)
	var got []uint64
	for _, failAt := range []uint64{2, 3} {
		err := Durable(f.ctx, f.js, "reader", everything, func(m Message) error {
			if got = append(got, m.Sequence); m.Sequence == failAt {
				return errEnough
			}
			return nil
		})
		if !errors.Is(err, errEnough) {
			t.Fatal(err)
		}
	}
	if !slices.Equal(got, []uint64{1, 2, 2, 3}) {
		t.Errorf("got %v", got)
	}
}

// A message that was fetched and dropped would hold up the next reader until its acknowledgement timed out.
func TestDurableFetchesNothingOnceItIsCancelled(t *testing.T) {
	const messages = 50
	f := newFixture(t, messages)
	for want := range uint64(messages) {
		ctx, cancel := context.WithCancel(f.ctx)
		var got []uint64
		err := Durable(ctx, f.js, "reader", everything, func(m Message) error { got = append(got, m.Sequence); cancel(); return nil })
		if !errors.Is(err, context.Canceled) || !slices.Equal(got, []uint64{want + 1}) {
			t.Fatalf("want message %d, got %v, %v", want+1, got, err)
		}
	}
	consumer, err := f.stream.Consumer(f.ctx, "reader")
	f.must(err)
	if delivered := consumer.CachedInfo().Delivered.Consumer; delivered != messages {
		t.Errorf("%d deliveries for %d messages", delivered, messages)
	}
}

func TestDurableRefusesANameThatReadsOtherSubjects(t *testing.T) {
	f := newFixture(t, 2)
	read := func(subjects ...string) error {
		return Durable(f.ctx, f.js, "reader", Selection{Stream: "S", Subjects: subjects}, func(Message) error { return errEnough })
	}
	for _, subjects := range [][]string{{"s.0", "s.1"}, {"s.1", "s.0"}} {
		if err := read(subjects...); !errors.Is(err, errEnough) {
			t.Fatal(err)
		}
	}
	if err := read("s.0"); !strings.Contains(err.Error(), "use another name") {
		t.Errorf("got %v", err)
	}
}

func TestALostRaceIsKnownByEitherCode(t *testing.T) {
	for code, want := range map[jetstream.ErrorCode]bool{10071: true, 10164: true, jetstream.JSErrCodeStreamNotFound: false} {
		if IsConflict(fmt.Errorf("nats: %w", &jetstream.APIError{ErrorCode: code})) != want {
			t.Errorf("code %d: want %t", code, want)
		}
	}
}

func TestAFollowerEndsWhenItsStreamIsLostOrItsContextIs(t *testing.T) {
	f := newFixture(t, 3)
	lose := func() { f.must(f.js.DeleteStream(f.ctx, "S")) }
	if err := Follow(f.ctx, f.js, everything, func(Message) error { return nil }, lose); err == nil ||
		!strings.Contains(err.Error(), "lost its data") {
		t.Errorf("with no stream: %v", err)
	}
	var err error
	f.stream, err = f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "S"})
	f.must(err)
	ctx, cancel := context.WithCancel(f.ctx)
	if err := Follow(ctx, f.js, everything, nil, func() { f.deleteConsumers(); cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("with no consumer: %v", err)
	}
}

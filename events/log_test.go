package events_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/natstest"
)

var errEnough = errors.New("enough")

type fixture struct {
	*testing.T
	ctx    context.Context
	server *natstest.Server
	nc     *nats.Conn
	js     jetstream.JetStream
	log    *events.Log
}

func bare(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, ctx: natstest.Context(t), server: natstest.Start(t)}
	f.nc = f.server.Connect()
	var err error
	f.js, err = jetstream.New(f.nc)
	f.must(err)
	return f
}

func withLog(t *testing.T) *fixture {
	f := bare(t)
	f.log = f.setup(events.SetupOptions{})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) setup(options events.SetupOptions) *events.Log {
	f.Helper()
	log, err := events.Setup(f.ctx, f.nc, options)
	f.must(err)
	return log
}

func (f *fixture) publish(all ...events.Event) {
	f.Helper()
	for _, e := range all {
		f.must(f.log.Publish(f.ctx, e))
	}
}

func (f *fixture) replay(q events.Query) (all []events.Event) {
	f.Helper()
	f.must(f.log.Replay(f.ctx, q, func(e events.Event) error { all = append(all, e); return nil }))
	return all
}

func about(node string, data events.Payload) events.Event {
	e := events.New("test", data)
	e.Node, e.Rollout = node, "r-1"
	return e
}

func note(reason string) events.Event { return about("w-1", &events.NodeChanged{Reason: reason}) }

func reasons(all []events.Event) string {
	var texts []string
	for _, e := range all {
		texts = append(texts, e.Data.(*events.NodeChanged).Reason)
	}
	return strings.Join(texts, " ")
}

// until collects events, and fails at the one with the given reason.
func until(last string, into *[]events.Event) events.Handler {
	return func(e events.Event) error {
		if *into = append(*into, e); e.Data.(*events.NodeChanged).Reason == last {
			return errEnough
		}
		return nil
	}
}

func TestSetupIsSafeToRepeat(t *testing.T) {
	f := bare(t)
	if _, err := events.Open(f.ctx, f.nc); !errors.Is(err, events.ErrNoLog) {
		t.Fatalf("opening before the setup gave %v", err)
	}
	ids := make([]string, 4)
	var group errgroup.Group
	for at := range ids {
		nc := f.server.Connect()
		group.Go(func() error {
			log, err := events.Setup(f.ctx, nc, events.SetupOptions{})
			if err == nil {
				ids[at] = log.ID()
			}
			return err
		})
	}
	f.must(group.Wait())
	f.log = f.setup(events.SetupOptions{})
	f.publish(note("kept"))
	f.log = f.setup(events.SetupOptions{Replicas: 1})
	if ids = slices.Compact(ids); len(ids) != 1 || ids[0] == "" || ids[0] != f.log.ID() {
		t.Errorf("want one id, got %q and %q", ids, f.log.ID())
	}
	stream, err := f.js.Stream(f.ctx, events.StreamLog)
	f.must(err)
	if got, age := reasons(f.replay(events.Query{})), stream.CachedInfo().Config.MaxAge; got != "kept" || age != 0 {
		t.Errorf("the log holds %q for %s", got, age)
	}
	f.must(f.js.DeleteStream(f.ctx, events.StreamLog))
	if f.setup(events.SetupOptions{}).ID() == ids[0] {
		t.Error("a log made after the loss of the first has the same id")
	}
}

func TestAnEventPublishedTwiceIsStoredOnce(t *testing.T) {
	f, first := withLog(t), note("a")
	f.publish(first, note("b"), first)
	got := f.replay(events.Query{})
	if reasons(got) != "a b" || got[0].ID != first.ID || got[1].Sequence != 2 || got[1].Stream != events.StreamLog {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyTheLatestStatusIsKept(t *testing.T) {
	f := withLog(t)
	f.publish(about("w-1", &events.KubeletStatus{Version: "v1.33.4"}), about("w-1", &events.KubeletStatus{Version: "v1.34.3"}))
	got := f.replay(events.Query{Stream: events.StreamStatus})
	if len(got) != 1 || got[0].Data.(*events.KubeletStatus).Version != "v1.34.3" {
		t.Errorf("got %+v", got)
	}
}

func TestAFilterNamesExactlyOneNode(t *testing.T) {
	f := withLog(t)
	names := []string{"ip-10-0-0-1", "ip-10-0-0-1.ec2.internal", "ip-10-0-0-1-ec2-internal", strings.Repeat("a.", 126) + "a"}
	for _, name := range names {
		f.publish(about(name, &events.NodeChanged{}))
	}
	for _, name := range names {
		got := f.replay(events.Query{Subjects: []string{"refit.log.*." + events.NodeToken(name) + ".>"}})
		if len(got) != 1 || got[0].Node != name {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestTheSizeLimitIsExact(t *testing.T) {
	f, e := withLog(t), note("")
	text, err := e.MarshalJSON()
	f.must(err)
	data := e.Data.(*events.NodeChanged)
	data.Reason = strings.Repeat("x", events.MaxSize-len(text)+1)
	if err := f.log.Publish(f.ctx, e); err == nil || !strings.Contains(err.Error(), "524289 bytes: the limit is 524288") {
		t.Errorf("one byte too many gave %v", err)
	}
	data.Reason = data.Reason[1:]
	f.publish(e)
	if reasons(f.replay(events.Query{})) != data.Reason {
		t.Error("an event of the largest size was not read back")
	}
}

func TestConsumeResumesAtTheEventThatFailed(t *testing.T) {
	f := withLog(t)
	f.publish(note("a"), note("b"), note("c"))
	var got []events.Event
	for _, last := range []string{"b", "c"} {
		if err := f.log.Consume(f.ctx, "pager", events.Query{}, until(last, &got)); !errors.Is(err, errEnough) {
			t.Fatal(err)
		}
	}
	if reasons(got) != "a b b c" {
		t.Errorf("got %q", reasons(got))
	}
}

func TestFollowOutlastsARestartOfTheServer(t *testing.T) {
	f := withLog(t)
	f.publish(note("a"))
	var got []events.Event
	err := f.log.Follow(f.ctx, events.Query{}, until("b", &got), func() {
		f.server.Restart()
		log, err := events.Open(f.ctx, f.server.Connect())
		f.must(err)
		f.must(log.Publish(f.ctx, note("b")))
	})
	if !errors.Is(err, errEnough) || reasons(got) != "a b" {
		t.Errorf("got %q, %v", reasons(got), err)
	}
}

func TestAnUnreadableMessageIsSetAsideAndBlocksNobody(t *testing.T) {
	const subject = "refit.log.r-1.w-1.node.changed"
	f := withLog(t)
	good, err := note("bad").MarshalJSON()
	f.must(err)
	edited := func(old, with string) string { return strings.Replace(string(good), old, with, 1) }
	bad := []struct{ message, cause string }{
		{"", "unexpected EOF"},
		{"\xff not JSON", "invalid character"},
		{`{"hello": 1}`, "not a CloudEvent"},
		{edited(`"data":`, `"data":null,"other":`), "not a CloudEvent"},
		{edited(`"schemaversion":1`, `"schemaversion":2`), "schema version 2, and this release reads up to 1: upgrade Refit"},
		{edited("node.changed", "node.melted"), `unknown event type "dev.refit.node.melted"`},
		{edited(`"bad"`, "7"), "reading the data of a dev.refit.node.changed event"},
		{edited(`"w-1"`, `"w-2"`), "belongs on refit.log.r-1.w-2.node.changed"},
		{edited("bad", strings.Repeat("x", events.MaxSize)), "the limit is 524288"},
	}
	f.publish(note("a"))
	for _, b := range bad {
		_, err := f.js.Publish(f.ctx, subject, []byte(b.message))
		f.must(err)
	}
	f.publish(note("b"))

	var consumed []events.Event
	if err := f.log.Consume(f.ctx, "pager", events.Query{}, until("b", &consumed)); !errors.Is(err, errEnough) {
		t.Fatal(err)
	}
	if replayed := f.replay(events.Query{}); reasons(consumed) != "a b" || reasons(replayed) != "a b" {
		t.Errorf("consumed %.40q and replayed %.40q", reasons(consumed), reasons(replayed))
	}
	rejected, err := f.log.Rejected(f.ctx)
	if err != nil || len(rejected) != len(bad) {
		t.Fatalf("want each of %d messages set aside once, got %d, %v", len(bad), len(rejected), err)
	}
	for at, r := range rejected {
		where := fmt.Sprint(r.Stream, r.Sequence, r.Subject)
		if !strings.Contains(r.Cause, bad[at].cause) || where != fmt.Sprint(events.StreamLog, at+2, subject) || len(r.Head) > 2<<10 {
			t.Errorf("want %q, got %q at %s, with %d bytes", bad[at].cause, r.Cause, where, len(r.Head))
		}
	}
}

func TestAReaderThatCannotSetAMessageAsideGoesOn(t *testing.T) {
	f := withLog(t)
	f.must(f.js.DeleteStream(f.ctx, events.StreamRejected))
	_, err := f.js.Publish(f.ctx, "refit.log.junk", []byte("junk"))
	f.must(err)
	f.publish(note("a"))
	if got := reasons(f.replay(events.Query{})); got != "a" {
		t.Errorf("got %q", got)
	}
}

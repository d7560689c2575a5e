package journal

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/test/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) (context.Context, jetstream.JetStream) {
	t.Parallel()
	ctx, nc := natstest.Context(t), natstest.Start(t).Connect()
	_, err := events.Setup(ctx, nc, events.SetupOptions{})
	must(t, err)
	js, err := jetstream.New(nc)
	must(t, err)
	return ctx, js
}

func step(id string) Entry { return Entry{Input: decision.Input{ID: id}} }

func read(ctx context.Context, t *testing.T, j *Journal) (ids string) {
	t.Helper()
	must(t, j.Read(ctx, func(e Entry) error { ids += e.Input.ID; return nil }))
	return ids
}

func TestANewLeadersEntryFencesTheOldOne(t *testing.T) {
	ctx, js := start(t)
	old, next := Of(js, "drain", "r-1"), Of(js, "drain", "r-1")
	must(t, old.Append(ctx, step("a")))
	if err := next.Append(ctx, step("x")); !errors.Is(err, ErrFenced) {
		t.Fatalf("appending to an unread journal gave %v", err)
	}
	read(ctx, t, next)
	must(t, next.Append(ctx, step("b")))
	for range 2 {
		if err := old.Append(ctx, step("y")); !errors.Is(err, ErrFenced) {
			t.Fatalf("the deposed leader's append gave %v", err)
		}
	}
	must(t, next.Append(ctx, step("c")))
	if got := read(ctx, t, Of(js, "drain", "r-1")); got != "abc" {
		t.Errorf("got %q", got)
	}
}

func TestOneOfManyRivalsWins(t *testing.T) {
	ctx, js := start(t)
	errs := make([]error, 8)
	var rivals sync.WaitGroup
	for at := range errs {
		rivals.Go(func() { errs[at] = Of(js, "drain", "r-1").Append(ctx, step("a")) })
	}
	rivals.Wait()
	unfenced := slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrFenced) })
	if !slices.Equal(unfenced, []error{nil}) {
		t.Errorf("got %v", unfenced)
	}
}

func TestJournalsAreIndependentAndListed(t *testing.T) {
	ctx, js := start(t)
	first := Of(js, "drain", "r-1")
	must(t, Of(js, "drain", "r-2").Append(ctx, step("x")))
	must(t, first.Append(ctx, step("a")))
	must(t, Of(js, "skew", "r-3").Append(ctx, step("y")))
	must(t, first.Append(ctx, Entry{Closed: true}))
	closed, err := List(ctx, js, "drain")
	if err != nil || !maps.Equal(closed, map[string]bool{"r-1": true, "r-2": false}) || read(ctx, t, Of(js, "drain", "r-1")) != "a" {
		t.Errorf("got %v, %v", closed, err)
	}
}

func TestANewerFormatStopsTheReading(t *testing.T) {
	ctx, js := start(t)
	_, err := js.Publish(ctx, "refit.journal.drain.r-1", []byte(`{"format":2,"input":[]}`))
	must(t, err)
	_, listing := List(ctx, js, "drain")
	for _, err := range []error{Of(js, "drain", "r-1").Read(ctx, nil), listing} {
		if !errors.Is(err, ErrNewer) ||
			!strings.Contains(err.Error(), "drain.r-1: it has journal format 2, and this release reads up to 1") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAnUnreadableMessageIsSetAsideAndALostEntryShows(t *testing.T) {
	ctx, js := start(t)
	must(t, Of(js, "drain", "r-1").Append(ctx, step("a")))
	aside, err := js.Conn().SubscribeSync("refit.rejected.>")
	must(t, err)
	_, err = js.Publish(ctx, "refit.journal.drain.r-1", []byte(`{"closed":true,"inp`))
	must(t, err)
	if closed, err := List(ctx, js, "drain"); err != nil || !maps.Equal(closed, map[string]bool{"r-1": false}) {
		t.Errorf("the journals are %v, %v", closed, err)
	}
	j := Of(js, "drain", "r-1")
	if got := read(ctx, t, j); got != "a" {
		t.Errorf("the journal holds %q", got)
	}
	if note, err := aside.NextMsgWithContext(ctx); err != nil || !strings.Contains(string(note.Data), "unexpected EOF") {
		t.Errorf("set aside: %v, %v", note, err)
	}
	j.step++
	must(t, j.Append(ctx, step("c")))
	if err := Of(js, "drain", "r-1").Read(ctx, func(Entry) error { return nil }); !errors.Is(err, ErrIncomplete) {
		t.Errorf("without its second entry, the journal gives %v", err)
	}
}

func TestAnEntryOfAnySizeIsStoredWholeOrNotAtAll(t *testing.T) {
	ctx, js := start(t)
	large := Entry{Input: decision.Input{ID: strings.Repeat("x", 3<<20)}}
	must(t, Of(js, "drain", "r").Append(ctx, large))
	// A writer dies before its last part.
	for _, m := range split(Subject("drain", "r"), bytes.Repeat([]byte("{"), 3*partSize))[:2] {
		_, err := js.PublishMsg(ctx, m)
		must(t, err)
	}
	var steps []uint64
	for range 2 {
		j := Of(js, "drain", "r")
		must(t, j.Read(ctx, func(e Entry) error {
			if steps = append(steps, e.Step); e.Input.ID != large.Input.ID {
				t.Errorf("step %d has %d bytes", e.Step, len(e.Input.ID))
			}
			return nil
		}))
		must(t, j.Append(ctx, large))
	}
	if !slices.Equal(steps, []uint64{1, 1, 2}) {
		t.Errorf("the two readings gave steps %v", steps)
	}
}

func TestACheckpointIsAShortcutThatMayBeRefused(t *testing.T) {
	ctx, js := start(t)
	j := Of(js, "drain", "r-1")
	Of(js, "drain", "r-1").Resume(ctx, func(Checkpoint) error { t.Error("a checkpoint was offered before any was saved"); return nil })
	must(t, j.Append(ctx, step("a")))
	if j.Long() {
		t.Error("one small entry calls for a checkpoint")
	}
	must(t, j.Append(ctx, Entry{Input: decision.Input{ID: "b"}, Cursor: map[string]uint64{strings.Repeat("x", checkpointEvery): 1}}))
	if !j.Long() {
		t.Error("a large entry calls for no checkpoint")
	}
	slow := Of(js, "drain", "r-2")
	if must(t, slow.Append(ctx, Entry{Input: decision.Input{Time: time.Now().Add(-checkpointAfter)}})); !slow.Long() {
		t.Error("an entry that took long to decide calls for no checkpoint")
	}
	saved := Checkpoint{Cursor: map[string]uint64{"s": 7}, Memory: []byte(`{"A":1}`), Cache: []cluster.Change{
		{Pod: &cluster.Pod{UID: "p"}}, {Listing: &cluster.Listing{Node: "w-1"}},
	}}
	must(t, j.save(ctx, checkpointHeader{saved, writer(), j.last, j.step}))
	must(t, j.Append(ctx, step("c")))
	rest := func(answer error) string {
		j = Of(js, "drain", "r-1")
		j.Resume(ctx, func(c Checkpoint) error {
			if !reflect.DeepEqual(c, saved) {
				t.Errorf("the checkpoint came back as %+v", c)
			}
			return answer
		})
		return read(ctx, t, j)
	}
	if refused, taken := rest(errors.New("unreadable")), rest(nil); refused != "abc" || taken != "c" || j.step != 3 {
		t.Errorf("read %q with the checkpoint refused, and %q with it taken, up to step %d", refused, taken, j.step)
	}
	must(t, j.Append(ctx, step("d")))
	must(t, j.save(ctx, checkpointHeader{saved, "another release", j.last, j.step}))
	if got := rest(nil); got != "abcd" {
		t.Errorf("read %q after another release's checkpoint", got)
	}
}

package export

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/text/encoding/unicode"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	"github.com/refit-k8s/refit/test/natstest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored returns a log with two like rollouts, and the second of them.
func stored(t *testing.T) (context.Context, *conn.Client, conn.Rollout) {
	ctx := natstest.Context(t)
	b, err := conn.Setup(ctx, natstest.Start(t).Connect(), conn.Options{})
	must(t, err)
	for _, id := range []string{"r-1", "r-2"} {
		own := journal.Of(b.JS, "orchestrator", id)
		for _, data := range []events.Payload{
			&events.RolloutRequested{}, &events.Command{Kind: events.CommandReboot}, &events.CommandResult{}, &events.RolloutFinished{},
		} {
			e := events.New("test", data)
			if e.Rollout = id; strings.Contains(e.Type(), "command") {
				e.Node = "w-1"
			}
			must(t, b.Publish(ctx, e))
			must(t, own.Append(ctx, journal.Entry{Input: decision.Input{Events: []events.Event{e}}}))
		}
	}
	all, err := b.Rollouts(ctx)
	must(t, err)
	return ctx, b, all[1]
}

func export(ctx context.Context, t *testing.T, b *conn.Client, r conn.Rollout) (file string, dropped string) {
	var text strings.Builder
	notes, err := Export(ctx, b, r, &text)
	must(t, err)
	return text.String(), strings.Join(notes, " ")
}

// read returns a letter for each record: E for an event, and j for an entry.
func read(t *testing.T, file string) (kinds, notes string) {
	r, err := Open(strings.NewReader(file))
	must(t, err)
	must(t, r.Each(func(record Record) error {
		kinds += map[bool]string{true: "E", false: "j"}[record.Event != nil]
		return nil
	}))
	return kinds, strings.Join(r.Notes(), " ")
}

func TestAnExportHoldsOneRolloutInTheOrderOfItsStoring(t *testing.T) {
	ctx, b, r := stored(t)
	file, dropped := export(ctx, t, b, r)
	if kinds, notes := read(t, file); kinds != "EjEjEjEj" || notes+dropped != "" || strings.Contains(file, "r-1") {
		t.Errorf("read %s, with %q %q, from:\n%s", kinds, notes, dropped, file)
	}
}

func TestAnExportSaysWhatTheStreamsHaveDropped(t *testing.T) {
	for stream, want := range map[string]string{events.StreamJournal: "2 entries of the orchestrator journal",
		events.StreamResults: "1 events that the journals took in", events.StreamLog: "The request"} {
		ctx, b, r := stored(t)
		s, err := b.JS.Stream(ctx, stream)
		must(t, err)
		if stream == events.StreamResults {
			must(t, s.Purge(ctx))
		} else {
			must(t, s.Purge(ctx, jetstream.WithPurgeKeep(2)))
		}
		file, dropped := export(ctx, t, b, r)
		if _, notes := read(t, file); !strings.Contains(dropped, want) || notes != dropped {
			t.Errorf("without the start of %s, export says %q and the file %q; want %q", stream, dropped, notes, want)
		}
	}
}

func TestAnExportKeepsWhatOnlyALaterReleaseCanRead(t *testing.T) {
	ctx, b, r := stored(t)
	_, err := b.JS.Publish(ctx, "refit.log.r-2._.rollout.praised",
		[]byte("{\n"+`"specversion":"1.0","id":"x","source":"s","type":"dev.refit.rollout.praised","data":{}}`))
	must(t, err)
	file, _ := export(ctx, t, b, r)
	if _, notes := read(t, file); !strings.Contains(notes,
		`1 record(s) need a later release and are passed over, the first at line 10 (unknown event type "dev.refit.rollout.praised")`) {
		t.Errorf("the notes are %q", notes)
	}
}

func TestAFileIsReadAsFarAsItGoesAndItsFaultsAreTold(t *testing.T) {
	ctx, b, r := stored(t)
	whole, _ := export(ctx, t, b, r)
	lines := strings.SplitAfter(whole, "\n")
	with := func(at, replaced int, others ...string) string {
		return strings.Join(slices.Replace(slices.Clone(lines), at, at+replaced, others...), "")
	}
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(whole)
	must(t, err)
	for name, c := range map[string]struct{ file, kinds, notes string }{
		"CRLF and blank lines": {strings.ReplaceAll(whole, "\n", "\r\n\r\n"), "EjEjEjEj", ""},
		"a BOM":                {"\ufeff" + whole, "EjEjEjEj", ""},
		"UTF-16":               {wide, "EjEjEjEj", ""},
		"a line above":         {"$ refit export\n" + whole, "EjEjEjEj", ""},
		"cut between lines":    {strings.Join(lines[:4], ""), "EjE", "cut off after record 3"},
		"cut inside a line":    {strings.Join(lines[:4], "") + lines[4][:60], "EjE", "cut off after record 3"},
		"a gap":                {with(3, 2), "EjEjEj", "2 record(s) are missing, the first before line 4"},
		"a line twice":         {with(3, 0, lines[2]), "EjEjEjEj", "1 duplicate or misplaced line(s)"},
		"an event twice":       {with(3, 1, strings.Replace(lines[1], `"n":1`, `"n":3`, 1)), "EjjEjEj", "1 duplicate event(s)"},
		"a damaged line":       {with(3, 1, "{\"n\":3,\x00\n"), "EjjEjEj", "1 unreadable line(s) are passed over, the first at line 4"},
		"deep nesting":         {with(3, 0, strings.Repeat(`{"x":[`, 1e6)+"\n"), "EjEjEjEj", "1 unreadable line(s)"},
	} {
		if kinds, notes := read(t, c.file); kinds != c.kinds || !strings.Contains(notes, c.notes) || (c.notes == "") != (notes == "") {
			t.Errorf("%s: read %s with %q, want %s with %q", name, kinds, notes, c.kinds, c.notes)
		}
	}
	for file, want := range map[string]string{
		"":                 "not a rollout's log",
		`{"kind": "List"}`: "not a rollout's log",
		`{"refitLog": 99}`: "the log has format 99",
		strings.Replace(whole, `"format":1`, `"format":7`, 1):               "journal format 7",
		strings.Replace(whole, `"schemaversion":1`, `"schemaversion":8`, 1): "schema version 8",
		lines[0] + strings.Repeat("x\n", 2*maxDamaged):                      "1000 lines in a row",
		lines[0] + strings.Repeat("x", maxLine+1):                           "line 2 is over 64 MiB",
		lines[0]: "cut off",
	} {
		if _, err := Load(strings.NewReader(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("loading %.60q: got %v, want %q", file, err, want)
		}
	}
}

func TestAFailedWriteIsAnError(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	must(t, file.Close())
	if _, err := NewWriter(file, "r", "log").Close(); err == nil {
		t.Error("writing to a closed file gave no error")
	}
}

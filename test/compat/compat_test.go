package compat

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
	"github.com/refit-k8s/refit/internal/history/verify"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	"github.com/refit-k8s/refit/test/natstest"
	"github.com/refit-k8s/refit/test/sim"
)

var write = flag.Bool("write", false, "make the samples of this release's formats that are missing")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// samples returns every version's sample of one format, and requires that of the present version to be there.
func samples(t *testing.T, pattern, version string, make func() []byte) map[string][]byte {
	present := filepath.Join("testdata", strings.Replace(pattern, "*", version, 1))
	if _, err := os.Stat(present); err != nil && *write {
		must(t, os.WriteFile(present, make(), 0o644))
	} else if err != nil {
		t.Fatalf("%v: go test ./test/compat -write", err)
	}
	paths, _ := filepath.Glob(filepath.Join("testdata", pattern))
	all := map[string][]byte{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if must(t, err); strings.HasSuffix(path, ".gz") {
			unpacked, err := gzip.NewReader(bytes.NewReader(text))
			must(t, err)
			text, err = io.ReadAll(unpacked)
			must(t, err)
		}
		all[filepath.Base(path)] = text
	}
	return all
}

// exports are of a simulated upgrade. Their names give the versions of the file, the journals and the cores.
func exports(t *testing.T) map[string][]byte {
	return samples(t, "export-*.jsonl.gz", fmt.Sprintf("%d.%d.%d", export.Format, journal.Format, decision.Version), func() []byte {
		var packed bytes.Buffer
		w, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression)
		_, err := w.Write(sim.Simulate(1, sim.Options{Workers: 2}).Logs[0].Export())
		must(t, cmp.Or(err, w.Close()))
		return packed.Bytes()
	})
}

func TestEveryExportOpensWholeAndVerifies(t *testing.T) {
	for name, text := range exports(t) {
		log, err := export.Open(bytes.NewReader(text))
		must(t, err)
		verdict, err := verify.Verify(log)
		must(t, err)
		if own := strings.HasSuffix(name, fmt.Sprintf(".%d.jsonl.gz", decision.Version)); !log.Whole() || !verdict.Passed ||
			own != (verdict.Steps > 0) {
			t.Errorf("%s: if the cores now decide otherwise, raise decision.Version and write a new sample\n%+v", name, verdict)
		}
		log, _ = export.Open(bytes.NewReader(text))
		if s, err := timeline.Read(log, ""); err != nil || s.State != "succeeded" || len(s.Nodes(0)) != 5 ||
			s.Problems()[0].Reason != "BudgetExhausted" {
			t.Errorf("%s no longer gives the same timeline: %v", name, err)
		}
	}
}

// filled gives every field a value.
func filled(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		filled(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		filled(v.Index(0))
	case reflect.Map:
		value := reflect.New(v.Type().Elem()).Elem()
		filled(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("key"), value)
	case reflect.Struct:
		if _, is := v.Interface().(time.Time); is {
			v.Set(reflect.ValueOf(time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC)))
			return
		}
		for at := range v.NumField() {
			filled(v.Field(at))
		}
	case reflect.String:
		v.SetString("text")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

// keeps reports whether JSON has all that was in some earlier JSON, unchanged. It may have more.
func keeps(now, before json.RawMessage) bool {
	var objects [2]map[string]json.RawMessage
	var lists [2][]json.RawMessage
	switch {
	case json.Unmarshal(now, &objects[0]) == nil && json.Unmarshal(before, &objects[1]) == nil:
		return !slices.ContainsFunc(slices.Collect(maps.Keys(objects[1])), func(key string) bool {
			return !keeps(objects[0][key], objects[1][key])
		})
	case json.Unmarshal(now, &lists[0]) == nil && json.Unmarshal(before, &lists[1]) == nil:
		return slices.EqualFunc(lists[0], lists[1], keeps)
	}
	return bytes.Equal(now, before)
}

func TestEveryFieldOfEveryEventStillReads(t *testing.T) {
	all := samples(t, "events-*.jsonl", strconv.Itoa(events.SchemaVersion), func() (file []byte) {
		for _, name := range events.Types() {
			var e events.Event
			const empty = `{"specversion":"1.0","id":"id","source":"sample","type":%q,"time":"2026-03-01T06:00:00Z",` +
				`"subject":"w-1","rollout":"r","causeid":"cause","data":{}}`
			must(t, e.UnmarshalJSON(fmt.Appendf(nil, empty, name)))
			filled(reflect.ValueOf(e.Data).Elem())
			text, err := json.Marshal(e)
			must(t, err)
			file = append(append(file, text...), '\n')
		}
		return file
	})
	for name, file := range all {
		for line := range bytes.Lines(file) {
			var e events.Event
			// A later release adds fields, which this one must pass over.
			must(t, e.UnmarshalJSON(bytes.Replace(line, []byte(`"data":{`), []byte(`"later":1,"data":{"later":{},`), 1)))
			if again, err := json.Marshal(e); err != nil || !keeps(again, bytes.TrimSpace(line)) {
				t.Errorf("%s has\n%sand that now reads as\n%s", name, line, again)
			}
		}
	}
}

func TestStreamsAndBucketsOfEveryFormatOpenAndANewerOneIsRefused(t *testing.T) {
	ctx := natstest.Context(t)
	all := samples(t, "streams-*.json", "1", func() []byte {
		b, err := conn.Setup(ctx, natstest.Start(t).Connect(), conn.Options{})
		must(t, err)
		var configs []jetstream.StreamConfig
		for info := range b.JS.ListStreams(ctx).Info() {
			maps.DeleteFunc(info.Config.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats") })
			configs = append(configs, info.Config)
		}
		text, _ := json.MarshalIndent(configs, "", " ")
		return text
	})
	for name, text := range all {
		nc := natstest.Start(t).Connect()
		js, err := jetstream.New(nc)
		var configs []jetstream.StreamConfig
		must(t, cmp.Or(err, json.Unmarshal(text, &configs)))
		var log jetstream.StreamConfig
		for _, config := range configs {
			if _, err = js.CreateStream(ctx, config); config.Name == events.StreamLog {
				log = config
			}
			must(t, err)
		}
		b, err := conn.Setup(ctx, nc, conn.Options{})
		must(t, err)
		_, err = b.Lead(ctx, "drain")
		must(t, cmp.Or(err, b.Publish(ctx, events.New("test", &events.RolloutWaiting{})),
			journal.Of(js, "drain", "r").Append(ctx, journal.Entry{})))
		if b.ID() == "" || b.ID() != log.Metadata["refit.dev/log-id"] {
			t.Errorf("%s: the log has become %q", name, b.ID())
		}
		log.Metadata["refit.dev/format"] = "99"
		_, err = js.UpdateStream(ctx, log)
		must(t, err)
		if _, err := conn.Setup(ctx, nc, conn.Options{}); err == nil || !strings.Contains(err.Error(), "the streams have format 99") {
			t.Errorf("%s: newer streams give %v", name, err)
		}
	}
}

func TestEveryOwnershipAnnotationStillReads(t *testing.T) {
	for name, text := range samples(t, "mark-*.json", "1", func() []byte {
		var mark cluster.Ownership
		filled(reflect.ValueOf(&mark).Elem())
		text, _ := json.Marshal(mark)
		return text
	}) {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"refit.dev/mark": string(text)}}}
		if cluster.ManagedOf(node).WriteTo(node); !keeps([]byte(node.Annotations["refit.dev/mark"]), text) {
			t.Errorf("%s is written back as %s", name, node.Annotations)
		}
	}
}

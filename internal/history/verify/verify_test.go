package verify

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/timeline"
	"github.com/refit-k8s/refit/internal/history/web"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/test/sim"
)

const beforeID = `"event":{"specversion":"1.0","id":"`

// upgrade is the export of a simulated rollout.
var upgrade = sync.OnceValue(func() string { return string(sim.Simulate(1, sim.Options{Workers: 3}).Logs[0].Export()) })

func verify(t testing.TB, file string) Verdict {
	log, err := export.Open(strings.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	verdict, err := Verify(log)
	if err != nil {
		t.Fatal(err)
	}
	return verdict
}

// alter changes the first line, or with all every line, that has a sign and the old text.
func alter(t *testing.T, sign, old, replacement string, all bool) string {
	lines, done := strings.SplitAfter(upgrade(), "\n"), false
	for at, line := range lines {
		if strings.Contains(line, sign) && strings.Contains(line, old) && (all || !done) {
			lines[at], done = strings.Replace(line, old, replacement, 1), true
		}
	}
	if !done {
		t.Fatalf("no line has %s and %s", sign, old)
	}
	return strings.Join(lines, "")
}

func TestAnUntouchedLogVerifies(t *testing.T) {
	if v := verify(t, upgrade()); !v.Passed || len(v.Notes) > 0 || v.Decisions < 100 {
		t.Errorf("got %+v", v)
	}
}

func TestOneAlteredDecisionFailsTheLog(t *testing.T) {
	for name, c := range map[string]struct{ file, want string }{
		"in the log alone": {
			alter(t, `"event":`, `"phase":"drained"`, `"phase":"working"`, false), "differs from its earlier copy",
		},
		"in the journal alone": {
			alter(t, `"entry":`, `"phase":"drained"`, `"phase":"working"`, false), "the orchestrator core decides otherwise",
		},
		"everywhere alike": {alter(t, `"n":`, `"allowed":true`, `"allowed":false`, true), "the skew core decides otherwise"},
		"an eviction": {
			alter(t, `"effects":[{"remove"`, `"remove":{"node":"`, `"remove":{"delete":true,"node":"`, false),
			"the drain core decides otherwise",
		},
		"an input that it rests on": {
			alter(t, `"service":"orchestrator"`, `"kubelet":"v1.32.3"`, `"kubelet":"v1.20.0"`, false), "decides otherwise",
		},
		"under another id": {
			alter(t, `"type":"dev.refit.pod.removed"`, beforeID, beforeID+"x", false),
			"which the drain journal never decided",
		},
	} {
		v := verify(t, c.file)
		if v.Passed || !slices.ContainsFunc(v.Differences, func(d Difference) bool { return strings.Contains(d.Message, c.want) }) {
			t.Errorf("%s: passed is %t with %+v, want %q", name, v.Passed, v.Differences, c.want)
		}
	}
	if v := verify(t, alter(t, `"event":`, `"phase":"drained"`, `"phase":`, false)); v.Passed {
		t.Errorf("a decision that was made unreadable passes, with %q", v.Notes)
	}
}

func TestALogOfOtherCoresIsOnlyCheckedForTheInvariants(t *testing.T) {
	cores := fmt.Sprintf(`"cores":%d`, decision.Version)
	other := strings.NewReplacer(cores, `"cores":99`, "no new pod is scheduled here", "it is cordoned").Replace(upgrade())
	if v := verify(t, other); !v.Passed || v.Steps > 0 || len(v.Notes) != 3 || !strings.Contains(v.Notes[0], "version 99 of the cores") {
		t.Errorf("got %+v", v)
	}
	deleting := strings.Replace(other, `"effects":[{"remove":{`, `"effects":[{"remove":{"delete":true,`, 1)
	if v := verify(t, deleting); v.Passed || len(v.Violations) != 1 || !strings.Contains(v.Violations[0], "deleted outright") {
		t.Errorf("got %+v", v)
	}
}

func TestACutOffLogVerifiesAsFarAsItGoes(t *testing.T) {
	if v := verify(t, upgrade()[:len(upgrade())/2]); !v.Passed || v.Steps == 0 || !strings.Contains(v.Notes[0], "cut off") {
		t.Errorf("got %+v", v)
	}
}

// FuzzReplay puts one line into a log, and reads it in every way.
func FuzzReplay(f *testing.F) {
	lines := strings.SplitAfter(upgrade(), "\n")[:150]
	for at := 0; at < len(lines); at += 5 {
		f.Add(uint8(at), lines[at])
	}
	f.Fuzz(func(t *testing.T, at uint8, line string) {
		altered := slices.Clone(lines)
		altered[int(at)%len(lines)] = line + "\n"
		file := strings.Join(altered, "")
		if log, err := export.Open(strings.NewReader(file)); err == nil {
			_, _ = Verify(log)
			log, _ = export.Open(strings.NewReader(file))
			if s, err := timeline.Read(log, ""); err == nil {
				if text := s.Markdown(); regexp.MustCompile(`(?m)^ {0,3}<|^\S.*[^\\]<`).MatchString(text) {
					t.Errorf("the report has markup:\n%s", text)
				}
				s.Moment().Write(new(render.Page))
				_ = web.Write(io.Discard, s)
			}
		}
	})
}

// BenchmarkReplay reads the export of a simulated upgrade, and the same with no journals.
func BenchmarkReplay(b *testing.B) {
	whole := sim.Simulate(1, sim.Options{Workers: 100}).Logs[0]
	events := &sim.Log{Rollout: whole.Rollout,
		Records: slices.DeleteFunc(slices.Clone(whole.Records), func(r export.Record) bool { return r.Event == nil })}
	tell := func(log *export.Reader) error {
		_, err := timeline.Read(log, "")
		return err
	}
	for _, c := range []struct {
		name string
		log  *sim.Log
		read func(*export.Reader) error
	}{
		{"events", events, tell},
		{"events and journals", whole, tell},
		{"verify", whole, func(log *export.Reader) error {
			_, err := Verify(log)
			return err
		}},
	} {
		file := c.log.Export()
		b.Run(c.name, func(b *testing.B) {
			b.SetBytes(int64(len(file)))
			for b.Loop() {
				log, err := export.Open(bytes.NewReader(file))
				if err != nil || c.read(log) != nil {
					b.Fatal("the log does not read")
				}
			}
			b.ReportMetric(float64(b.N*len(c.log.Records))/b.Elapsed().Seconds(), "records/s")
		})
	}
}

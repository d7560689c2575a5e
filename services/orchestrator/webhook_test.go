package orchestrator

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheWebhookIsToldOnceOfEachTopicThroughAnOutageAndANewLeader(t *testing.T) {
	ctx := natstest.Context(t)
	b, err := conn.Setup(ctx, natstest.Start(t).Connect(), conn.Options{})
	must(t, err)
	heard, answers := make(chan string, 10), make(chan int, 2)
	answers <- http.StatusTooManyRequests
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case status := <-answers:
			w.WriteHeader(status)
		default:
			var message struct{ Text string }
			must(t, json.NewDecoder(r.Body).Decode(&message))
			heard <- r.Header.Get("Refit-Kind") + " | " + message.Text
		}
	}))
	defer receiver.Close()
	path := filepath.Join(t.TempDir(), "url")
	must(t, os.WriteFile(path, []byte("\ufeff"+receiver.URL+"\r\n"), 0o600))
	lead := func() (stop func()) {
		w, err := LoadWebhook(path, "staging")
		must(t, err)
		term, cancel := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { w.Run(term, b.Log) })
		return func() { cancel(); running.Wait() }
	}
	say := func(node string, data events.Payload) {
		e := events.New("test", data)
		e.Rollout, e.Node = "r", node
		must(t, b.Publish(ctx, e))
	}
	want := func(text string) {
		t.Helper()
		select {
		case got := <-heard:
			if got != text {
				t.Errorf("got  %s\nwant %s", got, text)
			}
		case <-ctx.Done():
			t.Fatalf("nothing came, want %s", text)
		}
	}

	stop := lead()
	blocked := &events.DrainBlocked{Changed: []string{"db"}, Findings: []events.Finding{
		{Severity: events.Blocker, Object: "db", Message: "<!channel> & co", Fix: "Wait."},
	}}
	say("", &events.RolloutStarted{Spec: events.Spec{Kind: events.KindDrain}, MaxUnavailable: 2})
	say("w-1", &events.NodeChanged{Phase: events.PhaseDrained})
	say("w-1", blocked)
	say("w-2", blocked)
	say("w-1", &events.NodeChanged{Phase: events.PhaseFailed, Reason: "disk full"})
	want("started | Refit staging started: drain, with at most 2 node(s) unavailable (rollout r)")
	want("blocked | Refit staging blocked: w-1: &lt;!channel&gt; &amp; co. Fix: Wait. (rollout r)")
	want("failed | Refit staging failed: w-1: disk full (rollout r)")
	// Once its post has been answered, a notice is acknowledged even if the leader stops.
	must(t, wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		consumer, err := b.JS.Consumer(ctx, events.StreamLog, "webhook")
		return err == nil && consumer.CachedInfo().NumAckPending == 0, nil
	}))
	stop()
	say("", &events.RolloutFinished{Outcome: events.Succeeded, Reason: "all is well"})
	defer lead()()
	want("done | Refit staging done: succeeded: all is well (rollout r)")
}

func TestABadWebhookFileIsNamedAndItsURLIsNot(t *testing.T) {
	path := filepath.Join(t.TempDir(), "url")
	must(t, os.WriteFile(path, []byte("hooks.example/secret"), 0o600))
	if _, err := LoadWebhook(path, ""); err == nil || strings.Contains(err.Error(), "secret") || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

package conn

import (
	"context"
	"errors"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T) (context.Context, *Client) {
	t.Parallel()
	ctx, nc := natstest.Context(t), natstest.Start(t).Connect()
	_, err := Setup(ctx, nc, Options{})
	must(t, err)
	b, err := Setup(ctx, nc, Options{})
	must(t, err)
	return ctx, b
}

func TestRedact(t *testing.T) {
	for address, want := range map[string]string{
		"nats://a:4222": "nats://a:4222",
		"nats://me:secret@a:4222, tls://token@b:42": "nats://a:4222, tls://b:42",
		"me:secret@a:4222":                          "a:4222",
		"nats://me:se,cr@et@a":                      "nats://a",
		"nats://me:1234/secret@a":                   "nats://a",
	} {
		if got := Redact(address); got != want {
			t.Errorf("%s: got %s", address, got)
		}
	}
}

type nowhere struct{}

func (nowhere) Dial(_, _ string) (net.Conn, error) { return nil, errors.New("no route") }

func TestAFailedDialSaysWhatToCheckAndNoPassword(t *testing.T) {
	for address, want := range map[string]string{
		"nats://me:secret@nats.invalid:4222":   "cannot reach NATS at nats://nats.invalid:4222 (check --nats",
		"nats://me:secret%%@nats.invalid:4222": "--nats is not a URL",
	} {
		_, err := Dial(address, "test", nats.SkipHostLookup(), nats.SetCustomDialer(nowhere{}))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestSilentNamesTheNodesWithNoAgent(t *testing.T) {
	ctx, b := start(t)
	_, err := b.Conn.Subscribe(PingSubject("w-2.example.com"), func(m *nats.Msg) { _ = m.Respond(nil) })
	must(t, err)
	if got := b.Silent(ctx, []string{"w-1", "w-2.example.com", "w-2"}); !slices.Equal(got, []string{"w-1", "w-2"}) {
		t.Errorf("got %q", got)
	}
}

func TestForgetRemovesOnlyNodesStatus(t *testing.T) {
	ctx, b := start(t)
	for _, node := range []string{"w-1", "w-1.example.com"} {
		must(t, b.Publish(ctx, events.Event{ID: node, Source: "test", Node: node, Data: &events.KubeletStatus{}}))
	}
	must(t, b.Publish(ctx, events.Event{ID: "pool", Source: "test", Data: &events.Pool{Name: "gpu"}}))
	for _, c := range []struct {
		node string
		left []string
	}{{"w-1", []string{"w-1.example.com", "pool"}}, {"", []string{"pool"}}} {
		must(t, b.Forget(ctx, c.node))
		var left []string
		must(t, b.Replay(ctx, events.Query{Stream: events.StreamStatus}, func(e events.Event) error {
			left = append(left, e.ID)
			return nil
		}))
		if !slices.Equal(left, c.left) {
			t.Errorf("forgetting %q left %q", c.node, left)
		}
	}
}

func TestRolloutsSaysHowFarEachGot(t *testing.T) {
	ctx, b := start(t)
	asked, pinned := events.Spec{Target: "1.34"}, events.Spec{Target: "1.34.3"}
	for _, e := range []events.Event{
		{Rollout: "b", Data: &events.RolloutRequested{Spec: asked}},
		{Rollout: "a", Data: &events.RolloutRequested{Spec: asked}},
		{Rollout: "b", Data: &events.RolloutStarted{Spec: pinned}},
		{Rollout: "b", Data: &events.RolloutRequested{}},
		{Rollout: "a", Data: &events.RolloutFinished{}},
		{Rollout: "request-dropped", Data: &events.RolloutFinished{}},
	} {
		e.ID, e.Source = events.NewID(), "test"
		must(t, b.Publish(ctx, e))
	}
	got, err := b.Rollouts(ctx)
	for at, r := range got {
		if r.Began.IsZero() || r.Ended.IsZero() == r.Finished {
			t.Errorf("%s is from %s to %s", r.ID, r.Began, r.Ended)
		}
		got[at].Began, got[at].Ended = time.Time{}, time.Time{}
	}
	want := []Rollout{
		{ID: "b", Spec: pinned, Sequence: 1, Started: true},
		{ID: "a", Spec: asked, Sequence: 2, Finished: true},
		{ID: "request-dropped", Sequence: 6, Finished: true},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

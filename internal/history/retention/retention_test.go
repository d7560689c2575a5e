package retention

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	"github.com/refit-k8s/refit/test/natstest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type log struct {
	*conn.Client
	t   *testing.T
	ctx context.Context
}

func newLog(t *testing.T) log {
	ctx := natstest.Context(t)
	b, err := conn.Setup(ctx, natstest.Start(t).Connect(), conn.Options{})
	must(t, err)
	return log{b, t, ctx}
}

// add stores a rollout, which may have ended, and whose journal may be closed.
func (l log) add(id string, finished, closed bool) {
	all := []events.Payload{&events.RolloutRequested{}, &events.Command{Kind: events.CommandReboot}, &events.CommandResult{}}
	if finished {
		all = append(all, &events.RolloutFinished{})
	}
	for _, data := range all {
		e := events.New("test", data)
		if e.Rollout = id; strings.Contains(e.Type(), "command") {
			e.Node = "w-1"
		}
		must(l.t, l.Publish(l.ctx, e))
	}
	must(l.t, journal.Of(l.JS, "orchestrator", id).Append(l.ctx, journal.Entry{Closed: closed}))
}

// want prunes, and checks that exactly these rollouts are left, each whole.
func (l log) want(p Policy, ids ...string) {
	l.t.Helper()
	must(l.t, p.Prune(l.ctx, l.Client))
	all, err := l.Rollouts(l.ctx)
	must(l.t, err)
	var left []string
	for _, r := range all {
		a, err := export.Gather(l.ctx, l.Client, r)
		if must(l.t, err); len(a.Events) < 3 || len(a.Journals) != 1 {
			l.t.Errorf("%s is left with %d events and %d journals", r.ID, len(a.Events), len(a.Journals))
		}
		left = append(left, r.ID)
	}
	journaled, err := journals(l.ctx, l.Client)
	if must(l.t, err); !slices.Equal(left, ids) || len(journaled) != len(ids) {
		l.t.Errorf("%q are left, with journals of %v; want %q", left, journaled, ids)
	}
}

func TestOnlyFinishedRolloutsAreDroppedAndEachAsAWhole(t *testing.T) {
	l := newLog(t)
	l.add("a", true, true)
	l.add("open", false, false)
	l.add("b", true, true)
	l.add("unclosed", true, false)
	l.add("c", true, true)
	l.add("d", true, true)
	l.want(Default, "a", "open", "b", "unclosed", "c", "d")
	l.want(Policy{Age: time.Hour, Rollouts: 4, Bytes: 1 << 30}, "open", "b", "unclosed", "c", "d")
	l.want(Policy{Age: time.Hour, Rollouts: 9, Bytes: 1}, "open", "unclosed", "d")
	l.want(Policy{Age: time.Nanosecond, Rollouts: 9, Bytes: 1 << 30}, "open", "unclosed")
}

func TestTheStreamsStayFlatOverAHundredRollouts(t *testing.T) {
	l, sizes := newLog(t), map[uint64]bool{}
	for n := range 100 {
		l.add(strconv.Itoa(n), true, true)
		must(t, Policy{Age: time.Hour, Rollouts: 5, Bytes: 1 << 30}.Prune(l.ctx, l.Client))
		var messages uint64
		for info := range l.JS.ListStreams(l.ctx).Info() {
			messages += info.State.Msgs
		}
		if n >= 4 {
			sizes[messages] = true
		}
	}
	if len(sizes) != 1 || !sizes[5*5] {
		t.Errorf("the streams held %v messages, want those of five rollouts throughout", sizes)
	}
}

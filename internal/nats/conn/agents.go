package conn

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/stream"
)

// A node's allowance in each stream. Agents merge their changes, and stay well within it.
const (
	messagesPerSecond = 10
	// bytesPerMessage is the size above which a message counts as several.
	bytesPerMessage = 8 << 10
	burst           = 2000
)

var throttled = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "refit_throttled_messages_total", Help: "Messages that were set back or passed over, because their node sent more than its allowance.",
}, []string{"node"})

// FollowAgents is like Follow, for a stream that agents write to. It keeps one node from costing a service more
// than its allowance: past that, only the latest message on each of the node's subjects is read, when its turn comes.
func (b *Client) FollowAgents(ctx context.Context, s stream.Selection, handle events.Handler, caughtUp func()) error {
	t := &throttle{limiters: map[string]*rate.Limiter{}, held: map[string][]stream.Message{}, read: func(m stream.Message) error {
		e, err := events.Decode(m.Subject, m.Data)
		if err != nil {
			stream.SetAside(b.JS, m, err)
			return nil
		}
		e.Stream, e.Sequence = m.Stream, m.Sequence
		return handle(e)
	}}
	s.Overwritten = s.Stream == events.StreamStatus
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return stream.Follow(ctx, b.JS, s, t.take, caughtUp) })
	group.Go(func() (err error) {
		for err == nil {
			err = cmp.Or(Sleep(ctx, 250*time.Millisecond), t.release(time.Now()))
		}
		return err
	})
	return group.Wait()
}

type throttle struct {
	read stream.Handler

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
	// held is, by node, what waits for its allowance.
	held map[string][]stream.Message
}

func (t *throttle) take(m stream.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// By the time of storing, so that a service that is catching up holds nothing back that came at a fair pace.
	if len(t.held[nodeOf(m)]) > 0 || !t.allows(m, m.Time) {
		throttled.WithLabelValues(nodeOf(m)).Inc()
		t.hold(m)
		return nil
	}
	return t.read(m)
}

// nodeOf returns "" for what is no node's.
func nodeOf(m stream.Message) string {
	if tokens := strings.SplitN(m.Subject, ".", 4); len(tokens) == 4 && tokens[1] != "cluster" {
		return tokens[2]
	}
	return ""
}

func (t *throttle) allows(m stream.Message, at time.Time) bool {
	node := nodeOf(m)
	if t.limiters[node] == nil {
		t.limiters[node] = rate.NewLimiter(messagesPerSecond, burst)
	}
	return node == "" || t.limiters[node].AllowN(at, 1+len(m.Data)/bytesPerMessage)
}

// hold has a message take the place in line of any earlier one on its subject.
func (t *throttle) hold(m stream.Message) {
	line := t.held[nodeOf(m)]
	if at := slices.IndexFunc(line, func(old stream.Message) bool { return old.Subject == m.Subject }); at >= 0 {
		line[at] = m
	} else {
		t.held[nodeOf(m)] = append(line, m)
	}
}

func (t *throttle) release(now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for node, line := range t.held {
		for ; len(line) > 0 && t.allows(line[0], now); line = line[1:] {
			if err := t.read(line[0]); err != nil {
				return err
			}
		}
		if t.held[node] = line; len(line) == 0 {
			delete(t.held, node)
		}
	}
	return nil
}

package conn

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/stream"
)

// A node's rate limit in each stream. Agents merge their changes, and stay well within it.
const (
	messagesPerSecond = 10
	// bytesPerMessage is the size above which a message counts as several.
	bytesPerMessage = 8 << 10
	burst           = 2000
)

var throttled = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "refit_throttled_messages_total", Help: "Messages that were delayed or dropped because their node exceeded its rate limit.",
}, []string{"node"})

// FollowAgents is like Follow, for a stream that agents write to. It rate-limits each node, so that one agent cannot
// overload a service. Above the limit, only the latest message on each of the node's subjects is kept, and it is delivered late.
func (c *Client) FollowAgents(ctx context.Context, s stream.Selection, handle events.Handler, caughtUp func()) error {
	t := &throttle{limiters: map[string]*rate.Limiter{}, delayed: map[string][]stream.Message{}, read: func(m stream.Message) error {
		e, err := events.Decode(m.Subject, m.Data)
		if err != nil {
			stream.SetAside(c.JS, m, err)
			return nil
		}
		e.Stream, e.Sequence = m.Stream, m.Sequence
		return handle(e)
	}}
	s.Overwritten = s.Stream == events.StreamStatus
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return stream.Follow(ctx, c.JS, s, t.take, caughtUp) })
	release := func(context.Context) (bool, error) { return false, t.release(time.Now()) }
	group.Go(func() error { return wait.PollUntilContextCancel(ctx, 250*time.Millisecond, false, release) })
	return group.Wait()
}

type throttle struct {
	read stream.Handler

	mu       sync.Mutex
	limiters map[string]*rate.Limiter
	// delayed is, by node, the messages that are over its limit.
	delayed map[string][]stream.Message
}

func (t *throttle) take(m stream.Message) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The limit goes by when NATS stored the message, so that a service that is catching up delays nothing that was sent slowly.
	if len(t.delayed[nodeOf(m)]) > 0 || !t.allows(m, m.Time) {
		throttled.WithLabelValues(nodeOf(m)).Inc()
		t.enqueue(m)
		return nil
	}
	return t.read(m)
}

// nodeOf returns the node in a message's subject, or "".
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

// enqueue queues a message. It replaces any queued one on the same subject.
func (t *throttle) enqueue(m stream.Message) {
	queue := t.delayed[nodeOf(m)]
	if at := slices.IndexFunc(queue, func(old stream.Message) bool { return old.Subject == m.Subject }); at >= 0 {
		queue[at] = m
	} else {
		t.delayed[nodeOf(m)] = append(queue, m)
	}
}

func (t *throttle) release(now time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for node, queue := range t.delayed {
		for ; len(queue) > 0 && t.allows(queue[0], now); queue = queue[1:] {
			if err := t.read(queue[0]); err != nil {
				return err
			}
		}
		if t.delayed[node] = queue; len(queue) == 0 {
			delete(t.delayed, node)
		}
	}
	return nil
}

const (
	// AnswerWithin is how long an agent may hold a [Question] before it says that it is still looking.
	AnswerWithin = 2 * time.Second
	// LookupTime is how long an agent looks for a minor's versions.
	LookupTime = 8 * time.Minute
)

// Question asks an agent, on its [PingSubject], which patches of a minor its host can install.
// It is repeated until the answer is there. The agent looks once for each ID.
type Question struct {
	ID    string `json:"id"`
	Minor int    `json:"minor"`
}

// Answer has no Offer while the agent is still looking.
type Answer struct {
	Offer *cluster.Offer `json:"offer,omitempty"`
}

// Offer asks a node's agent a question until it answers, or has been silent for the given time. A failure is in the offer's Error.
func (c *Client) Offer(ctx context.Context, node string, q Question, silence time.Duration) cluster.Offer {
	ctx, cancel := context.WithTimeout(ctx, LookupTime+time.Minute)
	defer cancel()
	question, _ := json.Marshal(q) // text and a number always encode
	for heard := time.Now(); time.Since(heard) < silence; {
		attempt, stop := context.WithTimeout(ctx, AnswerWithin+15*time.Second)
		reply, err := c.Conn.RequestWithContext(attempt, PingSubject(node), question)
		stop()
		var answer Answer
		if err == nil && json.Unmarshal(reply.Data, &answer) == nil {
			if heard = time.Now(); answer.Offer != nil {
				return *answer.Offer
			}
		}
		if Sleep(ctx, 200*time.Millisecond) != nil {
			break
		}
	}
	return cluster.Offer{Error: "the agent does not answer: check that refit-agent runs there, or leave the node out with --exclude"}
}

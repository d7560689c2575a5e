package conn

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/refit-k8s/refit/internal/nats/stream"
)

func TestANodeThatFloodsCostsItsAllowanceAndItsLatestWordStillCounts(t *testing.T) {
	var read []string
	th := &throttle{limiters: map[string]*rate.Limiter{}, delayed: map[string][]stream.Message{}, read: func(m stream.Message) error {
		read = append(read, string(m.Data))
		return nil
	}}
	now := time.Now()
	say := func(node, text string, at time.Time) {
		must(t, th.take(stream.Message{Subject: "refit.status." + node + ".kubelet", Data: []byte(text), Time: at}))
	}
	for n := range 100_000 {
		say("loud", strconv.Itoa(n), now)
	}
	say("quiet", "quiet", now)
	must(t, th.release(now.Add(time.Second)))
	if len(read) != burst+2 || !slices.Equal(read[burst:], []string{"quiet", "99999"}) {
		t.Errorf("%d messages were read, ending in %q", len(read), read[len(read)-2:])
	}
	// A service that catches up reads all that came at a fair pace.
	read = nil
	for n := range 10 * burst {
		say("steady", "", now.Add(time.Duration(n-10*burst)*time.Second))
	}
	if len(read) != 10*burst {
		t.Errorf("%d of %d were read", len(read), 10*burst)
	}
}

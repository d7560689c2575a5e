package e2e

import (
	"errors"
	"syscall"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func awaitReport(c *labtest.Cluster, node, of string, wanted func(*events.KubeletStatus) bool) {
	nc, err := c.NATS.Dial(auth.Viewer)
	c.Must(err)
	defer nc.Close()
	b, err := events.Open(c.T.Context(), nc)
	c.Must(err)
	c.Await(node+" to report "+of, func() error {
		missing := errors.New("it has not")
		err := b.Replay(c.T.Context(), events.Query{Stream: events.StreamStatus}, func(e events.Event) error {
			if status, is := e.Data.(*events.KubeletStatus); is && e.Node == node && wanted(status) {
				missing = nil
			}
			return nil
		})
		return errors.Join(err, missing)
	})
}

func TestAFrozenAgentIsReportedForUntilItWakesAndAQuietOneIsLeftAlone(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2}).InstallWith(lab.Options{Args: map[string][]string{
		lab.Agents: {"--heartbeat", "1h"}, lab.Skew: {"--agent-silence", "1s"},
	}})
	pid := c.Process(lab.Agent("w-1")).PID()
	if pid == 0 {
		t.Fatal("w-1's agent is not running")
	}
	signal := func(s syscall.Signal) { c.Must(syscall.Kill(pid, s)) }
	signal(syscall.SIGSTOP)
	awaitReport(c, "w-1", "through the stand-in", func(s *events.KubeletStatus) bool { return s.Reporter == events.ReporterStandIn })
	// The skew service may have reported for the agents while they started. Only what follows counts.
	probes := len(labtest.Logged[*events.Command](c, "w-2"))
	signal(syscall.SIGCONT)
	awaitReport(c, "w-1", "by itself", func(s *events.KubeletStatus) bool { return s.Reporter == events.ReporterAgent })

	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	awaitReport(c, "w-1", "through the stand-in again", func(s *events.KubeletStatus) bool { return s.Reporter == events.ReporterStandIn })
	if more := len(labtest.Logged[*events.Command](c, "w-2")) - probes; more > 0 {
		t.Errorf("w-2's agent answers every ping, and was probed %d times", more)
	}
}

//go:build chaos

package chaos

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

// BenchmarkAHundredRollouts compares the log, the services' memory and their start after 100 rollouts with those after 20, keeping 10.
func BenchmarkAHundredRollouts(b *testing.B) {
	c := labtest.Own(b, scenario.Scenario{
		Version: labtest.Version, Timings: labtest.Quick, Nodes: []scenario.Group{{Count: 3}}, Workloads: workloads[:1],
	})
	c.InstallWith(lab.Options{Args: map[string][]string{lab.Orchestrator: {"--keep-rollouts=10"}}})
	nc, err := c.NATS.Dial(auth.Viewer)
	c.Must(err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	c.Must(err)
	type cost struct{ stored, resident, start float64 }
	measure := func() (m cost) {
		for info := range js.ListStreams(b.Context()).Info() {
			m.stored += float64(info.State.Bytes)
		}
		for _, name := range services {
			m.resident += c.Process(name).Resident()
		}
		// Before the end only the skew service is restarted, so that the others' memory is that of all the rollouts.
		timed := c.Process(lab.Skew)
		const restarts = 5
		for range restarts {
			terms := strings.Count(timed.LogTail(10_000), `"leading"`)
			timed.Stop(time.Minute)
			began := time.Now()
			c.Must(timed.Start())
			c.Await("it to lead", func() error {
				if strings.Count(timed.LogTail(10_000), `"leading"`) == terms {
					return errors.New("it does not")
				}
				return nil
			})
			m.start += time.Since(began).Seconds() / restarts
		}
		return m
	}
	var early cost
	for n := 1; n <= 100; n++ {
		if c.Refit("maintain", fmt.Sprintf("w-%d", 1+n%3), "--action", "patch").Exits(0); n == 20 {
			early = measure()
		}
		c.Remember()
	}
	late := measure()
	b.Logf("after 20: %.0f KiB stored, %.0f MiB resident, a start in %.2f s", early.stored/(1<<10), early.resident/(1<<20), early.start)
	b.ReportMetric(late.stored/early.stored, "×stored")
	b.ReportMetric(late.resident/early.resident, "×resident")
	b.ReportMetric(late.start/early.start, "×start")
	b.ReportMetric(0, "ns/op")
}

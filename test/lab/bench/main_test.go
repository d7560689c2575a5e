// Package bench measures rollouts: beside other ways of doing them, and at scale. docs/figures.md has the method.
package bench

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/refit-k8s/refit/agent"
	"github.com/refit-k8s/refit/test/lab/labtest"
)

const oldKubelet = "1.33.4"

func TestMain(m *testing.M) {
	agent.SuperviseIfAsked()
	os.Exit(labtest.Main(m))
}

// once refuses a repeated run, and leaves out the time per operation, which means nothing here.
func once(b *testing.B) {
	if b.N > 1 {
		b.Fatal("give -benchtime 1x")
	}
	b.ReportMetric(0, "ns/op")
}

// percentile returns the least value that is not below that share of them.
func percentile(values []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

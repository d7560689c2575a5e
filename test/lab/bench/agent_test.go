package bench

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// BenchmarkAgent measures a real agent process whose node has 110 pods, idle for a minute, and another whose node has one.
func BenchmarkAgent(b *testing.B) {
	once(b)
	timings := scenario.Timings{Lease: 10 * time.Second, NodeGrace: time.Minute}
	c := labtest.Own(b, scenario.Scenario{Version: labtest.Version, Timings: timings, Nodes: []scenario.Group{{Count: 2}}}).Install()
	full, empty := c.Process(lab.Agent("w-1")), c.Process(lab.Agent("w-2"))
	c.Run(workload.Workload{
		Name: "web", Replicas: int32(110 - len(c.Pods("", "w-1"))), NodeSelector: map[string]string{"kubernetes.io/hostname": "w-1"},
	})
	before := full.CPU()
	time.Sleep(time.Minute)
	b.ReportMetric(100*(full.CPU()-before).Minutes(), "%cpu")
	b.ReportMetric(full.Peak()/(1<<20), "peak-MiB")
	b.ReportMetric(full.Anonymous()/(1<<20), "anonymous-MiB")
	b.ReportMetric(empty.Peak()/(1<<20), "neighbour-MiB")
}

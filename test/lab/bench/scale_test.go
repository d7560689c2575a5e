package bench

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/hostcall"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/simapi"
	"github.com/refit-k8s/refit/test/lab/workload"
)

var (
	largest = flag.Int("nodes", 5000, "the size of BenchmarkScale's largest cluster")
	share   = flag.String("max-unavailable", "2%", "the limit on BenchmarkScale's simulated API")
)

const (
	podStart, podStop = 2 * time.Second, time.Second
	// flatOut is the percentage of the nodes whose hosts work faster than any real one, to keep the run short.
	flatOut = 85
)

// hostWork is the time that the nth of so many hosts takes: 2 s while the rollout runs flat out, and then 20 to 60 s.
func hostWork(n, of int) time.Duration {
	if n*100 < of*flatOut {
		return 2 * time.Second
	}
	return time.Duration(20_000+n*7919%40_000) * time.Millisecond
}

// cost is what the three services took together.
type cost struct{ cpu, memory, requests float64 }

// BenchmarkScale upgrades every kubelet of a large cluster, and kills each service on the way.
func BenchmarkScale(b *testing.B) {
	b.Run("real-api/nodes=500", realScale)
	var small cost
	b.Run(fmt.Sprint("simulated-api/nodes=", *largest/10), func(b *testing.B) { small = simulatedScale(b, *largest/10) })
	b.Run(fmt.Sprint("simulated-api/nodes=", *largest), func(b *testing.B) {
		if large := simulatedScale(b, *largest); small.cpu > 0 {
			b.ReportMetric(large.cpu/small.cpu, "×cpu")
			b.ReportMetric(large.memory/small.memory, "×memory")
			b.ReportMetric(large.requests/small.requests, "×requests")
		}
	})
}

func realScale(b *testing.B) {
	const nodes, apps, replicas = 500, 100, 20
	workers := []scenario.Group{{Count: nodes, Kubelet: oldKubelet}}
	s := scenario.Scenario{Version: labtest.Version, Nodes: workers, Timings: scenario.Timings{
		PodStart: podStart, PodStop: podStop, Lease: 10 * time.Second, NodeGrace: 5 * time.Minute,
		Host: host.Times{UpgradeKubelet: 8 * time.Second},
	}}
	for n := range apps {
		s.Workloads = append(s.Workloads, workload.Workload{
			Name: fmt.Sprint("app", n), Replicas: replicas, CPU: "100m", PDB: &workload.PDB{MaxUnavailable: "25%"},
		})
	}
	l, err := lab.Start(b.Context(), s, lab.Options{})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(l.Close)
	install(b, l.Kubeconfig(lab.RefitUser)).upgrade(s.Nodes[0].NodeNames(), l.HostAddress(),
		"20", func() int { return len(l.Operations()) })
	for _, h := range l.Hosts() {
		if h.InstalledVersion() != labtest.Version {
			b.Errorf("%s is not upgraded", h.Name())
		}
	}
}

// simulate serves a simulated cluster, and returns its kubeconfig.
func simulate(b *testing.B, config simapi.Config) (*simapi.Cluster, string) {
	config.Version, config.Kubelet, config.PodStart, config.PodStop = labtest.Version, oldKubelet, podStart, podStop
	cluster := simapi.Start(b.Context(), config)
	server := httptest.NewUnstartedServer(cluster)
	server.EnableHTTP2 = true
	server.StartTLS()
	b.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	path := filepath.Join(b.TempDir(), "kubeconfig")
	if err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"simulated": {Server: server.URL, InsecureSkipTLSVerify: true}},
		Contexts: map[string]*clientcmdapi.Context{"simulated": {Cluster: "simulated"}}, CurrentContext: "simulated",
	}, path); err != nil {
		b.Fatal(err)
	}
	return cluster, path
}

func simulatedScale(b *testing.B, nodes int) cost {
	const movable = 20
	// This process holds the API and every agent, and collecting its garbage takes the services' processors.
	defer debug.SetGCPercent(debug.SetGCPercent(200))
	cluster, kubeconfig := simulate(b, simapi.Config{Nodes: nodes, Daemons: 10, Movable: movable, Replicas: 20})
	i, upgraded := install(b, kubeconfig), make(chan string, nodes)
	hosts, err := net.Listen("tcp", "127.0.0.1:0")
	i.must(err)
	defer hosts.Close()
	var begun atomic.Int64
	go hostcall.Serve(hosts, func(r hostcall.Request, _ io.Writer) error {
		time.Sleep(hostWork(int(begun.Add(1)), nodes))
		cluster.RestartKubelet(r.Node, r.Version)
		upgraded <- r.Node
		return nil
	})
	spent := i.upgrade(cluster.NodeNames(), hosts.Addr().String(), *share, func() int { return len(upgraded) })
	if len(upgraded) != nodes {
		b.Errorf("%d of %d nodes were upgraded", len(upgraded), nodes)
	}
	spent.requests = float64(cluster.Requests.Load())
	b.ReportMetric(spent.requests, "requests")
	b.ReportMetric(float64(cluster.Evictions.Load())/float64(nodes*movable), "evictions/pod")
	b.ReportMetric(float64(cluster.Refusals.Load()), "refused")
	return spent
}

// upgrade runs the rollout, restarts each service late in it, and verifies its log.
func (i *installation) upgrade(nodes []string, hosts, limit string, done func() int) (spent cost) {
	b := i.b
	once(b)
	i.startServices()
	i.startAgents(nodes, hosts)
	began := time.Now()
	i.run("refit", "upgrade", "--to", labtest.Version, "--yes", "--max-unavailable", limit, "--detach")
	peaks := map[string]float64{}
	account := func(name string) {
		spent.cpu, peaks[name] = spent.cpu+i.metric(name, "process_cpu_seconds_total"), max(peaks[name], i.processes[name].Peak())
	}
	i.await(done, len(nodes)*flatOut/100)
	eased := time.Now()
	b.ReportMetric(float64(done())/eased.Sub(began).Seconds(), "early-nodes/s")
	var outages []span
	for at, name := range services {
		i.await(done, len(nodes)*(92+2*at)/100)
		account(name)
		i.processes[name].Kill()
		killed := time.Now()
		i.must(i.processes[name].Start())
		i.awaitLead(name)
		outages = append(outages, span{killed, time.Now()})
		b.ReportMetric(time.Since(killed).Seconds(), name+"-restart-s")
	}
	i.await(done, len(nodes))
	i.run("refit", "status", "--follow")
	b.ReportMetric(time.Since(began).Seconds(), "s")
	for _, name := range services {
		account(name)
		spent.memory += peaks[name]
		b.ReportMetric(peaks[name]/(1<<20), name+"-MiB")
		if failed := i.metric(name, "refit_terms_failed_total"); failed > 0 {
			b.Errorf("%s lost %.0f terms", name, failed)
		}
	}
	b.ReportMetric(spent.cpu, "cpu-s")
	file := filepath.Join(i.dir, "log.jsonl")
	i.run("refit", "export", "--out", file)
	i.reportDelays(file, eased, outages)
	i.run("refit", "replay", file, "--verify")
	return spent
}

// await fails once two minutes have passed with no progress. A whole rollout may take many.
func (i *installation) await(progress func() int, enough int) {
	for seen := progress(); seen < enough; seen = progress() {
		i.must(workload.Await(i.b.Context(), "the rollout", func(ctx context.Context) error {
			if _ = conn.Sleep(ctx, 500*time.Millisecond); progress() == seen {
				return fmt.Errorf("it is stuck at %d of %d", seen, enough)
			}
			return nil
		}))
	}
}

type span struct{ from, to time.Time }

// reportDelays measures from the creation of each event that a service consumed until the decision on it was stored. It reports the
// fast and the slow hosts separately, and leaves out events during a service's outage and for the same length of time afterwards.
func (i *installation) reportDelays(path string, eased time.Time, outages []span) {
	file, err := os.Open(path)
	i.must(err)
	defer file.Close()
	log, err := export.Open(file)
	i.must(err)
	delays := map[string][]time.Duration{}
	i.must(log.Each(func(r export.Record) error {
		for _, o := range outages {
			if r.Entry == nil || (r.At.After(o.from) && r.At.Before(o.to.Add(o.to.Sub(o.from)))) {
				return nil
			}
		}
		for _, e := range r.Entry.Input.Events {
			when := map[bool]string{false: "early", true: "late"}[e.Time.After(eased)]
			delays[when] = append(delays[when], r.At.Sub(e.Time))
		}
		return nil
	}))
	for when, some := range delays {
		i.b.ReportMetric(float64(len(some)), when+"-events")
		i.b.ReportMetric(percentile(some, 50).Seconds()*1000, when+"-p50-ms")
		i.b.ReportMetric(percentile(some, 99).Seconds()*1000, when+"-p99-ms")
	}
	size, err := file.Seek(0, io.SeekEnd)
	i.must(err)
	i.b.ReportMetric(float64(size)/(1<<20), "log-MiB")
}

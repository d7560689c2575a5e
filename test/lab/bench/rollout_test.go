package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

const (
	runs = 3
	// deadlock is the time after which a rollout counts as deadlocked.
	deadlock = 10 * time.Minute
)

var tell = flag.Bool("tell", false, "print the events of each of Refit's laps")

// lap is one run of a race, on a pool of nodes and in a namespace of its own.
type lap struct {
	race
	pool      string
	nodes     []string
	began     time.Time
	took      time.Duration
	evictions int
}

// BenchmarkRollout upgrades each race's kubelets three times with each contender, and then with Refit.
func BenchmarkRollout(b *testing.B) {
	b.Run("quick-pods", func(b *testing.B) { runRaces(b, quickRaces) })
	b.Run("slow-pods", func(b *testing.B) { runRaces(b, slowRaces) })
}

func runRaces(b *testing.B, races []race) {
	var chart chart
	for _, r := range races {
		b.Run(r.name, func(b *testing.B) {
			laps := map[string][]*lap{}
			// The contenders mostly wait, so their laps run side by side. Refit would count their cordons against its limit.
			b.Run("others", func(b *testing.B) { once(b); r.runContenders(b, laps) })
			for range runs {
				b.Run("refit", func(b *testing.B) { once(b); laps["refit"] = append(laps["refit"], r.runRefit(b)) })
			}
			chart.add(r, laps)
		})
	}
	chart.publish(b)
}

func (r race) runContenders(b *testing.B, laps map[string][]*lap) {
	// No contender reads a Lease, and so many quick ones would take a processor.
	c := labtest.Own(b, scenario.Scenario{
		Version: labtest.Version, Timings: scenario.Timings{Lease: 10 * time.Second, NodeGrace: time.Minute},
	})
	var all []*lap
	for _, contender := range contenders {
		for n := range runs {
			laps[contender.name] = append(laps[contender.name], r.newLap(c, fmt.Sprint(contender.name, n)))
		}
		all = append(all, laps[contender.name]...)
	}
	for _, l := range all {
		c.Must(workload.WaitAvailable(b.Context(), c.Client, r.workloadsIn(l.pool)...))
	}
	var group errgroup.Group
	for _, contender := range contenders {
		for _, l := range laps[contender.name] {
			group.Go(func() error {
				return l.time(c, func(ctx context.Context) error { return contender.upgrade(ctx, c.Lab, l.nodes) })
			})
			time.Sleep(1300 * time.Millisecond) // out of step, so that they do not all want a processor at once
		}
	}
	c.Must(group.Wait())
	for _, l := range all {
		l.judge(c)
	}
}

func (r race) runRefit(b *testing.B) *lap {
	c := labtest.Shared(b)
	l := r.newLap(c, "refit")
	c.Install()
	c.Must(workload.WaitAvailable(b.Context(), c.Client, r.workloadsIn(l.pool)...))
	cmd := c.Command("upgrade", "--to", labtest.Version, "--yes", fmt.Sprint("--max-unavailable=", window))
	c.Must(l.time(c, func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	}))
	l.judge(c)
	if *tell {
		for _, e := range c.Events() {
			if text, _ := render.Describe(e); text != "" {
				fmt.Printf("%7.3f %s %s\n", e.Time.Sub(l.began).Seconds(), e.Node, text)
			}
		}
	}
	b.ReportMetric(l.took.Seconds(), "s")
	b.ReportMetric(l.took.Seconds()/r.bound().Seconds(), "×bound")
	b.ReportMetric(l.moves(), "evictions/pod")
	return l
}

func (r race) newLap(c *labtest.Cluster, pool string) *lap {
	group := scenario.Group{
		Count: nodes, Prefix: pool, Kubelet: oldKubelet, Labels: map[string]string{"pool": pool}, Host: host.Times{UpgradeKubelet: work},
	}
	l := &lap{race: r, pool: pool, nodes: c.Add(group)}
	c.Must(workload.Create(c.T.Context(), c.Client, r.workloadsIn(pool)...))
	return l
}

// time runs from the first command until the last has ended and every pod is Ready.
func (l *lap) time(c *labtest.Cluster, upgrade func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(c.T.Context(), deadlock)
	defer cancel()
	l.began = time.Now()
	err := errors.Join(upgrade(ctx), workload.WaitAvailable(ctx, c.Client, l.workloadsIn(l.pool)...))
	l.took = time.Since(l.began)
	return err
}

// judge fails a lap that left a node behind or violated a PDB, and counts its evictions.
func (l *lap) judge(c *labtest.Cluster) {
	for _, name := range l.nodes {
		if n := c.Node(name); n.Spec.Unschedulable || n.Status.NodeInfo.KubeletVersion != "v"+labtest.Version {
			c.T.Errorf("%s is not upgraded and back", name)
		}
	}
	for _, line := range c.Witness.Availability() {
		if strings.HasPrefix(line.PDB, l.pool+"/") && line.Lowest < l.replicas-l.allowed {
			c.T.Errorf("PDB %s fell to %d of %d", line.PDB, line.Lowest, l.replicas)
		}
	}
	entries, err := c.Audit()
	c.Must(err)
	for _, e := range entries {
		if e.Subresource == "eviction" && e.Namespace == l.pool && e.Code < 300 && !e.DryRun &&
			e.Time.After(c.Node(l.nodes[0]).CreationTimestamp.Add(time.Second)) {
			l.evictions++
		}
	}
}

func (l *lap) moves() float64 { return float64(l.evictions) / float64(l.workloads*l.replicas) }

// BenchmarkOwnDelay upgrades nodes with no pods and no work to do, one at a time. All the time from one
// admission to the next counts as Refit's, that of the API server and the simulated host included.
func BenchmarkOwnDelay(b *testing.B) {
	once(b)
	// A node is uncordoned only after a heartbeat. Quick ones keep that wait out of the figure.
	timings := scenario.Timings{Lease: 50 * time.Millisecond}
	c := labtest.Own(b, scenario.Scenario{Version: labtest.Version, Installable: []string{labtest.Version}, Timings: timings,
		Nodes: []scenario.Group{{Count: 7, Kubelet: oldKubelet}}}).Install()
	c.Refit("upgrade", "--to", labtest.Version, "--yes").Exits(0)
	admissions := slices.DeleteFunc(c.Events(), func(e events.Event) bool {
		changed, is := e.Data.(*events.NodeChanged)
		return !is || changed.Phase != events.PhaseAdmitted
	})
	var delays []time.Duration
	for at, e := range admissions[1:] {
		delays = append(delays, e.Time.Sub(admissions[at].Time))
	}
	b.ReportMetric(percentile(delays, 50).Seconds()*1000, "median-ms")
	b.ReportMetric(percentile(delays, 100).Seconds()*1000, "worst-ms")
}

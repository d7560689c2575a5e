package e2e

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// drainRace drains four of eight nodes. Each Deployment is spread over those four, and its PDB lets one pod go at a time.
type drainRace struct {
	deployments, replicas int
	start, stop           time.Duration
	installed             bool
}

// bound is the shortest time that the PDBs allow: each replacement but the last has to start, and the last pod has to stop.
func (r drainRace) bound() time.Duration { return time.Duration(r.replicas-1)*r.start + r.stop }

// BenchmarkDrain runs real kubectl and then Refit, embedded and installed, on identical clusters. Give it -benchtime 1x.
func BenchmarkDrain(b *testing.B) {
	for _, race := range []drainRace{{4, 4, 2 * time.Second, time.Second, false}, {4, 4, 11 * time.Second, 3 * time.Second, false}} {
		b.Run(fmt.Sprintf("start=%s,stop=%s", race.start, race.stop), func(b *testing.B) {
			for _, atOnce := range []int{1, 4} {
				b.Run(fmt.Sprint("nodes=", atOnce), func(b *testing.B) {
					race := race
					var kubectl time.Duration
					b.Run("kubectl", func(b *testing.B) { kubectl = race.measure(b, lab.KubectlUser, atOnce) })
					for _, way := range []string{"embedded", "installed"} {
						race.installed = way == "installed"
						b.Run(way, func(b *testing.B) {
							if refit := race.measure(b, lab.RefitUser, atOnce); kubectl > 0 {
								b.ReportMetric(kubectl.Seconds()/refit.Seconds(), "kubectl/refit")
							}
						})
					}
				})
			}
		})
	}
	// Enough evictions for a 99th percentile, and for a rate per hundred.
	b.Run("reaction", func(b *testing.B) {
		drainRace{8, 28, 500 * time.Millisecond, 100 * time.Millisecond, false}.measure(b, lab.RefitUser, 4)
	})
}

// measure times the whole command, start-up included. For several nodes at once it takes several kubectls.
// A reaction is the time from a watch showing that a PDB allows a disruption until the API server receives the next eviction under it.
func (r drainRace) measure(b *testing.B, user lab.User, atOnce int) time.Duration {
	if b.N > 1 {
		b.Fatal("one drain is one measurement: give -benchtime 1x, and repeat it with -count")
	}
	nodes := []string{"w-1", "w-2", "w-3", "w-4"}
	d := newDrainLab(b, nodes...)
	d.run(r.workloads()...)
	d.addNodes("spare-1", "spare-2", "spare-3", "spare-4")
	if r.installed {
		d.Install()
	}
	openings := d.watchPDBsAllow()

	b.ResetTimer()
	began := time.Now()
	var runs []*labtest.Run
	if user == lab.RefitUser {
		runs = append(runs, d.drain(append(nodes, fmt.Sprint("--max-unavailable=", atOnce))...))
	} else {
		for share := range slices.Chunk(nodes, len(nodes)/atOnce) {
			runs = append(runs, d.RunKubectl(append([]string{"drain", "--ignore-daemonsets"}, share...)...))
		}
	}
	for _, run := range runs {
		run.Exits(0)
	}
	b.StopTimer()

	accepted, refused := d.evictions(user, "")
	if len(accepted) < r.deployments*r.replicas {
		b.Fatalf("only %d pods were evicted", len(accepted))
	}
	refusedPods := map[string]bool{}
	for _, e := range refused {
		refusedPods[e.Name] = true
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(b.Elapsed().Seconds(), "s")
	b.ReportMetric(b.Elapsed().Seconds()/r.bound().Seconds(), "x-bound")
	b.ReportMetric(accepted[0].Received.Sub(began).Seconds()*1000, "start-up-ms")
	b.ReportMetric((b.Elapsed()-accepted[len(accepted)-1].Received.Sub(began)-r.stop).Seconds()*1000, "wind-down-ms")
	b.ReportMetric(float64(len(accepted)), "evictions")
	b.ReportMetric(100*float64(len(refused))/float64(len(accepted)), "refused/100")
	b.ReportMetric(float64(len(refused)-len(refusedPods)), "repeats")
	reactions := reactionsTo(openings(), accepted)
	if len(reactions) < r.deployments*(r.replicas-1)/2 {
		b.Fatalf("only %d budgets were seen to open", len(reactions))
	}
	for name, share := range map[string]float64{"p50-ms": 0.5, "p99-ms": 0.99} {
		b.ReportMetric(reactions[int(math.Ceil(share*float64(len(reactions))))-1].Seconds()*1000, name)
	}
	return b.Elapsed()
}

func (r drainRace) workloads() (all []workload.Workload) {
	for n := range r.deployments {
		all = append(all, workload.Workload{
			Name: fmt.Sprint("app", n), Replicas: int32(r.replicas), PDB: &workload.PDB{MaxUnavailable: "1"},
			Annotations: map[string]string{kubelet.StartDelay: r.start.String(), kubelet.StopDelay: r.stop.String()},
			EditPod: func(template *corev1.PodTemplateSpec) {
				template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
					LabelSelector: &metav1.LabelSelector{MatchLabels: template.Labels}, TopologyKey: corev1.LabelHostname,
					MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
				}}
			},
		})
	}
	return all
}

// watchPDBsAllow records each time that a PDB starts to allow a disruption, until the returned function is called.
func (d *drainLab) watchPDBsAllow() (stop func() map[string][]time.Time) {
	w, err := d.Client.PolicyV1().PodDisruptionBudgets(d.ns).Watch(d.T.Context(), metav1.ListOptions{ResourceVersion: "0"})
	d.Must(err)
	opened, shut := map[string][]time.Time{}, map[string]bool{}
	var watching sync.WaitGroup
	watching.Go(func() {
		for e := range w.ResultChan() {
			if b, ok := e.Object.(*policyv1.PodDisruptionBudget); ok {
				if b.Status.DisruptionsAllowed > 0 && shut[b.Name] {
					opened[b.Name] = append(opened[b.Name], time.Now())
				}
				shut[b.Name] = b.Status.DisruptionsAllowed == 0
			}
		}
	})
	return func() map[string][]time.Time { w.Stop(); watching.Wait(); return opened }
}

// reactionsTo pairs the nth time that a PDB allowed a disruption again with eviction n+1, and returns the delays in order.
// Where the tool's own watch was quicker than the benchmark's, the delay counts as none.
func reactionsTo(openings map[string][]time.Time, accepted []audit.Entry) (delays []time.Duration) {
	seen := map[string]int{}
	for _, e := range accepted {
		budget, _, _ := strings.Cut(e.Name, "-")
		if n := seen[budget]; n > 0 && n <= len(openings[budget]) {
			delays = append(delays, max(0, e.Received.Sub(openings[budget][n-1])))
		}
		seen[budget]++
	}
	slices.Sort(delays)
	return delays
}

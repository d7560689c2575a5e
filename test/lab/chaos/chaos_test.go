//go:build chaos

// Package chaos injects faults into Refit's real processes, a real NATS cluster and a real API server in the middle of rollouts.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/render"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

var (
	rollouts = flag.Int("rollouts", 50, "how many rollouts to run")
	seed     = flag.Uint64("seed", 1, "what picks the faults and their times")
	only     = flag.String("only", "", "strike only the faults whose names hold this")
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

const oldKubelet = "1.33.4"

var services = []string{lab.Orchestrator, lab.Drain, lab.Skew}

// chaosLab is a lab with three NATS servers, and two processes of each service.
type chaosLab struct {
	*labtest.Cluster
	bus *conn.Client
	// metrics is each service process's URL.
	metrics map[string]string

	// deposing keeps two faults from stopping both processes of a service.
	deposing sync.Mutex
	// takeovers are how long standbys took, by whether NATS was healthy meanwhile.
	takeovers map[bool][]time.Duration
	struck    map[string]int
}

var workloads = []workload.Workload{
	{Namespace: "shop", Name: "web", Replicas: 4, PDB: &workload.PDB{MaxUnavailable: "1"}},
	{Namespace: "shop", Name: "db", Kind: workload.StatefulSet, Replicas: 3, PDB: &workload.PDB{MinAvailable: "2"}},
	{Namespace: "shop", Name: "till", PDB: &workload.PDB{MinAvailable: "1"}},
}

func newChaosLab(t *testing.T) *chaosLab {
	timings := labtest.Quick
	timings.NodeGrace, timings.Host = time.Minute, host.Times{
		UpgradeKubelet: 500 * time.Millisecond, Action: 300 * time.Millisecond, Reboot: 300 * time.Millisecond,
	}
	a := &chaosLab{metrics: map[string]string{}, takeovers: map[bool][]time.Duration{}, struck: map[string]int{}, Cluster: labtest.Own(t,
		scenario.Scenario{
			Version: labtest.Version, Installable: []string{labtest.Version}, Timings: timings,
			Nodes: []scenario.Group{{Count: 4}}, Workloads: workloads,
		})}
	options := lab.Options{Standbys: true, Args: map[string][]string{}}
	for _, service := range services {
		for _, name := range []string{service, lab.Standby(service)} {
			port, err := process.FreePort()
			a.Must(err)
			options.Args[name], a.metrics[name] = []string{
				"--replicas=3", "--http", process.Loopback(port),
			}, "http://"+process.Loopback(port)+"/metrics"
		}
	}
	a.Must(a.NATS.BecomeCluster(labtest.Bin(), maxStore))
	a.InstallWith(options)
	t.Cleanup(func() {
		if t.Failed() {
			for _, args := range [][]string{
				{"get", "nodes,pods", "-n", "shop", "-o", "wide"}, {"get", "pdb", "-n", "shop", "-o", "jsonpath={.items[*].status}"},
			} {
				state, _ := a.Kubectl(context.Background(), args...).CombinedOutput()
				t.Logf("%s", state)
			}
		}
	})
	nc, err := a.NATS.Dial(auth.Services)
	a.Must(err)
	t.Cleanup(nc.Close)
	a.bus, err = conn.Open(t.Context(), nc)
	a.Must(err)
	return a
}

func TestRolloutsSurviveRandomFaults(t *testing.T) {
	a := newChaosLab(t)
	random := rand.New(rand.NewPCG(*seed, 0))
	deck := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !strings.Contains(f.name, *only) })
	acknowledged := a.keepWriting()
	for n := 0; n < *rollouts && !t.Failed(); n++ {
		if n%len(deck) == 0 {
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		chosen := []fault{deck[n%len(deck)]}
		if second := deck[random.IntN(len(deck))]; random.IntN(3) == 0 && second.target != chosen[0].target {
			chosen = append(chosen, second)
		}
		a.rollout(n, chosen, random)
	}
	a.wantStored(acknowledged())
	for _, name := range slices.Sorted(maps.Keys(a.struck)) {
		t.Logf("%3d  %s", a.struck[name], name)
	}
	for healthy, times := range a.takeovers {
		slices.Sort(times)
		t.Logf("%d takeovers with NATS healthy=%t: median %.1f s, longest %.1f s", len(times),
			healthy, times[len(times)/2].Seconds(), slices.Max(times).Seconds())
	}
}

// rollout runs one rollout with faults, and checks that it did all its work once, and left no change behind.
func (a *chaosLab) rollout(n int, chosen []fault, random *rand.Rand) {
	began, before := time.Now(), len(a.Work("", ""))
	args, work := []string{"maintain", "-l", "kubernetes.io/os=linux", "--action", "patch", "--reboot"}, 2*len(a.Hosts())
	if n%2 == 1 {
		for _, h := range a.Hosts() {
			h.SetKubeletVersion(oldKubelet)
		}
		a.Await("Refit to see the old kubelets", func() error { return a.says(oldKubelet+" ×4", "status") })
		args = []string{"upgrade", "--to", labtest.Version, "--yes"}
	}
	id := strings.TrimSpace(a.Refit(append(args, "--max-unavailable=2", "--surge", "--detach")...).Exits(0).Stdout())
	natsSuffers := slices.ContainsFunc(chosen, func(f fault) bool { return f.target == "nats" })
	var striking sync.WaitGroup
	var names []string
	for _, f := range chosen {
		s := &injection{chaosLab: a, rand: rand.New(rand.NewPCG(random.Uint64(),
			0)), natsHealthy: !natsSuffers, timed: !slices.ContainsFunc(chosen, func(f fault) bool { return f.target == "api" })}
		names, a.struck[f.name] = append(names, f.name), a.struck[f.name]+1
		striking.Go(func() {
			time.Sleep(time.Duration(s.rand.Int64N(int64(2 * time.Second))))
			if err := f.inject(s); err != nil {
				a.T.Errorf("%s: %v", f.name, err)
			}
		})
	}
	striking.Wait()
	a.T.Logf("%d: %s with %q", n+1, args[0], names)
	a.awaitSuccess(id)
	a.WantCordoned()
	a.Must(workload.WaitAvailable(a.T.Context(), a.Client, workloads...))
	if surged := a.RunKubectl("get", "deployments", "-A", "-l", cluster.SurgedByLabel, "-o", "name").Exits(0).Stdout(); surged != "" {
		a.T.Errorf("left surged: %s", surged)
	}
	// A download may be done again. The invariants say that no command runs twice, and this that no work is asked for twice.
	done := a.Work("", "")[before:]
	if staged := slices.DeleteFunc(slices.Clone(done),
		func(o host.Operation) bool { return o.Op != host.Stage }); len(done)-len(staged) != work/(1+n%2) {
		a.T.Errorf("the hosts were asked for %+v", done)
	}
	a.Await("every service and agent to be back", func() error { return a.healthy() })
	a.T.Logf("    done in %.0f s", time.Since(began).Seconds())
}

func (a *chaosLab) says(text string, args ...string) error {
	if run := a.Refit(args...); run.Status() != 0 || !strings.Contains(run.Stdout(), text) {
		return errors.New(run.Output())
	}
	return nil
}

func (a *chaosLab) awaitSuccess(id string) {
	var r *status.Rollout
	a.Await("rollout "+id+" to end", func() (err error) {
		ctx, cancel := context.WithTimeout(a.T.Context(), 3*time.Second)
		defer cancel()
		a.expireEvictions(ctx)
		if r, err = status.Load(ctx, a.bus.Log, id); err == nil && r.Result == nil && r.Pause == nil {
			var page render.Page
			page.Rollout(r, 10)
			err = errors.New(page.String())
		}
		return err
	})
	if r.State != string(events.Succeeded) {
		a.T.Fatalf("the rollout is %s: %+v %+v", r.State, r.Pause, r.Result)
	}
}

// expireEvictions does after ten seconds what the disruption controller does after two minutes. It gives a PDB
// back the disruption that an interrupted eviction used up without deleting its pod.
func (a *chaosLab) expireEvictions(ctx context.Context) {
	budgets := a.Client.PolicyV1().PodDisruptionBudgets("shop")
	list, err := budgets.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, b := range list.Items {
		for pod, since := range b.Status.DisruptedPods {
			if time.Since(since.Time) > 10*time.Second {
				delete(b.Status.DisruptedPods, pod)
				_, err := budgets.UpdateStatus(ctx, &b, metav1.UpdateOptions{})
				a.T.Logf("    the eviction of %s was cut off, and its slot is given back (%v)", pod, err)
			}
		}
	}
}

func (a *chaosLab) healthy() error {
	ctx, cancel := context.WithTimeout(a.T.Context(), 3*time.Second)
	defer cancel()
	var nodes []string
	for _, h := range a.Hosts() {
		nodes = append(nodes, h.Name())
	}
	for _, service := range services {
		if a.leaderOf(service) == "" {
			return errors.New(service + " has no leader")
		}
	}
	return cmp.Or(a.NATS.Healthy(), lab.Ready(ctx, a.bus, nodes))
}

// keepWriting publishes events throughout. The function that it returns stops that, and gives those that were acknowledged.
func (a *chaosLab) keepWriting() func() []string {
	ctx, stop := context.WithCancel(a.T.Context())
	var acknowledged []string
	var writing sync.WaitGroup
	writing.Go(func() {
		for conn.Sleep(ctx, 50*time.Millisecond) == nil {
			e := events.New("chaos", &events.RolloutWaiting{})
			e.Rollout = "witness"
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			if a.bus.Publish(attempt, e) == nil {
				acknowledged = append(acknowledged, e.ID)
			}
			cancel()
		}
	})
	return func() []string {
		stop()
		writing.Wait()
		return acknowledged
	}
}

func (a *chaosLab) wantStored(acknowledged []string) {
	stored := map[string]bool{}
	a.Must(a.bus.Replay(a.T.Context(), status.Query("witness"), func(e events.Event) error {
		stored[e.ID] = true
		return nil
	}))
	lost := slices.DeleteFunc(slices.Clone(acknowledged), func(id string) bool { return stored[id] })
	if a.T.Logf("%d of %d acknowledged events were lost", len(lost), len(acknowledged)); len(lost) > 0 || len(acknowledged) == 0 {
		a.T.Fail()
	}
}

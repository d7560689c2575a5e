package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// setsInProgress returns the nodes that were in progress at each moment that one was admitted.
func setsInProgress(c *labtest.Cluster) (sets [][]string) {
	var now []string
	for _, e := range c.Events() {
		switch n, _ := e.Data.(*events.NodeChanged); {
		case n == nil:
		case n.Phase == events.PhaseAdmitted && !slices.Contains(now, e.Node):
			now = append(now, e.Node)
			sets = append(sets, slices.Clone(now))
		case n.Phase == events.PhaseReturned:
			now = slices.DeleteFunc(now, func(node string) bool { return node == e.Node })
		}
	}
	return sets
}

func TestACanaryGoesAloneAndSoaks(t *testing.T) {
	c := oneMinorBehind(t, 4).Install()
	file := c.File("rollout.yaml", "to: 1.34.3\nmaxUnavailable: 1\ncanary: 1\ncanarySoak: 1s\n")
	c.Refit("upgrade", "--rollout", file, "--max-unavailable", "3", "--yes").Exits(0, "w-1: recovering: soaking")
	if sets := setsInProgress(c); len(sets) != 4 || len(sets[0]) != 1 || len(sets[1]) != 1 || len(sets[3]) != 3 {
		t.Errorf("the nodes in progress were %v, want the canary alone, and then three", sets)
	}
	var soakEnds time.Time
	for _, e := range c.Events() {
		if n, ok := e.Data.(*events.NodeChanged); ok && n.Reason == "soaking" {
			soakEnds = n.Deadline
		} else if ok && n.Phase == events.PhaseAdmitted && e.Node != "w-1" && (soakEnds.IsZero() || e.Time.Before(soakEnds)) {
			t.Errorf("%s started before the canary's soak was over", e.Node)
		}
	}
}

func TestLimitsHoldPerPoolAndZone(t *testing.T) {
	c := labtest.Shared(t,
		scenario.Group{Prefix: "db", Count: 2, Kubelet: oldKubelet, Zones: []string{"a"}, Labels: map[string]string{"pool": "db"}},
		scenario.Group{Prefix: "web", Count: 4, Kubelet: oldKubelet, Zones: []string{"a", "b"}},
	).Install()
	file := c.File("rollout.yaml", "to: 1.34.3\nmaxUnavailable: 100%\noneZone: true\nlimits:\n- {selector: pool=db, maxUnavailable: 1}\n")
	c.Refit("upgrade", "--rollout", file, "--yes").Exits(0)
	inZoneB := func(node string) bool { return node == "web-2" || node == "web-4" }
	widest := 0
	for _, set := range setsInProgress(c) {
		if slices.Contains(set, "db-1") && slices.Contains(set, "db-2") {
			t.Errorf("%v were in progress, beyond the pool's limit", set)
		}
		if slices.ContainsFunc(set, func(node string) bool { return inZoneB(node) != inZoneB(set[0]) }) {
			t.Errorf("%v were in progress, in two zones", set)
		}
		widest = max(widest, len(set))
	}
	if widest != 3 {
		t.Errorf("at most %d nodes were in progress, and the limits allow 3", widest)
	}
}

func TestANodeDownForAnotherReasonCountsAgainstTheLimit(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1, Kubelet: oldKubelet}, scenario.Group{Names: []string{"spare"}}).Install()
	c.RunKubectl("cordon", "spare").Exits(0)
	upgradeTo(c, labtest.Version).Exits(3, "spare", "--max-unavailable")
	c.WantUntouched()
	c.RunKubectl("uncordon", "spare").Exits(0)

	download := c.Host("w-1").Hold(host.Stage)
	run := upgradeTo(c, labtest.Version)
	awaitGate(c, download)
	c.RunKubectl("cordon", "spare").Exits(0)
	awaitHeartbeats(c, "spare")
	download.Release()
	run.Says("spare, down or cordoned for other reasons")
	c.WantCordoned("spare")
	c.RunKubectl("uncordon", "spare").Exits(0)
	run.Exits(0)
}

func TestANodeIsDoneWhenWhatItRanHasRecovered(t *testing.T) {
	c := oneMinorBehind(t, 2).Install()
	c.Run(workload.Workload{Kind: workload.DaemonSet, Namespace: "shop", Name: "logs"}, pinnedTo("w-1", "cache", nil))
	work := c.Host("w-1").Hold(host.UpgradeKubelet)
	run := upgradeTo(c, labtest.Version)
	awaitGate(c, work)
	setHealth := func(app, change string) {
		c.RunKubectl("annotate", "pods", "-n", "shop", "-l", "app="+app, kubelet.Health+change).Exits(0)
	}
	setHealth("logs", "=unready")
	setHealth("cache", "=unready")
	work.Release()
	run.Says("waiting for DaemonSet shop/logs to be Ready here")
	setHealth("logs", "-")
	run.Says("shop/cache")
	c.AwaitPhase("w-1", events.PhaseRecovering, "to recover")
	wantWork(c, "w-2", host.UpgradeKubelet, 0)
	setHealth("cache", "-")
	run.Exits(0)
}

func TestANodeStopsCountingOnceItsPodsPDBAllowsMore(t *testing.T) {
	c := oneMinorBehind(t, 5).Install()
	app := workload.Workload{Namespace: "shop", Name: "web", Replicas: 15, PDB: &workload.PDB{MinAvailable: "1"}}
	c.Run(app)
	// With its ReplicaSet's own template changed, the pods that run stay, and each new one never becomes Ready.
	sets := strings.Fields(c.RunKubectl("get", "replicasets", "-n", "shop", "-o", "name").Exits(0).Stdout())
	c.RunKubectl("rollout", "pause", "-n", "shop", "deployment/web").Exits(0)
	c.RunKubectl("patch", "-n", "shop", sets[0],
		"-p", `{"spec":{"template":{"metadata":{"annotations":{"`+kubelet.Health+`":"unready"}}}}}`).Exits(0)
	run := upgradeTo(c, labtest.Version, "--max-unavailable=2")
	for _, node := range []string{"w-1", "w-2", "w-3", "w-4"} {
		c.AwaitPhase(node, events.PhaseRecovering, "to recover")
	}
	wantWork(c, "w-5", host.UpgradeKubelet, 0)
	c.RunKubectl("patch", "-n", "shop", sets[0], "-p", `{"spec":{"template":{"metadata":{"annotations":null}}}}`).Exits(0)
	c.RunKubectl("annotate", "pods", "-n", "shop", "--all", kubelet.Health+"-").Exits(0)
	run.Exits(0)
}

func TestAGateHoldsNodesBack(t *testing.T) {
	var answer, asked atomic.Pointer[string]
	answer.Store(new("not Prometheus"))
	// A fake that serves Prometheus's query API.
	prometheus := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(new(r.URL.Path + " " + r.FormValue("query")))
		fmt.Fprint(w, *answer.Load())
	}))
	defer prometheus.Close()
	vector := func(series string) *string {
		return new(`{"status":"success","data":{"resultType":"vector","result":[` + series + `]}}`)
	}
	c := oneMinorBehind(t, 2).Install()
	first := c.Host("w-1").Hold(host.UpgradeKubelet)
	file := c.File("rollout.yaml", fmt.Sprintf("to: 1.34.3\ngates:\n- {prometheus: %q, alerts: 'Shop.*'}\n", prometheus.URL))
	run := c.Refit("upgrade", "--rollout", file, "--yes").Says("Prometheus gives no answer")
	if want := `/api/v1/query ALERTS{alertstate="firing",alertname=~"Shop.*"}`; *asked.Load() != want {
		t.Errorf("Prometheus was asked %s, want %s", *asked.Load(), want)
	}
	wantWork(c, "", host.UpgradeKubelet, 0)
	answer.Store(vector(""))
	awaitGate(c, first)
	answer.Store(vector(`{"metric":{"alertname":"ShopErrors"},"value":[0,"1"]}`))
	first.Release()
	run.Says("a gate is shut by ShopErrors")
	wantWork(c, "w-2", host.UpgradeKubelet, 0)
	answer.Store(vector(""))
	run.Exits(0)
}

func TestWorkStartsOnlyInAWindowThatItFits(t *testing.T) {
	c := oneMinorBehind(t, 1).Install()
	zone, err := time.LoadLocation("Asia/Kathmandu")
	c.Must(err)
	now := time.Now().In(zone)
	inWindow := func(opens, closes time.Duration) *labtest.Run {
		return c.Refit("upgrade", "--yes", "--rollout", c.File("rollout.yaml", fmt.Sprintf(
			"to: 1.34.3\nnodeTime: 1h\nwindows:\n- {start: %q, end: %q, timeZone: %s}\n", now.Add(opens).Format("15:04"),
			now.Add(closes).Format("15:04"), zone)))
	}
	for opensIn, window := range map[time.Duration][2]time.Duration{
		2 * time.Hour:  {2 * time.Hour, 4 * time.Hour},
		22 * time.Hour: {-2 * time.Hour, 30 * time.Minute}, // open now, and closing too soon
	} {
		run := inWindow(window[0], window[1]).Says("the next window with 1h0m0s to spare opens at")
		waits := slices.DeleteFunc(labtest.Logged[*events.RolloutWaiting](c, ""),
			func(w *events.RolloutWaiting) bool { return w.Reason != "Window" })
		if got, want := waits[len(waits)-1].Deadline, now.Add(opensIn).Truncate(time.Minute); !got.Equal(want) {
			t.Errorf("the rollout waits until %s, want %s", got, want)
		}
		c.Refit("abort").Exits(0)
		run.Exits(1)
	}
	wantWork(c, "", host.UpgradeKubelet, 0)
	if run := inWindow(-time.Hour, 2*time.Hour).Exits(0); strings.Contains(run.Output(), "next window") {
		t.Error("the rollout waited inside its window")
	}
}

func TestTheControlPlaneWaitsForEtcdAndPausesBetweenMinors(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.32.3", Installable: []string{"1.33.4", "1.34.3"}, Timings: labtest.Quick, Agent: scenario.Agent{RollBack: true},
		Nodes: []scenario.Group{{Role: scenario.ControlPlane, Count: 2}},
	}).Install()
	first := c.Host("cp-1").Hold(host.UpgradeControlPlane)
	download := c.Host("cp-1").Hold(host.Stage)
	run := upgradeTo(c, "1.34.3")
	awaitGate(c, download)
	c.Host("cp-1").SetEtcdReady(false)
	c.Host("cp-2").SetEtcdReady(false)
	awaitHeartbeats(c, "cp-2")
	download.Release()
	run.Says("the etcd member on cp-2 is not healthy")
	wantWork(c, "", host.UpgradeControlPlane, 0)
	c.Host("cp-2").SetEtcdReady(true)
	awaitGate(c, first)
	c.Host("cp-1").SetEtcdReady(true)
	first.Release()
	run.Exits(3, "the control plane is at 1.33.4; go on to 1.34.3 with refit resume")

	c.Must(c.Host("cp-1").Inject(host.Fault{Op: host.UpgradeControlPlane, Kind: host.Fail}))
	c.Refit("resume", "--follow").Exits(1, "cp-1: failed")
	if work := c.Work("", ""); work[len(work)-1].Version != "1.34.3" {
		t.Errorf("a failed control plane was followed by %+v", work[len(work)-1])
	}
	c.Refit("abort", "--follow").Exits(0)
}

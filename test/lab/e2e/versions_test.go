package e2e

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/hostcall"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func TestCheckNeedsOnlyPermissionToListNodes(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Names: []string{"level"}}, scenario.Group{Names: []string{"old"}, Kubelet: "v1.31.4-eks-e269113"})
	got := checkVersions(c, 3, "--kubeconfig", nodeLister(c))
	if condition := upgradeableIn(got.Conditions); condition != "False KubeletMinorVersionUnsupportedNextUpgrade [old]" ||
		got.Current != "1.31.4" {
		t.Errorf("got %s at %s", condition, got.Current)
	}
	if !slices.Contains(got.Unchecked, events.KubeProxy) {
		t.Errorf("with no right to pods, the unchecked components are %v", got.Unchecked)
	}
	if len(got.Findings) != 1 || got.Findings[0].Reason != "RemovedAPIsNotChecked" ||
		!strings.Contains(got.Findings[0].Message, "forbidden") {
		t.Errorf("with no right to metrics, the findings are %+v", got.Findings)
	}
	if asked := c.Requests("node-lister"); len(asked) > 0 {
		t.Errorf("check asked for changes: %+v", asked)
	}
	if full := checkVersions(c, 3); slices.Contains(full.Unchecked, events.KubeProxy) || len(full.Findings) > 0 {
		t.Errorf("with every right, %v is unchecked and the findings are %+v", full.Unchecked, full.Findings)
	}
}

func TestVendorSuffixIsNoUpgradeAndVendorRevisionIsOne(t *testing.T) {
	c := labtest.Shared(t,
		scenario.Group{Names: []string{"eks"}, Kubelet: "v1.34.3-eks-e269113"},
		scenario.Group{Names: []string{"k3s"}, Kubelet: "v1.34.3+k3s1"},
	).Install()
	c.Refit("upgrade", "--to", "1.34.3", "--yes").Exits(0)
	c.WantUntouched()

	c.Must(c.DeleteNode(t.Context(), "eks"))
	awaitInstances(c, events.Kubelet, "1.34.3+k3s1", 1)
	c.Refit("upgrade", "--to", "v1.34.3+k3s2", "--yes").Exits(0)
	awaitInstances(c, events.Kubelet, "1.34.3+k3s2", 1)
	c.Refit("upgrade", "--to", "v1.34.3+k3s1", "--yes").Exits(3, "downgrade")
	wantVersionSteps(c, "k3s kubelet 1.34.3+k3s2")
}

func TestConditionsFollowTheirCause(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Names: []string{"agent", "bare"}}).Install("bare")
	for _, step := range []struct{ node, kubelet, want string }{
		{"agent", "1.30.3", "False KubeletMinorVersionUnsupported [agent]"},
		{"agent", "1.34.3", "True KubeletMinorVersionsSynced []"},
		{"bare", "nonsense", "Unknown KubeletVersionUnknown [bare]"},
		{"bare", "1.33.4", "True KubeletMinorVersionSupportedNextUpgrade [bare]"},
	} {
		c.Host(step.node).SetKubeletVersion(step.kubelet)
		awaitUpgradeable(c, step.want)
	}
}

func TestAPoolPausedMidRunIsWaitedForAndUpgradedOnceResumed(t *testing.T) {
	c := labtest.Shared(t,
		scenario.Group{Names: []string{"a"}, Kubelet: "1.31.4"},
		scenario.Group{Names: []string{"b"}, Kubelet: "1.31.4", Labels: map[string]string{"pool": "db"}},
	).Install()
	c.Refit("pause", "-l", "pool=db").Exits(2, "name it with --pool")
	c.Refit("pause", "--pool", "db", "-l", " ").Exits(2, `say which nodes pool "db" holds`)

	gate := c.Host("a").Hold(host.UpgradeKubelet)
	c.Refit("upgrade", "--to", labtest.Version, "--yes", "--detach").Exits(0)
	awaitHostWork(c, 1)
	c.Refit("pause", "--pool", "db", "-l", "pool=bd").Exits(0, "No node has the labels pool=bd")
	c.Refit("pause", "--pool", "db", "-l", "pool=db").Exits(0)
	gate.Release()
	labtest.AwaitLogged(c, "", func(w *events.RolloutWaiting) bool { return w.Reason == "PoolPaused" })
	awaitUpgradeable(c, "False KubeletMinorVersionUnsupportedNextUpgrade [b]")
	wantVersionSteps(c, "a kubelet 1.34.3")

	c.Refit("resume", "--pool", "db").Exits(0)
	awaitUpgradeable(c, "True KubeletMinorVersionsSynced []")
	labtest.AwaitLogged(c, "", func(f *events.RolloutFinished) bool { return f.Outcome == events.Succeeded })
}

// BenchmarkConditionDelay times a simulated kubelet's restart at another version until a NATS client has the new condition.
func BenchmarkConditionDelay(b *testing.B) {
	c := labtest.Shared(b, scenario.Group{Count: 1}).Install()
	awaitUpgradeable(c, "True KubeletMinorVersionsSynced []")
	statuses := followStatuses(c)
	steps := []struct{ kubelet, status string }{{"1.30.3", events.False}, {labtest.Version, events.True}}
	var worst time.Duration
	for at := 0; b.Loop(); at++ {
		step, began := steps[at%2], time.Now()
		c.Host("w-1").SetKubeletVersion(step.kubelet)
		for status := ""; status != step.status; {
			status = statuses().Conditions[0].Status
		}
		worst = max(worst, time.Since(began))
	}
	b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
}

func TestEachAPIServerIsAsked(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.33.4", Installable: []string{"1.34.3"}, Timings: labtest.Quick,
		Nodes: []scenario.Group{{Role: scenario.ControlPlane, Count: 2}, {Count: 1}},
	})
	c.Must(c.Host("cp-1").Run(hostcall.Request{Op: host.UpgradeControlPlane, Version: "1.34.3"}, io.Discard))
	awaitUpgradeable(c.Install(), "False APIServerMinorVersionUnsupportedNextUpgrade [cp-2]")

	got := checkVersions(c, 3)
	if running := got.Components[0].Running; !maps.Equal(running, map[string]int{"1.33.4": 1, "1.34.3": 1}) ||
		got.APIServerVersionFrom != skew.FromAPIServers {
		t.Errorf("the API servers run %v, going by %s", running, got.APIServerVersionFrom)
	}
	c.Refit("upgrade", "--to", "1.34.3", "--exclude", "cp-2", "--yes").Exits(3, "SkewViolation", "cp-2")
	wantVersionSteps(c, "cp-1 control-plane 1.34.3")

	c.Host("w-1").SetKubeletVersion("1.34.3")
	awaitUpgradeable(c, "Unknown KubeletMinorVersionAhead [w-1]")
}

func TestPausedPoolHoldsTheControlPlaneBackUntilItIsUpgraded(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.30.3", Installable: []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"}, Timings: labtest.Quick,
		Nodes: []scenario.Group{{Role: scenario.ControlPlane, Count: 1}, {Count: 2, Labels: map[string]string{"pool": "workers"}}},
	}).Install()
	// The stages share one lab, since each hop restarts a real control plane.
	stage := func(name string, run func(*testing.T)) {
		defer func() { c.T = t }()
		if !t.Run(name, func(t *testing.T) { c.T = t; run(t) }) {
			t.FailNow()
		}
	}
	const removed = "flowschemas.v1beta3.flowcontrol.apiserver.k8s.io"
	awaitPause := func(text string) {
		labtest.AwaitLogged(c, "", func(p *events.RolloutPaused) bool { return strings.Contains(p.Reason, text) })
	}
	steps := []string{"cp-1 control-plane 1.31.4"}

	stage("the first hop leaves the paused pool behind", func(*testing.T) {
		c.Refit("pause", "--pool", "workers", "-l", "pool=workers").Exits(0)
		c.Refit("upgrade", "--to", "1.33.4", "--yes", "--detach").Exits(0)
		awaitPause("the control plane is at 1.31.4")
		awaitInstances(c, events.KubeProxy, "1.31.4", 3)
		awaitUpgradeable(c, "True KubeletMinorVersionSupportedNextUpgrade [cp-1 w-1 w-2]")
	})
	stage("a removed API in use stops the second", func(*testing.T) {
		c.RunKubectl("get", "--raw", "/apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas").Exits(0)
		c.Refit("check").Exits(3, "RemovedAPIInUse", removed+", which 1.32 removes", "Paused pools: workers.")
		c.Refit("plan", "--to", "1.32.3").Exits(3, "RemovedAPIInUse", "--accept "+removed)
		c.Refit("resume").Exits(0)
		awaitPause(removed)
		wantVersionSteps(c, steps...)
	})
	stage("a node that joins old is brought forward before the third", func(*testing.T) {
		gate := c.Host("cp-1").Hold(host.UpgradeControlPlane)
		c.Refit("resume").Exits(0)
		awaitHostWork(c, 2)
		c.Add(scenario.Group{Names: []string{"late"}, Kubelet: "1.29.9"})
		c.AwaitAgents()
		gate.Release()
		awaitPause("the control plane is at 1.32.3")
		c.Refit("resume", "--follow").Exits(4, "left behind")
		steps = append(steps, "cp-1 control-plane 1.32.3", "late kubelet 1.32.3", "cp-1 control-plane 1.33.4",
			"cp-1 kubelet 1.33.4", "late kubelet 1.33.4")
		wantVersionSteps(c, steps...)
	})
	stage("the fourth is refused", func(t *testing.T) {
		const want = "False KubeletMinorVersionUnsupportedNextUpgrade [w-1 w-2]"
		awaitInstances(c, events.KubeProxy, "1.33.4", 4)
		awaitUpgradeable(c, want)
		awaitClusterStatus(c, "1.30.3, short of 1.33.4",
			func(s events.ClusterStatus) string { return s.Current + ", short of " + s.Desired })
		if got := upgradeableIn(checkVersions(c, 3).Conditions); got != want {
			t.Errorf("check says %s", got)
		}
		c.Refit("upgrade", "--to", "1.34.3", "--yes").Exits(3, "SkewViolation", "kubelet 1.30.3 on w-1, w-2")
		wantVersionSteps(c, steps...)
	})
	stage("the resumed pool levels with one drain a node", func(t *testing.T) {
		c.Refit("resume", "--pool", "workers").Exits(0)
		c.Refit("upgrade", "--to", "1.33.4", "--yes").Exits(0)
		wantVersionSteps(c, append(steps, "w-1 kubelet 1.33.4", "w-2 kubelet 1.33.4")...)
		status := awaitUpgradeable(c, "True KubeletMinorVersionsSynced []")
		var history []string
		for _, u := range status.History {
			history = append(history, fmt.Sprint(u.Version, " ", u.State))
		}
		if want := []string{"1.33.4 Completed", "1.33.4 Partial"}; status.Current != "1.33.4" || !slices.Equal(history, want) {
			t.Errorf("the cluster claims %s, after %q", status.Current, history)
		}
		c.WantCordoned()
	})
}

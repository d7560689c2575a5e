package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestNoNodeIsUncordonedWhileItsKubeletIsUpgrading(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.32.3", Installable: []string{"1.33.4", "1.34.3"}, Timings: labtest.Quick,
		Nodes:     []scenario.Group{{Role: scenario.ControlPlane, Count: 2, Schedulable: true}, {Count: 1}},
		Workloads: []workload.Workload{storefront(3)},
	}).Install()
	holds := func(node string, gate *host.Gate, meanwhile func()) {
		t.Helper()
		awaitGate(c, gate)
		meanwhile()
		awaitHeartbeats(c, node)
		if !c.Node(node).Spec.Unschedulable {
			t.Errorf("%s is in service while its kubelet is upgrading", node)
		}
		gate.Release()
	}

	slow := holdFault(c, "cp-1", host.Fault{Op: host.UpgradeKubelet, Kind: host.Slow})
	readyAtTheOldVersion := holdFault(c, "cp-2", host.Fault{Op: host.UpgradeKubelet, Kind: host.Late})
	newBeforeItsCommandEnds := holdFault(c, "w-1", host.Fault{Op: host.UpgradeKubelet, Kind: host.Linger})
	first := upgradeTo(c, "1.33.4").Says("QuorumAtRisk")
	holds("cp-1", slow, func() {})
	holds("cp-2", readyAtTheOldVersion, func() { first.Says("cp-2: verifying: waiting for kubelet to run 1.33.4") })
	holds("w-1", newBeforeItsCommandEnds, func() {
		c.Await("w-1 to report its new kubelet", func() error {
			if got := c.Node("w-1").Status.NodeInfo.KubeletVersion; got != "v1.33.4" {
				return fmt.Errorf("it reports %s", got)
			}
			return nil
		})
	})
	first.Exits(0, "upgrade to 1.33.4 succeeded")
	wantKubelets(c, "1.33.4")
	report, _ := postmortem(c)
	wantWentWrong(c, report, `cp-2: VersionNotRunning.*kubelet to run 1.33.4 \(it runs 1.32.3\)`,
		`w-1: VersionBeforeResult.*while upgrade-kubelet was still running`)

	earlierResults := holdFault(c, "cp-1", host.Fault{Op: host.UpgradeKubelet, Kind: host.Slow})
	ownResultTwice := holdFault(c, "cp-2", host.Fault{Op: host.UpgradeKubelet, Kind: host.Late})
	second := upgradeTo(c, "1.34.3")
	holds("cp-1", earlierResults, func() { resendResults(c, "cp-1") })
	holds("cp-2", ownResultTwice, func() {
		second.Says("cp-2: verifying: waiting for kubelet to run 1.34.3")
		resendResults(c, "cp-2")
	})
	second.Exits(0, "upgrade to 1.34.3 succeeded")
	wantKubelets(c, "1.34.3")
	wantWork(c, "", host.UpgradeKubelet, 6)
	wantWork(c, "", host.UpgradeControlPlane, 4)
	c.WantCordoned()
	if paused := labtest.Logged[*events.RolloutPaused](c, ""); len(paused) > 0 {
		t.Errorf("a busy host was taken for a failure: %s", paused[0].Reason)
	}
}

// resendResults publishes all the command results of a node's agent again, newest first.
func resendResults(c *labtest.Cluster, node string) {
	nc, err := c.NATS.Dial(auth.Services)
	c.Must(err)
	defer nc.Close()
	log, err := events.Open(c.T.Context(), nc)
	c.Must(err)
	var said []events.Event
	c.Must(log.Replay(c.T.Context(), events.Query{Stream: events.StreamResults, Subjects: []string{"refit.result." + node + ".>"}},
		func(e events.Event) error {
			said = append(said, e)
			return nil
		}))
	if len(said) == 0 {
		c.T.Fatalf("%s has no result to send again", node)
	}
	for _, e := range slices.Backward(said) {
		e.ID = events.NewID() // or the stream would drop the copy
		c.Must(log.Publish(c.T.Context(), e))
	}
}

func TestASingleNodeClusterIsUpgradedThreeTimesInARow(t *testing.T) {
	versions := []string{"1.32.3", "1.33.4", "1.34.3"}
	app := workload.Workload{Namespace: "shop", Name: "till"}
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.31.4", Installable: versions, Timings: labtest.Quick,
		Nodes:     []scenario.Group{{Role: scenario.ControlPlane, Count: 1, Schedulable: true}},
		Workloads: []workload.Workload{app},
	}).Install()
	for _, version := range versions {
		upgradeTo(c, version).Exits(0, "NoRoomForReplacement", "upgrade to "+version+" succeeded")
		wantKubelets(c, version)
		c.WantCordoned()
		c.Must(workload.WaitAvailable(t.Context(), c.Client, app))
	}
	var history []string
	for _, u := range clusterStatus(c).History {
		history = append(history, u.From+" to "+u.Version+" "+u.State)
	}
	if want := []string{"1.33.4 to 1.34.3 Completed", "1.32.3 to 1.33.4 Completed", "1.31.4 to 1.32.3 Completed"}; !slices.Equal(history,
		want) {
		t.Errorf("the history is %q, want %q", history, want)
	}
}

func TestEveryNodeIsStagedBeforeAnyIsDisrupted(t *testing.T) {
	c := oneMinorBehind(t, 3).Install()
	c.Must(c.Host("w-3").Inject(host.Fault{Op: host.Stage, Kind: host.Fail, Times: 1, Output: "no space left on device"}))
	upgradeTo(c, labtest.Version).Exits(1, "staging 1.34.3 on w-3", "no space left on device", "nothing was cordoned")
	c.WantCordoned()

	download := c.Host("w-3").Hold(host.Stage)
	run := upgradeTo(c, labtest.Version)
	awaitGate(c, download)
	run.Says("w-1: staged", "w-2: staged")
	awaitHeartbeats(c, "w-1")
	if c.Node("w-1").Spec.Unschedulable || len(c.Work("", host.UpgradeKubelet)) > 0 {
		t.Error("a node was disrupted before all were staged")
	}
	download.Release()
	run.Exits(0)
}

func TestTheWindowSlidesPastASlowNode(t *testing.T) {
	c := oneMinorBehind(t, 4).Install()
	c.Run(storefront(4))
	slow := c.Host("w-1").Hold(host.UpgradeKubelet)
	run := upgradeTo(c, labtest.Version, "--max-unavailable", "50%")
	run.Says("w-2: returned", "w-3: returned", "w-4: returned")
	wantKubelets(c, oldKubelet, "w-1")
	slow.Release()
	run.Exits(0)
	wantKubelets(c, labtest.Version)
}

func TestUpgradeAsksFirst(t *testing.T) {
	c := oneMinorBehind(t, 1).Install()
	answer := func(text string) *labtest.Run {
		cmd := c.Command("upgrade", "--to", " V1.34 ")
		cmd.Stdin = strings.NewReader(text)
		return c.Launch(cmd)
	}
	answer("").Exits(2, "give --yes")
	answer("n\n").Exits(1, "kubelet 1.34.3", "Upgrade to 1.34.3? [y/N]", "nothing was changed")
	c.WantUntouched()
	if run := answer("Y\r\n").Exits(0); run.Stdout() != "upgrade to 1.34.3 succeeded\n" {
		t.Errorf("the result is %q", run.Stdout())
	}
	answer("").Exits(0, "Nothing to do")
	wantWork(c, "w-1", host.UpgradeKubelet, 1)
}

func TestCtrlCDetachesFromAnUpgrade(t *testing.T) {
	c := oneMinorBehind(t, 2).Install()
	work := c.Host("w-1").Hold(host.UpgradeKubelet)
	run := upgradeTo(c, labtest.Version)
	awaitGate(c, work)
	run.Says("w-1: working").Interrupt().Exits(5, "The rollout goes on", "refit status --follow --nats "+c.NATS.URL())
	c.Refit("status").Exits(0, "upgrade 1.34.3, running", "running upgrade-kubelet 1.34.3", "Progressing=True")
	back := c.Refit("status", "--follow").Says("w-1")
	work.Release()
	back.Exits(0, "w-2: returned", "upgrade to 1.34.3 succeeded")

	c.Refit("events", "--node", "w-2").Exits(0, "w-2: sent upgrade-kubelet 1.34.3", "w-2: upgrade-kubelet succeeded")
	var types []string
	for line := range strings.Lines(c.Refit("events", "-o", "json").Exits(0).Stdout()) {
		var e events.Event
		c.Must(json.Unmarshal([]byte(line), &e))
		types = append(types, e.Type())
	}
	if types[0] != "dev.refit.rollout.requested" || !slices.Contains(types, "dev.refit.rollout.finished") {
		t.Errorf("the log's events are %v", types)
	}
}

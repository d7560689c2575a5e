package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
)

func TestADrainThatTimesOutIsFollowedByNoHostWork(t *testing.T) {
	timesOut := func(t *testing.T, flags ...string) (*labtest.Cluster, *labtest.Run) {
		c := stuck(t, oldKubelet).Install()
		return c, upgradeTo(c, labtest.Version, append(flags, "--timeout", "2s", "--accept", "shop/ledger")...)
	}
	t.Run("pause", func(t *testing.T) {
		c, run := timesOut(t)
		run.Exits(3, "The rollout is paused", "shop/ledger")
		wantWork(c, "w-1", host.UpgradeKubelet, 0)
		c.Refit("why").Exits(3, "BudgetNeverAllows", "Fix:")
		unstick(c)
		c.Refit("resume", "--follow").Exits(0, "upgrade to 1.34.3 succeeded")
		wantKubelets(c, labtest.Version)
	})
	t.Run("skip", func(t *testing.T) {
		c := stuck(t, oldKubelet).Install()
		other := c.Host("w-3").Hold(host.UpgradeKubelet)
		run := upgradeTo(c, labtest.Version, "--timeout", "2s", "--on-timeout", "skip", "--accept", "shop/ledger")
		run.Says("It is tried again after the others")
		awaitGate(c, other)
		if c.Node("w-1").Spec.Unschedulable {
			t.Error("the node that was put back is still cordoned")
		}
		wantWork(c, "w-1", host.UpgradeKubelet, 0)
		unstick(c)
		other.Release()
		run.Exits(0)
		wantKubelets(c, labtest.Version)
	})
	t.Run("abort", func(t *testing.T) {
		c, run := timesOut(t, "--on-timeout", "abort")
		run.Exits(3, "timed-out")
		wantWork(c, "w-1", host.UpgradeKubelet, 0)
		c.WantCordoned()
		if len(c.Pods("shop", "w-1")) != 1 {
			t.Error("the pod was forced out")
		}
	})
}

func TestPauseLetsTheNodeInProgressFinish(t *testing.T) {
	c := oneMinorBehind(t, 3).Install()
	work := c.Host("w-1").Hold(host.UpgradeKubelet)
	run := upgradeTo(c, labtest.Version)
	awaitGate(c, work)
	c.Refit("pause").Exits(0, "the nodes in progress will finish")
	work.Release()
	run.Exits(3, "w-1: returned", "upgrade to 1.34.3 paused")
	wantKubelets(c, oldKubelet, "w-2", "w-3")

	c.Refit("maintain", "w-2", "--reboot").Exits(0, "node/w-2 returned")
	c.Refit("skip", "w-9").Exits(3, "no work left on a node named w-9")
	c.Refit("skip", "w-3").Exits(0)
	c.Refit("resume", "--follow").Exits(4, "left behind", "upgrade to 1.34.3 partial")
	wantKubelets(c, labtest.Version, "w-1", "w-2")
	wantKubelets(c, oldKubelet, "w-3")
	c.WantCordoned()
	c.Refit("pause").Exits(2, "no rollout is open")
}

func TestAbortLetsHostWorkFinishAndUndoesTheRest(t *testing.T) {
	c := stuck(t, oldKubelet).Install()
	work := c.Host("w-2").Hold(host.UpgradeKubelet)
	run := upgradeTo(c, labtest.Version, "--max-unavailable", "2", "--accept", "shop/ledger").Says("w-1: blocked")
	awaitGate(c, work)
	c.Refit("abort").Exits(0)
	run.Says("w-1: skipped")
	awaitHeartbeats(c, "w-2")
	c.WantCordoned("w-2")
	work.Release()
	run.Exits(1, "w-2: returned", "upgrade to 1.34.3 aborted")
	wantKubelets(c, labtest.Version, "w-2")
	wantKubelets(c, oldKubelet, "w-1", "w-3")
	c.WantCordoned()
}

func TestAKubeletThatFailsVerificationIsRolledBack(t *testing.T) {
	c := oneMinorBehind(t, 2)
	c.Scenario.Agent.RollBack = true
	c.Install()
	c.Must(c.Host("w-1").Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.NoEffect, Times: 1}))
	upgradeTo(c, labtest.Version, "--verify-timeout", "3s").Exits(1, "rolling back to 1.33.4", "back in service at its old version")
	c.Refit("why").Exits(0, "rolling back to 1.33.4", "run refit retry w-1")
	wantKubelets(c, oldKubelet)
	if work := c.Work("w-1", host.UpgradeKubelet); len(work) != 2 || work[1].Version != oldKubelet {
		t.Errorf("the host was asked for %+v", work)
	}
	if c.Node("w-1").Spec.Unschedulable {
		t.Error("the node that was rolled back is still cordoned")
	}
	c.Refit("retry", "w-1", "--follow").Exits(0)
	wantKubelets(c, labtest.Version)
}

func TestTheFixForASkippedFailureLetsTheUpgradeGoOn(t *testing.T) {
	c := oneMinorBehind(t, 2).Install()
	c.Must(c.Host("w-1").Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.Fail, Times: 1}))
	upgradeTo(c, labtest.Version).Exits(1, "refit skip w-1")
	c.Refit("skip", "w-1", "--follow").Exits(3, "run refit release w-1")
	c.Await("status and check to say that w-1 is not verified", func() error {
		for _, command := range []string{"status", "check"} {
			if run := c.Refit(command); run.Status() > 3 || !strings.Contains(run.Stdout(), "Degraded=True  NodeUnverified") {
				return errors.New(run.String())
			}
		}
		return nil
	})
	c.Refit("status").Exits(0, "0 of 2 done, 1 failed")
	c.Host("w-1").SetKubeletVersion(labtest.Version)
	awaitReport(c, "w-1", "the new version", func(s *events.KubeletStatus) bool { return strings.HasSuffix(s.Version, labtest.Version) })
	c.Refit("release", "w-1").Exits(0)
	labtest.AwaitLogged(c, "", func(f *events.RolloutFinished) bool { return strings.HasPrefix(f.Reason, "every component") })
	wantKubelets(c, labtest.Version)
	c.WantCordoned()
}

func TestTheRolloutPausesAtItsFailureThreshold(t *testing.T) {
	c := oneMinorBehind(t, 4).Install()
	for _, node := range []string{"w-1", "w-2"} {
		c.Must(c.Host(node).Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.Fail, Times: 1, Output: "dpkg was interrupted"}))
	}
	upgradeTo(c, labtest.Version, "--max-unavailable", "2", "--max-failures", "2").Exits(1,
		"w-1: failed", "w-2: failed", "dpkg was interrupted")
	if paused := labtest.Logged[*events.RolloutPaused](c, ""); len(paused) != 1 {
		t.Errorf("the rollout paused %d times", len(paused))
	}
	c.Refit("why").Exits(3, "dpkg was interrupted")
	c.Refit("retry", "w-3").Exits(3, "has not failed")
	c.Refit("retry", "w-1").Exits(0)
	c.Refit("skip", "w-2", "--follow").Exits(1, "refit release w-2")
	wantKubelets(c, labtest.Version, "w-1", "w-3", "w-4")
	c.WantCordoned("w-2")
}

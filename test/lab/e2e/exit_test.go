package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func drainStuckNode(c *labtest.Cluster, more ...string) *labtest.Run {
	return c.Refit(slices.Concat([]string{"drain", "w-1", "--ignore-daemonsets"}, more)...).Says("BudgetNeverAllows")
}

func evictions(c *labtest.Cluster) int {
	return len(slices.DeleteFunc(c.Requests(lab.RefitUser), func(e audit.Entry) bool {
		return e.Subresource != "eviction" || !e.Succeeded()
	}))
}

func bothWays(t *testing.T, test func(*testing.T, *labtest.Cluster)) {
	t.Run("embedded", func(t *testing.T) { test(t, stuck(t, "")) })
	t.Run("installed", func(t *testing.T) { test(t, stuck(t, "").Install()) })
}

func TestExitStatusZeroMeansThatItIsDone(t *testing.T) {
	bothWays(t, func(t *testing.T, c *labtest.Cluster) {
		c.Refit("drain", "w-1", "--ignore-daemonsets", "--dry-run").Exits(3, "BudgetNeverAllows")
		c.Refit("maintain", "w-1", "--manual").Exits(3, "BudgetNeverAllows", "--accept shop/ledger")
		refused := labtest.JSON[status.Rollout](c.Refit("maintain", "w-1", "--manual", "-o", "json").Exits(3))
		if refused.State != string(events.Refused) || len(refused.Result.Findings) == 0 {
			t.Errorf("a blocked maintenance prints %+v", refused)
		}
		c.Refit("drain", "-l", "pool=none").Exits(0, "nothing to do")
		c.Refit("maintain", "-l", "pool=none", "--manual").Exits(0, "nothing to do")
		c.WantUntouched()

		// GNU timeout signals twice.
		drainStuckNode(c).Signal(syscall.SIGTERM).Says("Undoing").Signal(syscall.SIGTERM).Exits(1, "aborted")
		c.WantCordoned()
		drainStuckNode(c).Signal(syscall.SIGHUP).Exits(1, "aborted")
		c.WantCordoned()

		run := drainStuckNode(c)
		labtest.JSON[struct{ ID string }](c.Refit("skip", "w-1", "-o", "json").Exits(0, "w-1 is skipped"))
		run.Exits(4, "node/w-1 skipped")

		labtest.JSON[status.Rollout](c.Refit("maintain", "w-2", "-o", "json", "--", "echo", "hello").Exits(0, "hello"))

		// w-1 comes after w-2, whose release must not wait for it.
		c.RunKubectl("label", "node", "w-1", "topology.kubernetes.io/zone=z", "--overwrite").Exits(0)
		c.Refit("maintain", "w-1", "w-2", "--one-zone", "--manual", "--accept", "shop/ledger").Exits(4,
			"node/w-2 awaits release", "not drained")
		r := labtest.JSON[status.Rollout](c.Refit("release", "w-2", "-o", "json").Exits(0))
		if r.Result == nil {
			follower := c.Refit("status", "--follow").Says("w-1")
			c.Refit("abort", r.ID, "--follow").Exits(0)
			follower.Exits(1)
		}
		c.WantCordoned()
	})
}

func TestASignalOnlyDetachesFromAnInstalledMaintenance(t *testing.T) {
	c := stuck(t, "").Install()
	c.Refit("maintain", "w-1", "--reboot", "--accept", "shop/ledger").Says("w-1: blocked").Interrupt().Exits(5, "The rollout goes on")
	c.WantCordoned("w-1")
	c.Refit("abort", "--follow").Exits(0)
	c.WantCordoned()
}

func TestParallelDrainsTakeTurns(t *testing.T) {
	bothWays(t, func(t *testing.T, c *labtest.Cluster) {
		runs := []*labtest.Run{drainStuckNode(c)}
		for _, node := range []string{"w-2", "w-3", "w-1"} {
			runs = append(runs, c.Refit("drain", node, "--ignore-daemonsets"))
		}
		for _, run := range runs[1:] {
			run.Says("aiting")
		}
		c.WantCordoned("w-1")
		unstick(c)
		for _, run := range runs {
			run.Exits(0, "drained")
		}
		c.WantCordoned("w-1", "w-2", "w-3")
	})
}

func TestAClosedPipeUndoesAnEmbeddedDrain(t *testing.T) {
	c := stuck(t, "")
	reader, writer, err := os.Pipe()
	c.Must(err)
	c.Must(reader.Close())
	defer writer.Close()
	cmd := c.Command("drain", "w-1", "--ignore-daemonsets")
	cmd.Stdout, cmd.Stderr = writer, writer
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %v", err)
	}
	c.Refit("status").Exits(0, "drain, aborted")
	c.WantCordoned()
}

func TestUndoingADeadDrainEvictsNothing(t *testing.T) {
	c := stuck(t, "")
	drainStuckNode(c).Kill()
	unstick(c)
	c.Refit("abort").Exits(0)
	if c.WantCordoned(); evictions(c) > 0 {
		t.Error("a pod was evicted")
	}
}

func TestARunThatWasFrozenUntilAnotherHadTheLockChangesNothing(t *testing.T) {
	c := stuck(t, "")
	frozen := drainStuckNode(c, "w-2").Signal(syscall.SIGSTOP)
	// This waits for the Lease to expire. Deleting it would leave the frozen run within the time for which it may trust the Lease.
	c.Refit("drain", "w-3", "--ignore-daemonsets", "--state-dir", c.StateDir("laptop")).Exits(0)
	unstick(c)
	frozen.Signal(syscall.SIGCONT).Exits(1, "was lost to refit drain")
	if c.WantCordoned("w-3"); evictions(c) > 0 {
		t.Error("a pod was evicted")
	}
	c.Refit("abort").Exits(0)
}

func TestADamagedStateFolderIsSetAside(t *testing.T) {
	c := stuck(t, "")
	folder := c.StateDir("crashed")
	drainStuckNode(c, "--state-dir", folder).Kill()
	c.Must(filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.Contains(path, events.StreamLog) || filepath.Ext(path) != ".blk" {
			return err
		}
		return os.Truncate(path, 100)
	}))
	c.RunKubectl("delete", "lease", "-n", "kube-system", "refit").Exits(0) // sooner than it would expire
	c.Refit("drain", "w-2", "--ignore-daemonsets", "--state-dir", folder).Exits(0, "was damaged", "set aside", "node/w-2 drained")
	c.WantCordoned("w-2")
}

func TestRetryFollowsPastTheWaitThatItEnds(t *testing.T) {
	c := oneMinorBehind(t, 2).Install()
	c.Must(c.Host("w-1").Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.Fail, Times: 1}))
	upgradeTo(c, labtest.Version).Exits(1, "w-1: failed")
	c.Refit("skip", "w-1", "--follow").Exits(3, "counts against --max-unavailable")
	c.Refit("retry", "w-1", "--follow").Exits(0, "succeeded")
	wantKubelets(c, labtest.Version)
}

func TestADrainThatWouldPreemptAPodInViolationOfItsPDBIsRefused(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	batch := pinnedTo("w-2", "batch", &workload.PDB{MinAvailable: "1"})
	batch.CPU = "3"
	c.Run(batch)
	c.Run(workload.Workload{Namespace: "shop", Name: "web", CPU: "3", EditPod: func(p *corev1.PodTemplateSpec) {
		p.Spec.PriorityClassName = "system-cluster-critical"
	}})
	victim := "shop/" + c.Pods("shop", "w-2")[0].Name

	c.Refit("drain", "w-1", "--ignore-daemonsets", "--dry-run").Exits(3, "Preempted", victim)
	c.Refit("drain", "w-1", "--ignore-daemonsets").Exits(3, "Preempted", "--accept "+victim)
	c.WantUntouched()
	c.Refit("drain", "w-1", "--ignore-daemonsets", "--accept", victim).Exits(0)
}

func TestAProgramsFailureIsNeitherReleasedAwayNorGivenAUselessFix(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	script, finish := blockingScript(c)
	run := c.Refit("maintain", "w-1", "w-2", "--", "sh", "-c", script+"; exit 1").Says("w-1: working: running local")
	c.Refit("release", "w-1").Exits(3, "still running")
	finish()
	run.Exits(1, "run refit release w-1", "node/w-2 not started")
	if strings.Contains(run.Output(), "refit retry") {
		t.Errorf("the run has ended, and offers a retry:\n%s", run.Output())
	}
	c.Refit("release", "w-1").Exits(0)
	c.WantCordoned()
}

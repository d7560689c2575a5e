package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// stuck returns three nodes, with a pod on w-1 whose PDB never allows its eviction.
func stuck(t *testing.T, kubelet string) *labtest.Cluster {
	c := labtest.Shared(t, scenario.Group{Count: 3, Kubelet: kubelet})
	c.Run(pinnedTo("w-1", "ledger", &workload.PDB{MinAvailable: "1"}))
	return c
}

func unstick(c *labtest.Cluster) { c.RunKubectl("delete", "pdb", "-n", "shop", "ledger").Exits(0) }

func TestCtrlCUndoesAnEmbeddedDrain(t *testing.T) {
	c := stuck(t, "")
	run := c.Refit("drain", "w-1", "w-2", "w-3", "--ignore-daemonsets").Says("BudgetNeverAllows")
	c.Refit("maintain", "w-2", "--manual").Exits(3, "another rollout is in progress")
	c.Refit("maintain", "w-2", "--manual", "--state-dir", c.StateDir("laptop")).Exits(3, "is held by refit drain, run by")
	c.Refit("drain", "w-2", "--ignore-daemonsets").Says("Waiting for refit drain").Interrupt().Exits(1, "before anything was changed")
	c.Refit("status").Exits(0, "drain, running", "w-1")
	run.Interrupt().Exits(1, "Undoing Refit's changes", "aborted")
	c.WantCordoned()
	c.Refit("events").Exits(0, "asks to abort")
	c.Refit("drain", "w-2", "--ignore-daemonsets", "--state-dir", c.StateDir("laptop")).Exits(0)
}

// blockingScript returns a program that runs until finish is called.
func blockingScript(c *labtest.Cluster) (script string, finish func()) {
	done := filepath.Join(c.T.TempDir(), "done")
	finish = func() { c.Must(os.WriteFile(done, nil, 0o600)) }
	return c.File("work.sh",
		fmt.Sprintf("#!/bin/sh\necho at work\nwhile [ -d %s ] && [ ! -e %s ]; do sleep 0.05; done\n", filepath.Dir(done), done)), finish
}

func TestCtrlCNeverUncordonsANodeWhoseWorkHasBegun(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	script, finish := blockingScript(c)
	run := c.Refit("maintain", "w-1", "w-2", "--", script).Says("at work")
	run.Interrupt().Says("Undoing Refit's changes")
	c.Refit("release", "w-1").Exits(3)
	c.WantCordoned("w-1")
	finish()
	run.Exits(1, "refit release w-1")
	c.WantCordoned("w-1")
	c.Refit("release", "w-1").Exits(0)
	c.WantCordoned()
}

func TestTheNextRunUndoesWhatAKilledOneLeft(t *testing.T) {
	c := stuck(t, "")
	c.Refit("drain", "w-1", "w-2", "w-3", "--ignore-daemonsets").Says("BudgetNeverAllows").Kill()
	c.Refit("status").Exits(0, "The process that ran this has died")
	c.Refit("drain", "w-3", "--ignore-daemonsets").Exits(0, "An earlier drain did not finish", "node/w-3 drained")
	c.WantCordoned("w-3")
}

func TestARunElsewhereFindsAKilledOnesAnnotations(t *testing.T) {
	c := stuck(t, "")
	c.Refit("drain", "w-1", "w-2", "--ignore-daemonsets").Says("BudgetNeverAllows").Kill()
	c.RunKubectl("delete", "lease", "-n", "kube-system", "refit").Exits(0) // sooner than it would expire
	c.Refit("drain", "w-3", "--ignore-daemonsets", "--state-dir", c.StateDir("laptop")).Exits(0)
	c.WantCordoned("w-3")
}

func TestWorkThatAKilledRunBeganKeepsItsCordon(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2})
	script, finish := blockingScript(c)
	c.Refit("maintain", "w-1", "--", script).Says("at work").Kill()
	c.Refit("drain", "w-2", "--ignore-daemonsets").Exits(0, "refit release w-1")
	c.WantCordoned("w-1", "w-2")
	finish()
	c.Refit("release", "w-1").Exits(0)
	c.WantCordoned("w-2")
}

func TestAnEmbeddedRunDefersToAnInstalledRefit(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 1}).Install()
	c.Refit("drain", "w-1", "--ignore-daemonsets", "--nats", "").Exits(3, "an installed Refit", c.NATS.URL())
	c.WantUntouched()
}

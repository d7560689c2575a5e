package e2e

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestAKilledProcessChangesNothingInTheResult(t *testing.T) {
	for _, victim := range []string{lab.Orchestrator, lab.Drain, lab.Skew, lab.Agent("w-1")} {
		t.Run(victim, func(t *testing.T) {
			c := oneMinorBehind(t, 3).Install()
			c.Run(storefront(6))
			process := c.Process(victim)
			work := c.Host("w-1").Hold(host.UpgradeKubelet)
			run := upgradeTo(c, labtest.Version)

			labtest.AwaitLogged(c, "w-1", func(*events.PodRemoved) bool { return true })
			process.Kill()
			c.Must(process.Start())

			// The work ends while the process is dead.
			awaitGate(c, work)
			process.Kill()
			work.Release()
			awaitHeartbeats(c, "w-1")
			c.Must(process.Start())

			run.Exits(0, "upgrade to 1.34.3 succeeded")
			wantKubelets(c, labtest.Version)
			wantWork(c, "", host.UpgradeKubelet, 3)
			c.WantCordoned()
			if s := clusterStatus(c); s.Current != labtest.Version || s.History[0].State != "Completed" {
				t.Errorf("the cluster is said to be at %s, with the history %+v", s.Current, s.History)
			}
		})
	}
}

// The processes come back while the only API server is being swapped.
func TestEverythingIsKilledDuringAControlPlaneStep(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.33.4", Installable: []string{"1.34.3"}, Timings: labtest.Quick,
		Nodes:     []scenario.Group{{Role: scenario.ControlPlane, Count: 1}, {Count: 2}},
		Workloads: []workload.Workload{storefront(2)},
	}).Install()
	work := c.Host("cp-1").Hold(host.UpgradeControlPlane)
	run := upgradeTo(c, "1.34.3")
	awaitGate(c, work)
	victims := []string{lab.Orchestrator, lab.Drain, lab.Skew, lab.Agent("cp-1")}
	for _, victim := range victims {
		c.Process(victim).Kill()
	}
	c.NATS.Stop()
	work.Release()
	c.Must(c.NATS.Start())
	for _, victim := range victims {
		c.Must(c.Process(victim).Start())
	}
	run.Exits(0, "upgrade to 1.34.3 succeeded")
	wantKubelets(c, "1.34.3")
	wantWork(c, "cp-1", host.UpgradeControlPlane, 1)
	c.WantCordoned()
}

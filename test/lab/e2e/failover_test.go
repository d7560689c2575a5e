//go:build failover

package e2e

import (
	"slices"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Which server leads, and so what the frozen one takes with it, differs from run to run. Run it several times.
func TestRefitDrainsItsOwnNodes(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: labtest.Version, Installable: []string{labtest.Version}, Timings: labtest.Quick,
		Nodes: []scenario.Group{{Count: 3, Kubelet: oldKubelet}}, Workloads: []workload.Workload{storefront(3)},
	})
	runner := c.InstallChart("--set-json", `operators=[{"kind":"User","name":"on-call"}]`,
		"--set-json", `viewers=[{"kind":"User","name":"auditor"}]`)
	as := func(user string) []string {
		kubeconfig, err := c.NewUser(user)
		c.Must(err)
		return []string{"--kubeconfig", kubeconfig}
	}
	onCall, auditor := as("on-call"), as("auditor")
	replicas := natsPods(c)
	if len(replicas) != 3 {
		t.Fatalf("three nodes were given %d NATS replicas", len(replicas))
	}
	upgradeTo(c, labtest.Version, auditor...).Exits(1, "you may only view")

	// One replica falls behind. Until it has caught up, no other may go.
	elsewhere := replicas[slices.IndexFunc(replicas, func(p corev1.Pod) bool { return p.Spec.NodeName == "w-3" })].Name
	download := c.Host("w-1").Hold(host.Stage)
	run := upgradeTo(c, labtest.Version, onCall...)
	awaitGate(c, download)
	run.Says("started as rollout")
	lagging := runner.Process(elsewhere)
	c.Must(syscall.Kill(lagging.PID(), syscall.SIGSTOP))
	c.RunKubectl("wait", "-n", lab.Namespace, "pdb/refit-nats", "--for=jsonpath={.status.disruptionsAllowed}=0").Exits(0)
	download.Release()
	run.Says("refit-system/refit-nats allows none")
	if gone := ownEvictions(c, "refit-nats"); len(gone) > 0 {
		t.Errorf("%v was evicted while another replica was behind", gone)
	}
	c.Must(syscall.Kill(lagging.PID(), syscall.SIGCONT))

	run.Exits(0, "upgrade to 1.34.3 succeeded")
	wantKubelets(c, labtest.Version)
	wantWork(c, "", host.UpgradeKubelet, 3)
	c.WantCordoned()
	for prefix, least := range map[string]int{"refit-nats": 3, "refit-orchestrator": 2, "refit-drain": 2, "refit-skew": 2} {
		if gone := ownEvictions(c, prefix); len(gone) < least {
			t.Errorf("of %s only %v moved", prefix, gone)
		}
	}
	// Every replica has been evicted since this was written.
	c.Refit(append(auditor, "events")...).Exits(0, "upgrade requested by on-call (", "w-1: staged")
}

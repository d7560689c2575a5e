package e2e

import (
	"os"
	"regexp"
	"testing"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/process"
)

func TestAnUpgradeThatCannotWorkChangesNothing(t *testing.T) {
	c := oneMinorBehind(t, 3).Install("w-3")
	port, err := process.FreePort()
	c.Must(err)
	nobody := process.Loopback(port)
	kubeconfig, err := os.ReadFile(c.Kubeconfig(lab.RefitUser))
	c.Must(err)
	unreachable := c.File("kubeconfig", regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllString(string(kubeconfig), nobody))

	upgradeTo(c, "banana").Exits(2, `"banana"`)
	upgradeTo(c, "1.34.3; reboot").Exits(2, `"1.34.3; reboot"`)
	upgradeTo(c, "1.32.3").Exits(3, "Downgrade", "nothing was changed")
	upgradeTo(c, "1.35.0", "--exclude", "w-3").Exits(3, "upgrade it first")
	upgradeTo(c, labtest.Version).Exits(3, "no agent is running on w-3", "--exclude")
	upgradeTo(c, labtest.Version, "--exclude", "w-9").Exits(2, "no node named w-9")
	upgradeTo(c, labtest.Version, "--nats", "nats://"+nobody).Exits(1, "cannot reach NATS at nats://"+nobody)
	upgradeTo(c, labtest.Version, "--kubeconfig", unreachable).Exits(1, "cannot reach the API server at https://"+nobody)
	c.Refit("maintain", "w-1", "--reboot", "--nats=", "--kubeconfig", unreachable).Exits(1, "cannot tell whether it is installed")
	for _, reader := range []string{"status", "events"} {
		c.Refit(reader, "--nats=", "--kubeconfig", unreachable).Exits(5, "cannot reach the API server", "A rollout goes on")
	}
	c.Process(lab.Agent("w-2")).Kill()
	upgradeTo(c, labtest.Version, "--exclude", "w-3").Exits(3, "no agent is running on w-2")
	c.Must(c.Process(lab.Agent("w-2")).Start())
	c.AwaitAgents()
	c.WantUntouched()

	work := c.Host("w-1").Hold(host.UpgradeKubelet)
	first := upgradeTo(c, labtest.Version, "--exclude", "w-3")
	awaitGate(c, work)
	upgradeTo(c, labtest.Version, "--exclude", "w-3").Exits(3, "another rollout is in progress")
	c.Refit("drain", "w-2", "--ignore-daemonsets").Exits(3, "another rollout is in progress")
	work.Release()
	first.Exits(0, "left behind", "w-3")
	wantKubelets(c, labtest.Version, "w-1", "w-2")
	wantKubelets(c, oldKubelet, "w-3")
	if s := clusterStatus(c); s.Current != oldKubelet {
		t.Errorf("with a node left out, the cluster is said to be at %s", s.Current)
	}
	c.WantCordoned()
}

func TestAnUpgradeNamesAServiceThatIsNotRunning(t *testing.T) {
	c := oneMinorBehind(t, 1).Install()
	c.Process(lab.Drain).Stop(labtest.Patience())
	upgradeTo(c, labtest.Version).Exits(1, "no drain service is running")
	c.Refit("status").Exits(0, "these services are not running: drain.")
	c.WantUntouched()
}

//go:build failover

package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func TestTheLogOutlastsRotationAndAReinstall(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{Version: labtest.Version, Timings: labtest.Quick, Nodes: []scenario.Group{{Count: 4}}})
	runner := c.InstallChart("--set", "services.replicas=1")
	if replicas := len(natsPods(c)); replicas != 3 {
		t.Fatalf("four nodes were given %d NATS replicas", replicas)
	}
	password := func() string {
		return c.RunKubectl("get", "secret", "-n", lab.Namespace, "refit-operator", "-o", "jsonpath={.data.password}").Exits(0).Stdout()
	}
	before, reboot := password(), c.Host("w-4").Hold(host.Reboot)
	run := c.Refit("maintain", "w-4", "--reboot")
	awaitGate(c, reboot)
	c.Helm("upgrade", "--reuse-values", "--set", "credentials.generation=2").Exits(0)
	if password() == before {
		t.Fatal("the operator's password was not replaced")
	}
	c.Must(runner.RefreshVolumes(t.Context()))
	c.AwaitChart()
	reboot.Release()
	run.Exits(0)
	wantWork(c, "w-4", host.Reboot, 1)

	c.UninstallChart()
	c.ReinstallChart("--set", "services.replicas=1")
	c.Await("the log to be back", func() error {
		if run := c.Refit("status"); run.Status() != 0 || !strings.Contains(run.Stdout(), "succeeded") {
			return errors.New(run.Output())
		}
		return nil
	})
}

//go:build chaos

package chaos

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestHelmUpgradesAcrossTwoReleases(t *testing.T) {
	if *earlier == "" {
		t.Skip("run make test-mixed")
	}
	for name, nodes := range map[string]int{"three replicas": 4, "one replica": 2} {
		t.Run(name, func(t *testing.T) {
			c := labtest.Own(t, scenario.Scenario{
				Version: labtest.Version, Timings: labtest.Quick, Nodes: []scenario.Group{{Count: nodes}},
			})
			c.InstallEarlierChart(filepath.Dir(*earlier), "--set", "services.replicas=1")
			first := c.Command("maintain", "w-2", "--action", "patch")
			first.Path = filepath.Join(*earlier, "refit")
			c.Launch(first).Exits(0)
			kubectl := func(args ...string) string {
				return c.RunKubectl(append(args, "-n", lab.Namespace)...).Exits(0).Stdout()
			}
			credentials := func() string {
				return kubectl("get", "secrets", "refit-operator", "refit-agent", "-o", "jsonpath={..data}")
			}
			before := credentials()

			c.UpgradeChart("--reuse-values", "--set", "image.tag=today", "--wait")
			kubectl("rollout", "status", "statefulset/refit-nats")
			if credentials() != before || strings.Contains(kubectl("get", "secrets"), "refit-services") {
				t.Error("the upgrade changed the credentials, or left those that the services shared")
			}
			kubectl("delete", "pods", "--all")
			c.AwaitChart()
			c.Await("the earlier release's rollout to be in the log", func() error {
				if run := c.Refit("status"); run.Status() != 0 || !strings.Contains(run.Stdout(), "succeeded") {
					return errors.New(run.Output())
				}
				return nil
			})
			c.Run(workload.Workload{Name: "single", PDB: &workload.PDB{MinAvailable: "1"}})
			c.Refit("maintain", c.Pods("default", "")[0].Spec.NodeName, "--reboot", "--surge").Exits(0, "surge of default/single restored")
		})
	}
}

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

func natsPods(c *labtest.Cluster) []corev1.Pod {
	return slices.DeleteFunc(c.Pods(lab.Namespace, ""), func(p corev1.Pod) bool { return !strings.HasPrefix(p.Name, "refit-nats-") })
}

func ownEvictions(c *labtest.Cluster, prefix string) (names []string) {
	for _, e := range slices.DeleteFunc(c.Requests(lab.RefitUser), func(e audit.Entry) bool {
		return e.Subresource != "eviction" || !e.Succeeded()
	}) {
		if e.Namespace == lab.Namespace && strings.HasPrefix(e.Name, prefix) {
			names = append(names, e.Name)
		}
	}
	return names
}

func TestOnASingleNodeRefitStays(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{
		Version: "1.33.4", Installable: []string{"1.34.3"}, Timings: labtest.Quick,
		Nodes: []scenario.Group{{Role: scenario.ControlPlane, Count: 1}},
	})
	runner := c.InstallChart()
	// The CLI reaches NATS through the API server that is being upgraded.
	upgradeTo(c, "1.34.3").Exits(0, "RefitStays", "refit-system/refit-nats-0", "which cannot move", "upgrade to 1.34.3 succeeded")
	if gone := ownEvictions(c, ""); len(gone) > 0 {
		t.Errorf("Refit evicted its own %v", gone)
	}
	var order []string
	for _, op := range c.Work("cp-1", "") {
		order = append(order, string(op.Op))
	}
	cordoned := slices.IndexFunc(c.Requests(lab.RefitUser), func(e audit.Entry) bool {
		return strings.Contains(string(e.Response), `"unschedulable":true`)
	})
	// An older kubeadm runs a Job to check the cluster's health, which needs the only node.
	if controlPlane := c.Work("cp-1", host.UpgradeControlPlane); cordoned < 0 || len(controlPlane) != 1 ||
		c.Requests(lab.RefitUser)[cordoned].Received.Before(controlPlane[0].End) {
		t.Errorf("the node was not cordoned after its control plane's upgrade, in %v", order)
	}
	if replicas := len(natsPods(c)); replicas != 1 {
		t.Errorf("one node was given %d NATS replicas", replicas)
	}

	secrets := func() string {
		return c.RunKubectl("get", "secrets", "-n", lab.Namespace, "-l", "app.kubernetes.io/name=refit",
			"-o", "jsonpath={..data}").Exits(0).Stdout()
	}
	before := secrets()
	c.Helm("upgrade", "--reuse-values", "--set", "nats.replicas=3").Exits(1, "nats.replicas cannot change")
	c.Helm("upgrade", "--reuse-values", "--set", "nats.replica=3").Exits(1, "replica")
	c.Helm("upgrade", "--reuse-values", "--set", "nats.storageClass=fast").Exits(1, "a StatefulSet cannot gain any")
	c.RunKubectl("delete", "secret", "-n", lab.Namespace, "refit-server").Exits(0)
	c.Helm("upgrade", "--reuse-values").Exits(0)
	if after := secrets(); before == "" || after != before {
		t.Error("an upgrade of the chart changed the credentials, or did not restore the missing Secret")
	}

	nats := runner.Process("refit-nats-0")
	nats.Kill()
	c.Refit("check").Exits(1, "the installed Refit's NATS server does not answer", "add --no-lock")
	c.Refit("check", "--no-lock").Exits(0, "Upgradeable=True")
	c.Must(nats.Start())
	c.Await("the log to be back from the node's folder", func() error {
		if run := c.Refit("status"); run.Status() != 0 || !strings.Contains(run.Stdout(), "upgrade 1.34.3, succeeded") {
			return errors.New(run.Output())
		}
		return nil
	})
}

func TestRefitWorksWithoutServices(t *testing.T) {
	c := labtest.Own(t, scenario.Scenario{Version: labtest.Version, Timings: labtest.Quick, Nodes: []scenario.Group{{Count: 2}}})
	c.InstallChart().BreakServices()
	c.RunKubectl("delete", "pods", "--all", "-n", lab.Namespace).Exits(0)
	c.AwaitChart()
	c.Refit("maintain", "w-2", "--reboot").Exits(0)
	wantWork(c, "w-2", host.Reboot, 1)
	c.WantCordoned()
}

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
)

const simulatedOpenShiftKind = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.%[3]s}
spec:
  group: %[3]s
  scope: Cluster
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

// simulateOpenShift adds the two API groups by which Refit knows OpenShift. No operator runs.
func simulateOpenShift(c *labtest.Cluster) {
	c.Apply(fmt.Sprintf(simulatedOpenShiftKind, "ClusterVersion", "clusterversions", "config.openshift.io") + "---" +
		fmt.Sprintf(simulatedOpenShiftKind, "MachineConfigPool", "machineconfigpools", "machineconfiguration.openshift.io"))
	pools := c.File("pools.yaml", `
{apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {name: version}}
---
{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: master}, spec: {paused: false}}
---
{apiVersion: machineconfiguration.openshift.io/v1, kind: MachineConfigPool, metadata: {name: worker}, spec: {paused: true}}
`)
	c.Await("the new kinds to be served", func() error {
		return c.Kubectl(c.T.Context(), "apply", "--server-side", "--validate=false", "-f", pools).Run()
	})
}

// removeOpenShift waits for discovery, which trails the deletion, so that the next test finds a plain cluster.
func removeOpenShift(c *labtest.Cluster) {
	c.RunKubectl("delete", "crd", "clusterversions.config.openshift.io", "machineconfigpools.machineconfiguration.openshift.io").Exits(0)
	c.Await("OpenShift's groups to go", func() error {
		groups, err := c.Client.Discovery().RESTClient().Get().AbsPath("/apis").DoRaw(c.T.Context())
		if bytes.Contains(groups, []byte("openshift.io")) {
			return errors.New("they are still listed")
		}
		return err
	})
}

func TestOpenShiftIsCheckedAndDrainedButNotUpgraded(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2, Kubelet: "v1.32.3+9689d22"})
	if got := checkVersions(c, 0); got.Policy != "upstream" {
		t.Fatalf("before it is OpenShift, the policy is %s", got.Policy)
	}
	simulateOpenShift(c)
	defer removeOpenShift(c)

	got := checkVersions(c, 3)
	if condition := upgradeableIn(got.Conditions); got.Policy != "openshift" ||
		condition != "False KubeletMinorVersionUnsupported [w-1 w-2]" {
		t.Errorf("got %s under the %s policy", condition, got.Policy)
	}
	if !slices.Equal(got.PausedPools, []string{"machineconfigpool/worker"}) {
		t.Errorf("the paused pools are %v", got.PausedPools)
	}
	checkVersions(c, 0, "--policy", "upstream")
	c.Refit("check", "--kubeconfig", nodeLister(c)).Exits(3, "openshift policy", "MachineConfigPools were not checked")
	c.Refit("plan", "--to", labtest.Version).Exits(0, "openshift policy", "w-1", "w-2")
	c.Refit("why", "w-1").Exits(0, "w-1")
	c.Refit("upgrade", "--to", labtest.Version, "--yes").Exits(3, "oc adm upgrade")
	c.WantUntouched()

	c.Refit("maintain", "w-1", "--", "true").Exits(0, "node/w-1 returned")
	c.Refit("drain", "w-2", "--ignore-daemonsets").Exits(0, "node/w-2 drained")
	c.WantCordoned("w-2")

	awaitUpgradeable(c.Install("w-1", "w-2"), "False KubeletMinorVersionUnsupported [w-1 w-2]")
}

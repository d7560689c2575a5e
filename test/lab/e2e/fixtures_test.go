package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// oldKubelet is one minor behind the shared control plane.
const oldKubelet = "1.33.4"

// oneMinorBehind returns the shared lab, with workers whose kubelets need an upgrade.
func oneMinorBehind(t *testing.T, workers int) *labtest.Cluster {
	return labtest.Shared(t, scenario.Group{Count: workers, Kubelet: oldKubelet})
}

// storefront returns a Deployment whose PDB allows one disruption. The scheduler spreads its pods over the nodes.
func storefront(replicas int32) workload.Workload {
	return workload.Workload{
		Namespace: "shop", Name: "storefront", Replicas: replicas, CPU: "500m", PDB: &workload.PDB{MaxUnavailable: "1"},
	}
}

// pinnedTo returns a workload with one pod, which must be on the node.
func pinnedTo(node, name string, pdb *workload.PDB) workload.Workload {
	return workload.Workload{Namespace: "shop", Name: name, NodeSelector: map[string]string{corev1.LabelHostname: node}, PDB: pdb}
}

func upgradeTo(c *labtest.Cluster, version string, flags ...string) *labtest.Run {
	c.T.Helper()
	return c.Refit(append([]string{"upgrade", "--to", version, "--yes"}, flags...)...)
}

// holdFault injects a fault that applies once, and waits until its gate is released.
func holdFault(c *labtest.Cluster, node string, f host.Fault) *host.Gate {
	f.Until, f.Times = host.NewGate(), 1
	c.Must(c.Host(node).Inject(f))
	return f.Until
}

func reached(gate *host.Gate) bool {
	select {
	case <-gate.Reached():
		return true
	default:
		return false
	}
}

func awaitGate(c *labtest.Cluster, gate *host.Gate) {
	c.T.Helper()
	c.Await("host work to reach its gate", func() error {
		if !reached(gate) {
			return errors.New("it has not")
		}
		return nil
	})
}

// awaitHeartbeats waits for three heartbeats of a node. Tests use it to give Refit the chance to do something that it must not do.
func awaitHeartbeats(c *labtest.Cluster, node string) {
	c.T.Helper()
	seen := map[time.Time]bool{}
	c.Await("heartbeats from "+node, func() error {
		lease, err := c.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(c.T.Context(), node, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if seen[lease.Spec.RenewTime.Time] = true; len(seen) <= 3 {
			return fmt.Errorf("there were %d", len(seen)-1)
		}
		return nil
	})
}

// wantKubelets checks what the nodes run. With none named, it checks them all.
func wantKubelets(c *labtest.Cluster, version string, nodes ...string) {
	c.T.Helper()
	if len(nodes) == 0 {
		nodes = c.HostNames()
	}
	for _, node := range nodes {
		if got := c.Node(node).Status.NodeInfo.KubeletVersion; got != "v"+version {
			c.T.Errorf("the kubelet on %s is %s, want v%s", node, got, version)
		}
	}
}

func wantWork(c *labtest.Cluster, node string, op host.Op, times int) {
	c.T.Helper()
	if got := len(c.Work(node, op)); got != times {
		c.T.Errorf("%s ran %d times on %q, want %d", op, got, node, times)
	}
}

// clusterStatus returns the skew service's status of the cluster, as refit status prints it.
func clusterStatus(c *labtest.Cluster) events.ClusterStatus {
	c.T.Helper()
	return labtest.JSON[struct{ Cluster events.ClusterStatus }](c.Refit("status", "-o", "json").Exits(0)).Cluster
}

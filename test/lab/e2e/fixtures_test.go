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

// behind returns the shared lab with workers that have an upgrade to make.
func behind(t *testing.T, workers int) *labtest.Cluster {
	return labtest.Shared(t, scenario.Group{Count: workers, Kubelet: oldKubelet})
}

// storefront has a pod on each of that many nodes, as the scheduler spreads them, and can lose one at a time.
func storefront(replicas int32) workload.Workload {
	return workload.Workload{Namespace: "shop", Name: "storefront", Replicas: replicas, CPU: "500m", PDB: &workload.PDB{MaxUnavailable: "1"}}
}

// pinnedTo returns a workload with one pod, which must be on the node.
func pinnedTo(node, name string, budget *workload.PDB) workload.Workload {
	return workload.Workload{Namespace: "shop", Name: name, NodeSelector: map[string]string{corev1.LabelHostname: node}, PDB: budget}
}

func upgradeTo(c *labtest.Cluster, version string, flags ...string) *labtest.Run {
	c.T.Helper()
	return c.Refit(append([]string{"upgrade", "--to", version, "--yes"}, flags...)...)
}

// strike injects a fault that waits, once, until its gate is released.
func strike(c *labtest.Cluster, node string, f host.Fault) *host.Gate {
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

// awaitHeartbeats gives Refit cause, and time, to do what it must not: it waits for three heartbeats of a node.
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
		for _, h := range c.Hosts() {
			nodes = append(nodes, h.Name())
		}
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

// clusterStatus is the skew service's account, as refit status prints it.
func clusterStatus(c *labtest.Cluster) events.ClusterStatus {
	c.T.Helper()
	return labtest.JSON[struct{ Cluster events.ClusterStatus }](c.Refit("status", "-o", "json").Exits(0)).Cluster
}

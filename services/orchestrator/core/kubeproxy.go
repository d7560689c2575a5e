package core

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// kubeadm ends by starting a rolling update of kube-proxy. A node whose kube-proxy is being replaced keeps its old rules,
// and so goes on sending connections to a pod that has been evicted. No drain begins until that update is over.
const (
	// proxySettleTime lets the last kube-proxy write its rules. It has no readiness probe, so it is Ready before it has.
	proxySettleTime = 3 * time.Second
	// proxyStallTime ends the wait for an update that replaces no further pod, as when a node is down.
	proxyStallTime = 2 * time.Minute
)

// proxyUpdate follows a rolling update of kube-proxy.
type proxyUpdate struct {
	// Outdated is how many pods were last seen to be left.
	Outdated int
	// Settling says that every Ready node has its new pod.
	Settling bool
	// Until is when the wait ends.
	Until time.Time
}

func (c *Core) watchKubeProxy() {
	u, w := &c.ProxyUpdate, c.State.Workloads[cluster.WorkloadKey("DaemonSet", metav1.NamespaceSystem, events.KubeProxy)]
	if w == nil || c.simulated() {
		*u = proxyUpdate{}
		return
	}
	if w.Outdated != u.Outdated {
		*u = proxyUpdate{Outdated: w.Outdated, Until: c.Now.Add(proxyStallTime)}
	}
	if u.Settling || u.Outdated > 0 || !c.Now.Before(u.Until) {
		return
	}
	if down := count(c.State.Unavailable(), func(name string) bool { return !c.State.Nodes[name].Ready }); w.Unavailable <= down {
		u.Settling, u.Until = true, c.Now.Add(proxySettleTime)
	}
}

// checkKubeProxy says why no drain may begin now.
func (c *Core) checkKubeProxy() (none events.RolloutWaiting) {
	if !c.drainsNow(c.Queue[0]) || !c.Waiting(c.ProxyUpdate.Until) {
		return none
	}
	return waitFor("KubeProxyUpdating", "kube-proxy is being updated, and a node without it would still send requests to evicted pods: "+
		"see kubectl -n kube-system rollout status daemonset/kube-proxy")
}

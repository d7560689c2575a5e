// Package simapi simulates a cluster that is too large to run for real. It serves the API that Refit uses over HTTP, with just
// enough of the controllers, the scheduler and the kubelets behind it. It is for benchmarks, and proves nothing about eviction.
package simapi

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/simulator"
)

const (
	leaseEvery = 10 * time.Second
	// moment is how long the scheduler takes to bind a pod, and a kubelet to start.
	moment = 50 * time.Millisecond
)

// Config describes a cluster. Each Deployment has a PDB that allows a quarter of its pods to be down.
type Config struct {
	Nodes int
	// Daemons and Movable are the pods of each node at the start. Replicas is the size of each Deployment.
	Daemons, Movable, Replicas int
	// Version is the API server's, and Kubelet the nodes'.
	Version, Kubelet  string
	PodStart, PodStop time.Duration
}

// Cluster is safe for concurrent use.
type Cluster struct {
	Config
	// Requests, Evictions and Refusals count what it has been asked.
	Requests, Evictions, Refusals atomic.Int64

	store
	ctx   context.Context
	names []string
	// preferred holds the nodes with no taint and no cordon, in the order in which they became so.
	preferred []string
	made      int
}

// Start returns a cluster that runs until the context ends.
func Start(ctx context.Context, config Config) *Cluster {
	c := &Cluster{Config: config, ctx: ctx, store: store{members: map[view]map[string]object{}, watchers: map[view][]*watcher{}}}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.populate()
	for at, name := range c.names {
		c.renew(name)
		c.after(leaseEvery*time.Duration(at)/time.Duration(c.Nodes), func() { c.keepRenewing(name) })
	}
	return c
}

// NodeNames lists the nodes.
func (c *Cluster) NodeNames() []string { return c.names }

// RestartKubelet has a node's kubelet come back at a version.
func (c *Cluster) RestartKubelet(name, version string) {
	c.after(moment, func() {
		n := c.get(nodes, name).(*corev1.Node).DeepCopy()
		n.Status.NodeInfo.KubeletVersion = "v" + version
		c.putNode(n)
		c.after(10*moment, func() { c.renew(name) })
	})
}

func (c *Cluster) after(d time.Duration, do func()) {
	time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.ctx.Err() == nil {
			do()
		}
	})
}

func (c *Cluster) keepRenewing(name string) {
	c.renew(name)
	c.after(leaseEvery, func() { c.keepRenewing(name) })
}

func (c *Cluster) putNode(n *corev1.Node) {
	c.put(nodes, n.Name, n)
	c.preferred = slices.DeleteFunc(c.preferred, func(name string) bool { return name == n.Name })
	if !n.Spec.Unschedulable && len(n.Spec.Taints) == 0 {
		c.preferred = append(c.preferred, n.Name)
	}
}

func (c *Cluster) evict(name string) (runtime.Object, *apierrors.StatusError) {
	pod, found := c.get(pods, name).(*corev1.Pod)
	if !found {
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: pods}, name)
	}
	done, app := status(metav1.Status{Status: metav1.StatusSuccess}), pod.Labels["app"]
	if pod.DeletionTimestamp != nil {
		return done, nil
	}
	if !simulator.MayEvict(cluster.TrimPod(pod), cluster.Trim(c.get(budgets, app)).PDB) {
		c.Refusals.Add(1)
		refusal := apierrors.NewTooManyRequests("the budget allows no disruption", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause}}
		return nil, refusal
	}
	if c.Evictions.Add(1); isReady(pod) {
		c.count(app, -1)
	}
	c.editPod(name, func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(30 * time.Second))) })
	c.after(c.PodStop, func() { c.put(pods, name, nil) })
	c.replace(app, pod.Namespace)
	return done, nil
}

func (c *Cluster) replace(app, namespace string) {
	pod := c.newPod("ReplicaSet", namespace, app, "")
	c.put(pods, pod.Name, pod)
	c.after(moment, func() {
		c.editPod(pod.Name, func(p *corev1.Pod) { p.Spec.NodeName = c.schedule() })
		c.after(c.PodStart, func() {
			if p, found := c.get(pods, pod.Name).(*corev1.Pod); found && p.DeletionTimestamp == nil {
				c.editPod(pod.Name, run)
				c.count(app, 1)
			}
		})
	})
}

func (c *Cluster) editPod(name string, edit func(*corev1.Pod)) {
	pod := *c.get(pods, name).(*corev1.Pod)
	edit(&pod)
	c.put(pods, name, &pod)
}

// count changes a PDB's number of healthy pods.
func (c *Cluster) count(app string, change int) {
	b := *c.get(budgets, app).(*policyv1.PodDisruptionBudget)
	old := cluster.Trim(&b).PDB
	counted := old.WithCounts(old.Healthy+change, old.Expected)
	b.Status.CurrentHealthy, b.Status.DisruptionsAllowed = int32(counted.Healthy), int32(counted.Allowed)
	c.put(budgets, app, &b)
}

// schedule picks the emptiest of the most recently preferred nodes, or else each schedulable node in turn.
func (c *Cluster) schedule() (best string) {
	const weighed = 200
	fewest := maxPods
	for _, name := range c.preferred[max(0, len(c.preferred)-weighed):] {
		if has := len(c.members[view{pods, "spec.nodeName=" + name}]); has < fewest {
			best, fewest = name, has
		}
	}
	for best == "" {
		c.made++
		if name := c.names[c.Nodes-1-c.made%c.Nodes]; !c.get(nodes, name).(*corev1.Node).Spec.Unschedulable {
			best = name
		}
	}
	return best
}

func nodeName(n int) string { return fmt.Sprintf("node-%05d", n) }

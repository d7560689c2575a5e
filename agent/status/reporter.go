// Package status publishes kubelet and pod status. An agent runs it for its own
// node, and the skew service runs it for the nodes whose agents are absent or silent.
package status

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// pageBytes is the size at which a node's pods are spread over more pages.
const pageBytes = 40 << 10

// Reporter watches nodes and publishes the status of those that [Reporter.Cover] has selected. It is safe for concurrent use.
type Reporter struct {
	Log    *events.Log
	Source string
	// Pods, if set, watches a node's pods in place of the client that watches the node.
	Pods *kube.Client
	// Decorate, if set, adds what only the node's own agent knows.
	Decorate func(*events.KubeletStatus)
	// Reported, if set, is called when a kubelet's status has been stored.
	Reported func()
	// Noticed, if set, is told of each node that appears or is deleted.
	Noticed func(node string, gone bool)

	mu    sync.Mutex
	nodes map[string]*node
	dirty map[string]bool
	wake  chan struct{}
}

type node struct {
	object    *cluster.Node
	pods      map[string]pod
	heartbeat time.Time
	// endpoint outlasts the API server's mirror pod, which is deleted and recreated by an upgrade.
	endpoint string
	covered  bool
	// published is the last report. It is replaced, never modified. Setting it to nil publishes everything again.
	published *report
}

type pod struct {
	*cluster.Pod
	component *events.Component
	network   *events.NetworkPod
	size      int
}

type report struct {
	kubelet events.KubeletStatus
	pages   [][]events.Pod
}

type lease struct {
	node    string
	renewed time.Time
}

// WatchNode lists one node, and keeps watching it. It covers none yet.
func (r *Reporter) WatchNode(ctx context.Context, c *kube.Client, name string) error {
	byName := "metadata.name=" + name
	return r.watch(ctx, c, kube.Nodes.Where(byName), kube.NodeLeases.Where(byName), kube.Pods.Where("spec.nodeName="+name))
}

// WatchAllNodes is like WatchNode for every node, but of the pods it watches only those in kube-system, where the components are.
func (r *Reporter) WatchAllNodes(ctx context.Context, c *kube.Client) error {
	return r.watch(ctx, c, kube.Nodes, kube.NodeLeases, kube.Pods.Where("spec.nodeName!=,metadata.namespace=kube-system"))
}

// WatchWorkloads adds the pods that WatchAllNodes leaves out. It must succeed, once, before any node is covered.
func (r *Reporter) WatchWorkloads(ctx context.Context, c *kube.Client) error {
	_, err := kube.Watch(ctx, c, kube.Pods.Where("spec.nodeName!=,metadata.namespace!=kube-system"), trimPod, r.podChanged)
	return err
}

func (r *Reporter) watch(ctx context.Context, c *kube.Client, nodes, leases, pods kube.Kind) error {
	r.nodes, r.dirty, r.wake = map[string]*node{}, map[string]bool{}, make(chan struct{}, 1)
	var group errgroup.Group
	group.Go(func() error { _, err := kube.Watch(ctx, c, nodes, cluster.Trim, r.nodeChanged); return err })
	group.Go(func() error { _, err := kube.Watch(ctx, cmp.Or(r.Pods, c), pods, trimPod, r.podChanged); return err })
	group.Go(func() error { _, err := kube.Watch(ctx, c, leases, trimLease, r.leaseChanged); return err })
	return group.Wait()
}

func trimPod(object runtime.Object) pod {
	whole := object.(*corev1.Pod)
	p := pod{Pod: cluster.TrimPod(whole)}
	if component, is := cluster.ComponentOf(whole); is {
		p.component = &component
	}
	if network, is := cluster.NetworkPodOf(whole, p.Pod); is {
		p.network = &network
	}
	text, _ := json.Marshal(p.Pod) // only its length matters
	p.size = len(text)
	return p
}

func trimLease(object runtime.Object) lease {
	l := object.(*coordinationv1.Lease)
	if l.Spec.RenewTime == nil {
		return lease{node: l.Name}
	}
	return lease{l.Name, l.Spec.RenewTime.UTC()}
}

// update changes what is known of a node, and has it reported if change says so.
func (r *Reporter) update(name string, change func(*node) (matters bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.nodes[name]
	if n == nil {
		n = &node{pods: map[string]pod{}}
		r.nodes[name] = n
	}
	if change(n) && n.covered {
		r.dirty[name] = true
		conn.Notify(r.wake)
	}
	if n.object == nil && len(n.pods) == 0 && n.heartbeat.IsZero() && !n.covered {
		delete(r.nodes, name)
	}
}

func (r *Reporter) nodeChanged(change cluster.Change, gone bool) {
	var appeared bool
	r.update(change.Node.Name, func(n *node) bool {
		appeared, n.object = n.object == nil, change.Node
		if gone {
			n.object, n.published, n.endpoint = nil, nil, ""
		}
		return true
	})
	if r.Noticed != nil && (appeared || gone) {
		r.Noticed(change.Node.Name, gone)
	}
}

func (r *Reporter) podChanged(p pod, gone bool) {
	r.update(p.Node, func(n *node) bool {
		if n.pods[p.UID] = p; gone {
			delete(n.pods, p.UID)
		} else if p.component != nil && p.component.Endpoint != "" {
			n.endpoint = p.component.Endpoint
		}
		return true
	})
}

func (r *Reporter) leaseChanged(l lease, gone bool) {
	r.update(l.node, func(n *node) bool {
		if n.heartbeat = l.renewed; gone {
			n.heartbeat = time.Time{}
		}
		return n.object != nil && n.object.Managed.Owned()
	})
}

// Cover starts or stops reporting on a node. Starting, even again, publishes everything about it.
func (r *Reporter) Cover(name string, covered bool) {
	r.update(name, func(n *node) bool {
		n.covered, n.published = covered, nil
		return true
	})
}

// Repeat publishes a node's kubelet status, whether or not it has changed.
func (r *Reporter) Repeat(name string) {
	r.update(name, func(n *node) bool {
		if n.published != nil {
			n.published = &report{pages: n.published.pages}
		}
		return true
	})
}

// Endpoints returns the API servers' own addresses, by node.
func (r *Reporter) Endpoints() map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	endpoints := map[string]string{}
	for name, n := range r.nodes {
		if n.endpoint != "" && n.object != nil {
			endpoints[name] = n.endpoint
		}
	}
	return endpoints
}

// Run publishes changes until the context ends. Changes that come faster than they can be sent are merged.
func (r *Reporter) Run(ctx context.Context) error {
	const atOnce = 16
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.wake:
		}
		r.mu.Lock()
		dirty := r.dirty
		r.dirty = map[string]bool{}
		r.mu.Unlock()
		var group errgroup.Group
		group.SetLimit(atOnce)
		for name := range dirty {
			group.Go(func() error { return r.publish(ctx, name) })
		}
		if err := group.Wait(); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot report; trying again")
			_ = conn.Sleep(ctx, time.Second)
		}
	}
}

func (r *Reporter) publish(ctx context.Context, name string) error {
	var before, now *report
	r.update(name, func(n *node) bool {
		if n.covered && n.object != nil {
			before, now = n.published, r.describe(n)
			n.published = now
		}
		return false
	})
	if now == nil {
		return nil
	}
	var changed []events.Payload
	for page, pods := range now.pages {
		if before == nil || len(before.pages) != len(now.pages) || !reflect.DeepEqual(before.pages[page], pods) {
			changed = append(changed, &events.PodStatus{
				NodeUID: now.kubelet.NodeUID, Reporter: now.kubelet.Reporter, Page: page, Pages: len(now.pages), Pods: pods,
			})
		}
	}
	if before == nil || !reflect.DeepEqual(before.kubelet, now.kubelet) {
		changed = append(changed, &now.kubelet)
	}
	for _, data := range changed {
		e := events.New(r.Source, data)
		e.Node = name
		if err := r.Log.Publish(ctx, e); err != nil {
			r.update(name, func(n *node) bool { n.published = nil; return true })
			return err
		}
		if _, is := data.(*events.KubeletStatus); is && r.Reported != nil {
			r.Reported()
		}
	}
	return nil
}

func (r *Reporter) describe(n *node) *report {
	var components []events.Component
	var network []events.NetworkPod
	size, pages := 0, 1
	for _, p := range n.pods {
		if p.network != nil {
			network = append(network, *p.network)
		}
		if size += p.size; p.component != nil {
			components = append(components, *p.component)
		}
	}
	for size > pages*pageBytes && pages < events.MaxPodPages {
		pages *= 2
	}
	now := &report{kubelet: n.object.Status(components), pages: slices.Repeat([][]events.Pod{{}}, pages)}
	now.kubelet.Network = cluster.SortNetworkPods(network)
	if n.object.Managed.Owned() {
		now.kubelet.Heartbeat = n.heartbeat
	}
	if r.Decorate != nil {
		r.Decorate(&now.kubelet)
	}
	for _, uid := range slices.Sorted(maps.Keys(n.pods)) {
		page := events.PodPage(uid, pages)
		now.pages[page] = append(now.pages[page], *n.pods[uid].Pod)
	}
	return now
}

// Package kubelet simulates kubelets. They register Nodes, renew Leases and
// report pods as running, but run no containers.
//
// A Fleet watches Nodes and pods once for all its kubelets. Every write is
// derived from the wanted state and the watched state, and is retried until
// they agree, so an API outage only delays it. All methods are safe for
// concurrent use.
package kubelet

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
)

const (
	podWorkers     = 8
	retryDelay     = 100 * time.Millisecond
	probeEvery     = 250 * time.Millisecond
	requestTimeout = 10 * time.Second
)

// Timings apply to every simulated kubelet of a fleet.
type Timings struct {
	PodStart time.Duration
	PodStop  time.Duration
	Lease    time.Duration
}

// Fleet is a set of simulated kubelets.
type Fleet struct {
	ctx     context.Context
	client  kubernetes.Interface
	timings Timings
	port    int
	nodes   *watched[*corev1.Node]
	pods    *watched[*corev1.Pod]
	queue   workqueue.TypedDelayingInterface[string]

	mu       sync.Mutex
	kubelets map[string]*Kubelet
	lives    map[string]*podLife
	runtime  Runtime
}

// Runtime runs some pods for real.
type Runtime interface {
	Runs(*corev1.Pod) bool
	// Ready starts the pod if need be, and probes it. It runs a pod that is never restarted to its end, and says whether that succeeded.
	Ready(context.Context, *corev1.Pod) bool
	// Stop returns once the pod has stopped.
	Stop(*corev1.Pod)
}

// Use hands the pods that it runs to a runtime.
func (f *Fleet) Use(r Runtime) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.runtime = r
}

// runtimeOf returns nil for a pod that is only simulated.
func (f *Fleet) runtimeOf(pod *corev1.Pod) Runtime {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.runtime == nil || !f.runtime.Runs(pod) {
		return nil
	}
	return f.runtime
}

// StartFleet starts an empty fleet that runs until ctx ends. Its nodes advertise
// port, which they do not serve, so that `kubectl logs` fails at once.
func StartFleet(ctx context.Context, client kubernetes.Interface, timings Timings, port int) *Fleet {
	f := &Fleet{
		ctx: ctx, client: client, timings: timings, port: port,
		queue:    workqueue.NewTypedDelayingQueue[string](),
		kubelets: map[string]*Kubelet{},
		lives:    map[string]*podLife{},
	}
	nodes, pods := client.CoreV1().Nodes(), client.CoreV1().Pods(metav1.NamespaceAll)
	f.nodes = &watched[*corev1.Node]{
		list:    func(ctx context.Context) (runtime.Object, error) { return nodes.List(ctx, metav1.ListOptions{}) },
		watch:   nodes.Watch,
		changed: func(name string) { f.kubelet(name).wake() },
	}
	f.pods = &watched[*corev1.Pod]{
		list:    func(ctx context.Context) (runtime.Object, error) { return pods.List(ctx, metav1.ListOptions{}) },
		watch:   pods.Watch,
		changed: f.queue.Add,
	}
	go f.nodes.run(ctx)
	go f.pods.run(ctx)
	for range podWorkers {
		go f.syncPods()
	}
	context.AfterFunc(ctx, f.queue.ShutDown)
	return f
}

// kubelet returns nil for a node that the fleet does not simulate.
func (f *Fleet) kubelet(node string) *Kubelet {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.kubelets[node]
}

// attempt bounds one round of requests, and reports whether it succeeded.
// Failures are expected during outages, and every caller tries again.
func attempt(ctx context.Context, do func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return do(ctx) == nil
}

package kubelet

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// Config describes a simulated kubelet and its Node.
type Config struct {
	Name        string
	Version     string // reported verbatim
	Labels      map[string]string
	Taints      []corev1.Taint
	Allocatable corev1.ResourceList
	// StaticPods, if set, is polled for the pods to mirror.
	StaticPods func() []StaticPod
	// OnRunning, if set, is told of each pod that is reported as running.
	OnRunning func(*corev1.Pod)
}

// State is what a simulated kubelet really is, whatever the API shows yet.
type State struct {
	Version      string
	BootID       string
	Running      bool
	ShuttingDown bool // reported as not Ready
	starts       int
}

// Kubelet is one simulated kubelet.
type Kubelet struct {
	fleet   *Fleet
	config  Config
	nodeUID types.UID
	wakeUp  chan struct{}
	cancel  context.CancelFunc

	mu     sync.Mutex
	state  State
	pinned map[string]string // container name to image
}

// Add registers a Node, and starts its simulated kubelet.
func (f *Fleet) Add(ctx context.Context, config Config) (*Kubelet, error) {
	k := &Kubelet{
		fleet: f, config: config, wakeUp: make(chan struct{}, 1), pinned: map[string]string{},
		state: State{Version: config.Version, BootID: string(uuid.NewUUID()), Running: true},
	}
	node, err := f.client.CoreV1().Nodes().Create(ctx, k.newNode(), metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("registering simulated node %s: %w", config.Name, err)
	}
	k.nodeUID = node.UID
	life, cancel := context.WithCancel(f.ctx)
	k.cancel = cancel
	f.mu.Lock()
	f.kubelets[config.Name] = k
	f.mu.Unlock()
	go k.reportNode(life)
	if config.StaticPods != nil {
		go k.mirrorStaticPods(life)
	}
	k.resyncPods()
	return k, nil
}

// Remove ends a node's simulated kubelet for good, and leaves the Node as it is.
func (f *Fleet) Remove(node string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if k := f.kubelets[node]; k != nil {
		k.cancel()
		delete(f.kubelets, node)
	}
}

// State returns the kubelet's real state.
func (k *Kubelet) State() State {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state
}

// Stop silences the kubelet: no Lease, no status, no pod starts or ends.
func (k *Kubelet) Stop() { k.change(func(s *State) { s.Running = false }) }

// Start starts or restarts the kubelet, which reports at once.
func (k *Kubelet) Start() { k.change(start) }

// RestartAt restarts the kubelet at another version.
func (k *Kubelet) RestartAt(version string) {
	k.change(func(s *State) { start(s); s.Version = version })
}

// Boot starts the kubelet with a new boot id.
func (k *Kubelet) Boot() {
	k.change(func(s *State) { start(s); s.BootID = string(uuid.NewUUID()) })
}

// ShutDown reports the node as not Ready until the next start, as a graceful
// node shutdown does. Pods neither start nor end meanwhile.
func (k *Kubelet) ShutDown() { k.change(func(s *State) { s.ShuttingDown = true }) }

func start(s *State) {
	s.Running, s.ShuttingDown = true, false
	s.starts++
}

// PinImage makes containers of that name report image, whatever their spec
// says. An empty image lifts the pin.
func (k *Kubelet) PinImage(container, image string) {
	k.mu.Lock()
	k.pinned[container] = image
	k.mu.Unlock()
	k.resyncPods()
}

func (k *Kubelet) pinnedImages() map[string]string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.pinned)
}

func (k *Kubelet) change(edit func(*State)) {
	k.mu.Lock()
	edit(&k.state)
	k.mu.Unlock()
	k.wake()
	k.resyncPods()
}

func (k *Kubelet) wake() {
	if k == nil {
		return
	}
	select {
	case k.wakeUp <- struct{}{}:
	default:
	}
}

func (k *Kubelet) resyncPods() {
	for key, pod := range k.fleet.pods.snapshot() {
		if pod.Spec.NodeName == k.config.Name {
			k.fleet.queue.Add(key)
		}
	}
}

// now has the API's precision, so that what was written equals what is read back.
func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

package host

import (
	"slices"
	"sync"
	"time"

	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/hostcall"
)

// The components whose changes are recorded.
const (
	APIServer         = controlplane.APIServer
	ControllerManager = controlplane.ControllerManager
	Scheduler         = controlplane.Scheduler
	Etcd              = "etcd"
	KubeProxy         = "kube-proxy"
	Kubelet           = "kubelet"
	// Boot stands for the host itself. Its "versions" are boot ids.
	Boot = "boot"
)

// Operation is one call that a simulated host received.
type Operation struct {
	hostcall.Request
	Start time.Time
	End   time.Time // zero while it runs
	Error string
}

// Change is the moment that a component really began to run a version.
// Versions have no leading "v". A node's first versions have an empty From.
type Change struct {
	Time      time.Time
	Node      string
	Component string
	From, To  string
}

// record is the lab's own history of its hosts, independent of Refit and of the API server.
type record struct {
	mu         sync.Mutex
	operations []Operation
	changes    []Change
	running    map[placement]string
}

type placement struct{ node, component string }

func (r *record) begin(request hostcall.Request) (end func(error)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := len(r.operations)
	r.operations = append(r.operations, Operation{Request: request, Start: time.Now()})
	return func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.operations[i].End = time.Now()
		if err != nil {
			r.operations[i].Error = err.Error()
		}
	}
}

// runs records the version that a component runs, if it has changed.
func (r *record) runs(node, component, version string, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	at := placement{node, component}
	if from := r.running[at]; from != version {
		r.running[at] = version
		r.changes = append(r.changes, Change{Time: since, Node: node, Component: component, From: from, To: version})
	}
}

// Operations returns every operation so far, in the order that they began.
// Reading the installed version is not one.
func (s *Site) Operations() []Operation {
	s.record.mu.Lock()
	defer s.record.mu.Unlock()
	return slices.Clone(s.record.operations)
}

// Changes returns every change so far, oldest first.
func (s *Site) Changes() []Change {
	s.record.mu.Lock()
	defer s.record.mu.Unlock()
	changes := slices.Clone(s.record.changes)
	slices.SortStableFunc(changes, func(a, b Change) int { return a.Time.Compare(b.Time) })
	return changes
}

// Package host simulates the machines under the lab's nodes: what an agent's
// driver would do to them, how long it takes, and how it goes wrong. Only the
// control-plane swap is real. All methods are safe for concurrent use.
package host

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/kubernetes"

	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/hostcall"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/process"
)

// SiteConfig is what all simulated hosts share.
type SiteConfig struct {
	ControlPlane *controlplane.ControlPlane
	Fleet        *kubelet.Fleet
	Client       kubernetes.Interface
	Version      string                      // of Kubernetes, at the start
	Releases     map[string]binaries.Release // by version
	Etcd         map[string]string           // the simulated etcd version, by Kubernetes version
}

// Site is the set of simulated hosts.
type Site struct {
	config   SiteConfig
	ctx      context.Context
	cancel   context.CancelFunc
	listener net.Listener
	record   record
	working  sync.RWMutex // held for reading by whatever may start a process

	proxyMu      sync.Mutex
	proxyVersion string

	mu    sync.Mutex
	hosts map[string]*Host
}

// StartSite creates the kube-proxy DaemonSet, and listens for lab-host.
func StartSite(ctx context.Context, config SiteConfig) (*Site, error) {
	s := &Site{config: config, hosts: map[string]*Host{}, proxyVersion: config.Version}
	s.record.running = map[placement]string{}
	if err := s.createProxy(ctx); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", process.Loopback(0))
	if err != nil {
		return nil, fmt.Errorf("listening for calls to simulated hosts: %w", err)
	}
	s.listener = listener
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go hostcall.Serve(listener, s.handle)
	return s, nil
}

// Address is the first argument of lab-host.
func (s *Site) Address() string { return s.listener.Addr().String() }

// Host returns a node's simulated host, or nil.
func (s *Site) Host(node string) *Host {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hosts[node]
}

// Hosts returns every simulated host, by name.
func (s *Site) Hosts() []*Host {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.hosts), func(a, b *Host) int { return strings.Compare(a.name, b.name) })
}

// Remove ends a node's simulated host and kubelet.
func (s *Site) Remove(node string) {
	s.config.Fleet.Remove(node)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.hosts, node)
}

// Close cuts every operation short. Once it returns, none starts a process.
func (s *Site) Close() {
	s.cancel()
	_ = s.listener.Close()
	s.working.Lock()
	defer s.working.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.hosts)
}

func (s *Site) handle(request hostcall.Request, output io.Writer) error {
	h := s.Host(request.Node)
	if h == nil {
		return fmt.Errorf("running %s: the lab has no node %q", request.Op, request.Node)
	}
	return h.Run(request, output)
}

// work runs do, unless the site is closed.
func (s *Site) work(do func(context.Context) error) error {
	s.working.RLock()
	defer s.working.RUnlock()
	if s.ctx.Err() != nil {
		return fmt.Errorf("the lab is closed: %w", s.ctx.Err())
	}
	return do(s.ctx)
}

// after runs do in the background once a fault's wait is over. There is no caller to
// return an error to, so an error shows as a component that never becomes ready.
func (s *Site) after(fault *Fault, do func(context.Context) error) {
	go func() {
		if fault.wait(s.ctx) == nil {
			_ = s.work(do)
		}
	}()
}

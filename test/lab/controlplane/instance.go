package controlplane

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/process"
)

// apiServerGrace lets requests in flight finish, and reach the audit log.
const apiServerGrace = 2 * time.Second

// Instance is one control-plane node's API server, controller-manager and
// scheduler. Its methods are safe for concurrent use.
type Instance struct {
	name       string
	plane      *ControlPlane
	components map[string]*component
	leases     kubernetes.Interface // through the local API server

	changing sync.Mutex
}

func (c *ControlPlane) newInstance(name string) (*Instance, error) {
	i := &Instance{name: name, plane: c, components: map[string]*component{}}
	for _, program := range Components {
		port, err := process.FreePort()
		if err != nil {
			return nil, err
		}
		i.components[program] = &component{name: program, port: port, probes: c.probes, next: c.config.Release}
		i.components[program].spec = process.Spec{
			Args:      i.flags(program, port),
			Env:       []string{"GOGC=300"}, // memory is cheaper here than start-up time
			Log:       c.logPath(program + "-" + name),
			Supervise: true,
		}
	}
	for _, program := range []string{ControllerManager, Scheduler} {
		if err := c.writeKubeconfig(i.kubeconfig(program), i.Address(), "system:"+program, Administrators); err != nil {
			return nil, err
		}
	}
	config, err := LoadKubeconfig(i.kubeconfig(ControllerManager))
	if err != nil {
		return nil, err
	}
	i.leases, err = kubernetes.NewForConfig(config)
	return i, err
}

// Address is where this instance's API server listens, whatever its version.
func (i *Instance) Address() string { return process.Loopback(i.components[APIServer].port) }

// State describes one of Components.
func (i *Instance) State(component string) State { return i.components[component].state() }

// Start starts whatever is stopped, and returns once everything is ready.
func (i *Instance) Start(ctx context.Context) error {
	i.changing.Lock()
	defer i.changing.Unlock()
	return i.start(ctx, Components)
}

// Stop stops all three processes until Start.
func (i *Instance) Stop(ctx context.Context) {
	i.changing.Lock()
	defer i.changing.Unlock()
	i.stop(ctx, Components)
}

// Swap stops the named components, starts those of release on the same ports
// and the same etcd, and returns once they are ready.
func (i *Instance) Swap(ctx context.Context, release binaries.Release, components []string) error {
	i.changing.Lock()
	defer i.changing.Unlock()
	i.stop(ctx, components)
	for _, name := range components {
		i.components[name].install(release)
	}
	return i.start(ctx, components)
}

func (i *Instance) stop(ctx context.Context, components []string) {
	for _, name := range components {
		if name != APIServer {
			i.stopAndHandOver(ctx, i.components[name])
		}
	}
	if slices.Contains(components, APIServer) {
		i.components[APIServer].stop(apiServerGrace)
	}
}

// start needs components in the order of Components: the others would back off
// for seconds if they found no API server.
func (i *Instance) start(ctx context.Context, components []string) error {
	for _, name := range components {
		if err := i.components[name].start(); err != nil {
			return err
		}
		if name == APIServer {
			if err := i.components[name].waitReady(ctx); err != nil {
				return err
			}
		}
	}
	for _, name := range components {
		if err := i.components[name].waitReady(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (i *Instance) kubeconfig(program string) string {
	return i.plane.path(program + "-" + i.name + ".kubeconfig")
}

func (i *Instance) auditLog() string { return i.plane.logPath("audit-" + i.name) }

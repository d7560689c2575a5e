// Package lab runs a real Kubernetes control plane and a real NATS server on
// loopback, with simulated kubelets and hosts, and Refit's own processes beside
// them. A Lab's methods are safe for concurrent use, so parallel tests can
// share one. docs/lab.md is the manual.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// Options says how to run a scenario.
type Options struct {
	// Dir holds the lab's state and logs. It must be new or empty, and is kept.
	// By default the lab uses a temporary folder, which Close removes.
	Dir string
	// Bin is the folder that Build filled. If it is empty, Refit is not started.
	Bin string
	// NoAgent names the nodes whose agent is not started.
	NoAgent []string
	// AgentsReadAllPods gives the agents an admin kubeconfig in place of their kubelets' credentials, for agents of an earlier release.
	AgentsReadAllPods bool
	// Standbys gives each service a second process.
	Standbys bool
	// Args holds extra arguments by process name. Those under Agents go to every agent.
	Args map[string][]string
	// Progress, if set, gets a line for each slow step.
	Progress io.Writer
}

// Lab is a running lab.
type Lab struct {
	Scenario scenario.Scenario    // with its defaults filled in
	Dir      string               // absolute
	Client   kubernetes.Interface // acts as Admin
	Config   *rest.Config         // acts as Admin
	NATS     *NATS

	options     Options
	releases    map[string]binaries.Release
	plane       *controlplane.ControlPlane
	site        *host.Site
	fleet       *kubelet.Fleet
	kubeletPort int
	kubeconfigs map[User]string
	closers     []func()
	closeOnce   sync.Once

	mu        sync.Mutex
	processes map[string]*process.Process
}

// Start returns once the nodes are Ready, the workloads are available and
// Refit's processes have been started. ctx bounds only that; Close ends the lab.
func Start(ctx context.Context, s scenario.Scenario, options Options) (*Lab, error) {
	if err := s.Validate(); err != nil {
		return nil, fmt.Errorf("checking the scenario: %w", err)
	}
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	l := &Lab{Scenario: s.WithDefaults(), options: options, processes: map[string]*process.Process{}}
	for _, step := range []func(context.Context) error{
		l.makeDir, l.startControlPlane, l.connect, l.startHosts, l.populate, l.startNATS, l.startRefit,
	} {
		if err := step(ctx); err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

// Close ends every process of the lab. It may be called more than once.
func (l *Lab) Close() {
	l.closeOnce.Do(func() {
		for i := len(l.closers) - 1; i >= 0; i-- {
			l.closers[i]()
		}
	})
}

func (l *Lab) onClose(do func()) { l.closers = append(l.closers, do) }

// LogDir holds one log file for each process, and the audit logs.
func (l *Lab) LogDir() string { return filepath.Join(l.Dir, "logs") }

// Deploy creates workloads, and waits until they are available and their PDBs have a status.
func (l *Lab) Deploy(ctx context.Context, workloads ...workload.Workload) error {
	if err := workload.Create(ctx, l.Client, workloads...); err != nil {
		return err
	}
	return workload.WaitAvailable(ctx, l.Client, workloads...)
}

// Audit returns the mutating requests that the API servers have answered. An
// entry is written just after its answer, so the very latest may be missing.
func (l *Lab) Audit() ([]audit.Entry, error) {
	entries, err := l.plane.Audit()
	for at := range entries {
		entries[at].User = actingAs(entries[at].User)
	}
	return entries, err
}

// Operations returns the lab's own record of what the simulated hosts were asked.
func (l *Lab) Operations() []host.Operation { return l.site.Operations() }

// Changes returns the lab's own record of when each component really changed version.
func (l *Lab) Changes() []host.Change { return l.site.Changes() }

// ControlPlane gives access to the real processes, to read their state or cause an outage.
func (l *Lab) ControlPlane() *controlplane.ControlPlane { return l.plane }

func (l *Lab) makeDir(context.Context) (err error) {
	dir := l.options.Dir
	if dir == "" {
		if dir, err = os.MkdirTemp("", "refit-lab-"); err != nil {
			return fmt.Errorf("making the lab's folder: %w", err)
		}
		l.onClose(func() { _ = os.RemoveAll(dir) })
	} else if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("the lab's folder %s is not empty; remove it or name another", dir)
	}
	l.Dir, err = filepath.Abs(dir)
	if err = errors.Join(err, os.MkdirAll(l.LogDir(), 0o700)); err != nil {
		return fmt.Errorf("making the lab's folder: %w", err)
	}
	return nil
}

// fetch finds every version's binaries now, so that no operation waits for a download.
func (l *Lab) fetch(ctx context.Context) (etcd string, err error) {
	source, err := binaries.DefaultSource(l.options.Progress)
	if err != nil {
		return "", err
	}
	l.releases = map[string]binaries.Release{}
	for _, version := range l.Scenario.Versions() {
		if l.releases[version], err = source.Kubernetes(ctx, version); err != nil {
			return "", err
		}
	}
	return source.Etcd(ctx)
}

func (l *Lab) startControlPlane(ctx context.Context) error {
	etcd, err := l.fetch(ctx)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(l.options.Progress, "Starting a real Kubernetes %s control plane\n", l.Scenario.Version)
	l.plane, err = controlplane.Start(ctx, controlplane.Config{
		Dir: l.Dir, LogDir: l.LogDir(), Etcd: etcd, Release: l.releases[l.Scenario.Version],
		Instances: instanceNames(l.Scenario), NodeGrace: l.Scenario.Timings.NodeGrace,
	})
	if err == nil {
		l.onClose(l.plane.Close)
	}
	return err
}

// instanceNames gives a scenario without control-plane nodes one instance that
// has no Node, as in a managed cluster. No node can have that instance's name.
func instanceNames(s scenario.Scenario) []string {
	var names []string
	for _, group := range s.Nodes {
		if group.Role == scenario.ControlPlane {
			names = append(names, group.NodeNames()...)
		}
	}
	if len(names) == 0 {
		return []string{"no_node"}
	}
	return names
}

func (l *Lab) startHosts(ctx context.Context) error {
	_, client, err := l.clientFor(SimulatedKubelet)
	if err != nil {
		return err
	}
	if l.kubeletPort, err = process.FreePort(); err != nil {
		return err
	}
	// kube-proxy's pods would be refused, and retried slowly, without a service account.
	if err := workload.EnsureNamespace(ctx, l.Client, "kube-system"); err != nil {
		return err
	}
	life, stopFleet := context.WithCancel(context.WithoutCancel(ctx))
	l.onClose(stopFleet)
	t := l.Scenario.Timings
	l.fleet = kubelet.StartFleet(life, client, kubelet.Timings{PodStart: t.PodStart, PodStop: t.PodStop, Lease: t.Lease}, l.kubeletPort)
	l.site, err = host.StartSite(ctx, host.SiteConfig{
		Fleet:        l.fleet,
		ControlPlane: l.plane, Client: client,
		Version: l.Scenario.Version, Releases: l.releases, Etcd: l.Scenario.Etcd,
	})
	if err == nil {
		l.onClose(l.site.Close)
	}
	return err
}

func (l *Lab) populate(ctx context.Context) error {
	_, _ = fmt.Fprintln(l.options.Progress, "Starting simulated nodes and their workloads")
	if _, err := l.addNodes(ctx, l.Scenario.Nodes...); err != nil {
		return err
	}
	for _, fault := range l.Scenario.Faults {
		if err := l.Host(fault.Node).Inject(fault.Fault); err != nil {
			return err
		}
	}
	return l.Deploy(ctx, l.Scenario.Workloads...)
}

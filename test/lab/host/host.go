package host

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/kubelet"
)

// Times says how long a simulated host's operations take.
type Times struct {
	Stage               time.Duration `yaml:"stage"`
	UpgradeControlPlane time.Duration `yaml:"upgradeControlPlane"` // before the real swap
	UpgradeKubelet      time.Duration `yaml:"upgradeKubelet"`
	Reboot              time.Duration `yaml:"reboot"`
	Action              time.Duration `yaml:"action"`
}

// Or fills the times that are zero from defaults.
func (t Times) Or(defaults Times) Times {
	return Times{
		Stage:               cmp.Or(t.Stage, defaults.Stage),
		UpgradeControlPlane: cmp.Or(t.UpgradeControlPlane, defaults.UpgradeControlPlane),
		UpgradeKubelet:      cmp.Or(t.UpgradeKubelet, defaults.UpgradeKubelet),
		Reboot:              cmp.Or(t.Reboot, defaults.Reboot),
		Action:              cmp.Or(t.Action, defaults.Action),
	}
}

// Host is the simulated machine of one node.
type Host struct {
	site     *Site
	name     string
	kubelet  *kubelet.Kubelet
	instance *controlplane.Instance // nil on a worker

	mu        sync.Mutex
	times     Times
	faults    []Fault
	installed string            // the kubelet on disk
	manifests map[string]string // the version that each static pod's manifest asks for
	etcd      etcdMember
}

// Add creates a simulated host and starts its kubelet. The node is a
// control-plane node if the control plane has an instance of its name.
func (s *Site) Add(ctx context.Context, node kubelet.Config, times Times) (*Host, error) {
	h := &Host{site: s, name: node.Name, times: times, installed: bare(node.Version), instance: s.config.ControlPlane.Instance(node.Name)}
	node.Version = reported(node.Version)
	node.OnRunning = h.noteProxy
	if h.instance != nil {
		h.setUpControlPlane()
		node.StaticPods = h.staticPods
	}
	var err error
	if h.kubelet, err = s.config.Fleet.Add(ctx, node); err != nil {
		return nil, err
	}
	h.note(Kubelet, h.installed)
	h.note(Boot, h.kubelet.State().BootID)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts[h.name] = h
	return h, nil
}

// Name is the node's name.
func (h *Host) Name() string { return h.name }

// Instance returns the node's real control-plane processes, or nil on a worker.
func (h *Host) Instance() *controlplane.Instance { return h.instance }

// Running returns what a component really runs, without a leading "v", or "" if the node has none.
func (h *Host) Running(component string) string {
	h.site.record.mu.Lock()
	defer h.site.record.mu.Unlock()
	return h.site.record.running[placement{h.name, component}]
}

// StopKubelet makes the node unreachable. The cluster notices after the scenario's nodeGrace.
func (h *Host) StopKubelet() { h.kubelet.Stop() }

// StartKubelet undoes StopKubelet.
func (h *Host) StartKubelet() { h.kubelet.Start() }

// SetKubeletVersion installs and runs any version at once, without an operation.
func (h *Host) SetKubeletVersion(version string) {
	h.installKubelet(version)
	h.restartKubelet()
}

// InstalledVersion is the kubelet on disk, which may not be the one that runs.
func (h *Host) InstalledVersion() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.installed
}

func (h *Host) installKubelet(version string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.installed = bare(version)
}

// restartKubelet records first, so the API never shows a version before the record does.
func (h *Host) restartKubelet() {
	version := h.InstalledVersion()
	h.note(Kubelet, version)
	h.kubelet.RestartAt(reported(version))
}

func (h *Host) note(component, version string) {
	h.site.record.runs(h.name, component, version, time.Now())
}

// reported adds the "v" that kubelets print, and leaves nonsense as it is.
func reported(version string) string {
	if version != "" && version[0] >= '0' && version[0] <= '9' {
		return "v" + version
	}
	return version
}

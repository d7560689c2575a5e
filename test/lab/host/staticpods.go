package host

import (
	"cmp"
	"context"
	"slices"

	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/kubelet"
)

const (
	defaultEtcdVersion = "3.5.26"
	endpointAnnotation = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"
)

// etcdMember is simulated: every API server uses the one real etcd.
type etcdMember struct{ down, unready bool }

// SetEtcdReady marks the node's simulated etcd member healthy or not.
func (h *Host) SetEtcdReady(ready bool) { h.editEtcd(func(m *etcdMember) { m.unready = !ready }) }

func (h *Host) editEtcd(edit func(*etcdMember)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit(&h.etcd)
}

func (h *Host) setUpControlPlane() {
	version := h.site.config.Version
	etcd := cmp.Or(h.site.config.Etcd[version], defaultEtcdVersion)
	h.manifests = map[string]string{APIServer: version, ControllerManager: version, Scheduler: version, Etcd: etcd}
	h.note(Etcd, etcd)
	h.noteProcesses()
}

func (h *Host) noteProcesses() {
	for _, component := range controlplane.Components {
		state := h.instance.State(component)
		h.site.record.runs(h.name, component, state.Version, state.Since)
	}
}

func (h *Host) staticPods() []kubelet.StaticPod {
	h.noteProcesses() // so the API never shows a version before the record does
	runningEtcd := h.Running(Etcd)
	h.mu.Lock()
	defer h.mu.Unlock()
	pods := []kubelet.StaticPod{{
		Component: Etcd, Image: image(Etcd, h.manifests[Etcd]), RunningImage: image(Etcd, runningEtcd),
		Running: !h.etcd.down, Ready: !h.etcd.down && !h.etcd.unready,
	}}
	for _, component := range controlplane.Components {
		state := h.instance.State(component)
		pod := kubelet.StaticPod{
			Component: component, Image: image(component, h.manifests[component]), RunningImage: image(component, state.Version),
			Running: state.PID != 0, Ready: state.Ready,
		}
		if component == APIServer {
			pod.Annotations = map[string]string{endpointAnnotation: h.instance.Address()}
		}
		pods = append(pods, pod)
	}
	return pods
}

func image(component, version string) string {
	if component == Etcd {
		return "registry.k8s.io/etcd:" + version + "-0"
	}
	return "registry.k8s.io/" + component + ":v" + version
}

// upgradeControlPlane moves every component, except what announce holds back.
func (h *Host) upgradeControlPlane(ctx context.Context, version string, announce *Fault) error {
	components := []string{Etcd, APIServer, ControllerManager, Scheduler}
	if announce == nil {
		return h.move(ctx, version, components)
	}
	held := []string{announce.Component}
	if announce.Component == APIServer {
		held = controlplane.Components // the others may not be newer than their API server
	}
	h.writeManifest(announce.Component, version)
	err := h.move(ctx, version, slices.DeleteFunc(components, func(c string) bool { return slices.Contains(held, c) }))
	if err == nil {
		h.site.after(announce, func(ctx context.Context) error { return h.move(ctx, version, held) })
	}
	return err
}

func (h *Host) move(ctx context.Context, version string, components []string) error {
	var processes []string
	for _, component := range components {
		if wanted := h.writeManifest(component, version); component == Etcd {
			h.note(Etcd, wanted)
		} else {
			processes = append(processes, component)
		}
	}
	err := h.instance.Swap(ctx, h.site.config.Releases[version], processes)
	h.noteProcesses()
	if err != nil {
		return err
	}
	return h.site.moveProxyIfLast(ctx, version)
}

// writeManifest asks for the component's version that goes with a Kubernetes version, and returns it.
func (h *Host) writeManifest(component, version string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if component == Etcd {
		version = cmp.Or(h.site.config.Etcd[version], h.manifests[Etcd])
	}
	h.manifests[component] = version
	return version
}

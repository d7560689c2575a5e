package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
)

// check names evidence. All but Log comes from the hosts and the API server, and not from Refit's own account.
type check struct {
	// Returned says that every node is Ready in its host's present boot, uncordoned, and without Refit's annotation. It does not wait.
	Returned bool `yaml:"returned"`
	// Version is that of every kubelet and control-plane process on the guests, and in a whole cluster that of kube-proxy.
	Version string `yaml:"version"`
	Etcd    string `yaml:"etcd"`
	// Packages is the version at which packages, holds and sources stand as kubeadm's guide leaves them.
	Packages string `yaml:"packages"`
	// Cordons is how many times a node has been cordoned, and never while another was.
	Cordons *int `yaml:"cordons"`
	// Served says that no call to the workload has failed.
	Served bool `yaml:"served"`
	// Proxied says that packages were fetched through the proxy.
	Proxied bool `yaml:"proxied"`
	// Snapshot is the version before which the driver's etcd snapshot was taken.
	Snapshot string `yaml:"snapshot"`
	// Log says that the invariants hold over the latest rollout's export, and that it replays.
	Log bool `yaml:"log"`
}

func (r *rig) check(ctx context.Context, c check) error {
	var errs []error
	when := func(asked bool, check func() error) {
		if asked {
			errs = append(errs, check())
		}
	}
	each := func(check func(*guest, context.Context) error) func() error {
		return func() error { return onEach(ctx, r.guests, check) }
	}
	when(c.Returned, each(r.checkReturned))
	when(c.Version != "", each(func(g *guest, ctx context.Context) error { return r.checkVersion(ctx, g, c.Version) }))
	when(c.Etcd != "", func() error { return r.guest(controlPlaneNode).checkRunning(ctx, "etcd", "etcd Version: "+c.Etcd) })
	when(c.Packages != "", each(func(g *guest, ctx context.Context) error { return g.checkPackages(ctx, r.scenario.Install, c.Packages) }))
	when(c.Cordons != nil, func() error { return r.observed.checkCordons(*c.Cordons) })
	when(c.Served, func() error { return r.observed.checkServed() })
	when(c.Proxied, func() error { return same("apt or dnf used the proxy", r.servers.proxied.Load() > 0, true) })
	when(c.Snapshot != "", func() error { return r.checkSnapshot(ctx, c.Snapshot) })
	when(c.Log, func() error { return r.checkLog(ctx) })
	return errors.Join(errs...)
}

func same[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	log.Printf("ok: %s: %v", what, got)
	return nil
}

func (r *rig) checkReturned(g *guest, ctx context.Context) error {
	node, nodeErr := r.client.CoreV1().Nodes().Get(ctx, g.name, metav1.GetOptions{})
	boot, bootErr := g.boot(ctx)
	if err := errors.Join(nodeErr, bootErr); err != nil {
		return err
	}
	return errors.Join(
		same(g.name+" is Ready and uncordoned", isReady(node) && !node.Spec.Unschedulable, true),
		same(g.name+" has Refit's annotation", node.Annotations["refit.dev/mark"] != "", false),
		same(g.name+" shows its kernel's boot id", node.Status.NodeInfo.BootID, boot.id),
	)
}

func (r *rig) checkVersion(ctx context.Context, g *guest, version string) error {
	node, err := r.client.CoreV1().Nodes().Get(ctx, g.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	errs := []error{same("the kubelet's version on Node "+g.name, node.Status.NodeInfo.KubeletVersion, "v"+version)}
	running := []string{"kubelet"}
	if r.scenario.Rig == "cluster" {
		running = append(running, "kube-proxy")
	}
	if g.name == controlPlaneNode {
		running = append(running, controlPlanePrograms...)
	}
	for _, name := range running {
		errs = append(errs, g.checkRunning(ctx, name, "Kubernetes v"+version))
	}
	return errors.Join(errs...)
}

// checkRunning asks a running process's own executable for its version.
func (g *guest) checkRunning(ctx context.Context, name, want string) error {
	got, err := g.ask(ctx, "/proc/$(pgrep --oldest --full '^[^ ]*"+name+" --')/exe --version")
	got, _, _ = strings.Cut(got, "\n")
	return errors.Join(err, same(fmt.Sprintf("the running %s on %s", name, g.name), got, want))
}

// packageEvidence has, for each package manager, a script and what it must print, given a minor and a version.
var packageEvidence = map[string]struct{ script, want string }{
	"apt": {
		`dpkg --audit; dpkg --verify kubeadm kubectl kubelet | grep -v ' c /etc/' || true
		dpkg-query --show --showformat '${Package} ${Version} ${Status}\n' kubeadm kubectl kubelet; cat /etc/apt/sources.list.d/*`,
		`kubeadm %[2]s-1.1 hold ok installed
kubectl %[2]s-1.1 hold ok installed
kubelet %[2]s-1.1 hold ok installed
deb [signed-by=/etc/apt/keyrings/kubernetes.asc] http://lab/core:/stable:/v%[1]s/deb/ /`,
	},
	"dnf": {
		`rpm --verify kubeadm kubectl kubelet; rpm --query kubeadm kubectl kubelet; grep -E '^(baseurl|gpgkey|exclude)' /etc/yum.repos.d/*`,
		`kubeadm-%[2]s-150500.1.1.x86_64
kubectl-%[2]s-150500.1.1.x86_64
kubelet-%[2]s-150500.1.1.x86_64
baseurl=http://lab/core:/stable:/v%[1]s/rpm/
gpgkey=http://lab/core:/stable:/v%[1]s/rpm/repodata/repomd.xml.key
exclude=kubelet kubeadm kubectl cri-tools kubernetes-cni`,
	},
}

func (g *guest) checkPackages(ctx context.Context, install, version string) error {
	evidence := packageEvidence[install]
	got, err := g.ask(ctx, evidence.script)
	want := fmt.Sprintf(evidence.want, release{version: version}.minor(), version)
	return errors.Join(err, same("the packages on "+g.name, "\n"+got, "\n"+want))
}

func (o *observed) checkCordons(want int) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return errors.Join(same("cordons", o.cordons, want), same("the most nodes cordoned at once", o.mostCordoned, min(want, 1)))
}

func (o *observed) checkServed() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.calls == 0 || len(o.failedCalls) > 0 {
		latest := lastLines(strings.Join(o.failedCalls, "\n"), 30)
		return fmt.Errorf("%d of %d calls to the workload failed:\n%s", len(o.failedCalls), o.calls, latest)
	}
	log.Printf("ok: none of %d calls to the workload failed", o.calls)
	return nil
}

// checkSnapshot has etcd's own tool restore the driver's snapshot, which verifies its checksum.
func (r *rig) checkSnapshot(ctx context.Context, version string) error {
	content, contentErr := r.guest(controlPlaneNode).shell(ctx, nil, "cat /var/lib/refit/snapshots/before-"+version+".db")
	etcdutl, etcdutlErr := r.cache.etcdProgram(ctx, etcdVersions[len(etcdVersions)-1], "etcdutl")
	file := r.path("etcd-snapshot.db")
	if err := errors.Join(contentErr, etcdutlErr, os.WriteFile(file, content, 0o600)); err != nil {
		return err
	}
	text := string(content)
	return errors.Join(
		run(ctx, etcdutl, "snapshot", "restore", file, "--data-dir", r.path("etcd-restored")),
		same("the snapshot holds kubeadm's configuration from before the upgrade",
			strings.Contains(text, "kubernetesVersion: v") && !strings.Contains(text, "kubernetesVersion: v"+version), true),
	)
}

func (r *rig) checkLog(ctx context.Context) error {
	path := r.path("rollout.jsonl")
	if err := r.do(ctx, `refit export --out "$1"; refit replay "$1" --verify`, path); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	record, err := export.Load(file)
	if err != nil {
		return err
	}
	result := invariant.CheckLog(record)
	errs := []error{result.Err()}
	for _, i := range []invariant.Invariant{invariant.NoEarlyUncordon, invariant.NoEarlyWork, invariant.AtMostOnce} {
		errs = append(errs, same("the export has steps by which to judge "+i.Name(), result.Examined[i] > 0, true))
	}
	return errors.Join(errs...)
}

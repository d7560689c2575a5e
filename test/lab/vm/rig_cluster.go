package main

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/test/lab/process"
)

// nodeGrace is how long a silent node stays Ready, as in kubeadm/init.yaml.
const nodeGrace = 2 * time.Minute

const initScript = `kubeadm init --skip-token-print --config /etc/kubeadm/init.yaml
export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl get configmap -n kube-system kubeadm-config -o yaml | grep -v imageTag: | kubectl replace --validate=false -f -`

// startCluster boots a cluster that kubeadm has made of guests alone, and installs all of Refit in it.
func (r *rig) startCluster(ctx context.Context) error {
	if err := r.offerControlPlane(); err != nil {
		return err
	}
	node, err := r.nodeMachine(ctx, r.wiring, r.scenario.Install)
	if err != nil {
		return err
	}
	inputs := []any{node.disk, kubeadmFiles, networkScript, initScript, r.scenario.Workers}
	disks, err := r.cache.entry("cluster", inputs, func(dir string) error {
		return r.makeCluster(ctx, node, dir)
	})
	if err != nil || r.prepare {
		return err
	}
	return inOrder(
		func() error {
			return r.boot(ctx, r.wiring.dir, func(name string) machine {
				return machine{debian: node.debian, keys: node.keys, disk: filepath.Join(disks, name+".qcow2")}
			})
		},
		func() error { _, err := r.connect(ctx); return err },
		func() error { return r.awaitServing(ctx) },
		func() error { return r.createWorkload(ctx) },
		func() error { return r.install(ctx, func() error { return r.makeInstall(ctx) }) },
	)
}

// makeInstall runs the README's command. It builds the image, so it has the user's own Go settings.
func (r *rig) makeInstall(ctx context.Context) error {
	cmd := r.make(ctx, "install", "HELM_FLAGS='"+strings.Join(r.helmFlags(), "' '")+"'")
	cmd.Env = append(os.Environ(), "KUBECONFIG="+r.path("kubeconfig"), "PATH="+r.bin+":"+os.Getenv("PATH"))
	_, err := output(cmd)
	return err
}

// makeCluster leaves a disk for each guest in dir.
func (r *rig) makeCluster(ctx context.Context, node machine, dir string) error {
	var admin []byte
	return inOrder(
		func() error { return os.Mkdir(dir, 0o700) },
		func() error { return r.boot(ctx, dir, func(string) machine { return node }) },
		func() error { return onEach(ctx, r.guests, (*guest).prepareNode) },
		func() error { log.Print("running kubeadm init"); return r.guest(controlPlaneNode).do(ctx, initScript) },
		func() (err error) { admin, err = r.connect(ctx); return err },
		func() error {
			return onEach(ctx, r.guests[1:], func(g *guest, ctx context.Context) error { return g.join(ctx, admin) })
		},
		func() error { return r.awaitServing(ctx) },
		func() error { return onEach(ctx, r.guests, (*guest).powerOff) },
	)
}

// connect points the rig at the control-plane guest, and returns the admin's kubeconfig as the guests use it.
func (r *rig) connect(ctx context.Context) ([]byte, error) {
	g := r.guest(controlPlaneNode)
	admin, err := g.shell(ctx, nil, "cat /etc/kubernetes/admin.conf")
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.Load(admin)
	if err != nil {
		return nil, err
	}
	for _, c := range config.Clusters {
		c.Server = "https://" + process.Loopback(g.ports[apiPort])
	}
	file := r.path("kubeconfig")
	return admin, errors.Join(clientcmd.WriteToFile(*config, file), r.use(file))
}

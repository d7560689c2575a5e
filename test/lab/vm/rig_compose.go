package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"testing/fstest"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/process"
	labscenario "github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// startCompose boots a guest that is no node, beside a lab of simulated nodes that has no Refit.
// The guest has Docker running, and docker-compose.yaml and a kubeconfig in /srv.
func (r *rig) startCompose(ctx context.Context) error {
	if r.prepare {
		return nil
	}
	l, err := r.startLab(ctx, labscenario.Scenario{
		Nodes:     []labscenario.Group{{Count: 3, Prefix: "simulated"}},
		Workloads: []workload.Workload{{Name: "web", Replicas: 2, AntiAffinity: true, PDB: &workload.PDB{MaxUnavailable: "1"}}},
	}, lab.Options{})
	if err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(l.Kubeconfig(lab.Admin))
	if err != nil {
		return err
	}
	// A container does not see the guest's /etc/hosts.
	for _, cluster := range config.Clusters {
		cluster.Server, cluster.TLSServerName = fmt.Sprintf("https://%s:%d", labAddress, apiPort), "kubernetes"
	}
	kubeconfig, kubeconfigErr := clientcmd.Write(*config)
	compose, composeErr := os.ReadFile("docker-compose.yaml")
	files, filesErr := tarOf(fstest.MapFS{
		"kubeconfig": {Data: kubeconfig, Mode: 0o644}, "docker-compose.yaml": {Data: compose, Mode: 0o644},
	})
	bootErr := r.boot(ctx, r.wiring.dir, func(string) machine { return r.bare })
	if err := errors.Join(kubeconfigErr, composeErr, filesErr, bootErr); err != nil {
		return err
	}
	g := r.guests[0]
	_, err = g.shell(ctx, bytes.NewReader(files),
		"tar -x -m -C /srv; systemctl unmask docker.service docker.socket; systemctl start docker")
	return errors.Join(err, r.use(l.Kubeconfig(lab.Admin),
		"REFIT_NATS=nats://"+process.Loopback(g.ports[natsPort]), "REFIT_CREDENTIALS="+r.path("home/operator"),
		"GUEST_SSH_CONFIG="+g.sshConfig(), "IMAGE_ARCHIVE="+r.dist("image-amd64.tar")))
}

package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab"
	labscenario "github.com/refit-k8s/refit/test/lab/scenario"
)

// labAddress is where a guest finds the relayed servers.
const labAddress = "10.0.2.100"

// startWorkers has guests join the lab's control plane, which is a minor ahead of them. NATS and the services run in the lab too.
func (r *rig) startWorkers(ctx context.Context) error {
	m, err := r.nodeMachine(ctx, r.wiring, r.scenario.Install)
	if err != nil || r.prepare {
		return err
	}
	// The guests take both of this machine's cores at times.
	lease := []string{"--lease", "20s"}
	l, err := r.startLab(ctx, labscenario.Scenario{}, lab.Options{
		Bin: r.bin, Args: map[string][]string{lab.Skew: lease, lab.Drain: lease, lab.Orchestrator: lease},
	})
	if err != nil {
		return err
	}
	joiner, joinerErr := l.NewUser("joiner")
	discovery, discoveryErr := guestKubeconfig(joiner)
	return inOrder(
		func() error {
			return errors.Join(joinerErr, discoveryErr, r.use(l.Kubeconfig(lab.Admin), l.NATS.Environment()...))
		},
		func() error {
			return r.do(ctx, `kubectl delete daemonset -n kube-system kube-proxy
				kubectl delete daemonset -n refit-system refit-agent
				kubectl create secret generic -n refit-system refit-agent --from-file "$1"
				kubectl apply --server-side --validate=false -f "$2/kubeadm.yaml"`, l.NATS.Credentials(auth.Agent), source+"/manifests")
		},
		func() error { return r.boot(ctx, r.wiring.dir, func(string) machine { return m }) },
		func() error {
			return onEach(ctx, r.guests, func(g *guest, ctx context.Context) error {
				return inOrder(func() error { return g.prepareNode(ctx) }, func() error { return g.join(ctx, discovery) })
			})
		},
		func() error { return r.createWorkload(ctx) },
		func() error {
			return r.install(ctx, func() error {
				// The lab has applied the chart's RBAC and admission policies already.
				const script = `helm install refit "$@" --namespace refit-system --wait --take-ownership --force-conflicts`
				return r.do(ctx, script, append(r.helmFlags(), r.dist("chart.tgz"),
					"--set", fmt.Sprintf("services.enabled=false,credentials.create=false,nats.url=nats://%s:%d", labAddress, natsPort))...)
			})
		},
	)
}

// startLab starts a lab at the second release, and relays its API server and its NATS to the guests.
func (r *rig) startLab(ctx context.Context, s labscenario.Scenario, options lab.Options) (*lab.Lab, error) {
	s.Version, s.Timings.NodeGrace, options.Dir = releases[1].version, nodeGrace, r.path("lab")
	l, err := lab.Start(ctx, s, options)
	if err != nil {
		return nil, err
	}
	r.onClose(l.Close)
	for port, address := range map[int]string{apiPort: l.Config.Host, natsPort: l.NATS.URL()} {
		u, err := url.Parse(address)
		if err == nil {
			r.wiring.relays[port], err = strconv.Atoi(u.Port())
		}
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

// guestKubeconfig returns one of the lab's kubeconfigs as a guest needs it.
func guestKubeconfig(file string) ([]byte, error) {
	config, err := clientcmd.LoadFromFile(file)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = fmt.Sprintf("https://kubernetes:%d", apiPort)
	}
	return clientcmd.Write(*config)
}

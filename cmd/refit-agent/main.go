//go:build unix

// Command refit-agent reports on one node, and does the work on its host.
package main

import (
	"context"
	"errors"
	"flag"
	"sync/atomic"

	"github.com/refit-k8s/refit/agent"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/process"
)

func main() {
	agent.SuperviseIfAsked()
	var options agent.Options
	flag.StringVar(&options.Node, "node", "", "this node's name")
	flag.StringVar(&options.StateDir, "state-dir", "/var/lib/refit", "the folder of the command journal, which must outlast a reboot")
	flag.DurationVar(&options.Heartbeat, "heartbeat", agent.DefaultHeartbeat, "how often the kubelet's status is repeated")
	path := flag.String("config", "", "the file that names the driver; without one the agent only reports")
	hostRoot := flag.String("host-root", "", "where a pod has the host's / mounted; empty if the agent runs on the host itself")
	kubelet := flag.String("kubelet-kubeconfig", "",
		"read the node's Pods as the kubelet: its kubeconfig's path on the host, or auto to look for it; as the agent itself if empty")
	prepare := func() (err error) {
		if err := options.Check(); err != nil {
			return err
		}
		options.Driver, err = agent.LoadDriver(*path, *hostRoot)
		return err
	}
	// The pod is Ready only after its first report, so that whoever waits for the pod can rely on the services knowing the agent.
	var reported atomic.Bool
	options.Reported = func() { reported.Store(true) }
	ready := func() error {
		if !reported.Load() {
			return errors.New("it has yet to report on its node")
		}
		return nil
	}
	process.Main(process.Program{
		Name: "refit-agent", Node: &options.Node, Prepare: prepare, Ready: ready,
		APIServers: func() []kube.Server { return agent.KubeletServers(*hostRoot) },
		Run: func(ctx context.Context, env process.Env) (err error) {
			if *kubelet != "" {
				if options.Pods, err = options.Driver.KubeletClient(env.Kube.Config, *kubelet); err != nil {
					return err
				}
			}
			return agent.Run(ctx, env, options)
		},
	})
}

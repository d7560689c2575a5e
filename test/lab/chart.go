package lab

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"os/exec"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/pods"
	"github.com/refit-k8s/refit/test/lab/process"
)

// RunChartPods has the simulated kubelets run the chart's pods as real processes, from the folder that Build filled.
// It is for a lab in which Refit is not otherwise installed.
func (l *Lab) RunChartPods(bin string) (*pods.Runner, error) {
	if err := l.writeAccounts(); err != nil {
		return nil, err
	}
	runner := &pods.Runner{
		Client: l.Client, Dir: l.Dir, LogDir: l.LogDir(), Bin: bin, KubeletKubeconfig: l.KubeletKubeconfig,
		Kubeconfig: func(account string) string { return l.Kubeconfig(accountPrefix + account) },
	}
	listener, err := net.Listen("tcp", process.Loopback(l.kubeletPort))
	if err != nil {
		return nil, fmt.Errorf("serving the simulated kubelets' port: %w", err)
	}
	server := httptest.NewUnstartedServer(runner.Kubelet())
	_ = server.Listener.Close()
	server.Listener, server.Config.ErrorLog = listener, log.New(io.Discard, "", 0)
	server.StartTLS()
	l.onClose(server.Close)
	l.onClose(runner.Close)
	l.fleet.Use(runner)
	return runner, nil
}

// ChartValues returns chart values with which the agents call the simulated hosts.
func (l *Lab) ChartValues(bin string) (string, error) {
	var values struct {
		Agent struct{ Config agentConfig }
	}
	values.Agent.Config = agentConfig{Driver: "exec", Exec: l.execDriver(filepath.Join(bin, hostProgram))}
	text, err := yaml.Marshal(values)
	return string(text), err
}

// Helm returns a helm command that acts on the lab as Admin.
func (l *Lab) Helm(ctx context.Context, args ...string) (*exec.Cmd, error) {
	source, err := binaries.DefaultSource(l.options.Progress)
	if err != nil {
		return nil, err
	}
	helm, err := source.Helm(ctx)
	cmd := exec.CommandContext(ctx, helm, args...)
	cmd.Env = l.Environment(Admin)
	return cmd, err
}

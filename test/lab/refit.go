package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/test/lab/process"
)

// The names of Refit's processes, which are also those of their programs and log files.
const (
	Skew         = "refit-skew"
	Drain        = "refit-drain"
	Orchestrator = "refit-orchestrator"
	// Agents stands for every agent in Options.Args.
	Agents = "refit-agent"
)

// Agent is the process name of a node's agent.
func Agent(node string) string { return Agents + "-" + node }

// Standby is the name of a service's second process. Either may lead.
func Standby(service string) string { return service + "-standby" }

// Process returns one of Refit's processes, or nil. Nothing restarts it but its
// Start. The agent of a node in Options.NoAgent exists, and has not been started.
func (l *Lab) Process(name string) *process.Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.processes[name]
}

// InstallRefit starts Refit in a lab that has none, with the options that concern it.
// No other method may run meanwhile.
func (l *Lab) InstallRefit(ctx context.Context, options Options) error {
	l.options.Bin, l.options.NoAgent, l.options.Standbys, l.options.Args = options.Bin, options.NoAgent, options.Standbys, options.Args
	l.options.AgentsReadAllPods = options.AgentsReadAllPods
	return l.startRefit(ctx)
}

// RemoveRefit kills Refit's processes and wipes NATS. No other method may run meanwhile.
func (l *Lab) RemoveRefit() error {
	l.killRefit()
	for _, p := range l.processes {
		_ = os.Remove(p.Log()) // one that never started has none
	}
	clear(l.processes)
	l.options.Bin = ""
	return l.NATS.Wipe()
}

func (l *Lab) startRefit(ctx context.Context) (err error) {
	if l.options.Bin == "" {
		return nil
	}
	if l.options.Bin, err = filepath.Abs(l.options.Bin); err != nil {
		return err
	}
	for _, program := range []string{Skew, Drain, Orchestrator, Agents, hostProgram} {
		if _, err := os.Stat(filepath.Join(l.options.Bin, program)); err != nil {
			return fmt.Errorf("starting Refit in the lab: %w; build Refit's and the lab's commands into that folder", err)
		}
	}
	if err := errors.Join(l.applyRBAC(ctx), l.placeAgentPods(ctx)); err != nil {
		return err
	}
	for _, service := range []string{Skew, Drain, Orchestrator} {
		args := []string{"--credentials", l.NATS.Credentials(auth.Services)}
		if err = l.define(service, service, args).Start(); err == nil && l.options.Standbys {
			err = l.define(Standby(service), service, args).Start()
		}
		if err != nil {
			return err
		}
	}
	return l.startAgents(ctx, l.HostNames())
}

func (l *Lab) startAgents(ctx context.Context, nodes []string) error {
	if l.options.Bin == "" {
		return nil
	}
	for _, node := range nodes {
		state, config, err := l.prepareAgent(node)
		if err == nil {
			err = l.writeAgentCredentials(ctx, node)
		}
		kubelet, kubeletErr := l.KubeletKubeconfig(node)
		if err = errors.Join(err, kubeletErr); err != nil {
			return fmt.Errorf("preparing the agent of %s: %w", node, err)
		}
		args := []string{"--node", node, "--state-dir", state, "--config", config, "--credentials", l.AgentCredentials(node)}
		args = append(args, l.options.Args[Agents]...)
		if l.options.AgentsReadAllPods {
			args = append(args, "--kubeconfig", l.Kubeconfig(AgentUser))
		} else {
			args = append(args, "--kubelet-kubeconfig", kubelet)
		}
		agent := l.define(Agent(node), Agents, args)
		if slices.Contains(l.options.NoAgent, node) {
			continue
		}
		if err := agent.Start(); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) define(name, program string, args []string) *process.Process {
	user := accountPrefix + program
	p := process.New(process.Spec{
		Path: filepath.Join(l.options.Bin, program),
		Args: slices.Concat([]string{"--nats", l.NATS.URL(), "--kubeconfig", l.Kubeconfig(user)}, args, l.options.Args[name]),
		Env:  l.Environment(user),
		Log:  filepath.Join(l.LogDir(), name+".log"),
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if replaced := l.processes[name]; replaced != nil {
		replaced.Kill()
	}
	l.processes[name] = p
	return p
}

func (l *Lab) killRefit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.processes {
		p.Kill()
	}
}

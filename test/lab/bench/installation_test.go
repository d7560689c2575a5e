package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/agent"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	program "github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/process"
	"github.com/refit-k8s/refit/test/lab/workload"
)

var services = []string{lab.Orchestrator, lab.Drain, lab.Skew}

// installation is NATS and the services as real processes, and real agents inside this one.
type installation struct {
	b                    *testing.B
	dir, url, kubeconfig string
	processes            map[string]*process.Process
	metrics              map[string]string
}

func install(b *testing.B, kubeconfig string) *installation {
	i := &installation{
		b: b, dir: b.TempDir(), kubeconfig: kubeconfig, processes: map[string]*process.Process{}, metrics: map[string]string{},
	}
	i.run("refit-nats", "init", i.dir)
	port := i.port()
	i.url = "nats://" + process.Loopback(port)
	i.start("refit-nats", "--credentials", i.credentials(auth.Server), "--store", filepath.Join(i.dir, "store"),
		"--port", strconv.Itoa(port))
	return i
}

func (i *installation) must(err error) {
	i.b.Helper()
	if err != nil {
		i.b.Fatal(err)
	}
}

func (i *installation) port() int {
	port, err := process.FreePort()
	i.must(err)
	return port
}

func (i *installation) credentials(role auth.Role) string {
	return filepath.Join(i.dir, string(role))
}

func (i *installation) start(program string, args ...string) {
	address := process.Loopback(i.port())
	p := process.New(process.Spec{
		Path: filepath.Join(labtest.Bin(), program), Args: append(args, "--http", address), Log: filepath.Join(i.dir, program+".log"),
	})
	i.processes[program], i.metrics[program] = p, "http://"+address+"/metrics"
	i.must(p.Start())
	i.b.Cleanup(func() {
		if p.Kill(); i.b.Failed() {
			fmt.Printf("the end of %s's log:\n%s\n", program, p.LogTail(8))
		}
	})
}

func (i *installation) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(i.b.Context(), filepath.Join(labtest.Bin(), program), args...)
	cmd.Env = []string{
		"HOME=" + i.dir, "KUBECONFIG=" + i.kubeconfig, "REFIT_NATS=" + i.url, "REFIT_CREDENTIALS=" + i.credentials(auth.Operator),
	}
	return cmd
}

func (i *installation) run(program string, args ...string) {
	i.b.Helper()
	if out, err := i.command(program, args...).CombinedOutput(); err != nil {
		i.b.Fatalf("%s %q: %v: %s", program, args, err, out[max(0, len(out)-2000):])
	}
}

func (i *installation) startServices() {
	for _, name := range services {
		i.start(name, "--nats", i.url, "--credentials", i.credentials(auth.Role(strings.TrimPrefix(name, "refit-"))),
			"--kubeconfig", i.kubeconfig)
	}
	for _, name := range services {
		i.awaitLead(name)
	}
}

func (i *installation) awaitLead(name string) {
	i.must(workload.Await(i.b.Context(), name+" to lead", func(context.Context) error {
		if i.metric(name, "refit_leader") == 0 {
			return errors.New("it does not")
		}
		return nil
	}))
}

// metric sums a process's series whose names start with prefix. It is 0 if the process does not answer.
func (i *installation) metric(name, prefix string) (sum float64) {
	response, err := http.Get(i.metrics[name])
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			value, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			sum += value
		}
	}
	return sum
}

// driverFile writes an agent configuration that upgrades the kubelet by calling a simulated host.
func (i *installation) driverFile(hosts string) string {
	path := filepath.Join(i.dir, "agent.yaml")
	i.must(os.WriteFile(path, fmt.Appendf(nil, "driver: exec\nexec: {upgradeKubelet: [%q, %q, upgrade-kubelet]}\n",
		filepath.Join(labtest.Bin(), "lab-host"), hosts), 0o600))
	return path
}

// startAgents returns once all have reported. Each has its own client of the API, and its own
// connection to NATS, with TLS. That is made in the orchestrator's role, as no node here has a token.
func (i *installation) startAgents(nodes []string, hosts string) {
	driver, driverErr := agent.LoadDriver(i.driverFile(hosts), "")
	config, configErr := clientcmd.BuildConfigFromFlags("", i.kubeconfig)
	own, ownErr := auth.Load(i.credentials(auth.Agent))
	borrowed, borrowedErr := auth.Load(i.credentials(auth.Orchestrator))
	i.must(errors.Join(driverErr, configErr, ownErr, borrowedErr))
	key, keyErr := own.VerifyingKey()
	options, err := borrowed.Options()
	i.must(errors.Join(keyErr, err))
	var running sync.WaitGroup
	i.b.Cleanup(running.Wait)
	starting := make(chan struct{}, 16)
	for _, node := range nodes {
		starting <- struct{}{}
		nc, dialErr := conn.Dial(i.url, node, append(options, nats.PingInterval(10*time.Second), nats.Timeout(time.Minute))...)
		client, err := kube.New(config)
		i.must(errors.Join(dialErr, err))
		running.Go(func() {
			defer nc.Close()
			if err := agent.Run(i.b.Context(), program.Env{NATS: nc, Kube: client, VerifyingKey: key}, agent.Options{
				Node: node, StateDir: filepath.Join(i.dir, "agents", node), Driver: driver, Heartbeat: agent.DefaultHeartbeat,
				Reported: sync.OnceFunc(func() { <-starting }),
			}); err != nil {
				i.b.Error(err)
			}
		})
	}
	for range cap(starting) {
		starting <- struct{}{}
	}
}

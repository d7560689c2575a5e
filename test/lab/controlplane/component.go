package controlplane

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/refit-k8s/refit/test/lab/binaries"
	"github.com/refit-k8s/refit/test/lab/process"
)

// The programs of an instance.
const (
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// Components lists an instance's programs.
var Components = []string{APIServer, ControllerManager, Scheduler}

// State is the real state of one component's process.
type State struct {
	Version string    // of the program that was last started
	Since   time.Time // when that version was first started
	PID     int       // 0 if it is not running
	Ready   bool
}

// component is one supervised, probed program, like a static pod.
type component struct {
	name   string
	port   int
	spec   process.Spec // without the path, which depends on the release
	probes *http.Client

	mu          sync.Mutex
	next        binaries.Release // what start will run
	version     string
	since       time.Time
	process     *process.Process // nil while stopped
	readyPID    int
	stopProbing context.CancelFunc
}

func (c *component) install(release binaries.Release) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next = release
}

func (c *component) start() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.process != nil {
		return nil
	}
	spec := c.spec
	spec.Path = c.next.Path(c.name)
	p := process.New(spec)
	if err := p.Start(); err != nil {
		return err
	}
	if c.version != c.next.Version {
		c.version, c.since = c.next.Version, time.Now()
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.process, c.stopProbing = p, cancel
	go c.probe(ctx, p)
	return nil
}

func (c *component) stop(grace time.Duration) {
	c.mu.Lock()
	p, stopProbing := c.process, c.stopProbing
	c.process = nil
	c.mu.Unlock()
	if p != nil {
		stopProbing()
		p.Stop(grace)
	}
}

func (c *component) state() State {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := State{Version: c.version, Since: c.since}
	if c.process != nil {
		state.PID = c.process.PID()
		state.Ready = state.PID != 0 && state.PID == c.readyPID
	}
	return state
}

func (c *component) waitReady(ctx context.Context) error {
	if err := waitUntil(ctx, func() bool { return c.state().Ready }); err != nil {
		return fmt.Errorf("waiting for %s %s: %w; %s ends:\n%s",
			c.name, c.state().Version, err, c.spec.Log, process.New(c.spec).LogTail(10))
	}
	return nil
}

// probe ties readiness to a process id, so that a restarted process starts as not ready.
// As in a kubelet, a ready process becomes not ready after three failures in a row.
func (c *component) probe(ctx context.Context, p *process.Process) {
	url := c.url("/healthz")
	if c.name == APIServer {
		url = c.url("/readyz")
	}
	for failures := 0; ctx.Err() == nil; {
		pid, pause := p.PID(), 100*time.Millisecond
		if healthy(ctx, c.probes, url) {
			failures, pause = 0, time.Second
			c.setReadyPID(pid)
		} else if failures++; failures >= 3 && ctx.Err() == nil {
			c.setReadyPID(0)
		}
		time.Sleep(pause)
	}
}

func (c *component) setReadyPID(pid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readyPID = pid
}

func (c *component) url(path string) string { return "https://" + process.Loopback(c.port) + path }

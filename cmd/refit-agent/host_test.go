//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/apitest"
	"github.com/refit-k8s/refit/test/natstest"
)

const (
	nodeName = "w-1.example.com"
	// asAgent in its environment turns the test binary into the agent.
	asAgent = "REFIT_TEST_AS_AGENT"

	// script stands for all host work. It notes its start and its end, and waits between them while its command has a gate.
	script = `cd "$1" || exit
echo $$ $PPID > "$REFIT_COMMAND_ID.pids"
echo "start-$REFIT_COMMAND_ID" >> effects
echo "node=$REFIT_NODE version=$REFIT_VERSION action=$REFIT_ACTION first=$REFIT_FIRST"
while [ -e "$REFIT_COMMAND_ID.gate" ]; do sleep 0.02; done
echo "Kubernetes v$REFIT_VERSION" > installed
echo "end-$REFIT_COMMAND_ID" >> effects
`
	configuration = `driver: exec
exec:
  stage: &work [sh, "DIR/script", "DIR"]
  upgradeControlPlane: *work
  upgradeKubelet: *work
  installedVersion: [cat, "DIR/installed"]
  actions:
    patch: *work
    missing: ["DIR/missing"]
    fail: [sh, -c, 'printf "%05000d" 0; echo "disk full" >&2; exit 3']
`
	kubeconfig = `{"current-context": "test", "contexts": [{"name": "test", "context": {"cluster": "test"}}],
		"clusters": [{"name": "test", "cluster": {"server": %q}}]}`
)

func TestMain(m *testing.M) {
	if os.Getenv(asAgent) == "" {
		os.Exit(m.Run())
	}
	main()
}

// host is a real agent process and a real NATS server, with a simulated API server and harmless scripts.
type host struct {
	*testing.T
	ctx    context.Context
	dir    string
	server *natstest.Server
	log    *conn.Client
	api    *apitest.Server
	agent  *exec.Cmd

	mu    sync.Mutex
	heard []events.Event
}

func newHost(t *testing.T) *host {
	t.Parallel()
	h := &host{T: t, ctx: natstest.Context(t), dir: t.TempDir(), server: natstest.Start(t), api: apitest.Start(t)}
	var err error
	h.log, err = conn.Setup(h.ctx, h.server.Connect(), conn.Options{})
	h.must(err)
	h.write("script", script)
	h.write("installed", "Kubernetes v1.33.4")
	h.write("config.yaml", strings.ReplaceAll(configuration, "DIR", h.dir))
	h.write("kubeconfig", fmt.Sprintf(kubeconfig, h.api.URL))
	h.putNode(cluster.Managed{})
	var following sync.WaitGroup
	for _, stream := range []string{events.StreamResults, events.StreamStatus} {
		following.Go(func() { _ = h.log.Follow(h.ctx, events.Query{Stream: stream}, h.hear, nil) })
	}
	t.Cleanup(func() {
		following.Wait()
		if h.agent != nil {
			h.kill()
		}
		if t.Failed() {
			t.Logf("the agent's log:\n%s", h.read("log"))
		}
	})
	return h
}

func started(t *testing.T) *host {
	h := newHost(t)
	h.start()
	return h
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) write(name, text string) {
	h.must(errors.Join(os.MkdirAll(filepath.Dir(h.path(name)), 0o700), os.WriteFile(h.path(name), []byte(text), 0o600)))
}

func (h *host) read(name string) string {
	text, _ := os.ReadFile(h.path(name)) // what is not there yet is empty
	return string(text)
}

func (h *host) until(what string, holds func() bool) {
	h.Helper()
	for !holds() {
		if conn.Sleep(h.ctx, 5*time.Millisecond) != nil {
			h.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (h *host) program(flags ...string) *exec.Cmd {
	self, err := os.Executable()
	h.must(err)
	program := exec.CommandContext(h.ctx, self, append([]string{
		"--nats", h.server.URL(), "--insecure", "--kubeconfig", h.path("kubeconfig"), "--node", nodeName,
		"--state-dir", h.path("state"), "--config", h.path("config.yaml"), "--heartbeat", "1h",
	}, flags...)...)
	program.Env = append(os.Environ(), asAgent+"=1", "GORACE=atexit_sleep_ms=0")
	return program
}

func (h *host) launch(flags ...string) {
	log, err := os.OpenFile(h.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	h.must(err)
	defer func() { _ = log.Close() }()
	h.agent = h.program(flags...)
	h.agent.Stderr = log
	h.must(h.agent.Start())
}

// start returns once the agent is listening.
func (h *host) start(flags ...string) {
	h.launch(flags...)
	h.sync()
}

// sync returns once the agent has taken every command sent so far.
func (h *host) sync() *events.CommandResult {
	cmd := h.command(events.NewID(), events.CommandConfirmEmpty)
	var found []*events.CommandResult
	h.until("the agent to listen", func() bool {
		if found = h.results(cmd.ID); len(found) == 0 {
			_ = h.log.Publish(h.ctx, envelope(cmd)) // one that fails is sent again
		}
		return len(found) > 0
	})
	return found[0]
}

func (h *host) kill() {
	_, _ = h.agent.Process.Kill(), h.agent.Wait() // it may have ended with the test's context
	h.agent = nil
}

// fails runs an agent that must not start.
func (h *host) fails(status int, want string, flags ...string) {
	h.Helper()
	program := h.program(flags...)
	if output, _ := program.CombinedOutput(); program.ProcessState.ExitCode() != status || !bytes.Contains(output, []byte(want)) {
		h.Errorf("%q: want status %d and %q, got %s and %s", flags, status, want, program.ProcessState, output)
	}
}

func node() *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, UID: "uid-1"}, Status: corev1.NodeStatus{
		NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v1.33.4", BootID: "boot-1"},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
}

func (h *host) putNode(managed cluster.Managed) {
	n := node()
	managed.WriteTo(n)
	h.api.Put(n)
}

func ownedFor(cmd events.Command) cluster.Managed {
	return cluster.Managed{
		Cordoned: true, Owner: cluster.Ownership{Rollout: "r-1", Log: cmd.Log, Epoch: cmd.Epoch, Cordon: true, Command: cmd.ID},
	}
}

func (h *host) command(id string, kind events.CommandKind) events.Command {
	return events.Command{
		ID: id, Kind: kind, Version: "1.34.3", Log: h.log.ID(), Epoch: 5, NodeUID: "uid-1", Expires: time.Now().Add(time.Hour),
	}
}

// permitted returns a kubelet's upgrade for which the node is cordoned and annotated.
func (h *host) permitted(id string) events.Command {
	cmd := h.command(id, events.CommandUpgradeKubelet)
	h.putNode(ownedFor(cmd))
	return cmd
}

func envelope(cmd events.Command) events.Event {
	e := events.New("orchestrator", &cmd)
	e.Node, e.Rollout = nodeName, "r-1"
	return e
}

func (h *host) send(cmd events.Command) { h.must(h.log.Publish(h.ctx, envelope(cmd))) }

// ask sends a command, and checks the next result.
func (h *host) ask(cmd events.Command, status events.CommandStatus, reason string) *events.CommandResult {
	h.Helper()
	earlier := len(h.results(cmd.ID))
	h.send(cmd)
	return h.expect(cmd.ID, earlier, status, reason)
}

func (h *host) expect(id string, earlier int, status events.CommandStatus, reason string) *events.CommandResult {
	h.Helper()
	h.until("the result of "+id, func() bool { return len(h.results(id)) > earlier })
	result := h.results(id)[earlier]
	if result.Status != status || !strings.Contains(result.Reason, reason) {
		h.Errorf("%s: want %s and %q, got %+v", id, status, reason, result)
	}
	return result
}

// settle returns once the worker has finished with every command sent so far.
func (h *host) settle() {
	h.ask(h.command(events.NewID(), "no-such-kind"), events.CommandRefused, "no program")
}

// begin sends a command, and returns while its program waits at its gate.
func (h *host) begin(cmd events.Command) {
	h.write(cmd.ID+".gate", "")
	h.send(cmd)
	h.until(cmd.ID+" to start", func() bool { return strings.Contains(h.read("effects"), "start-"+cmd.ID) })
}

func (h *host) release(id string) { h.must(os.Remove(h.path(id + ".gate"))) }

// The processes of a command, in the order in which its script notes them.
const (
	itsProgram = iota
	itsSupervisor
)

func (h *host) killOf(id string, which int) {
	pid, err := strconv.Atoi(strings.Fields(h.read(id + ".pids"))[which])
	h.must(err)
	h.must(syscall.Kill(pid, syscall.SIGKILL))
}

func (h *host) expectEffects(want string) {
	h.Helper()
	if got := strings.Join(strings.Fields(h.read("effects")), " "); got != want {
		h.Errorf("want the effects %q, got %q", want, got)
	}
}

func (h *host) hear(e events.Event) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.heard = append(h.heard, e)
	return nil
}

func heard[T events.Payload](h *host, matches func(T) bool) (found []T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.heard {
		if data, is := e.Data.(T); is && matches(data) {
			found = append(found, data)
		}
	}
	return found
}

func (h *host) results(id string) []*events.CommandResult {
	return heard(h, func(r *events.CommandResult) bool { return r.Command == id })
}

func (h *host) statuses() []*events.KubeletStatus {
	return heard(h, func(*events.KubeletStatus) bool { return true })
}

// shows waits until the latest status meets a condition.
func (h *host) shows(what string, holds func(*events.KubeletStatus) bool) {
	h.Helper()
	h.until(what, func() bool {
		all := h.statuses()
		return slices.ContainsFunc(all[max(0, len(all)-1):], holds)
	})
}

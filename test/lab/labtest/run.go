package labtest

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/refit-k8s/refit/test/lab"
)

// Run is a program that a test has started. If the test fails, all that it printed is shown.
type Run struct {
	c                   *Cluster
	cmd                 *exec.Cmd
	stdout, stderr, all transcript
	exited              chan struct{}
}

// Command returns a refit command. It acts as [lab.RefitUser], and uses the installed Refit if there is one.
func (c *Cluster) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(bin, "refit"), args...)
	cmd.Env = append(c.Environment(lab.RefitUser), "XDG_STATE_HOME="+c.state, "TMPDIR="+filepath.Join(c.Dir, "home"))
	c.Must(os.MkdirAll(filepath.Join(c.Dir, "home"), 0o700))
	if c.installed {
		cmd.Env = append(cmd.Env, c.NATS.Environment()...)
	}
	return cmd
}

// StateDir returns a value for --state-dir that stands for another user's machine. The invariant checker reads its log too.
func (c *Cluster) StateDir(machine string) string { return filepath.Join(c.state, machine) }

// File writes an executable file that lasts as long as the test, and returns its path.
func (c *Cluster) File(name, text string) string {
	path := filepath.Join(c.T.TempDir(), name)
	c.Must(os.WriteFile(path, []byte(text), 0o700))
	return path
}

// Refit starts refit, and returns at once.
func (c *Cluster) Refit(args ...string) *Run {
	c.T.Helper()
	return c.Launch(c.Command(args...))
}

// RunKubectl starts the real kubectl, and returns at once.
func (c *Cluster) RunKubectl(args ...string) *Run {
	c.T.Helper()
	return c.Launch(c.Kubectl(c.T.Context(), args...))
}

// Apply creates or updates the objects of a manifest.
func (c *Cluster) Apply(manifest string) {
	c.T.Helper()
	c.RunKubectl("apply", "--server-side", "--force-conflicts", "--validate=false", "-f", c.File("manifest.yaml", manifest)).Exits(0)
}

// Launch starts any command. It is killed when the test ends.
func (c *Cluster) Launch(cmd *exec.Cmd) *Run {
	c.T.Helper()
	r := &Run{c: c, cmd: cmd, exited: make(chan struct{})}
	r.stdout.also, r.stderr.also = &r.all, &r.all
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &r.stdout, &r.stderr, time.Second
	c.Must(cmd.Start())
	go func() {
		_ = cmd.Wait() // the status is read from the process's state
		close(r.exited)
	}()
	c.T.Cleanup(func() {
		if r.Kill(); c.T.Failed() || os.Getenv("REFIT_LAB_SHOW") != "" {
			c.T.Logf("$ %s\n%s(exit status %d)", r, r.Output(), cmd.ProcessState.ExitCode())
		}
	})
	return r
}

func (r *Run) String() string {
	return filepath.Base(r.cmd.Path) + " " + strings.Join(r.cmd.Args[1:], " ")
}

// Stdout returns the results so far.
func (r *Run) Stdout() string { return r.stdout.String() }

// Stderr returns the progress and errors so far.
func (r *Run) Stderr() string { return r.stderr.String() }

// Output returns both, as a terminal would show them.
func (r *Run) Output() string { return r.all.String() }

// Running reports whether the program has yet to exit.
func (r *Run) Running() bool {
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// Status waits for the program to exit, and returns its exit status.
func (r *Run) Status() int {
	r.c.T.Helper()
	select {
	case <-r.exited:
	case <-time.After(Patience()):
		r.c.T.Fatalf("%s is still running after %s", r, Patience())
	}
	return r.cmd.ProcessState.ExitCode()
}

// Exits waits for the program to exit with a status, having printed each of the texts.
func (r *Run) Exits(status int, texts ...string) *Run {
	r.c.T.Helper()
	if got := r.Status(); got != status {
		r.c.T.Fatalf("%s exited with %d, want %d", r, got, status)
	}
	return r.Says(texts...)
}

// Says waits until the program has printed each of the texts.
func (r *Run) Says(texts ...string) *Run {
	r.c.T.Helper()
	for _, text := range texts {
		r.c.Await(r.String()+" to print "+text, func() error {
			running := r.Running()
			// The two streams are read apart, so in Output one can land in the middle of the other's text.
			if strings.Contains(r.Stdout(), text) || strings.Contains(r.Stderr(), text) {
				return nil
			}
			if !running {
				r.c.T.Fatalf("%s exited without printing %q", r, text)
			}
			return errors.New("it has not")
		})
	}
	return r
}

// Interrupt is Ctrl-C.
func (r *Run) Interrupt() *Run {
	r.c.T.Helper()
	return r.Signal(os.Interrupt)
}

// Signal sends a signal, unless the program has exited.
func (r *Run) Signal(signal os.Signal) *Run {
	r.c.T.Helper()
	if err := r.cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		r.c.Must(err)
	}
	return r
}

// Kill is kill -9. It returns once the program is gone.
func (r *Run) Kill() {
	_ = r.cmd.Process.Kill() // it fails only if the program has exited
	<-r.exited
}

// JSON waits for the program to exit, and decodes its results.
func JSON[T any](r *Run) (result T) {
	r.c.T.Helper()
	r.Status()
	r.c.Must(json.Unmarshal([]byte(r.Stdout()), &result))
	return result
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
	also *transcript
}

func (t *transcript) Write(p []byte) (int, error) {
	if t.also != nil {
		_, _ = t.also.Write(p)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// Package process runs child programs that log to a file and die with the lab.
package process

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const restartDelay = 300 * time.Millisecond

// Spec describes a program to run.
type Spec struct {
	Path      string
	Args      []string
	Env       []string // the whole environment; nothing is inherited
	Log       string   // output is appended here
	Supervise bool     // start it again when it exits by itself
}

// Process is a program that can be started and stopped any number of times.
// Its methods are safe for concurrent use.
type Process struct {
	spec Spec

	mu    sync.Mutex
	child *child // nil while it is meant to be stopped
}

type child struct {
	process *os.Process
	exited  chan struct{}
}

// New returns a process that has not been started.
func New(spec Spec) *Process { return &Process{spec: spec} }

// Start runs the program, unless it is running already.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.child.alive() {
		return nil
	}
	return p.startLocked()
}

func (p *Process) startLocked() error {
	c, err := spawn(p.spec)
	if err != nil {
		return fmt.Errorf("starting %s: %w", p.spec.Path, err)
	}
	p.child = c
	if p.spec.Supervise {
		go p.restartAfter(c)
	}
	return nil
}

func (p *Process) restartAfter(c *child) {
	<-c.exited
	time.Sleep(restartDelay)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.child == c && p.startLocked() != nil {
		go p.restartAfter(c)
	}
}

// Kill sends SIGKILL, and returns once the process is gone.
func (p *Process) Kill() { p.Stop(0) }

// Stop sends SIGTERM, then SIGKILL after grace, and returns once the process is gone.
func (p *Process) Stop(grace time.Duration) {
	p.mu.Lock()
	c := p.child
	p.child = nil
	p.mu.Unlock()
	if c == nil {
		return
	}
	// Signalling fails only if the process has exited, which is the aim.
	if grace > 0 {
		_ = c.process.Signal(syscall.SIGTERM)
		select {
		case <-c.exited:
		case <-time.After(grace):
		}
	}
	_ = c.process.Kill()
	<-c.exited
}

// PID returns the process's id, or 0 if it is not running.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.child.alive() {
		return 0
	}
	return p.child.process.Pid
}

// Log returns the path of the log file.
func (p *Process) Log() string { return p.spec.Log }

// LogTail returns the log's last lines, for error messages.
func (p *Process) LogTail(lines int) string {
	text, err := os.ReadFile(p.spec.Log)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

func (c *child) alive() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

func spawn(spec Spec) (*child, error) {
	log, err := os.OpenFile(spec.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(spec.Path, spec.Args...)
	cmd.Env = append([]string{}, spec.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The parent-death signal follows the starting thread, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the log says why it ended
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &child{process: cmd.Process, exited: exited}, nil
}

// Resident returns the bytes that the process has in memory, or 0 if it is not running.
func (p *Process) Resident() float64 { return p.memory("VmRSS") }

// Peak returns the most that Resident has been.
func (p *Process) Peak() float64 { return p.memory("VmHWM") }

// Anonymous returns the part of Resident that is not the program's own file.
func (p *Process) Anonymous() float64 { return p.memory("RssAnon") }

// CPU returns the processor time that the process has had.
func (p *Process) CPU() (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID()))
	for _, thread := range threads {
		var nanoseconds time.Duration
		text, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(text), &nanoseconds)
		total += nanoseconds
	}
	return total
}

func (p *Process) memory(field string) (bytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, rest, _ := strings.Cut(string(status), field+":")
	_, _ = fmt.Sscan(rest, &bytes)
	return bytes * 1024
}

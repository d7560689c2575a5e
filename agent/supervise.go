//go:build unix

package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

// The arguments with which the agent's binary is started again, each followed by a command's folder.
const (
	// asSupervisor makes it the parent of the command's program, and the one that records the result.
	asSupervisor = "supervise-command"
	// asJob makes it that program, for a built-in driver.
	asJob = "run-job"
)

// lockFD is where a program, and a supervisor that the agent itself starts, find the command's lock.
const lockFD = 3

// SuperviseIfAsked turns the process into a command's supervisor or its job, and does not return, if it was started as one.
// A program that runs an agent calls it first.
func SuperviseIfAsked() {
	if len(os.Args) < 3 || (os.Args[1] != asSupervisor && os.Args[1] != asJob) {
		return
	}
	e := &entry{dir: os.Args[2]}
	var err error
	switch {
	case os.Args[1] == asJob:
		err = e.runJob(host.Host{Root: "/"})
	case len(os.Args) > 3: // the agent passed the lock on
		err = e.supervise(os.NewFile(lockFD, lockFile))
	default:
		err = e.lockAndSupervise()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// spawn starts a supervisor in a session of its own, so that the work,
// and the recording of its result, go on if the agent is killed.
func (e *entry) spawn() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	held, err := lock(e.path(lockFile))
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()
	supervisor := exec.Command(self, asSupervisor, e.dir, "locked")
	supervisor.ExtraFiles, supervisor.SysProcAttr = []*os.File{held}, &syscall.SysProcAttr{Setsid: true}
	if err := supervisor.Start(); err != nil {
		return err
	}
	go func() { _ = supervisor.Wait() }() // its result is in the journal
	return nil
}

// lockAndSupervise waits for the lock, which the agent takes briefly to see whether work is running.
func (e *entry) lockAndSupervise() error {
	held, err := lockAs(e.path(lockFile), syscall.LOCK_EX)
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()
	return e.supervise(held)
}

// supervise runs the program, unless it has run or has been withdrawn.
func (e *entry) supervise(held *os.File) error {
	var p program
	if found, err := readFile(e.path(programFile), &p); !found || e.started() {
		return err
	}
	if _, err := readFile(e.path(commandFile), &e.delivery); err != nil {
		return err
	}
	output, err := os.OpenFile(e.path(outputFile), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil && p.Job != nil {
		p.Args = []string{"", asJob, e.dir}
		p.Args[0], err = os.Executable()
	}
	if err == nil {
		err = writeFile(e.path(startedFile), p.Args)
	}
	if err != nil {
		return e.record(refusal(e.Command, err))
	}
	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	// The program shares the lock, so that it counts as running even if this process is killed.
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = append(os.Environ(), p.Env...), output, output, []*os.File{held}
	err = e.limitOutput(output, cmd.Run)
	var why string
	switch found, _ := readFile(e.path(failureFile), &why); {
	case err == nil:
		return e.record(resultOf(e.Command, events.CommandSucceeded, ""))
	case cmd.ProcessState != nil && !cmd.ProcessState.Exited():
		return e.record(resultOf(e.Command, events.CommandUnknown, fmt.Sprintf("%s was interrupted: %v", p.Args[0], err)))
	case !found:
		why = fmt.Sprintf("%s: %v", filepath.Base(p.Args[0]), err)
	}
	return e.record(resultOf(e.Command, events.CommandFailed, why))
}

// runJob does a built-in driver's work, and leaves the reason of a failure for the supervisor.
func (e *entry) runJob(h host.Host) error {
	var p program
	if _, err := readFile(e.path(programFile), &p); err != nil || p.Job == nil {
		return errors.Join(err, fmt.Errorf("%s holds no job", e.dir))
	}
	p.Job.Waiting = func(what string) { _ = writeFile(e.path(waitingFile), what) } // the output says so too
	if err := p.Job.Run(context.Background(), h, os.Stdout); err != nil {
		return errors.Join(err, writeFile(e.path(failureFile), fmt.Sprintf("%.2000s", strings.ReplaceAll(err.Error(), "\n", "; "))))
	}
	return nil
}

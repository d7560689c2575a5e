//go:build unix

package driver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// lockEvery is how often a lock that is held is tried again.
const lockEvery = 250 * time.Millisecond

// await calls try until that names no lock that is held. Meanwhile the job tells what it is waiting for.
func (w *work) await(ctx context.Context, try func() (held string, err error)) error {
	for told := ""; ; {
		held, err := try()
		if err != nil {
			held = ""
		}
		if held != told {
			if told = held; held != "" {
				w.say("waiting for " + held)
			}
			w.job.tellWaiting(held)
		}
		if held == "" {
			return err
		}
		// The rollout has failed the node by now, and its user may have put it back into service.
		if w.job.overdue() {
			w.job.tellWaiting("")
			return fmt.Errorf("the work timeout passed while waiting for %s: let that process finish, and retry", held)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockEvery):
		}
	}
}

func wholeFile() *syscall.Flock_t { return &syscall.Flock_t{Type: syscall.F_WRLCK} }

// heldLock describes the fcntl lock that another process has on a file, or returns "".
// Closing a file drops this process's own locks on it, so this is not for a file that it has locked.
func (w *work) heldLock(name string) (string, error) {
	file, err := os.Open(w.host.Path(name))
	if os.IsNotExist(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	lock := wholeFile()
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, lock); err != nil || lock.Type == syscall.F_UNLCK {
		return "", err
	}
	return w.describeLock(name, int(lock.Pid)), nil
}

func (w *work) describeLock(name string, pid int) string {
	holder := "another process"
	if pid > 0 {
		holder = fmt.Sprintf("process %d", pid)
	}
	if program := w.programOfProcess(pid); program != "" {
		holder = fmt.Sprintf("%s (%s)", program, holder)
	}
	return fmt.Sprintf("%s to release the package manager's lock %s", holder, name)
}

// programOfProcess names a process's program, or its script. Its arguments stay out, since they may hold secrets.
func (w *work) programOfProcess(pid int) string {
	short, _ := os.ReadFile(w.host.Path(fmt.Sprintf("/proc/%d/comm", pid))) // the process may have ended
	line, _ := os.ReadFile(w.host.Path(fmt.Sprintf("/proc/%d/cmdline", pid)))
	name := strings.TrimSpace(string(short))
	// The kernel cuts the name at 15 bytes.
	for word := range strings.SplitSeq(string(line), "\x00") {
		if len(name) == 15 && strings.HasPrefix(filepath.Base(word), name) {
			return fmt.Sprintf("%.60s", filepath.Base(word))
		}
	}
	return name
}

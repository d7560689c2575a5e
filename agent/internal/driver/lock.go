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

// lockPoll is how often a held lock is tried again.
const lockPoll = 250 * time.Millisecond

// waitForLock calls try until it no longer returns the description of a held lock. Meanwhile it reports what the job is waiting for.
func (w *work) waitForLock(ctx context.Context, try func() (held string, err error)) error {
	for reported := ""; ; {
		held, err := try()
		if err != nil {
			held = ""
		}
		if held != reported {
			if reported = held; held != "" {
				w.log("waiting for " + held)
			}
			w.job.reportWaiting(held)
		}
		if held == "" {
			return err
		}
		// Give up, because the rollout has failed the node by now, and the user may have uncordoned it.
		if w.job.overdue() {
			w.job.reportWaiting("")
			return fmt.Errorf("the work timeout passed while waiting for %s: let that process finish, and retry", held)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPoll):
		}
	}
}

func wholeFile() *syscall.Flock_t { return &syscall.Flock_t{Type: syscall.F_WRLCK} }

// heldLock describes the fcntl lock that another process has on a file, or returns "".
// Do not call it on a file that this process has locked, because closing the file would release that lock.
func (w *work) heldLock(name string) (string, error) {
	file, err := os.Open(w.host.Path(name))
	if os.IsNotExist(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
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

// programOfProcess returns the name of a process's program or script. It leaves out the arguments, which may hold secrets.
func (w *work) programOfProcess(pid int) string {
	short, _ := os.ReadFile(w.host.Path(fmt.Sprintf("/proc/%d/comm", pid))) // the process may have ended
	line, _ := os.ReadFile(w.host.Path(fmt.Sprintf("/proc/%d/cmdline", pid)))
	name := strings.TrimSpace(string(short))
	// The kernel truncates comm to 15 bytes, so look for the full name in the command line.
	for word := range strings.SplitSeq(string(line), "\x00") {
		if len(name) == 15 && strings.HasPrefix(filepath.Base(word), name) {
			return fmt.Sprintf("%.60s", filepath.Base(word))
		}
	}
	return name
}

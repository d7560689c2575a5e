//go:build unix

package driver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
)

// asLockHolder makes the test binary take the lock on the file that it names, and keep it until its input ends.
const asLockHolder = "REFIT_TEST_LOCK"

func init() {
	if name := os.Getenv(asLockHolder); name != "" {
		file, err := os.OpenFile(name, os.O_RDWR, 0)
		if err != nil || syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, wholeFile()) != nil {
			os.Exit(1)
		}
		fmt.Println("locked")
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = file.Close()
		os.Exit(0)
	}
}

// holdLock has another process take a lock, under the name of unattended-upgrade. It returns the wait that this should cause.
func (m *machine) holdLock(name string) (wait string, release func()) {
	m.write(name, "")
	self, err := os.Executable()
	m.must(err)
	holder := exec.CommandContext(m.Context(), self)
	holder.Env = append(os.Environ(), asLockHolder+"="+m.path(name))
	input, inputErr := holder.StdinPipe()
	output, outputErr := holder.StdoutPipe()
	m.must(errors.Join(inputErr, outputErr, holder.Start()))
	_, err = bufio.NewReader(output).ReadString('\n')
	m.must(err)
	pid := holder.Process.Pid
	m.write(fmt.Sprintf("/proc/%d/comm", pid), "unattended-upgr\n")
	m.write(fmt.Sprintf("/proc/%d/cmdline", pid), "/usr/bin/python3\x00/usr/bin/unattended-upgrade\x00--token=secret\x00")
	if name == dnf4Lock {
		m.write(name, fmt.Sprint(pid))
	}
	return fmt.Sprintf("unattended-upgrade (process %d) to release the package manager's lock %s", pid, name), func() {
		m.must(errors.Join(input.Close(), holder.Wait()))
		m.remove(fmt.Sprintf("/proc/%d", pid))
	}
}

func (m *machine) runWaiting(kind events.CommandKind, until time.Time, waiting func(string)) error {
	m.remove("/calls")
	job := Job{Driver: m.driver, Kind: kind, Version: "1.34.3", StateDir: state, WaitUntil: until, Waiting: waiting}
	return job.Run(m.Context(), m.host(), &m.said)
}

func TestAHeldLockIsAWaitThatNamesItsHolder(t *testing.T) {
	for lock, manager := range map[string]string{
		dpkgFrontendLock: byApt, dpkgLock: byApt, dnf4Lock: byDnf, dnf5Locks[0]: byDnf, "/var/lib/rpm/.rpm.lock": byDnf,
	} {
		m := newPackaged(t, manager)
		for _, kind := range []events.CommandKind{stage, kubelet} {
			want, release := m.holdLock(lock)
			var told []string
			m.must(m.runWaiting(kind, time.Time{}, func(what string) {
				if told = append(told, what); what != "" {
					m.managed()
					release()
				}
			}))
			if !slices.Equal(told, []string{want, ""}) {
				t.Errorf("%s: want %q and then nothing, got %q", kind, want, told)
			}
		}
		m.has("1.34.3", "1.34.3", "1.34.3")
	}
}

func TestTheWaitEndsWithTheWorkTimeoutAndNothingIsInstalledLate(t *testing.T) {
	m := newPackaged(t, byApt)
	m.must(m.run(stage, "1.34.3", false))
	want, release := m.holdLock(dpkgFrontendLock)
	defer release()
	m.fails(m.runWaiting(kubelet, time.Unix(1, 0), nil), "the work timeout passed while waiting for "+want)
	m.has("1.33.4", "1.33.4", "1.33.4")
}

func TestNoOtherProgramGetsTheLockBetweenAnInstallAndItsHold(t *testing.T) {
	m := newPackaged(t, byApt)
	m.must(m.run(stage, "1.34.3", false))
	self, err := os.Executable()
	m.must(err)
	grab := fmt.Sprintf(`%s='%s' '%s' </dev/null >/dev/null; echo $? >> "$root/grabs"`, asLockHolder, m.path(dpkgFrontendLock), self)
	for _, name := range []string{"apt-get", "apt-mark", "systemctl"} {
		m.on(name, grab+"\n"+m.read("/on/"+name))
	}
	m.must(m.run(kubelet, "1.34.3", false))
	m.holds("/grabs", strings.Repeat("1\n", 4)+strings.Repeat("0\n", 2))
}

func TestDnfTriesAgainIfItLosesTheRaceForTheLock(t *testing.T) {
	for _, output := range []string{
		"RPMDB already locked by 4242",
		"RPM: error: cannot create transaction lock on /var/lib/rpm/.rpm.lock (Resource temporarily unavailable)",
	} {
		m := newPackaged(t, byDnf)
		m.must(m.run(stage, "1.34.3", false))
		m.on("dnf", `[ -e "$root/lost" ] || { : > "$root/lost"; echo '`+output+`'; exit 200; }`+"\n"+m.read("/on/dnf"))
		m.must(m.run(kubelet, "1.34.3", false))
		m.has("1.34.3", "1.34.3", "1.34.3")
	}
}

func TestDnfsLocksFromBeforeAPowerCutAreRemoved(t *testing.T) {
	m := newPackaged(t, byDnf)
	m.must(m.run(stage, "1.34.3", false))
	ownLock := state + "/staged/1.34.3/cache/metadata_lock.pid"
	m.write(ownLock, "812")
	m.write(dnf4Lock, "812")
	m.write("/proc/812/comm", "sshd\n")
	m.write("/proc/stat", "cpu 1 2\nbtime 2000\n")
	m.must(os.Chtimes(m.path(dnf4Lock), time.Time{}, time.Unix(1990, 0)))
	m.must(m.runWaiting(kubelet, time.Unix(1, 0), nil))
	m.holds(dnf4Lock, "")
	m.holds(ownLock, "")
}

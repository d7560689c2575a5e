//go:build unix

package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/agent/internal/driver"
	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/events"
)

func TestMain(m *testing.M) {
	SuperviseIfAsked()
	os.Exit(m.Run())
}

// startsIt is a simulated systemd-run: it starts what follows "--", and does not wait for it.
const startsIt = `while [ "$1" != -- ]; do shift; done; shift; "$@" >/dev/null 2>&1 &`

// pod is a command that is ready to be handed to a simulated systemd.
type pod struct {
	*entry
	host  host.Host
	state string
}

func newPod(t *testing.T, systemdRun string, p program) pod {
	j := newJournal(t)
	must(t, j.accept(orderOf("c-1")))
	e, err := j.read("c-1")
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	h, state := host.Host{Root: t.TempDir()}, filepath.Dir(j.dir)
	must(t, errors.Join(
		writeFile(e.path(programFile), p), os.Mkdir(state+"/bin", 0o700), os.Symlink(self, hostCopy(state)),
		host.Write(h.Path("/usr/bin/systemd-run"), 0o755, "#!/bin/sh\necho \"$@\" > asked\n"+systemdRun),
	))
	return pod{e, h, state}
}

// finished waits for the supervisor to let go of the lock.
func (p pod) finished(t *testing.T) *events.CommandResult {
	must(t, p.lockAndSupervise())
	return p.result()
}

func TestWorkRunsOnceInAUnitAndItsArgumentsBypassSystemd(t *testing.T) {
	p := newPod(t, startsIt, program{Args: []string{"/bin/sh", "-c", `echo "$0" "$GIVEN"`, "${HOME} %n"}, Env: []string{"GIVEN=$(id)"}})
	must(t, p.launch(t.Context(), p.host, p.state, time.Hour))
	if result := p.finished(t); result.Status != events.CommandSucceeded || p.output() != "${HOME} %n $(id)\n" {
		t.Errorf("got %+v, and %q", result, p.output())
	}
	asked, _ := os.ReadFile(p.host.Path("/asked"))
	want := `^--unit=refit-c-1-\w{6} --description=Refit host work --collect --quiet --property=KillMode=process --setenv=HOME=/root -- ` +
		regexp.QuoteMeta(hostCopy(p.state)+" supervise-command "+p.dir) + "\n$"
	if !regexp.MustCompile(want).Match(asked) {
		t.Errorf("systemd-run got %s", asked)
	}
	if inTime, err := p.withdraw(); inTime || err != nil {
		t.Errorf("work that has run was withdrawn: %v", err)
	}
}

func TestWorkThatSystemdDidNotStartNeverStartsLate(t *testing.T) {
	for want, systemdRun := range map[string]string{
		"(Failed to connect to bus): the agent's pod must be privileged": "echo Failed to connect to bus; exit 1",
		"journalctl -u refit-c-1-":                                       "",
	} {
		p := newPod(t, systemdRun, program{Args: []string{"/bin/sh", "-c", "echo ran"}})
		patience := time.Hour
		if systemdRun == "" {
			patience = 0
		}
		if err := p.launch(t.Context(), p.host, p.state, patience); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if result := p.finished(t); result != nil || p.started() {
			t.Errorf("a late supervisor ran it: %+v", result)
		}
	}
}

func TestAJobsOwnReasonIsItsResultAndNoTestsJobReachesThisMachine(t *testing.T) {
	p := newPod(t, startsIt, program{Job: &driver.Job{Driver: driver.Driver{Name: driver.K3s}, Kind: "none", Version: "1.34.3+k3s1"}})
	must(t, p.launch(t.Context(), p.host, p.state, time.Hour))
	if result := p.finished(t); result.Status != events.CommandFailed || result.Reason != (host.Host{}).Check().Error() {
		t.Errorf("got %+v", result)
	}
}

func TestTheAgentCopiesItselfOnlyIntoAFolderThatTheHostShares(t *testing.T) {
	state, same := t.TempDir(), host.Host{Root: "/"}
	for want, err := range map[string]error{
		"mount the host's at the same path": shareState(host.Host{Root: t.TempDir()}, state),
		"systemd would expand":              shareState(same, state+"/$x"),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	self, err := os.Executable()
	must(t, errors.Join(err, host.Write(hostCopy(state), 0o600, "an earlier release"), shareState(same, state)))
	if info, err := os.Stat(hostCopy(state)); err != nil || info.Mode()&0o100 == 0 || host.Sum(hostCopy(state)) != host.Sum(self) {
		t.Errorf("the copy is %v, %v", info, err)
	}
}

func TestOutputIsBoundedAndKeepsItsEnd(t *testing.T) {
	e := &entry{dir: t.TempDir()}
	output, err := os.OpenFile(e.path(outputFile), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer func() { _ = output.Close() }()
	size := func(name string) int { return len(tailOf(e.path(name), 3*maxOutput)) }
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = output.WriteString(strings.Repeat("x", 2*maxOutput) + "disk ")
	must(t, e.limitOutput(output, func() error {
		for ticks := time.Tick(trimEvery); size(earlierFile) == 0 && ctx.Err() == nil; {
			<-ticks
		}
		_, failed := output.WriteString("full")
		return errors.Join(err, failed, ctx.Err())
	}))
	if got := e.output(); size(earlierFile) != maxOutput || size(outputFile) != 4 || len(got) != outputTail ||
		!strings.HasSuffix(got, "xdisk full") {
		t.Errorf("the files have %d and %d bytes, and end in %q", size(earlierFile), size(outputFile), got[max(0, len(got)-20):])
	}
}

func TestUnderSELinuxTheAgentsCopyIsLabelledBeforeItIsLaunched(t *testing.T) {
	for _, c := range []struct{ enforce, chcon, failure string }{
		{"1", "exit 0", ""}, {"0", "exit 1", ""}, {"1", "echo not supported; exit 1", "label bin_t, and chcon could not give it"},
	} {
		p := newPod(t, "[ -e labelled ] || exit 1\n"+startsIt, program{Args: []string{"/bin/sh", "-c", ":"}})
		must(t, host.Write(p.host.Path("/sys/fs/selinux/enforce"), 0o600, c.enforce))
		must(t, host.Write(p.host.Path("/usr/bin/chcon"), 0o755, "#!/bin/sh\necho \"$@\" > labelled\n"+c.chcon))
		err := p.launch(t.Context(), p.host, p.state, time.Hour)
		if (err != nil) != (c.failure != "") || (err != nil && !strings.Contains(err.Error(), c.failure)) ||
			(p.finished(t) == nil) != (err != nil) {
			t.Errorf("%+v: got %v", c, err)
		}
		if asked, _ := os.ReadFile(p.host.Path("/labelled")); string(asked) != "--type=bin_t "+hostCopy(p.state)+"\n" {
			t.Errorf("chcon got %q", asked)
		}
	}
}

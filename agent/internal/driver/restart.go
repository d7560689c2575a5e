//go:build unix

package driver

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// startedSocket is recreated by every kubelet as the last step of starting its container manager, which needs no API server.
	// Device plugins detect a restart by it. /healthz would not do, because it answers while the kubelet may still exit.
	startedSocket = "/var/lib/kubelet/device-plugins/kubelet.sock"
	startTimeout  = 5 * time.Minute
)

// startPoll is how often a starting kubelet is checked. Tests shorten it.
var startPoll = time.Second

var fatalLine = regexp.MustCompile(`"command failed"|^(Error|panic|fatal error): |^F\d{4} |"Failed to start |Failed at step `)

// unitState is what systemd says of a service.
type unitState struct {
	active, sub string
	restarts    int
}

// restartKubelet restarts the kubelet, and waits until it has started. If it exits instead, the error quotes its log.
// The wait is needed because systemctl succeeds as soon as the process exists.
func (k *kubeadm) restartKubelet(ctx context.Context) error {
	since, before := time.Now(), k.socketTime()
	if err := k.restart(ctx, "kubelet"); err != nil {
		return fmt.Errorf("%w%s", err, k.kubeletError(ctx, since))
	}
	first, unread := -1, error(nil)
	err := wait.PollUntilContextTimeout(ctx, startPoll, startTimeout, true, func(context.Context) (bool, error) {
		made := k.socketTime()
		started := !made.IsZero() && !made.Equal(before)
		unit, err := k.kubeletUnit(ctx)
		if unread = err; err != nil { // a busy systemd is asked again
			return false, nil
		}
		if first < 0 {
			first = unit.restarts
		}
		exits := unit.restarts - first
		if strings.HasPrefix(unit.sub, "auto-restart") {
			exits++
		}
		// A healthy kubelet may exit once, when it loses a race with systemd for its cgroups.
		if exits > 1 || unit.active == "failed" || unit.active == "inactive" {
			return false, fmt.Errorf("kubelet %s exits at its start%s: see journalctl -u kubelet", k.target, k.kubeletError(ctx, since))
		}
		if started && unit.sub != "running" {
			before = made // it was made by a kubelet that has exited since
		}
		return started && unit.sub == "running", nil
	})
	if unread != nil {
		return fmt.Errorf("asking whether the kubelet has started: %w", unread)
	}
	if wait.Interrupted(err) && ctx.Err() == nil {
		k.logf("the kubelet runs, and is still starting after %s: the rollout waits for the node to be Ready", startTimeout)
		return nil
	}
	return err
}

func (k *kubeadm) socketTime() time.Time {
	info, err := os.Stat(k.host.Path(startedSocket))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (k *kubeadm) kubeletUnit(ctx context.Context) (unit unitState, _ error) {
	answer, err := k.capture(ctx, nil, "systemctl", "show", "kubelet", "--property=ActiveState,SubState,NRestarts")
	for line := range strings.FieldsSeq(answer) {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "ActiveState":
			unit.active = value
		case "SubState":
			unit.sub = value
		case "NRestarts":
			unit.restarts, _ = strconv.Atoi(value) // systemd writes a number
		}
	}
	return unit, err
}

// kubeletError returns, in brackets, why the kubelet last exited since a restart, or "" if systemd's journal does not say.
func (k *kubeadm) kubeletError(ctx context.Context, since time.Time) string {
	from := fmt.Sprintf("--since=@%d.%06d", since.Unix(), since.Nanosecond()/1000)
	// If the journal cannot be read, the caller reports the failure without a cause.
	journal, _ := k.capture(ctx, nil, "journalctl", "--unit=kubelet", from, "--output=cat", "--no-pager", "--quiet")
	lines := strings.Split(strings.TrimSpace(journal), "\n")
	// What comes before systemd's first "Started" is the old kubelet's.
	lines = lines[slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Started ") })+1:]
	why := ""
	for at, line := range lines {
		if fatalLine.MatchString(line) {
			why = line
		} else if why == "" && strings.Contains(line, "Main process exited") {
			why = strings.Join(lines[max(0, at-1):at+1], "; ")
		}
	}
	if why == "" {
		return ""
	}
	if _, message, isLogged := strings.Cut(why, "] "); isLogged && strings.Contains(why[:len(why)-len(message)], ".go:") {
		why = message
	}
	return fmt.Sprintf(" (%.900s)", why)
}

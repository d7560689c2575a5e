//go:build linux

package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/refit-k8s/refit/events"
)

func rebootable(t *testing.T) *host {
	h := newHost(t)
	h.write("config.yaml", h.read("config.yaml")+"reboot:\n  command: *work\n  sentinel: "+h.path("sentinel"))
	return h
}

func TestAPendingRebootIsReportedWhileItLasts(t *testing.T) {
	h := rebootable(t)
	h.start("--heartbeat", "20ms")
	h.write("sentinel", "")
	h.shows("a pending reboot", func(s *events.KubeletStatus) bool { return s.RebootPending })
	h.must(os.Remove(h.path("sentinel")))
	h.shows("none", func(s *events.KubeletStatus) bool { return !s.RebootPending })
}

func TestARebootThatEndsItsSupervisorSucceedsOnlyWithANewBoot(t *testing.T) {
	for boot, want := range map[string]events.CommandStatus{"$0": unknown, `"boot":"earlier"`: succeeded} {
		t.Run(string(want), func(t *testing.T) {
			const program = "state/commands/a/program.json"
			h := rebootable(t)
			h.start()
			cmd := h.permitted("a")
			cmd.Kind = events.CommandReboot
			h.begin(cmd)
			h.kill()
			h.killOf("a", itsSupervisor)
			h.killOf("a", itsProgram)
			h.write(program, regexp.MustCompile(`"boot":"[^"]+"`).ReplaceAllString(h.read(program), boot))
			h.start()
			h.expect("a", 0, want, "")
			h.expectEffects("start-a")
		})
	}
}

func TestAnAgentInAPodNeedsTheHostsRootAndStateFolder(t *testing.T) {
	h := newHost(t)
	h.fails(2, "--host-root is", "--host-root", h.path("absent"))
	h.fails(1, "mount the host's at the same path", "--host-root", h.dir)
}

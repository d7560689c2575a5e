//go:build unix

package main

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
)

func TestWorkOutlivesTheAgent(t *testing.T) {
	for name, stop := range map[string]func(*host){
		"killed": (*host).kill,
		"stopped": func(h *host) {
			h.must(h.agent.Process.Signal(syscall.SIGTERM))
			h.must(h.agent.Wait())
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := started(t)
			h.begin(h.permitted("a"))
			h.send(h.command("b", events.CommandStage))
			h.sync()
			stop(h)
			h.start()
			h.shows("the work under way", func(s *events.KubeletStatus) bool { return s.Working == "a" })
			h.release("a")
			h.expect("a", 0, succeeded, "")
			h.expect("b", 0, succeeded, "")
			h.expectEffects("start-a end-a start-b end-b")
		})
	}
}

func TestWorkThatEndsWithNoAgentIsReported(t *testing.T) {
	h := started(t)
	h.begin(h.permitted("a"))
	h.kill()
	h.release("a")
	h.until("the result on disk", func() bool { return h.read("state/commands/a/result.json") != "" })
	h.start()
	h.expect("a", 0, succeeded, "")
	h.expectEffects("start-a end-a")
}

func TestACommandSentWhileTheAgentWasDownRunsUnlessItHasExpired(t *testing.T) {
	h := newHost(t)
	dead := h.command("dead", events.CommandStage)
	dead.Expires = time.Now().Add(-time.Hour)
	h.send(dead)
	h.send(h.permitted("a"))
	h.start()
	h.expect("a", 0, succeeded, "")
	h.expectEffects("start-a end-a")
}

func TestInterruptedWorkIsUnknownAndNotRunAgain(t *testing.T) {
	for name, interrupt := range map[string]func(*host){
		"the program is killed": func(h *host) { h.killOf("a", itsProgram) },
		"everything is killed, as by a power cut": func(h *host) {
			h.kill()
			h.killOf("a", itsSupervisor)
			h.killOf("a", itsProgram)
			h.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := started(t)
			cmd := h.permitted("a")
			h.begin(cmd)
			interrupt(h)
			h.expect("a", 0, unknown, "interrupted")
			h.settle()
			h.release("a")
			h.ask(cmd, unknown, "interrupted")
			h.expectEffects("start-a")
		})
	}
}

func TestAProgramThatLostItsSupervisorIsWaitedFor(t *testing.T) {
	h := started(t)
	h.begin(h.permitted("a"))
	h.killOf("a", itsSupervisor)
	h.send(h.command("b", events.CommandStage))
	h.kill()
	h.start()
	h.release("a")
	h.expect("a", 0, unknown, "interrupted")
	h.expect("b", 0, succeeded, "")
	h.expectEffects("start-a end-a start-b end-b")
}

func TestWorkOutlivesARestartOfNATS(t *testing.T) {
	h := started(t)
	h.begin(h.permitted("a"))
	h.server.Restart()
	h.release("a")
	h.expect("a", 0, succeeded, "")
	h.sync()
	h.ask(h.permitted("b"), succeeded, "")
	h.expectEffects("start-a end-a start-b end-b")
}

func TestWritesThatACrashCutShortAreIgnored(t *testing.T) {
	h := newHost(t)
	for _, name := range []string{"commands/a/order.json.new", "commands/a/started.json.new", "commands/stray", "epoch.json.new"} {
		h.write("state/"+name, `{"form`)
	}
	h.start()
	h.ask(h.permitted("a"), succeeded, "")
	h.expectEffects("start-a end-a")
}

func TestADamagedJournalNeverRepeatsWork(t *testing.T) {
	const order = "state/commands/a/order.json"
	h := started(t)
	cmd := h.permitted("a")
	h.ask(cmd, succeeded, "")
	h.settle()
	h.write("state/commands/a/result.json", `{"comm`)
	h.ask(cmd, unknown, "its result was lost")
	h.settle()
	h.kill()

	h.write(order, `{"format": 2}`)
	h.fails(1, "journal format 2, and this release reads up to 1: upgrade the agent")
	h.write(order, `{"form`)
	h.fails(1, "order.json: unexpected end of JSON input: remove that file alone")
	h.must(os.Remove(h.path(order)))
	h.start()
	h.settle() // the agent finds the command in the stream. A copy that arrives while it publishes that result gets no second one
	h.ask(cmd, unknown, "its result was lost")
	h.expectEffects("start-a end-a")
}

//go:build unix

package main

import (
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	succeeded = events.CommandSucceeded
	refused   = events.CommandRefused
	unknown   = events.CommandUnknown
)

func TestACommandRunsOnceHoweverOftenItIsDelivered(t *testing.T) {
	h := started(t)
	cmd := h.permitted("a")
	cmd.First = true
	h.begin(cmd)
	h.send(cmd)
	h.sync()
	h.release("a")
	first := h.expect("a", 0, succeeded, "")
	if first.Output != "node=w-1.example.com version=1.34.3 action= first=true\n" {
		t.Errorf("the program printed %q", first.Output)
	}
	h.settle()
	h.kill()
	h.start()
	cmd.Epoch++
	h.putNode(ownedFor(cmd))
	if again := h.ask(cmd, succeeded, ""); !again.Finished.Equal(first.Finished) {
		t.Errorf("it finished at %s, and at %s", first.Finished, again.Finished)
	}
	h.expectEffects("start-a end-a")
}

func TestCommandsRunOneAtATimeInOrder(t *testing.T) {
	h := started(t)
	h.begin(h.command("c", events.CommandStage))
	h.send(h.command("b", events.CommandStage))
	h.send(h.permitted("a"))
	h.shows("the command that waits", func(s *events.KubeletStatus) bool { return s.Working == "a" })
	h.release("c")
	h.expect("a", 0, succeeded, "")
	h.expectEffects("start-c end-c start-b end-b start-a end-a")
	h.shows("the work's end", func(s *events.KubeletStatus) bool { return s.Working == "" && s.Installed == "v1.34.3" })
}

func TestProgressShowsTheOutputSoFar(t *testing.T) {
	h := started(t)
	h.begin(h.permitted("a"))
	h.until("progress", func() bool {
		return len(heard(h, func(p *events.CommandProgress) bool {
			return p.Command == "a" && strings.Contains(p.Output, "version=1.34.3")
		})) > 0
	})
	h.release("a")
	h.expect("a", 0, succeeded, "")
}

func TestAFailureCarriesTheTailOfTheOutput(t *testing.T) {
	h := started(t)
	cmd := h.permitted("a")
	cmd.Kind, cmd.Action = events.CommandAction, "fail"
	if output := h.ask(cmd, events.CommandFailed, "exit status 3").Output; len(output) != 2<<10 ||
		!strings.HasSuffix(output, "0disk full\n") {
		t.Errorf("got %d bytes: %q", len(output), output)
	}
}

func TestARefusedCommandHasNoEffect(t *testing.T) {
	h := started(t)
	type edit func(*events.Command, *cluster.Managed)
	action := func(name string) edit {
		return func(c *events.Command, _ *cluster.Managed) { c.Kind, c.Action = events.CommandAction, name }
	}
	for _, c := range []struct {
		reason string
		edit   edit
	}{
		{"it expired", func(c *events.Command, _ *cluster.Managed) { c.Expires = time.Now().Add(-time.Second) }},
		{"it expired", func(c *events.Command, _ *cluster.Managed) { c.Expires = time.Time{} }},
		{"an earlier node", func(c *events.Command, _ *cluster.Managed) { c.NodeUID = "uid-0" }},
		{"another log", func(c *events.Command, hold *cluster.Managed) { c.Log, hold.Owner.Log = "lost", "lost" }},
		{"owned by that of epoch 6", func(_ *events.Command, hold *cluster.Managed) { hold.Owner.Epoch = 6 }},
		{"does not name it", func(_ *events.Command, hold *cluster.Managed) { hold.Owner.Command = "other" }},
		{"does not name it", func(_ *events.Command, hold *cluster.Managed) { hold.Owner = cluster.Ownership{} }},
		{"no longer cordoned", func(_ *events.Command, hold *cluster.Managed) { hold.Cordoned = false }},
		{"not an exact version", func(c *events.Command, _ *cluster.Managed) { c.Version = "1.34.3; echo hello" }},
		{"no program for roll-back-kubelet", func(c *events.Command, _ *cluster.Managed) { c.Kind = events.CommandRollBackKubelet }},
		{`no action "echo hello": it has ["fail" "missing" "patch"]`, action("echo hello")},
		{"no such file", action("missing")},
	} {
		cmd := h.command(events.NewID(), events.CommandUpgradeKubelet)
		hold := ownedFor(cmd)
		c.edit(&cmd, &hold)
		h.putNode(hold)
		h.ask(cmd, refused, c.reason)
	}
	h.api.Delete(node())
	h.ask(h.command("a", events.CommandStage), refused, "the Node cannot be read")
	h.expectEffects("")
}

func TestARefusalStandsUntilALaterLeaderSendsTheCommand(t *testing.T) {
	h := started(t)
	cmd := h.command("a", events.CommandUpgradeKubelet)
	h.ask(cmd, refused, "does not name it")
	h.settle()
	h.putNode(ownedFor(cmd))
	h.ask(cmd, refused, "does not name it")
	cmd.Epoch++
	h.putNode(ownedFor(cmd))
	h.ask(cmd, succeeded, "")
	h.expectEffects("start-a end-a")
}

func TestADeposedLeaderIsRememberedAcrossARestart(t *testing.T) {
	h := started(t)
	h.ask(h.permitted("a"), succeeded, "")
	h.kill()
	h.start()
	stale := h.command("b", events.CommandStage)
	stale.Epoch--
	h.ask(stale, refused, "deposed by that of epoch 5")
	h.expectEffects("start-a end-a")
}

func TestWorkWaitsWhileTheNodeCannotBeRead(t *testing.T) {
	h := started(t)
	h.api.Down.Store(true)
	brief := h.permitted("a")
	brief.Expires = time.Now()
	h.ask(brief, refused, "the Node cannot be read")
	failed := h.api.Failed.Load()
	h.send(h.permitted("b"))
	h.until("a failed reading", func() bool { return h.api.Failed.Load() > failed })
	h.expectEffects("")
	h.api.Down.Store(false)
	h.expect("b", 0, succeeded, "")
}

func TestAnUnreadableCommandBlocksNothing(t *testing.T) {
	h := started(t)
	h.must(h.log.Conn.Publish("refit.command."+events.NodeToken(nodeName)+".stage", []byte("junk")))
	h.send(h.command("../outside", events.CommandStage))
	h.ask(h.permitted("a"), succeeded, "")
	h.expectEffects("start-a end-a")
}

func TestProgressTellsOfAWaitUntilItEndsAlsoToANewLeader(t *testing.T) {
	h := started(t)
	cmd := h.permitted("a")
	h.begin(cmd)
	progress := func() []*events.CommandProgress {
		return heard(h, func(p *events.CommandProgress) bool { return p.Command == "a" })
	}
	tells := func(want string, after int) {
		h.until("the wait "+want, func() bool {
			all := progress()
			return len(all) > after && all[len(all)-1].Waiting == want
		})
	}
	// A built-in driver writes this file.
	h.write("state/commands/a/waiting.json", `"a lock"`)
	tells("a lock", 0)
	before := len(progress())
	h.send(cmd)
	tells("a lock", before)
	h.write("state/commands/a/waiting.json", `""`)
	tells("", before)
	h.release("a")
	h.expect("a", 0, succeeded, "")
}

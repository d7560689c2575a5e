package command

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// TestTranscripts runs each file in testdata against a new [host]. A line is an input, with arguments as KEY=VALUE.
// If the input leads to a decision, that follows after "=>". Blank lines and those that start with # are skipped.
func TestTranscripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("testdata has no transcripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			h := newHost()
			for at, line := range strings.Split(string(text), "\n") {
				if line == "" || strings.HasPrefix(line, "#") {
					continue
				}
				input, want, _ := strings.Cut(line, "=>")
				if got := h.run(strings.Fields(input)); got != strings.TrimSpace(want) {
					t.Fatalf("%s:%d: %s\ngot  %s\nwant %s", path, at+1, input, got, strings.TrimSpace(want))
				}
			}
		})
	}
}

// host is everything that the core decides from: one command's journal entry, the Node, the boot id and the time.
// It starts with a cordoned Node whose ownership annotation names the command, at epoch 5 of log "a".
type host struct {
	entry     *Entry
	latest    Leader
	node      cluster.Node
	log, boot string
	now       time.Time
}

func newHost() *host {
	h := &host{log: "a", boot: "boot-1", now: time.Date(2026, 3, 1, 6, 0, 0, 0, time.UTC)}
	h.node = cluster.Node{Name: "w-1", UID: "uid-1", BootID: h.boot}
	h.node.Managed = cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: "r", Log: "a", Epoch: 5, Command: "c-1"}}
	return h
}

// run applies one input, and returns the decision that it leads to, if any.
func (h *host) run(words []string) string {
	args := map[string]string{}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		args[key] = value
	}
	epoch, _ := strconv.ParseUint(args["epoch"], 10, 64)
	switch words[0] {
	case "deliver": // the command arrives, and expires in three minutes
		return h.deliver(events.Command{
			ID: "c-1", Kind: events.CommandKind(args["kind"]), Log: cmp.Or(args["log"], "a"), Epoch: epoch,
			NodeUID: "uid-1", Expires: h.now.Add(3 * time.Minute),
		})
	case "next": // the agent asks what to do about the entry
		return h.next()
	case "permit": // the agent makes the last check, and records a refusal
		return h.permit()
	case "next-command": // the transcript goes on with an empty entry
		h.entry = nil
	case "program-starts":
		h.entry.Started, h.entry.Running, h.entry.Boot = true, true, h.boot
	case "supervisor-records":
		h.entry.Result = Result(h.entry.Command, events.CommandStatus(args["status"]), "as recorded", h.now)
	case "processes-end":
		h.entry.Running = false
	case "host-boots":
		h.entry.Running, h.boot, h.node.BootID = false, args["id"], args["id"]
	case "minutes-pass":
		minutes, _ := strconv.Atoi(args["n"])
		h.now = h.now.Add(time.Duration(minutes) * time.Minute)
	case "agent-opens":
		h.log = args["log"]
	case "node":
		h.changeNode(args, epoch)
	default:
		return "an unknown input"
	}
	return ""
}

func (h *host) deliver(cmd events.Command) string {
	switch {
	case h.entry == nil:
		h.entry = &Entry{Command: cmd}
		return "new"
	case Replaces(*h.entry, cmd):
		h.entry.Command = cmd
		return "replaces the known one"
	}
	return "keeps the known one"
}

func (h *host) next() string {
	step, result := h.entry.Next(h.boot, h.now)
	if step == Report {
		return fmt.Sprintf("report %s to epoch %d: %s", result.Status, result.Epoch, result.Reason)
	}
	return map[Step]string{Start: "start", Wait: "wait"}[step]
}

func (h *host) permit() string {
	var err error
	if h.latest, err = Permit(h.entry.Command, h.log, &h.node, h.latest, h.now); err != nil {
		h.entry.Result = Result(h.entry.Command, events.CommandRefused, "as recorded", h.now)
		return "refused: " + err.Error()
	}
	return fmt.Sprintf("permitted, and the latest leader is epoch %d of log %s", h.latest.Epoch, h.latest.Log)
}

func (h *host) changeNode(args map[string]string, epoch uint64) {
	owner := &h.node.Managed.Owner
	h.node.UID, owner.Epoch, owner.Log = cmp.Or(args["uid"], h.node.UID), cmp.Or(epoch, owner.Epoch), cmp.Or(args["log"], owner.Log)
	owner.Command, owner.Rebooted = cmp.Or(args["command"], owner.Command), cmp.Or(args["rebooted"], owner.Rebooted)
	if cordoned, given := args["cordoned"]; given {
		h.node.Managed.Cordoned = cordoned == "true"
	}
	owner.Undrained = owner.Undrained || args["undrained"] == "true"
}

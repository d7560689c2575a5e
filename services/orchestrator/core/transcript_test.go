package core

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

var update = flag.Bool("update", false, "write the core's decisions into the transcripts")

// indent starts each line of a transcript that is a decision. testdata/README.md describes the format.
const indent = "    "

func TestTranscripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no transcripts")
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got := (&script{T: t}).run(string(want))
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			wantLines, gotLines := strings.Split(string(want)+"(the end)", "\n"), strings.Split(got+"(the end)", "\n")
			for at := range min(len(wantLines), len(gotLines)) {
				if gotLines[at] != wantLines[at] {
					t.Fatalf("%s:%d:\n got: %s\nwant: %s\nIf that is intended, run with -update.", path, at+1, gotLines[at], wantLines[at])
				}
			}
		})
	}
}

// script runs one core against a fake cluster.
type script struct {
	*testing.T
	fake
	// detail is "brief", "phases" or "patches".
	detail string
	output strings.Builder
}

// run returns a transcript's inputs and comments, with the decisions that each input leads to.
func (s *script) run(transcript string) string {
	for line := range strings.Lines(transcript) {
		if strings.HasPrefix(line, indent) {
			continue
		}
		if s.output.WriteString(line); line == "\n" || line[0] == '#' {
			continue
		}
		head, object, _ := strings.Cut(line, "{")
		fields := strings.Fields(head)
		s.input(fields[0], fields[1:], func(into any) {
			if err := yaml.UnmarshalStrict([]byte("{"+cmp.Or(object, "}")), into); err != nil {
				s.Fatalf("%s%v", line, err)
			}
		})
	}
	return s.output.String()
}

func (s *script) input(verb string, args []string, decode func(into any)) {
	node := strings.Join(args[:min(1, len(args))], "")
	switch verb {
	case "cluster":
		s.reset()
		fallthrough
	case "register":
		for _, name := range args {
			s.hosts[name] = s.newHost(name)
		}
		fallthrough
	case "node":
		for _, name := range args {
			decode(s.hosts[name])
			s.report(name)
		}
	case "delete":
		delete(s.hosts, node)
		s.change(cluster.Change{Node: &cluster.Node{Name: node}, Gone: true})
	case "pod", "pdb", "workload", "pool", "peer", "platform":
		s.change(objectOf(verb, node, args, decode))
	case "request":
		request := &events.RolloutRequested{Expires: s.now.Add(time.Minute)}
		decode(&request.Spec)
		s.send("", "", request)
	case "refit":
		instruction := &events.Instruction{Verb: events.Verb(args[0]), User: "ana", Expires: s.now}
		decode(instruction)
		s.send(strings.Join(args[1:], ""), "", instruction)
	case "verdict":
		verdict := &events.Verdict{}
		decode(verdict)
		s.send(node, s.verdictRequests[node], verdict)
	case "drained":
		result := &events.DrainFinished{Drain: s.drains[node], Outcome: events.Succeeded, Reason: "it is empty"}
		decode(result)
		s.send(node, "", result)
	case "progress":
		progress := &events.CommandProgress{Command: s.commands[node].ID}
		decode(progress)
		s.send(node, "", progress)
	case "result":
		result := s.resultOf(node, events.CommandStatus(args[1]))
		decode(result)
		s.send(node, "", result)
	case "complete":
		for _, name := range args {
			s.complete(name)
		}
	case "prometheus":
		outcome := decision.Outcome{Effect: s.query, Answer: decision.Done}
		decode(&outcome)
		s.step(decision.Input{Outcomes: []decision.Outcome{outcome}})
	case "heartbeat":
		s.heartbeat()
	case "wait":
		d, err := time.ParseDuration(args[0])
		if err != nil {
			s.Fatal(err)
		}
		s.wait(d)
	case "restart":
		s.restart(slices.Contains(args, "adopting"))
	case "disable", "enable":
		for _, name := range args {
			s.disabled[name] = verb == "disable"
		}
	case "log":
		s.detail = args[0]
	case "status":
		s.printf("%d done, %d failed, %d skipped", s.status.Done, s.status.Failed, s.status.Skipped)
	case "as-peer":
		s.printf("%+v", *s.core.Peer())
	default:
		s.Fatalf("%q is not an input", verb)
	}
}

// objectOf returns an object with the defaults that testdata/README.md lists.
func objectOf(kind, name string, args []string, decode func(into any)) cluster.Change {
	c := cluster.Change{Gone: slices.Contains(args, "gone")}
	app, _, _ := strings.Cut(name, "-")
	appLabels := map[string]string{"app": app}
	switch kind {
	case "pod":
		c.Pod = &cluster.Pod{
			Namespace: "shop", Name: name, UID: name, Labels: appLabels, OwnerKind: "Deployment", OwnerName: app,
			Phase: "Running", Ready: true,
		}
		decode(c.Pod)
	case "pdb":
		c.PDB = &cluster.PDB{Namespace: "shop", Name: name, Selector: &metav1.LabelSelector{MatchLabels: appLabels}}
		decode(c.PDB)
	case "workload":
		c.Workload = &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: name}
		decode(c.Workload)
	case "pool":
		c.Pool = &events.Pool{Name: name, Selector: "pool=" + name}
		decode(c.Pool)
	case "peer":
		c.Peer = &cluster.Peer{ID: name}
		decode(c.Peer)
	case "platform":
		c.Platform = &cluster.Platform{}
		decode(c.Platform)
	}
	return c
}

func (s *script) printf(format string, args ...any) {
	s.output.WriteString(indent + fmt.Sprintf(format, args...) + "\n")
}

// printEvent prints a decision. The brief log leaves out a node's routine progress.
func (s *script) printEvent(e events.Event, previous events.Phase) {
	detailed := s.detail != "brief"
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		s.printf("started, with at most %d unavailable", data.MaxUnavailable)
	case *events.StepStarted:
		s.printf("step: %s", words(string(data.Part), data.Version, fmt.Sprint(data.Nodes)))
	case *events.RolloutWaiting:
		switch reason := words(data.Reason, only(data.Idle, "idle")); reason {
		case "Paused": // it repeats the pause
		case "Paused idle":
			s.printf("waiting (%s)", reason)
		case "NodesInHand", "Steering":
			if len(s.core.Patches.Errors) == 0 {
				break
			}
			fallthrough
		default:
			s.printf("waiting (%s): %s", reason, data.Message)
		}
	case *events.RolloutPaused:
		s.printf("paused: %s", data.Reason)
	case *events.RolloutResumed:
		s.printf("resumed: %s", data.Reason)
	case *events.RolloutFinished:
		s.printf("finished (%s): %s", words(string(data.Outcome), only(data.OnlyUnselected, "only unselected")), data.Reason)
		for _, f := range data.Findings {
			s.printf("  %s: %s", f.Reason, f.Message)
		}
	case *events.InstructionAnswered:
		s.printf("%s: %s", cmp.Or(only(data.Accepted, "accepted"), "refused"), data.Reason)
	case *events.NodeChanged:
		routine := data.Phase != previous || data.Activity == events.ActivityDraining || data.Activity == events.ActivityRunning
		if detailed || !routine || data.Phase == admitted || data.Phase == failed || !inProgress(data.Phase) {
			s.printf("%s: %s", words(e.Node, string(data.Phase), only(data.Outcome != "", "("+string(data.Outcome)+")")), data.Reason)
		}
		if data.Fix != "" {
			s.printf("  fix: %s", data.Fix)
		}
	case *events.Command:
		what := words(string(data.Kind), data.Version, data.Action, only(data.First, "(first)"))
		s.printf("%s <- %s", e.Node, words(what, only(data.ID == s.commands[e.Node].ID, fmt.Sprintf("(again, epoch %d)", data.Epoch))))
	default:
		if detailed {
			s.printf("%s <- %s", e.Node, strings.TrimPrefix(e.Type(), "dev.refit."))
		}
	}
}

func (s *script) printPatch(p *decision.PatchNode) {
	if s.detail != "patches" {
		return
	}
	owner := p.To.Owner
	annotation := words(
		only(owner.Cordon, "cordon"), only(owner.Work, "work"), only(owner.Command != "", "command"), only(owner.Undrained, "undrained"),
		only(owner.Failed, "failed"), only(owner.HandedOver, "handedOver"), only(owner.Rebooted != "", "rebooted="+owner.Rebooted),
		only(owner.Goal.Part != "", "goal="+owner.Goal.Version), only(owner.Epoch > 1, fmt.Sprint("epoch=", owner.Epoch)),
	)
	s.printf("patch %s: %s", p.Node, words(
		cmp.Or(only(p.To.Cordoned, "cordoned"), "schedulable"), only(p.To.TaintedBy != "", "tainted"),
		only(p.To.Owned(), "{"+annotation+"}"),
		only(p.From.ScaleDown != p.To.ScaleDown, fmt.Sprintf("scale-down-disabled=%q", p.To.ScaleDown)),
		only(p.From.DoNotDisrupt != p.To.DoNotDisrupt, fmt.Sprintf("do-not-disrupt=%q", p.To.DoNotDisrupt)),
	))
}

func only(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func words(all ...string) string { return strings.Join(strings.Fields(strings.Join(all, " ")), " ") }

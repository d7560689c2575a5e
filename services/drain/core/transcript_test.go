package core

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// transcript gives a core scripted inputs. Each is followed by all that the core should decide on it, one line each.
type transcript struct {
	t        *testing.T
	core     *Core
	now      time.Time
	revision uint64
	// inFlight holds the unanswered effects, and decided the decisions since the last want.
	inFlight []decision.Effect
	decided  []string
}

// begin starts a rollout in a cluster with the cordoned nodes w-1 and w-2, and a spare one.
func begin(t *testing.T, options events.DrainOptions, objects ...cluster.Change) *transcript {
	s := &transcript{t: t, core: New(nil), now: time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)}
	for _, name := range []string{"w-1", "w-2", "spare"} {
		node := &cluster.Node{Name: name, UID: name, Ready: true}
		if name != "spare" {
			node.Managed = cluster.Managed{Cordoned: true, Owner: cluster.Ownership{Rollout: "r"}}
		}
		objects = append(objects, cluster.Change{Node: node}, cluster.Change{Listing: &cluster.Listing{Node: name}})
	}
	s.step(decision.Input{Lead: &decision.Lead{Rollout: "r"}})
	s.change(objects...)
	s.step(decision.Input{Synced: true})
	return s.event("", &events.RolloutStarted{Spec: events.Spec{Drain: options}})
}

// stamp gives PDBs and workloads rising revisions, as the API server does.
func (s *transcript) stamp(c cluster.Change) cluster.Change {
	switch s.revision++; {
	case c.PDB != nil:
		c.PDB.Revision = s.revision
	case c.Workload != nil:
		c.Workload.Revision = s.revision
	}
	return c
}

func (s *transcript) step(in decision.Input) *transcript {
	s.revision++
	in.Time, in.ID = s.now, fmt.Sprintf("%08d-00000", s.revision)
	out := s.core.Step(in)
	for _, e := range out.Effects {
		s.inFlight, s.decided = append(s.inFlight, e), append(s.decided, effectLine(e))
	}
	for _, e := range out.Events {
		s.decided = append(s.decided, s.eventLine(e))
	}
	return s
}

func effectLine(e decision.Effect) string {
	switch r := e.Remove; {
	case e.Scale != nil:
		return fmt.Sprintf("scale %s to %d", e.Scale.Name, e.Scale.To.Replicas)
	case e.List != nil:
		return "list " + e.List.Node
	case r.Delete && r.GracePeriod != nil:
		return fmt.Sprintf("delete %s in %ds", r.UID, *r.GracePeriod)
	case r.Delete:
		return "delete " + r.UID
	}
	return "evict " + e.Remove.UID
}

func (s *transcript) eventLine(e events.Event) string {
	switch data := e.Data.(type) {
	case *events.PodRemoved:
		return "removed " + data.UID
	case *events.SurgeChanged:
		return "surge " + data.State
	case *events.InstructionAnswered:
		return fmt.Sprintf("accepted=%t: %s", data.Accepted, data.Reason)
	case *events.DrainFinished:
		return fmt.Sprintf("%s %s%s", e.Node, data.Outcome, findingsLine(data.Findings))
	case *events.DrainBlocked:
		if len(data.Findings) == 0 {
			return fmt.Sprintf("%s cleared %v", e.Node, data.Cleared)
		}
		return fmt.Sprintf("%s changed %v%s", e.Node, data.Changed, findingsLine(data.Findings))
	}
	return e.Type()
}

func findingsLine(findings []events.Finding) (line string) {
	for _, f := range findings {
		line += fmt.Sprintf(", %s %s", f.Severity, f.Reason)
	}
	return line
}

func (s *transcript) want(lines ...string) {
	s.t.Helper()
	if !slices.Equal(s.decided, lines) {
		s.t.Fatalf("the core decided:\n  %s\nwant:\n  %s", strings.Join(s.decided, "\n  "), strings.Join(lines, "\n  "))
	}
	s.decided = nil
}

// wantReported requires the report of w-1's blockers to hold a text.
func (s *transcript) wantReported(text string) {
	s.t.Helper()
	if reported := fmt.Sprint(s.core.drainOf("w-1").Report.Published); !strings.Contains(reported, text) {
		s.t.Fatalf("no %q in %s", text, reported)
	}
}

func (s *transcript) change(changes ...cluster.Change) *transcript {
	for _, c := range changes {
		s.stamp(c)
	}
	return s.step(decision.Input{Changes: changes})
}

func (s *transcript) event(node string, data events.Payload) *transcript {
	return s.step(decision.Input{Events: []events.Event{{ID: events.NewID(), Node: node, Data: data}}})
}

func (s *transcript) drain(node string) *transcript {
	return s.event(node, &events.DrainRequested{Drain: node, NodeUID: node})
}

// wait lets time pass, and fires each timer that the core asks for.
func (s *transcript) wait(d time.Duration) *transcript {
	end := s.now.Add(d)
	for wake := s.core.Wake(); !wake.IsZero() && !wake.After(end); wake = s.core.Wake() {
		s.now = wake
		s.step(decision.Input{Timer: true})
	}
	s.now = end
	return s
}

// answer gives the outcome of the effect with that line, and the object as it stood afterwards, if any.
func (s *transcript) answer(line string, o decision.Outcome, fresh ...cluster.Change) *transcript {
	s.t.Helper()
	at := slices.IndexFunc(s.inFlight, func(e decision.Effect) bool { return effectLine(e) == line })
	if at < 0 {
		s.t.Fatalf("%q is not in flight", line)
	}
	o.Effect = s.inFlight[at]
	s.inFlight = slices.Delete(s.inFlight, at, at+1)
	for _, c := range fresh {
		o.Fresh = new(s.stamp(c))
	}
	return s.step(decision.Input{Outcomes: []decision.Outcome{o}})
}

// restart has a new leader take over. What was in flight is never answered.
func (s *transcript) restart(meanwhile ...cluster.Change) *transcript {
	s.inFlight = nil
	s.step(decision.Input{Lead: &decision.Lead{Rollout: "r", Epoch: s.core.Epoch + 1}})
	return s.change(meanwhile...).step(decision.Input{Synced: true})
}

var done = decision.Outcome{Answer: decision.Done}

type podEdit = func(*cluster.Pod)

// pod returns a Ready pod on w-1. Its name up to the hyphen is its app, and its Deployment.
func pod(uid string, edits ...podEdit) cluster.Change {
	app, _, _ := strings.Cut(uid, "-")
	p := &cluster.Pod{
		Namespace: "shop", Name: uid, UID: uid, Node: "w-1", Labels: map[string]string{"app": app},
		OwnerKind: "Deployment", OwnerName: app, Phase: "Running", Ready: true,
	}
	for _, edit := range edits {
		edit(p)
	}
	return cluster.Change{Pod: p}
}

func gone(c cluster.Change) cluster.Change {
	c.Gone = true
	return c
}

func on(node string) podEdit { return func(p *cluster.Pod) { p.Node = node } }

func unready(why string) podEdit {
	return func(p *cluster.Pod) { p.Node, p.Ready, p.Trouble = "spare", false, why }
}

func pending(why string) podEdit {
	return func(p *cluster.Pod) { p.Node, p.Phase, p.Ready, p.Trouble = "", "Pending", false, why }
}

func (s *transcript) stopsIn(d time.Duration) podEdit {
	return func(p *cluster.Pod) { p.Deleted = s.now.Add(d) }
}

// pdb returns an app's PDB, with a whole number as minAvailable.
func pdb(app string, desired, healthy, expected int) cluster.Change {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	b := &cluster.PDB{Namespace: "shop", Name: app, Selector: selector, MinAvailable: fmt.Sprint(desired)}
	return cluster.Change{PDB: b.WithCounts(healthy, expected)}
}

func deployment(app string, scale cluster.Scale) cluster.Change {
	return cluster.Change{Workload: &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: app, Scale: scale}}
}

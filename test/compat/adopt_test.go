package compat

import (
	"bytes"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/verify"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// Today's orchestrator takes over each sample's rollout wherever a drain or a host's work has just been asked for.
func TestEveryJournalIsAdoptedWithoutRepeatingItsWork(t *testing.T) {
	for name, text := range exports(t) {
		log, err := export.Open(bytes.NewReader(text))
		must(t, err)
		var entries []journal.Entry
		must(t, log.Each(func(r export.Record) error {
			if r.Entry != nil && r.Service == rollout.Name {
				entries = append(entries, *r.Entry)
			}
			return nil
		}))
		takeovers := 0
		for at, entry := range entries {
			if !slices.ContainsFunc(entry.Output.Events, func(e events.Event) bool { return workIn(e) != "" }) {
				continue
			}
			takeovers++
			c, asked := rollout.New(nil), map[string]string{}
			for _, earlier := range entries[:at+1] {
				c.Adopt(earlier.Input, earlier.Output)
				for _, e := range earlier.Output.Events {
					if work := workIn(e); work != "" {
						asked[e.Node] = work
					} else if change, is := e.Data.(*events.NodeChanged); is && change.Phase == events.PhaseReturned {
						delete(asked, e.Node)
					}
				}
			}
			out := c.Step(decision.Input{Time: entry.Input.Time, ID: events.NewID(), Lead: new(c.Lead), Synced: true})
			for _, e := range out.Events {
				// Another node that is cordoned by now may get its first drain.
				change, moves := e.Data.(*events.NodeChanged)
				if _, ends := e.Data.(*events.RolloutFinished); ends || (moves && change.Phase == events.PhaseFailed) ||
					(workIn(e) != "" && asked[e.Node] != "" && workIn(e) != asked[e.Node]) {
					t.Errorf("%s, after step %d: the new leader decides %+v", name, entry.Step, e.Data)
				}
			}
			if c.Peer() == nil || !c.Peer().Moving {
				t.Errorf("%s, after step %d: the new leader has no node in progress", name, entry.Step)
			}
		}
		if takeovers < 5 {
			t.Errorf("%s gave only %d takeovers", name, takeovers)
		}
	}
}

// workIn returns the id of the drain or the disruptive command that an event asks for, or "".
func workIn(e events.Event) string {
	if drain, is := e.Data.(*events.DrainRequested); is {
		return drain.Drain
	}
	if command, is := e.Data.(*events.Command); is && command.Kind != events.CommandStage {
		return command.ID
	}
	return ""
}

func TestANewerCLIsRequestVerifiesInAnEarlierReleasesJournal(t *testing.T) {
	log, err := export.Open(bytes.NewReader(exports(t)["export-1.1.1.jsonl.gz"]))
	must(t, err)
	verifier, requests := verify.NewVerifier(log.Rollout), 0
	must(t, log.Each(func(r export.Record) error {
		if r.Event == nil {
			return verifier.Add(r)
		}
		if request, is := r.Event.Data.(*events.RolloutRequested); is {
			requests, request.Spec.IfRebootPending = requests+1, true
		}
		return verifier.Add(r)
	}))
	if verdict := verifier.Verdict(true); requests != 1 || !verdict.Passed {
		t.Errorf("with %d requests: %+v", requests, verdict.Differences)
	}
}

package witness

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
)

// commandsOf returns each command as it was last sent, by id.
func commandsOf(archives []*export.Log) map[string]events.Command {
	commands := map[string]events.Command{}
	for _, a := range archives {
		for _, e := range a.Events {
			if cmd, ok := e.Data.(*events.Command); ok {
				commands[cmd.ID] = *cmd
			}
		}
	}
	return commands
}

// statedFacts returns what Refit's log says was requested and reported. From before the start, it keeps only what still applies.
func statedFacts(archives []*export.Log, start, now time.Time) timeline {
	var t timeline
	for _, a := range archives {
		var said invariant.Statements
		for _, e := range a.Events {
			for _, f := range said.Of(e) {
				if e.Time.After(start) || stillApplies(f) {
					t.add(e.Time, f)
				}
			}
			if _, finished := e.Data.(*events.RolloutFinished); finished && e.Time.After(start) {
				t.add(e.Time, invariant.Finished{Rollout: a.Rollout})
				t.add(now, invariant.Settled{Rollout: a.Rollout}) // only the watch shows Deployments, and late
			}
		}
		t = append(t, userWork(a, start)...)
	}
	return t
}

func stillApplies(f invariant.Fact) bool {
	switch f.(type) {
	case invariant.Asked, invariant.Forced, invariant.Dropped:
		return true
	}
	return false
}

// userWork takes from Refit's log when local and manual work began and ended, because no simulated host sees that work.
func userWork(a *export.Log, start time.Time) timeline {
	var t timeline
	sent := map[string]bool{}
	for _, e := range a.Events {
		switch data := e.Data.(type) {
		case *events.Command:
			if !data.Kind.ForAgent() && !sent[data.ID] && e.Time.After(start) {
				sent[data.ID] = true
				t.add(e.Time, invariant.Began{Node: e.Node, Command: *data, Hook: !data.Drained})
			}
		case *events.CommandResult:
			if sent[data.Command] {
				t.add(e.Time, invariant.Ended{Node: e.Node, Command: data.Command, Status: data.Status, Finished: data.Finished})
			}
		}
	}
	return t
}

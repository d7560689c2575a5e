package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestBudgetsHold(t *testing.T) {
	deleted := func(first ...Fact) func(*story) {
		return func(s *story) {
			s.add(first...)
			s.add(Removed{Node: "w-1", Pod: db.Key(), UID: db.UID, Outright: true})
		}
	}
	noEviction := events.Spec{Drain: events.DrainOptions{DisableEviction: true}}
	const unasked = "which the user did not ask for"
	judgeTales(t, BudgetsHold, []tale{
		{name: "evicted by UID", tell: func(s *story) { s.add(Removed{Node: "w-1", Pod: db.Key(), UID: db.UID}) }},
		{name: "evicted by name", tell: func(s *story) { s.add(Removed{Node: "w-1", Pod: db.Key()}) }, want: "no UID"},
		{name: "deleted", tell: deleted(), want: unasked},
		{name: "forced", tell: deleted(Forced{db.UID})},
		{name: "another pod forced", tell: deleted(Forced{"pod-other"}), want: unasked},
		{name: "eviction disabled", tell: deleted(Asked{rollout, noEviction})},
		{name: "eviction disabled by a finished rollout", tell: deleted(Asked{"r-0", noEviction}, Finished{"r-0"}), want: unasked},
		{name: "eviction disabled for other nodes", tell: deleted(Asked{"r-0", noEviction}, Taken{Rollout: rollout, Node: "w-1"}), want: unasked},
	})
}

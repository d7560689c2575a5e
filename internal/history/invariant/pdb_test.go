package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestPDBsHold(t *testing.T) {
	deleted := func(first ...Fact) func(*scenario) {
		return func(s *scenario) {
			s.add(first...)
			s.add(Removed{Node: "w-1", Pod: db.Key(), UID: db.UID, Outright: true})
		}
	}
	noEviction := events.Spec{Drain: events.DrainOptions{DisableEviction: true}}
	const unasked = "which the user did not ask for"
	judgeTales(t, PDBsHold, []testCase{
		{name: "evicted by UID", build: func(s *scenario) { s.add(Removed{Node: "w-1", Pod: db.Key(), UID: db.UID}) }},
		{name: "evicted by name", build: func(s *scenario) { s.add(Removed{Node: "w-1", Pod: db.Key()}) }, want: "no UID"},
		{name: "deleted", build: deleted(), want: unasked},
		{name: "forced", build: deleted(Forced{db.UID})},
		{name: "another pod forced", build: deleted(Forced{"pod-other"}), want: unasked},
		{name: "eviction disabled", build: deleted(Asked{rollout, noEviction})},
		{name: "eviction disabled by a finished rollout", build: deleted(Asked{"r-0", noEviction}, Finished{"r-0"}), want: unasked},
		{name: "eviction disabled for other nodes", build: deleted(Asked{"r-0", noEviction}, Admitted{Rollout: rollout, Node: "w-1"}),
			want: unasked},
	})
}

package client

import (
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
)

func TestAnInstructionNeverGuessesBetweenRollouts(t *testing.T) {
	open := []*status.Rollout{
		{ID: "newer", Spec: events.Spec{Kind: events.KindMaintain}, Step: &events.Step{Nodes: []string{"w-1"}}},
		{ID: "older", Spec: events.Spec{Kind: events.KindUpgrade}, Step: &events.Step{Nodes: []string{"w-1", "w-2"}},
			Pause: &events.RolloutPaused{}},
	}
	for _, test := range []struct {
		verb           events.Verb
		node, id, want string
	}{
		{events.VerbAbort, "", "OLDER", "older"},
		{events.VerbAbort, "", "", "refit abort older"},
		{events.VerbAbort, "", "gone", `no open rollout has the id "gone"`},
		{events.VerbResume, "", "", "older"},
		{events.VerbPause, "", "", "newer"},
		{events.VerbSkip, "w-2", "", "older"},
		{events.VerbSkip, "w-1", "", "refit skip w-1 newer"},
		{events.VerbForce, "w-2", "", "no rollout is working on w-2"},
	} {
		r, err := choose(open, test.id, test.verb, test.node)
		refused := strings.Contains(test.want, " ")
		if refused != (err != nil) || (refused && !strings.Contains(err.Error(), test.want)) || (!refused && r.ID != test.want) {
			t.Errorf("%+v: got %+v, %v", test, r, err)
		}
	}
}

package invariant

import "github.com/refit-k8s/refit/events"

// Statements turns events into the facts of what was asked and what was claimed. The zero value is ready to use.
type Statements struct {
	// verbs holds the user's instructions, by id.
	verbs map[string]events.Verb
}

// Of returns an event's facts. An instruction must come before its answer.
func (s *Statements) Of(e events.Event) []Fact {
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		return []Fact{Asked{e.Rollout, data.Spec}}
	case *events.Instruction:
		if s.verbs == nil {
			s.verbs = map[string]events.Verb{}
		}
		if s.verbs[e.ID] = data.Verb; data.Verb == events.VerbForce {
			return []Fact{Forced{data.PodUID}}
		}
	case *events.InstructionAnswered:
		switch verb := s.verbs[e.Cause]; {
		case data.Accepted && verb == events.VerbRelease:
			return []Fact{Released{e.Node}}
		case data.Accepted && verb == events.VerbSkip:
			return []Fact{GivenUp{e.Node}}
		}
	case *events.VersionsChanged:
		return []Fact{Claimed{data.ClusterStatus}}
	case *events.RolloutWaiting:
		return []Fact{RolloutWaits{e.Rollout, *data}}
	case *events.NodeChanged:
		if data.Phase == events.PhaseHandedOver {
			return []Fact{Dropped{Rollout: e.Rollout, Node: e.Node, HandedOver: true}}
		}
		return []Fact{NodeWaits{e.Node, *data}}
	}
	return nil
}

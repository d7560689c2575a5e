package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Adopt implements [decision.Core]. It keeps the open drains and the surges. Each pod's progress is read from the cluster again.
func (c *Core) Adopt(in decision.Input, recorded decision.Output) {
	if !c.Begin(in) || !c.Synced {
		return
	}
	for _, e := range c.Unheard(in.Events) {
		switch e.Data.(type) {
		case *events.RolloutStarted, *events.DrainRequested, *events.DrainCancelled, *events.RolloutFinished:
			c.handleEvent(e)
		case *events.Instruction:
			if !slices.ContainsFunc(recorded.Events, func(answer events.Event) bool { return answers(answer, e) }) {
				c.Forced[e.Data.(*events.Instruction).PodUID] = e
			}
		}
	}
	for _, effect := range recorded.Effects {
		if s := effect.Scale; s != nil && c.Surges[cluster.WorkloadKey("Deployment", s.Namespace, s.Name)] == nil {
			c.Surges[cluster.WorkloadKey("Deployment", s.Namespace, s.Name)] = &surge{}
		}
		if r := effect.Remove; r != nil && r.PDB != "" {
			c.Disrupted[r.Namespace+"/"+r.PDB] = true
		}
	}
	for _, e := range recorded.Events {
		if finished, is := e.Data.(*events.DrainFinished); is {
			c.Drains = slices.DeleteFunc(c.Drains, func(d *drain) bool { return d.Drain == finished.Drain })
		}
		for uid, instruction := range c.Forced {
			if answers(e, instruction) {
				delete(c.Forced, uid)
			}
		}
	}
}

func answers(answer, instruction events.Event) bool {
	return decision.Is[*events.InstructionAnswered](answer) && answer.Cause == instruction.ID
}

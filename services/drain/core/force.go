package core

import (
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// force deletes the one pod that the user names, regardless of its PDB.
func (c *Core) force(e events.Event, i *events.Instruction) {
	n, p := c.State.Nodes[e.Node], c.State.Pods[i.PodUID]
	switch _, already := c.Forced[i.PodUID]; {
	case c.Now.After(i.Expires):
		c.Reply(e, false, "the instruction expired before the drain service saw it")
	case n == nil || n.Managed.Owner.Rollout != c.Rollout:
		c.Reply(e, false, "this rollout does not have "+e.Node+" in progress")
	case p == nil || p.Node != e.Node || p.Key() != i.Pod:
		c.Reply(e, false, i.Pod+" is no longer on "+e.Node)
	case already:
		c.Reply(e, false, i.Pod+" is already being deleted")
	default:
		c.Because(e.ID)
		c.Forced[p.UID] = e
		c.delete(p, i)
	}
}

func (c *Core) delete(p *cluster.Pod, i *events.Instruction) {
	how := decision.RemovePod{GracePeriod: c.rules.GracePeriod, Delete: true}
	if i.NoGrace {
		how.GracePeriod = new(int64(0))
	}
	c.remove(p, how)
}

func (c *Core) repeatForced() {
	for _, uid := range slices.Sorted(maps.Keys(c.Forced)) {
		if p := c.State.Pods[uid]; p != nil {
			c.delete(p, c.Forced[uid].Data.(*events.Instruction))
		} else {
			c.answerForce(c.Forced[uid], decision.Outcome{Answer: decision.Gone})
		}
	}
}

// answerForce tells the user how the deletion went, and returns its reason for the record.
func (c *Core) answerForce(e events.Event, o decision.Outcome) string {
	i := e.Data.(*events.Instruction)
	delete(c.Forced, i.PodUID)
	if o.Answer == decision.Done || o.Answer == decision.Gone {
		c.Reply(e, true, i.Pod+" is deleted")
	} else {
		c.Reply(e, false, "deleting "+i.Pod+": "+o.Message)
	}
	return "forced by " + i.User
}

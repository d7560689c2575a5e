package drain

import (
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/core"
	"github.com/refit-k8s/refit/internal/eviction"
	"github.com/refit-k8s/refit/internal/fleet"
)

const (
	// agentPatience is how long the agent has to confirm before the API server is asked instead.
	agentPatience = 3 * time.Second
	// reportLag is how long a node's report is given to catch up with a fresh listing.
	reportLag = 250 * time.Millisecond
)

// confirmation is the last look at a node that its reports show empty.
type confirmation struct {
	Command string
	Listing bool
	Retry   time.Time
	Trouble string
}

func (c *Core) checkEmpty(d *drain) {
	switch {
	case d.Check.Listing || c.Waiting(d.Check.Retry):
	case d.Check.Command == "" && c.State.DriverOf(d.Node) != nil:
		d.Check = confirmation{Command: c.NewID(), Retry: c.Now.Add(agentPatience)}
		c.Due(d.Check.Retry)
		c.Emit(d.Node, &events.Command{
			ID: d.Check.Command, Kind: events.CommandConfirmEmpty, Log: c.Log, Epoch: c.Epoch, NodeUID: d.NodeUID,
			Expires: d.Check.Retry, Reason: "the node's reports show no pod that has to leave",
		})
	default:
		d.Check = confirmation{Listing: true, Trouble: d.Check.Trouble}
		c.Do(core.Effect{List: &core.ListPods{Node: d.Node}})
	}
}

// confirm ends the drain if every pod in a fresh listing is one that is known to stay.
func (c *Core) confirm(d *drain, uids []string, witness string) {
	unexpected := slices.ContainsFunc(uids, func(uid string) bool {
		p := c.State.Pods[uid]
		return p == nil || c.rules.FateOf(c.State, p, c.Now).Action != eviction.Stay
	})
	if unexpected {
		d.Check = confirmation{Retry: c.Now.Add(reportLag), Trouble: "the node has a pod that its reports do not show yet"}
		return
	}
	reason := witness + " confirms that only pods that may stay are left"
	if own := c.State.ImmovableOn(d.Node); len(own) > 0 {
		reason += ", among them Refit's own " + fleet.List(own) + ", which cannot move"
	}
	d.end(events.Succeeded, reason)
}

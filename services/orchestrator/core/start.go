package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
)

// Outline is the forecast of a rollout in one cluster, made without simulating it.
type Outline struct {
	skew.Route
	// Drained lists the nodes that some step drains.
	Drained []string
	// Refusals are the pods that need a drain flag that the user has not given.
	Refusals []events.Finding
}

// Outline plans the steps. It fails if the spec names a node that the cluster does not have, or selects none.
func (ps *ParsedSpec) Outline(s *cluster.State, now time.Time) (Outline, error) {
	unknown := filter(slices.Concat(ps.Spec.Nodes, ps.Spec.Exclude), func(name string) bool { return s.Nodes[name] == nil })
	if len(unknown) > 0 {
		return Outline{}, fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", prose.List(unknown))
	}
	selected := filter(s.NodeNames(), func(name string) bool { return ps.Selects(s.Nodes[name]) })
	if len(selected) == 0 {
		const advice = "check the selector %q and the exclusions against kubectl get nodes --show-labels"
		return Outline{}, fmt.Errorf("no node is selected: "+advice, ps.Spec.Selector)
	}
	out := Outline{Route: ps.kind.planner.forecast(ps, s, selected)}
	out.Drained = out.nodes(func(part events.Part, node string) bool { return ps.drains(s, part, node) })
	for _, node := range out.Drained {
		out.Refusals = append(out.Refusals, ps.Rules.Refusals(s, node, now)...)
	}
	return out, nil
}

// nodes returns, in order, the nodes that match in some step.
func (out Outline) nodes(matches func(events.Part, string) bool) (found []string) {
	for _, step := range out.Steps {
		found = append(found, filter(step.Nodes, func(node string) bool { return matches(step.Part, node) })...)
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// AgentsNeeded returns the nodes on which the steps have work for an agent.
func (ps *ParsedSpec) AgentsNeeded(s *cluster.State, out Outline) []string {
	return out.nodes(func(part events.Part, node string) bool { return len(ps.agentTasks(s, part, node)) > 0 })
}

// Runnable returns an error unless every step has an exact version, and agents that are running and configured for it.
func (ps *ParsedSpec) Runnable(s *cluster.State, out Outline) error {
	for _, step := range out.Steps {
		if len(step.Nodes) == 0 {
			return fmt.Errorf("the control plane is not on the cluster's nodes, so Refit cannot take it to %s: "+
				"upgrade it first, with its provider's tools", step.Version)
		}
		for _, node := range step.Nodes {
			if lack := unsupported(s.DriverOf(node), ps.agentTasks(s, step.Part, node)); lack != "" {
				return fmt.Errorf("the agent on %s has %s", node, lack)
			}
		}
	}
	if silent := filter(ps.AgentsNeeded(s, out), func(node string) bool { return s.DriverOf(node) == nil }); len(silent) > 0 {
		return NoAgent(silent)
	}
	for _, step := range out.Steps {
		if step.Part != "" && !version.Read(step.Version).Exact() {
			return fmt.Errorf("no driver offers a patch of %[1]s: name one, as in --via %[1]s.3 or --to %[1]s.3", step.Version)
		}
	}
	return nil
}

// unsupported says what a driver, if there is one, lacks for some tasks.
func unsupported(d *events.Driver, tasks []events.Task) (lack string) {
	for _, t := range tasks {
		switch check := taskKinds[t.Kind].unsupported; {
		case d == nil || lack != "":
		case check != nil:
			lack = check(d, t)
		case !slices.Contains(d.Commands, t.Kind):
			lack = fmt.Sprintf("no program for %s: add one to the agent's configuration", t.Kind)
		}
	}
	return lack
}

// NoAgent is the error for nodes whose work needs an agent that is not running.
func NoAgent(nodes []string) error {
	return noAgentError(slices.Compact(slices.Sorted(slices.Values(nodes))))
}

type noAgentError []string

func (nodes noAgentError) Error() string {
	return fmt.Sprintf("no agent is running on %s: start refit-agent there, or leave the node out with --exclude", prose.List(nodes))
}

// start accepts the request, or refuses it with nothing changed.
func (c *Core) start() {
	ps, err := Check(c.Request.Spec)
	if err != nil {
		c.finish(events.Invalid, err.Error())
		return
	}
	if err := c.refuseAtOnce(ps); err != nil {
		c.finish(events.Refused, err.Error())
		return
	}
	c.SeenInTime = true
	// Every refusal has to be known before the first cordon, and a node's reports may arrive after the request.
	isUnreported := func(name string) bool { return c.State.Listings[name] == nil || c.State.ReportOf(name) == nil }
	if unreported := filter(c.State.NodeNames(), isUnreported); len(unreported) > 0 {
		if c.Due(c.Request.Expires) {
			c.finish(events.Failed, "nothing has reported on "+prose.List(unreported)+": check that the skew service is running")
		}
		return
	}
	out, err := ps.Outline(c.State, c.Now)
	if err != nil {
		c.finish(events.Invalid, err.Error())
		return
	}
	if c.refuseOutline(ps, out); c.Finished {
		return
	}
	c.accept(ps, out.Route)
	started := &events.RolloutStarted{Spec: c.Spec, Hops: out.Hops, MaxUnavailable: c.Limit(c.State), Steps: []events.Step{}}
	for _, step := range out.Steps {
		started.Steps = append(started.Steps, truncated(step))
	}
	c.Emit("", started)
}

func (c *Core) accept(ps *ParsedSpec, route skew.Route) {
	c.ParsedSpec = ps
	c.Spec.Planned = nil // it can be long, and the request has it
	c.kind.planner.begin(c, route)
	c.Progress.PausedAtStart = filter(slices.Sorted(maps.Keys(c.State.Pools)), func(name string) bool { return c.State.Pools[name].Paused })
	c.resyncIdleNodes()
}

// refuseAtOnce returns a reason to refuse the request that does not depend on the nodes, or nil.
func (c *Core) refuseAtOnce(ps *ParsedSpec) error {
	switch {
	case c.Now.After(c.Request.Expires) && !c.SeenInTime:
		return errors.New("the request expired before an orchestrator saw it: ask again")
	case ps.Spec.Cluster != "" && ps.Spec.Cluster != c.State.Platform.ID:
		return errors.New("this Refit runs another cluster than the kubeconfig names: check --nats and --context")
	}
	return ps.Conflict(c.State.Platform, c.peers())
}

// Conflict returns an error if the platform, or one of the open rollouts, keeps this one from starting.
func (ps *ParsedSpec) Conflict(platform *cluster.Platform, open []*cluster.Peer) error {
	if platform.OpenShift && ps.kind.openShiftRefusal != "" {
		return errors.New(ps.kind.openShiftRefusal)
	}
	for _, p := range open {
		if ps.kind.drains && !ps.queuesBehind(p) && (!p.Idle || (ps.kind.exclusive && p.Kind == ps.Spec.Kind)) {
			const advice = "see refit status, and let it finish or end it with refit abort"
			return fmt.Errorf("another rollout is in progress (%s %s): %s", p.Kind, p.ID, advice)
		}
	}
	return nil
}

func (ps *ParsedSpec) queuesBehind(p *cluster.Peer) bool {
	return ps.kind.queues && p.Kind == ps.Spec.Kind
}

// refuseOutline finishes the rollout if its steps cannot be run.
func (c *Core) refuseOutline(ps *ParsedSpec, out Outline) {
	// The user may accept a blocker about a pod, and meet it in the run. A blocker about versions cannot be accepted.
	unaccepted := filter(out.Refusals, func(f events.Finding) bool { return !slices.Contains(ps.Spec.Accept, f.Object) })
	nodes := out.nodes(func(events.Part, string) bool { return true })
	taken := filter(nodes, func(node string) bool {
		owner := c.otherOwner(c.State.Nodes[node])
		return owner != "" && !ps.queuesBehind(c.State.Peers[owner])
	})
	switch err := ps.Runnable(c.State, out); {
	case len(out.Blockers)+len(unaccepted) > 0:
		c.finish(events.Refused, "nothing was cordoned or evicted", slices.Concat(out.Blockers, unaccepted)...)
	case err != nil && !c.simulated():
		c.finish(events.Refused, err.Error())
	case len(taken) > 0:
		owner := c.otherOwner(c.State.Nodes[taken[0]])
		c.finish(events.Refused, fmt.Sprintf("rollout %s is working on %s: see refit why %[2]s", owner, taken[0]))
	case ps.kind.refuse != nil:
		if outcome, reason := ps.kind.refuse(c, ps, nodes); outcome != "" {
			c.finish(outcome, reason)
		}
	}
}

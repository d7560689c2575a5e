package core

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Outline is what an order comes to in one cluster, before anything is played or run.
type Outline struct {
	skew.Route
	// Drained lists the nodes that some step drains.
	Drained []string
	// Refusals are the pods that need a flag that the operator has not given.
	Refusals []events.Finding
}

// Outline plans the steps. It fails if the order names what the cluster does not have.
func (o *Order) Outline(s *cluster.State, now time.Time) (Outline, error) {
	unknown := slices.DeleteFunc(slices.Concat(o.Spec.Nodes, o.Spec.Exclude), func(name string) bool { return s.Nodes[name] != nil })
	if len(unknown) > 0 {
		return Outline{}, fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", skew.List(unknown))
	}
	selected := slices.DeleteFunc(slices.Clone(s.NodeNames()), func(name string) bool { return !o.Selects(s.Nodes[name]) })
	if len(selected) == 0 {
		return Outline{}, fmt.Errorf("no node is selected: check the selector %q and the exclusions against kubectl get nodes --show-labels", o.Spec.Selector)
	}
	var out Outline
	if o.Spec.Kind == events.KindUpgrade {
		out.Route = o.Route(s)
	} else {
		out.Steps = []events.Step{{Nodes: selected}}
	}
	drained := map[string]bool{}
	for _, step := range out.Steps {
		for _, node := range step.Nodes {
			drained[node] = drained[node] || o.drains(s, step.Part, node)
		}
	}
	for _, node := range s.NodeNames() {
		if drained[node] {
			out.Drained, out.Refusals = append(out.Drained, node), append(out.Refusals, o.Rules.Refusals(s, node, now)...)
		}
	}
	return out, nil
}

// Route is the way to an upgrade's target, with paused pools left out.
func (o *Order) Route(s *cluster.State) skew.Route {
	return o.route(s, func(n *cluster.Node) bool { return PausedPool(s, n) == "" })
}

func (o *Order) route(s *cluster.State, free func(*cluster.Node) bool) skew.Route {
	return skew.Plan(s, skew.Goal{
		Target: o.target, Via: o.via, Policy: skew.PolicyFor(s, o.Spec.Policy),
		Movable: func(name string) bool { return s.Nodes[name] != nil && o.Selects(s.Nodes[name]) && free(s.Nodes[name]) },
	})
}

// drains reports whether a step empties a node. A control plane is upgraded in place, uncordoned,
// unless its driver makes it one step with the kubelet.
func (o *Order) drains(s *cluster.State, part events.Part, node string) bool {
	if part == events.PartControlPlane {
		d := s.DriverOf(node)
		return d != nil && d.Combined
	}
	return o.Spec.Kind != events.KindRelease
}

// tasks returns the work that a step does on each node.
func (o *Order) tasks(part events.Part) []events.Task {
	switch part {
	case events.PartControlPlane:
		return []events.Task{{Kind: events.CommandUpgradeControlPlane}}
	case events.PartKubelet:
		return []events.Task{{Kind: events.CommandUpgradeKubelet}}
	}
	return o.Spec.Work
}

// Runnable returns an error unless every step can be carried out as it stands:
// by agents that are there and set up for it, to versions that are exact.
func (o *Order) Runnable(s *cluster.State, out Outline) error {
	var silent []string
	for _, step := range out.Steps {
		if len(step.Nodes) == 0 {
			return fmt.Errorf("the control plane is not on the cluster's nodes, so Refit cannot take it to %s: upgrade it first, with its provider's tools", step.Version)
		}
		for _, node := range step.Nodes {
			for _, t := range o.needs(s, step.Part, node) {
				switch d := s.DriverOf(node); {
				case d == nil:
					silent = append(silent, node)
				case t.Kind == events.CommandAction && !slices.Contains(d.Actions, t.Action):
					return fmt.Errorf("the agent on %s has no action %q (it has: %s): add it to the agent's configuration", node, t.Action, skew.List(d.Actions))
				case t.Kind != events.CommandAction && !slices.Contains(d.Commands, t.Kind):
					return fmt.Errorf("the agent on %s has no program for %s: add one to the agent's configuration", node, t.Kind)
				}
			}
		}
	}
	if len(silent) > 0 {
		return NoAgent(silent)
	}
	for _, step := range out.Steps {
		if step.Part != "" && !version.Read(step.Version).Exact() {
			return fmt.Errorf("no driver offers a patch of %[1]s: name one, as in --via %[1]s.3 or --to %[1]s.3", step.Version)
		}
	}
	return nil
}

// NoAgent is the error for nodes whose work needs an agent that is not there.
func NoAgent(nodes []string) error {
	return agentless(slices.Compact(slices.Sorted(slices.Values(nodes))))
}

type agentless []string

func (nodes agentless) Error() string {
	return fmt.Sprintf("no agent is running on %s: start refit-agent there, or leave the node out with --exclude", skew.List(nodes))
}

// AgentsNeeded returns the nodes on which the steps have work for an agent.
func (o *Order) AgentsNeeded(s *cluster.State, out Outline) []string {
	needed := map[string]bool{}
	for _, step := range out.Steps {
		for _, node := range step.Nodes {
			if len(o.needs(s, step.Part, node)) > 0 {
				needed[node] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(needed))
}

func (o *Order) needs(s *cluster.State, part events.Part, node string) []events.Task {
	tasks := slices.Clone(o.tasks(part))
	if o.drains(s, part, node) || o.Spec.Kind == events.KindRelease {
		tasks = slices.Concat(tasks, o.Spec.BeforeDrain, o.Spec.AfterReturn)
	}
	return slices.DeleteFunc(tasks, func(t events.Task) bool { return !t.Kind.ForAgent() })
}

// start accepts a request, or refuses it with nothing changed.
func (c *Core) start(request *events.RolloutRequested) {
	order, err := Check(request.Spec)
	if err != nil {
		c.finish(events.RolloutFinished{Outcome: events.Invalid, Reason: err.Error()})
		return
	}
	if reason := c.objection(request); reason != "" {
		c.finish(events.RolloutFinished{Outcome: events.Refused, Reason: reason})
		return
	}
	c.Considered = true
	// What would be refused has to be known before the first cordon, and a node's reports may trail the request.
	unreported := slices.DeleteFunc(slices.Clone(c.State.NodeNames()), func(name string) bool {
		return c.State.Listings[name] != nil && c.State.ReportOf(name) != nil
	})
	if len(unreported) > 0 {
		if c.Due(request.Expires) {
			c.finish(events.RolloutFinished{Outcome: events.Failed, Reason: "nothing has reported on " + skew.List(unreported) + ": check that the skew service is running"})
		}
		return
	}
	out, err := order.Outline(c.State, c.Now)
	if refusal := c.refusal(order, out, err); refusal != nil {
		c.finish(*refusal)
		return
	}
	c.Order = order
	if c.confirm(c.Spec.Planned); len(c.Spec.Planned) == 0 && c.Spec.Kind == events.KindUpgrade {
		c.confirm(Planned(out.Steps))
	}
	c.Spec.Planned = nil // it can be long, and the request has it
	c.pin(out)
	started := &events.RolloutStarted{Spec: c.Spec, Hops: out.Hops, MaxUnavailable: c.Limit(c.State), Steps: []events.Step{}}
	for _, step := range out.Steps {
		started.Steps = append(started.Steps, listed(step))
	}
	c.Emit("", started)
	c.Course.PausedAtStart = c.pausedPools()
	c.Holds.Sweep = c.State.NodeNames()
}

func (c *Core) objection(request *events.RolloutRequested) string {
	switch spec, platform := request.Spec, c.State.Platform; {
	case c.Now.After(request.Expires) && !c.Considered:
		return "the request expired before an orchestrator saw it: ask again"
	case spec.Cluster != "" && spec.Cluster != platform.ID:
		return "this Refit runs another cluster than the kubeconfig names: check --nats and --context"
	case spec.Kind == events.KindUpgrade && platform.OpenShift:
		return OpenShiftUpgrades
	case spec.Kind == events.KindRelease: // it takes nothing out of service, and may be what an open rollout waits for
		return ""
	}
	for _, id := range slices.Sorted(maps.Keys(c.State.Peers)) {
		if p := c.State.Peers[id]; id != c.Rollout && !c.queuesBehind(request.Spec, id) && (!p.Idle || (p.Kind == events.KindUpgrade && request.Spec.Kind == events.KindUpgrade)) {
			return InProgress(p.Kind, id)
		}
	}
	return ""
}

// queuesBehind reports whether a request waits for an open rollout, and is not refused: drains that are run in parallel take turns.
func (c *Core) queuesBehind(spec events.Spec, peer string) bool {
	return spec.Kind == events.KindDrain && c.State.Peers[peer].Kind == events.KindDrain
}

// InProgress is why a second rollout is refused.
func InProgress(kind events.RolloutKind, id string) string {
	return fmt.Sprintf("another rollout is in progress (%s %s): see refit status, and let it finish or end it with refit abort", kind, id)
}

// OpenShiftUpgrades is why an upgrade is refused on OpenShift.
const OpenShiftUpgrades = "this is an OpenShift cluster, whose own operators upgrade its nodes: use oc adm upgrade"

func (c *Core) refusal(o *Order, out Outline, err error) *events.RolloutFinished {
	if err != nil {
		return &events.RolloutFinished{Outcome: events.Invalid, Reason: err.Error()}
	}
	// A blocker about a pod may be accepted, to be met in the run. One about versions may not.
	blockers := slices.Concat(out.Blockers, slices.DeleteFunc(out.Refusals, func(f events.Finding) bool { return slices.Contains(o.Spec.Accept, f.Object) }))
	if len(blockers) > 0 {
		return &events.RolloutFinished{Outcome: events.Refused, Reason: "nothing was cordoned or evicted", Findings: blockers}
	}
	if err := o.Runnable(c.State, out); err != nil && c.Capacity == nil {
		return &events.RolloutFinished{Outcome: events.Refused, Reason: err.Error()}
	}
	for _, step := range out.Steps {
		for _, node := range step.Nodes {
			switch hold, holder := c.State.Nodes[node].Managed, c.holder(c.State.Nodes[node]); {
			case holder != "" && !c.queuesBehind(o.Spec, holder):
				reason := fmt.Sprintf("rollout %s has %s in hand: see refit why %[2]s", holder, node)
				return &events.RolloutFinished{Outcome: events.Refused, Reason: reason}
			case o.Spec.Kind == events.KindRelease && !hold.Owned():
				return &events.RolloutFinished{Outcome: events.Invalid, Reason: fmt.Sprintf("Refit does not hold %[1]s. If it is cordoned, the cordon is yours: kubectl uncordon %[1]s", node)}
			}
		}
	}
	if reason := c.pointless(o, out); reason != "" {
		return &events.RolloutFinished{Outcome: events.Refused, Reason: reason}
	}
	return nil
}

// pointless says why a maintenance would have nothing to do.
func (c *Core) pointless(o *Order, out Outline) string {
	if o.Spec.Kind != events.KindMaintain {
		return ""
	}
	all := out.Steps[0].Nodes
	free := slices.DeleteFunc(slices.Clone(all), func(node string) bool { return o.PausedPool(c.State, c.State.Nodes[node]) != "" })
	if len(free) == 0 {
		pool := o.PausedPool(c.State, c.State.Nodes[all[0]])
		return fmt.Sprintf("no work starts on %s while its pool is paused: run refit resume --pool %s first", skew.List(all), pool)
	}
	return c.duplicate(o, free)
}

// pin fixes every version on the route, so that later planning cannot choose another.
func (c *Core) pin(out Outline) {
	if c.Spec.Kind != events.KindUpgrade {
		c.Course.Only = &out.Steps[0]
		return
	}
	c.target, c.Spec.Target, c.Spec.Via = out.Target, out.Target.String(), slices.Clone(c.Spec.Via)
	for _, text := range out.Via() {
		if v := version.Read(text); !slices.ContainsFunc(c.via, func(other version.Version) bool { return other.Minor() == v.Minor() }) {
			c.via, c.Spec.Via = append(c.via, v), append(c.Spec.Via, text)
		}
	}
}

func listed(step events.Step) events.Step {
	step.Nodes, step.MoreNodes = decision.Listed(step.Nodes)
	return step
}

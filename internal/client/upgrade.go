package client

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/plan"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

func (c *Client) prepareUpgrade(ctx context.Context, p *Prepared, parsed *rollout.ParsedSpec, request Request) error {
	state, conflict, err := c.loadWithConflict(ctx, parsed)
	switch {
	case err != nil || conflict != nil:
		return cmp.Or(err, conflict)
	case c.Installed == nil:
		return exit.Usage.Errorf("an upgrade needs agents on the nodes: install Refit, or name one with --nats, or try refit plan")
	case p.spec.Cluster != "" && p.spec.Cluster != state.Platform.ID:
		return exit.Usage.Errorf("the plan was made for another cluster: check --context")
	}
	outline, err := c.outlineUpgrade(ctx, parsed, state)
	if err != nil {
		return err
	}
	return p.planUpgrade(parsed, state, outline, request)
}

func (p *Prepared) planUpgrade(parsed *rollout.ParsedSpec, state *cluster.State, outline rollout.Outline, request Request) (err error) {
	if p.Plan, err = plan.Simulate(state, p.spec, request.Assume); err != nil {
		return exit.Usage.Wrap(err)
	}
	p.refuseUnaccepted()
	switch extra, behind := unapprovedWork(request.Approved, p.Plan), parsed.HeldBack(state); {
	case len(outline.Blockers) > 0: // these are about versions, and cannot be accepted
		p.refuse("nothing was changed: " + outline.Blockers[0].Message)
	case p.Result != nil:
	case len(extra) > 0:
		p.refuse("the cluster has changed, and now also needs " + prose.List(extra) + ": make a new plan")
	case len(p.Plan.Waves) == 0 && len(behind) > 0:
		p.end(events.Partial, "left behind, in a paused pool: %s", prose.List(behind))
	case len(p.Plan.Waves) == 0:
		p.end(events.Succeeded, "the selected nodes already run %s", p.spec.Target)
	default:
		// The rollout does the work that the plan shows, even if a driver offers a newer patch by the time it starts.
		p.spec = pin(p.spec, p.Plan)
		p.spec.Cluster, p.spec.Planned = state.Platform.ID, plannedWork(p.Plan)
	}
	return nil
}

// outlineUpgrade adds to the state what the agents can install, and fails if they cannot carry out the steps.
// The orchestrator checks that too, but only after the user has read the plan and confirmed it.
func (c *Client) outlineUpgrade(ctx context.Context, parsed *rollout.ParsedSpec, state *cluster.State) (outline rollout.Outline, _ error) {
	s, err := c.connectInstalled(ctx)
	if err != nil {
		return outline, err
	}
	defer s.Close()
	if err := s.awaitAgents(ctx, parsed, state); err != nil {
		return outline, err
	}
	if err := s.FindVersions(ctx, parsed, state); err != nil {
		return outline, err
	}
	if outline, err = parsed.Outline(state, time.Now()); err != nil || len(outline.Blockers) > 0 {
		return outline, exit.Usage.Wrap(err)
	}
	if silent := s.Silent(ctx, parsed.AgentsNeeded(state, outline)); len(silent) > 0 {
		return outline, exit.Blocked.Wrap(rollout.NoAgent(silent))
	}
	return outline, exit.Blocked.Wrap(parsed.Runnable(state, outline))
}

// pin returns the spec with the exact versions that a plan shows.
func pin(spec events.Spec, shown *plan.Plan) events.Spec {
	spec.Target, spec.Via = shown.Target, slices.Clone(spec.Via)
	for _, w := range shown.Waves {
		if version.Read(w.Version).Exact() && !slices.Contains(spec.Via, w.Version) {
			spec.Via = append(spec.Via, w.Version)
		}
	}
	return spec
}

// plannedWork returns the work that a plan shows. The orchestrator pauses before any other.
func plannedWork(shown *plan.Plan) []events.Planned {
	steps := make([]events.Step, len(shown.Waves))
	for at, w := range shown.Waves {
		steps[at] = events.Step{Part: w.Part, Version: w.Version, Nodes: w.Nodes}
	}
	return rollout.Planned(steps)
}

// unapprovedWork describes the work in the current plan that the approved one, if there is one, does not have.
func unapprovedWork(approved, current *plan.Plan) (extra []string) {
	key := func(w plan.Wave, node string) string {
		return fmt.Sprintln(node, w.Part, version.Read(w.Version).Minor())
	}
	known := map[string]bool{}
	for _, w := range cmp.Or(approved, current).Waves {
		for _, node := range w.Nodes {
			known[key(w, node)] = true
		}
	}
	for _, w := range current.Waves {
		for _, node := range w.Nodes {
			if !known[key(w, node)] {
				extra = append(extra, fmt.Sprintf("%s %s on %s", w.Part, w.Version, node))
			}
		}
	}
	return extra
}

const (
	// maxLookups is how many nodes read their package repository at once.
	maxLookups = 128
	// agentAnswerTimeout is how long an agent may take to answer, and agentStartTimeout how long a new one may take to report.
	agentAnswerTimeout = time.Minute
	agentStartTimeout  = 5 * time.Minute
)

// FindVersions asks the agents which patches they can install of each minor that an upgrade does not pin, and adds that to the state.
func (s *Session) FindVersions(ctx context.Context, parsed *rollout.ParsedSpec, state *cluster.State) error {
	nodes := slices.DeleteFunc(upgradable(parsed, state), func(node string) bool {
		d := state.DriverOf(node)
		return d == nil || !d.FindsVersions
	})
	if len(nodes) == 0 || len(parsed.Route(state).Open) == 0 {
		return nil
	}
	if s.client.hasRole(auth.Viewer) {
		s.client.Notify("A viewer may not ask the agents for patches, so this plan names only minors. refit upgrade finds the patches.")
		return nil
	}
	// Ask about one minor at a time, because each answer may change the route or end it.
	for asked := map[int]bool{}; ctx.Err() == nil; {
		route := parsed.Route(state)
		open := slices.DeleteFunc(route.Open, func(minor int) bool { return asked[minor] })
		if len(open) == 0 || slices.ContainsFunc(route.Blockers, func(f events.Finding) bool { return f.Reason == "VersionUnavailable" }) {
			return nil
		}
		q := conn.Question{ID: events.NewID(), Minor: open[0]}
		asked[q.Minor] = true
		s.client.Notify("Looking for the patches of %s on %s.", version.OfMinor(q.Minor), prose.List(nodes))
		offers := make([]cluster.Offer, len(nodes))
		var group errgroup.Group
		group.SetLimit(maxLookups)
		for at, node := range nodes {
			group.Go(func() error { offers[at] = s.Offer(ctx, node, q, agentAnswerTimeout); return nil })
		}
		_ = group.Wait() // a failure is recorded in the offer
		for at, node := range nodes {
			report := *state.ReportOf(node)
			report.Offers = map[int]cluster.Offer{q.Minor: offers[at]}
			maps.Copy(report.Offers, state.ReportOf(node).Offers)
			state.Apply(cluster.Change{Report: &report})
		}
	}
	return ctx.Err()
}

func upgradable(parsed *rollout.ParsedSpec, state *cluster.State) []string {
	return slices.DeleteFunc(slices.Clone(state.NodeNames()), func(node string) bool {
		return !parsed.Selects(state.Nodes[node]) || rollout.PausedPool(state, state.Nodes[node]) != ""
	})
}

// awaitAgents waits for the agents whose pods exist but have yet to report.
// It is needed because helm install --wait returns before all of a DaemonSet's pods are Ready.
func (s *Session) awaitAgents(ctx context.Context, parsed *rollout.ParsedSpec, state *cluster.State) error {
	starting := slices.DeleteFunc(upgradable(parsed, state), func(node string) bool {
		return !state.Nodes[node].Ready || !slices.ContainsFunc(state.PodsOn(node), func(p *cluster.Pod) bool {
			return p.Labels[cluster.PartLabel] == "agent" && !cluster.Finished(p)
		})
	})
	for deadline, announced := time.Now().Add(agentStartTimeout), false; ; announced = true {
		starting = slices.DeleteFunc(starting, func(node string) bool { return state.DriverOf(node) != nil })
		if len(starting) == 0 || time.Now().After(deadline) {
			return nil // the caller refuses the upgrade if an agent is still missing
		}
		if !announced {
			s.client.Notify("Waiting up to %s for the agents on %s to start.", agentStartTimeout, prose.List(starting))
		}
		if err := conn.Sleep(ctx, time.Second); err != nil {
			return err
		}
		if err := s.AddStatus(ctx, state); err != nil {
			return err
		}
	}
}

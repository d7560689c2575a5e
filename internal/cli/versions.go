package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

const (
	// lookupWindow is how many nodes read their repository at once.
	lookupWindow = 128
	// agentSilence is how long an agent that has reported may take to answer, and agentStart how long a new one may take to report.
	agentSilence = time.Minute
	agentStart   = 5 * time.Minute
)

// findVersions asks the agents which patches they can get of each minor that the order leaves open, and adds that to the state.
func (a *app) findVersions(ctx context.Context, order *rollout.Order, state *cluster.State) error {
	nodes := slices.DeleteFunc(upgradable(order, state), func(node string) bool {
		d := state.DriverOf(node)
		return d == nil || !d.FindsVersions
	})
	if len(nodes) == 0 || len(order.Route(state).Open) == 0 {
		return nil
	}
	if a.route.role == auth.Viewer {
		say("A viewer may not ask the agents for patches, so this plan names only minors. refit upgrade finds the patches.")
		return nil
	}
	s, err := a.running(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	return s.findVersions(ctx, order, state, nodes)
}

// findVersions takes one minor at a time, since each answer may change the route, or end it.
func (s *session) findVersions(ctx context.Context, order *rollout.Order, state *cluster.State, nodes []string) error {
	for asked := map[int]bool{}; ctx.Err() == nil; {
		route := order.Route(state)
		open := slices.DeleteFunc(route.Open, func(minor int) bool { return asked[minor] })
		if len(open) == 0 || slices.ContainsFunc(route.Blockers, func(f events.Finding) bool { return f.Reason == "VersionUnavailable" }) {
			return nil
		}
		q := conn.Question{ID: events.NewID(), Minor: open[0]}
		asked[q.Minor] = true
		say("Looking for the patches of %s on %s.", version.OfMinor(q.Minor), skew.List(nodes))
		offers := make([]cluster.Offer, len(nodes))
		var group errgroup.Group
		group.SetLimit(lookupWindow)
		for at, node := range nodes {
			group.Go(func() error { offers[at] = s.Offer(ctx, node, q, agentSilence); return nil })
		}
		_ = group.Wait() // a failure is in its offer
		for at, node := range nodes {
			report := *state.ReportOf(node)
			report.Offers = map[int]cluster.Offer{q.Minor: offers[at]}
			maps.Copy(report.Offers, state.ReportOf(node).Offers)
			state.Apply(cluster.Change{Report: &report})
		}
	}
	return ctx.Err()
}

func upgradable(order *rollout.Order, state *cluster.State) []string {
	return slices.DeleteFunc(slices.Clone(state.NodeNames()), func(node string) bool {
		return !order.Selects(state.Nodes[node]) || rollout.PausedPool(state, state.Nodes[node]) != ""
	})
}

// awaitAgents waits for the agents whose pods are new and have yet to report.
// helm install --wait returns before all of a DaemonSet's are ready.
func (s *session) awaitAgents(ctx context.Context, order *rollout.Order, state *cluster.State) error {
	starting := slices.DeleteFunc(upgradable(order, state), func(node string) bool {
		return !state.Nodes[node].Ready || !slices.ContainsFunc(state.PodsOn(node), func(p *cluster.Pod) bool {
			return p.Labels[cluster.PartLabel] == "agent" && !cluster.Finished(p)
		})
	})
	for deadline, said := time.Now().Add(agentStart), false; ; said = true {
		starting = slices.DeleteFunc(starting, func(node string) bool { return state.DriverOf(node) != nil })
		if len(starting) == 0 || time.Now().After(deadline) {
			return nil // an agent that is still missing is refused with the others
		}
		if !said {
			say("Waiting up to %s for the agents on %s to start.", agentStart, skew.List(starting))
		}
		if err := conn.Sleep(ctx, time.Second); err != nil {
			return err
		}
		if err := s.overlay(ctx, state); err != nil {
			return err
		}
	}
}

package client

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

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

package skew

import (
	"context"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/refit-k8s/refit/agent/status"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/runtime/leader"
	"github.com/refit-k8s/refit/services/skew/core"
)

// fallbackReporter reports the status of nodes whose agents are absent or silent, from the API. It stops when an agent reports again.
type fallbackReporter struct {
	*status.Reporter
	term    *leader.Term
	client  *kube.Client
	silence time.Duration
	wake    chan struct{}
	// watchingPods is set once all pods are watched. That watch is expensive, so it starts only when a node needs it.
	watchingPods bool

	mu    sync.Mutex
	nodes map[string]*agentState
}

type agentState struct {
	exists, covered bool
	// heard is when the node's agent last reported or answered, and zero if the latest report is not its own.
	heard time.Time
	// probe is set when the agent must publish everything again, to overwrite what was reported for it.
	probe bool
}

func startFallbackReporter(ctx context.Context, t *leader.Term, client *kube.Client, silence time.Duration) (*fallbackReporter, error) {
	s := &fallbackReporter{term: t, client: client, silence: silence, wake: make(chan struct{}, 1), nodes: map[string]*agentState{}}
	s.Reporter = &status.Reporter{Log: t.Log, Source: core.Name, Noticed: func(node string, gone bool) {
		s.update(node, func(p *agentState) bool { p.exists = !gone; return true })
	}}
	t.OnStatus = s.onStatus
	t.OnCaughtUp = func() {
		t.Group.Go(func() error { return s.Run(ctx) })
		t.Group.Go(func() error { return s.supervise(ctx) })
	}
	return s, s.WatchAllNodes(ctx, client)
}

func (s *fallbackReporter) update(node string, change func(*agentState) (urgent bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.nodes[node] == nil {
		s.nodes[node] = &agentState{}
	}
	if change(s.nodes[node]) {
		conn.Notify(s.wake)
	}
}

func (s *fallbackReporter) onStatus(e events.Event) {
	status, ok := e.Data.(*events.KubeletStatus)
	if !ok {
		return
	}
	s.update(e.Node, func(p *agentState) bool {
		if status.Reporter != events.ReporterAgent {
			p.heard = time.Time{}
			return !p.covered
		}
		// A stored report may be long stale, and an agent's clock may be ahead.
		if p.heard = time.Now(); e.Time.Before(p.heard) {
			p.heard = e.Time
		}
		if p.covered {
			p.covered, p.probe = false, true
			s.Cover(e.Node, false)
		}
		return p.probe
	})
}

func (s *fallbackReporter) supervise(ctx context.Context) error {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		if err := s.reconcile(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		case <-s.wake:
		}
	}
}

// reconcile covers each node whose agent is quiet and does not answer a ping. One that answers is probed if its own report is missing.
func (s *fallbackReporter) reconcile(ctx context.Context) error {
	deleted, stale, probes := s.classify()
	for _, node := range deleted {
		s.Cover(node, false)
		if err := s.term.Forget(ctx, node); err != nil {
			return err
		}
	}
	silent := sets.New(s.term.Silent(ctx, stale)...)
	if len(silent) > 0 && !s.watchingPods {
		if err := s.WatchWorkloads(ctx, s.client); err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot yet report for the nodes whose agents are silent")
		} else {
			s.watchingPods = true
		}
	}
	for _, node := range stale {
		s.update(node, func(p *agentState) bool {
			switch {
			case !silent.Has(node):
				p.probe, p.heard = p.probe || p.heard.IsZero(), time.Now()
			case s.watchingPods && time.Since(p.heard) > s.silence:
				// An agent that is only frozen or cut off finds the probe when it is back, long before its next heartbeat.
				p.covered, p.probe = true, !p.heard.IsZero()
				s.Cover(node, true)
			}
			return p.probe
		})
	}
	for _, node := range probes {
		e := events.New(core.Name, &events.Command{
			ID: events.NewID(), Kind: events.CommandProbe, Log: s.term.ID(), Expires: time.Now().Add(time.Minute).UTC(),
			Reason: "its own report is missing",
		})
		e.Node = node
		if err := s.term.Publish(ctx, e); err != nil {
			return err
		}
	}
	return nil
}

func (s *fallbackReporter) classify() (deleted, stale, probes []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for node, p := range s.nodes {
		switch {
		case !p.exists:
			deleted = append(deleted, node)
			delete(s.nodes, node)
		case p.probe:
			probes, p.probe = append(probes, node), false
		case !p.covered && time.Since(p.heard) > s.silence:
			stale = append(stale, node)
		}
	}
	return deleted, stale, probes
}

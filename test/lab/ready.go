package lab

import (
	"context"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// AwaitRefit returns a connection to the log once the services lead, and every agent that runs answers and has reported.
func (l *Lab) AwaitRefit(ctx context.Context) (b *conn.Client, err error) {
	var nodes []string
	for _, h := range l.Hosts() {
		if agent := l.Process(Agent(h.Name())); agent != nil && agent.PID() != 0 {
			nodes = append(nodes, h.Name())
		}
	}
	nc, err := l.NATS.Dial(auth.Operator)
	if err != nil {
		return nil, err
	}
	err = workload.Await(ctx, "Refit to be ready", func(ctx context.Context) (err error) {
		if b, err = conn.Open(ctx, nc); err != nil {
			return err
		}
		return Ready(ctx, b, nodes)
	})
	if err != nil {
		nc.Close()
	}
	return b, err
}

// Ready returns nil once the services lead, and the nodes' agents answer and have reported.
func Ready(ctx context.Context, b *conn.Client, nodes []string) error {
	for _, service := range export.Services {
		if led, err := b.Led(ctx, service); err != nil {
			return err
		} else if !led {
			return fmt.Errorf("%s has no leader", service)
		}
	}
	if silent := b.Silent(ctx, nodes); len(silent) > 0 {
		return fmt.Errorf("the agents of %v do not answer", silent)
	}
	reported, assessed := map[string]bool{}, false
	err := b.Replay(ctx, events.Query{Stream: events.StreamStatus}, func(e events.Event) error {
		switch e.Data.(type) {
		case *events.KubeletStatus:
			reported[e.Node] = e.Source == "agent"
		case *events.ClusterStatus:
			assessed = true
		}
		return nil
	})
	if err == nil && (!assessed || slices.ContainsFunc(nodes, func(node string) bool { return !reported[node] })) {
		return fmt.Errorf("the agents have reported %v, and the skew service %t", reported, assessed)
	}
	return err
}

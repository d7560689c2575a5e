package client

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// Program does a local task for a node, in the process that requested the rollout. It is never cancelled: half-done work is worse.
type Program func(node string) error

// localRunner answers a rollout's local commands, as an agent answers the others. A command only picks a Program, by its action.
type localRunner struct {
	run     *Run
	started []string
	running sync.WaitGroup
}

// start runs a command in the background, once however often it arrives, and publishes its result.
func (l *localRunner) start(ctx context.Context, e events.Event, cmd *events.Command) {
	if slices.Contains(l.started, cmd.ID) {
		return
	}
	l.started = append(l.started, cmd.ID)
	l.running.Go(func() {
		status, err := l.execute(ctx, e, cmd)
		result := &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Finished: time.Now().UTC()}
		if err != nil {
			result.Reason = err.Error()
		}
		for l.answer(ctx, e, result) != nil && conn.Sleep(ctx, time.Second) == nil {
			continue
		}
	})
}

func (l *localRunner) execute(ctx context.Context, e events.Event, cmd *events.Command) (events.CommandStatus, error) {
	program := l.run.programs[cmd.Action]
	if program == nil {
		return events.CommandRefused, fmt.Errorf("the refit that was given the program for %q is no longer running", cmd.Action)
	}
	api, _ := l.run.client.Kube() // Prepare has already read the cluster with it
	node, err := api.CoreV1().Nodes().Get(ctx, e.Node, metav1.GetOptions{})
	if err == nil {
		err = cluster.Fence(*cmd, cluster.Trim(node).Node, time.Now())
	}
	if err == nil {
		err = l.answer(ctx, e, &events.CommandProgress{Command: cmd.ID})
	}
	if err != nil {
		return events.CommandRefused, err
	}
	ctx, ended := context.WithCancel(ctx)
	defer ended()
	l.running.Go(func() {
		for conn.Sleep(ctx, events.LocalProgressEvery) == nil {
			_ = l.answer(ctx, e, &events.CommandProgress{Command: cmd.ID}) // the next heartbeat makes up for a lost one
		}
	})
	if err := program(e.Node); err != nil {
		return events.CommandFailed, err
	}
	return events.CommandSucceeded, nil
}

func (l *localRunner) answer(ctx context.Context, to events.Event, data events.Payload) error {
	e := events.New(source, data)
	e.Node, e.Rollout, e.Cause = to.Node, to.Rollout, to.ID
	return l.run.Publish(ctx, e)
}

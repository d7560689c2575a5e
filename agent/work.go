//go:build unix

package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/agent/command"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

const (
	// lookEvery is for a result that is recorded while the lock is still held, by something that the program left running.
	lookEvery     = 500 * time.Millisecond
	progressEvery = 2 * time.Second
)

// work takes the journal's unreported commands, oldest first.
func (a *agent) work(ctx context.Context) error {
	for {
		pending, err := a.pending()
		if err != nil {
			return err
		}
		if len(pending) > 0 {
			if err := a.finish(ctx, pending[0]); err != nil {
				return err
			}
			continue
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-a.wake:
		}
	}
}

// finish brings a command to its reported result, from wherever a crash may have left it.
func (a *agent) finish(ctx context.Context, e *entry) error {
	result, err := a.outcome(ctx, e)
	if err != nil {
		return err
	}
	if err := e.record(result); err != nil {
		return err
	}
	result.Output = e.output()
	zerolog.Ctx(ctx).Info().Str("command", result.Command).Str("kind", string(result.Kind)).Str("status", string(result.Status)).Str("reason", result.Reason).Msg("finished")
	if err := a.answer(ctx, e.order, result); err != nil {
		return err
	}
	commandsEnded.WithLabelValues(string(result.Kind), string(result.Status)).Inc()
	a.observe(ctx)
	return a.journal.reported(e)
}

// outcome starts the command's program unless an earlier run did, and waits for its result.
func (a *agent) outcome(ctx context.Context, e *entry) (*events.CommandResult, error) {
	begun, said, next := false, events.CommandProgress{Command: e.Command.ID}, time.Now().Add(progressEvery)
	var ended <-chan struct{}
	for {
		seen := e.look()
		seen.Started = seen.Started || begun
		step, result := seen.Next(a.Driver.bootID(), time.Now())
		var err error
		switch {
		case step == command.Start:
			if begun, err = e.withdraw(); begun && err == nil {
				result, err = a.begin(ctx, e)
			}
		case step == command.Wait && time.Now().After(next):
			next = time.Now().Add(progressEvery)
			if now := e.progress(); now != said && a.answer(ctx, e.order, new(now)) == nil {
				said = now
			}
		case step == command.Wait:
			if ended == nil {
				ended = e.unlocked()
			}
			select {
			case <-ctx.Done():
				err = ctx.Err()
			case <-ended:
				ended = nil
			case <-time.After(lookEvery):
			}
		}
		if result != nil || err != nil {
			return result, err
		}
	}
}

// begin starts the command's program, or returns its refusal.
func (a *agent) begin(ctx context.Context, e *entry) (*events.CommandResult, error) {
	p, err := a.Driver.program(a.Node, a.StateDir, e.Command)
	if err == nil && p.Job == nil {
		// Once it is started, a program that is missing would count as work that has begun.
		p.Args = slices.Clone(p.Args)
		p.Args[0], err = a.Driver.find(p.Args[0])
	}
	if err == nil {
		err = a.fence(ctx, e.Command)
	}
	if err == nil && ctx.Err() == nil {
		err = a.handOver(ctx, e, p)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return refusal(e.Command, err), nil
	}
	return nil, nil
}

func (a *agent) handOver(ctx context.Context, e *entry, p program) error {
	p.Boot = a.Driver.bootID()
	if err := writeFile(e.path(programFile), p); err != nil {
		return err
	}
	if a.Driver.inPod() {
		return e.launch(ctx, a.Driver.host, a.StateDir, launchTime)
	}
	return e.spawn()
}

// fence is the last look before host work. While the API server is down it waits, until the command expires.
func (a *agent) fence(ctx context.Context, cmd events.Command) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		node, err := a.env.Kube.CoreV1().Nodes().Get(attempt, a.Node, metav1.GetOptions{})
		cancel()
		switch {
		case err == nil:
			return a.journal.permit(cmd, a.bus.ID(), cluster.Trim(node).Node)
		case apierrors.IsNotFound(err) || time.Now().After(cmd.Expires):
			return fmt.Errorf("the Node cannot be read: %w", err)
		}
		if err := conn.Sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

//go:build unix

package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/rs/zerolog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/agent/command"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

const (
	// pollEvery catches a result that is recorded while a process that the program left behind still holds the lock.
	pollEvery     = 500 * time.Millisecond
	progressEvery = 2 * time.Second
)

// work runs the journal's unreported commands, oldest first.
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
	zerolog.Ctx(ctx).Info().Str("command", result.Command).Str("kind", string(result.Kind)).
		Str("status", string(result.Status)).Str("reason", result.Reason).Msg("finished")
	if err := a.publish(ctx, e.delivery, result); err != nil {
		return err
	}
	commandsEnded.WithLabelValues(string(result.Kind), string(result.Status)).Inc()
	a.observe(ctx)
	return a.journal.reported(e)
}

// outcome starts the command's program unless an earlier run did, and waits for its result.
func (a *agent) outcome(ctx context.Context, e *entry) (*events.CommandResult, error) {
	begun, published, next := false, events.CommandProgress{Command: e.Command.ID}, time.Now().Add(progressEvery)
	var ended <-chan struct{}
	for {
		seen := e.state()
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
			if now := e.progress(); now != published && a.publish(ctx, e.delivery, new(now)) == nil {
				published = now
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
			case <-time.After(pollEvery):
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
		// A missing program must be refused here. Once a supervisor has started, it would count as work that has begun.
		p.Args = slices.Clone(p.Args)
		p.Args[0], err = a.Driver.find(p.Args[0])
	}
	if err == nil {
		err = a.fence(ctx, e.Command)
	}
	if err == nil && ctx.Err() == nil {
		err = a.launchSupervisor(ctx, e, p)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return refusal(e.Command, err), nil
	}
	return nil, nil
}

func (a *agent) launchSupervisor(ctx context.Context, e *entry, p program) error {
	p.Boot = a.Driver.bootID()
	if err := writeFile(e.path(programFile), p); err != nil {
		return err
	}
	if a.Driver.inPod() {
		return e.launch(ctx, a.Driver.host, a.StateDir, launchTimeout)
	}
	return e.spawn()
}

// fence reads the Node and makes the last check before host work. While the API server is down it waits, until the command expires.
func (a *agent) fence(ctx context.Context, cmd events.Command) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		node, err := a.env.Kube.CoreV1().Nodes().Get(attempt, a.Node, metav1.GetOptions{})
		cancel()
		switch {
		case err == nil:
			return a.journal.permit(cmd, a.log.ID(), cluster.Trim(node).Node)
		case apierrors.IsNotFound(err) || time.Now().After(cmd.Expires):
			return fmt.Errorf("the Node cannot be read: %w", err)
		}
		if err := conn.Sleep(ctx, 500*time.Millisecond); err != nil {
			return err
		}
	}
}

var (
	commandsEnded = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "refit_agent_commands_total", Help: "The results that this agent has reported.",
	}, []string{"kind", "status"})
	commandsPending = promauto.NewGauge(prometheus.GaugeOpts{Name: "refit_agent_commands_pending", Help: "Commands running or queued."})
	rebootPending   = promauto.NewGauge(prometheus.GaugeOpts{Name: "refit_agent_reboot_pending", Help: "1 while a reboot is pending."})
)

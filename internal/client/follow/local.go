package follow

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// Source is the CLI's name in events.
const Source = "cli"

// Local runs the programs that the operator gave on the command line. A command only picks one of them, by its action.
type Local struct {
	NATS     *conn.Client
	Kube     *kube.Client
	Programs map[string][]string
	// Stdout is where the programs' standard output goes.
	Stdout *os.File

	seen    map[string]bool
	running sync.WaitGroup
}

// Start runs a command in the background, once however often it arrives.
func (l *Local) Start(ctx context.Context, e events.Event, cmd *events.Command) {
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	if l.seen[cmd.ID] {
		return
	}
	l.seen[cmd.ID] = true
	l.running.Go(func() {
		status, err := l.run(ctx, e, cmd)
		result := &events.CommandResult{Command: cmd.ID, Kind: cmd.Kind, Epoch: cmd.Epoch, Status: status, Finished: time.Now().UTC()}
		if err != nil {
			result.Reason = err.Error()
		}
		for l.answer(ctx, e, result) != nil && conn.Sleep(ctx, time.Second) == nil {
			continue
		}
	})
}

// Wait returns when every program has ended and its result is recorded.
func (l *Local) Wait() { l.running.Wait() }

func (l *Local) run(ctx context.Context, e events.Event, cmd *events.Command) (events.CommandStatus, error) {
	args := l.Programs[cmd.Action]
	if len(args) == 0 {
		return events.CommandRefused, fmt.Errorf("the refit that was given the program for %q is no longer running", cmd.Action)
	}
	node, err := l.Kube.CoreV1().Nodes().Get(ctx, e.Node, metav1.GetOptions{})
	if err == nil {
		err = cluster.Fence(*cmd, cluster.Trim(node).Node, time.Now())
	}
	if err == nil {
		err = l.answer(ctx, e, &events.CommandProgress{Command: cmd.ID})
	}
	if err != nil {
		return events.CommandRefused, err
	}
	// The program is never killed: half a migration is worse than a whole one. Its output stays out of the log.
	program := exec.Command(args[0], args[1:]...)
	program.Env = append(os.Environ(), "REFIT_NODE="+e.Node)
	program.Stdin, program.Stdout, program.Stderr = os.Stdin, l.Stdout, os.Stderr
	ctx, ended := context.WithCancel(ctx)
	defer ended()
	l.running.Go(func() {
		for conn.Sleep(ctx, events.LocalProgressEvery) == nil {
			_ = l.answer(ctx, e, &events.CommandProgress{Command: cmd.ID}) // the next one makes up for it
		}
	})
	if err := program.Run(); err != nil {
		return events.CommandFailed, fmt.Errorf("%s: %w", args[0], err)
	}
	return events.CommandSucceeded, nil
}

func (l *Local) answer(ctx context.Context, to events.Event, data events.Payload) error {
	e := events.New(Source, data)
	e.Node, e.Rollout, e.Cause = to.Node, to.Rollout, to.ID
	return l.NATS.Publish(ctx, e)
}

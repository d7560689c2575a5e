//go:build unix

package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/refit-k8s/refit/agent/command"
	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

// listen receives the node's commands. It has no JetStream consumer, since a large cluster cannot afford one for each idle node.
// It subscribes, and reads what it missed from the stream. The orchestrator resends a command that is not acknowledged.
func (a *agent) listen(ctx context.Context) error {
	prefix := "refit.command." + events.NodeToken(a.Node) + "."
	messages := make(chan *nats.Msg, 256)
	subscription, err := a.env.NATS.ChanSubscribe(prefix+"*", messages)
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	reconnected := a.env.NATS.StatusChanged(nats.CONNECTED)
	defer a.env.NATS.RemoveStatusListener(reconnected)
	for err = a.catchUp(ctx, prefix); err == nil; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-reconnected:
			return errors.New("NATS is back, and may have missed or lost anything")
		case m := <-messages:
			err = a.receive(ctx, m, false)
		}
	}
	return err
}

func (a *agent) catchUp(ctx context.Context, prefix string) error {
	stream, err := a.log.JS.Stream(ctx, events.StreamLog)
	if err != nil {
		return err
	}
	for _, kind := range a.Driver.Shape().Commands {
		last, err := stream.GetLastMsgForSubject(ctx, prefix+string(kind))
		if err == nil {
			err = a.receive(ctx, &nats.Msg{Subject: last.Subject, Header: last.Header, Data: last.Data}, true)
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}

// receive handles one delivery. A command read from the stream is ignored if it has expired or is already known.
func (a *agent) receive(ctx context.Context, m *nats.Msg, stored bool) error {
	e, err := events.Decode(m.Subject, m.Data)
	cmd, isCommand := e.Data.(*events.Command)
	if err == nil && (!isCommand || !validID.MatchString(cmd.ID)) {
		err = errors.New("it has no usable id")
	}
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("subject", m.Subject).Msg("ignoring an unreadable command")
		return nil
	}
	// The skew and drain services have no signing key: they only ask the agent to report.
	reads := cmd.Kind == events.CommandProbe || cmd.Kind == events.CommandConfirmEmpty
	if key := a.env.VerifyingKey; key != nil && !reads && !conn.Signed(key, m.Header, m.Data) {
		zerolog.Ctx(ctx).Warn().Str("subject", m.Subject).Msg("ignoring a command that the orchestrator did not sign")
		return nil
	}
	d := delivery{Command: *cmd, Rollout: e.Rollout, Event: e.ID}
	switch {
	case stored && (time.Now().After(cmd.Expires) || a.journal.has(cmd.ID)):
		return nil
	case cmd.Kind == events.CommandProbe:
		a.reporter.Cover(a.Node, true)
		return nil
	case cmd.Kind == events.CommandConfirmEmpty:
		return a.confirmEmpty(ctx, d)
	}
	if err := a.journal.accept(d); errors.Is(err, errJournalFull) {
		return a.publish(ctx, d, refusal(*cmd, err))
	} else if err != nil {
		return fmt.Errorf("recording command %s: %w", cmd.ID, err)
	}
	if _, err := a.pending(); err != nil {
		return err
	}
	progress := &events.CommandProgress{Command: cmd.ID}
	// A new leader sends the command again, and would read a progress with no Waiting as the end of the wait.
	if e, _ := a.journal.read(cmd.ID); e != nil {
		progress.Waiting = e.progress().Waiting
	}
	defer conn.Notify(a.wake)
	return a.publish(ctx, d, progress)
}

// confirmEmpty only reads, so it needs neither the journal nor the check before host work.
func (a *agent) confirmEmpty(ctx context.Context, d delivery) error {
	listing, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	pods, err := a.Pods.PodsOn(listing, a.Node)
	result := resultOf(d.Command, events.CommandSucceeded, "")
	for _, p := range pods {
		result.Pods = append(result.Pods, p.UID)
	}
	if err != nil {
		result.Status, result.Reason = events.CommandFailed, err.Error()
	}
	return a.publish(ctx, d, result)
}

func resultOf(cmd events.Command, status events.CommandStatus, reason string) *events.CommandResult {
	return command.Result(cmd, status, reason, time.Now())
}

func refusal(cmd events.Command, why error) *events.CommandResult {
	return resultOf(cmd, events.CommandRefused, why.Error())
}

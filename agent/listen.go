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

// listen takes commands from the node's own subjects. It uses no consumer, which a large cluster could not afford
// for each idle node: it subscribes, and reads what it missed from the stream. A sender repeats what goes unacknowledged.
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
			err = a.take(ctx, m, false)
		}
	}
	return err
}

func (a *agent) catchUp(ctx context.Context, prefix string) error {
	stream, err := a.bus.JS.Stream(ctx, events.StreamLog)
	if err != nil {
		return err
	}
	for _, kind := range a.Driver.Shape().Commands {
		last, err := stream.GetLastMsgForSubject(ctx, prefix+string(kind))
		if err == nil {
			err = a.take(ctx, &nats.Msg{Subject: last.Subject, Header: last.Header, Data: last.Data}, true)
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}

// take handles one delivery. A stored command may be long dead, and is then passed over in silence.
func (a *agent) take(ctx context.Context, m *nats.Msg, stored bool) error {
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
	o := order{Command: *cmd, Rollout: e.Rollout, Event: e.ID}
	switch {
	case stored && (time.Now().After(cmd.Expires) || a.journal.has(cmd.ID)):
		return nil
	case cmd.Kind == events.CommandProbe:
		a.reporter.Cover(a.Node, true)
		return nil
	case cmd.Kind == events.CommandConfirmEmpty:
		return a.confirmEmpty(ctx, o)
	}
	if err := a.journal.accept(o); errors.Is(err, errJournalFull) {
		return a.answer(ctx, o, refusal(*cmd, err))
	} else if err != nil {
		return fmt.Errorf("recording command %s: %w", cmd.ID, err)
	}
	if _, err := a.pending(); err != nil {
		return err
	}
	progress := &events.CommandProgress{Command: cmd.ID}
	// A new leader sends the command again, and must not take the answer for the end of a wait.
	if e, _ := a.journal.read(cmd.ID); e != nil {
		progress.Waiting = e.progress().Waiting
	}
	err = a.answer(ctx, o, progress)
	select {
	case a.wake <- struct{}{}:
	default:
	}
	return err
}

// confirmEmpty only reads, so it needs neither the journal nor a fence.
func (a *agent) confirmEmpty(ctx context.Context, o order) error {
	listing, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	pods, err := a.Pods.PodsOn(listing, a.Node)
	result := resultOf(o.Command, events.CommandSucceeded, "")
	for _, p := range pods {
		result.Pods = append(result.Pods, p.UID)
	}
	if err != nil {
		result.Status, result.Reason = events.CommandFailed, err.Error()
	}
	return a.answer(ctx, o, result)
}

func resultOf(cmd events.Command, status events.CommandStatus, reason string) *events.CommandResult {
	return command.Result(cmd, status, reason, time.Now())
}

func refusal(cmd events.Command, why error) *events.CommandResult {
	return resultOf(cmd, events.CommandRefused, why.Error())
}

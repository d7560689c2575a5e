package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/nats/auth"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

const (
	// answerTimeout is how long a service has to answer a request or an instruction.
	answerTimeout = 30 * time.Second
	requestTTL    = 2 * time.Minute
	// voucherTimeout is short, because a user must be able to pause or abort a rollout while the API server is down.
	voucherTimeout = 4 * time.Second
)

var errInterrupted = errors.New("interrupted before anything was changed")

// Run is one rollout in a session.
type Run struct {
	*Session
	ID string
	// After is the sequence in the log after which Follow reports events.
	After uint64

	programs map[string]Program
	// ownDrain is set for a drain that this process requested. As with kubectl drain, an interruption stops it.
	ownDrain bool
}

// Start requests a prepared rollout, from the installed Refit or else from services that it starts in this process.
// The caller closes the run. Unless Refit is installed and the request has no programs, the caller must follow it first.
func (c *Client) Start(ctx context.Context, p *Prepared) (run *Run, err error) {
	if p.Result != nil {
		return nil, cmp.Or(p.Err(), errors.New(p.Result.Reason))
	}
	var s *Session
	if c.Installed != nil {
		s, err = c.connectInstalled(ctx)
	} else {
		s, err = c.embed(ctx, p.spec)
	}
	if err != nil {
		return nil, unlessInterrupted(ctx, err)
	}
	if err = s.abortDeadRuns(ctx); err == nil {
		run, err = s.request(ctx, p.spec)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	run.programs = p.programs
	return run, nil
}

func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

func (s *Session) request(ctx context.Context, spec events.Spec) (*Run, error) {
	e := events.New(source, &events.RolloutRequested{Spec: spec, User: s.client.user(ctx), Expires: time.Now().Add(requestTTL).UTC()})
	e.Rollout = events.NewID()
	return &Run{Session: s, ID: e.Rollout, ownDrain: spec.Kind == events.KindDrain}, s.publishAsUser(ctx, e)
}

// publishAsUser stores a request, an instruction or a pool, with a voucher for the user's Kubernetes identity if Refit checks those.
// Once it has begun, ctx no longer stops it, so that the caller knows whether the event is stored.
func (s *Session) publishAsUser(ctx context.Context, e events.Event) error {
	if err := unlessInterrupted(ctx, s.client.mayWrite()); err != nil {
		return err
	}
	if !s.client.hasRole(auth.Operator) {
		return s.Publish(s.lifetime, e)
	}
	subject, subjectErr := e.Subject()
	text, err := e.MarshalJSON()
	if err = cmp.Or(subjectErr, err); err != nil {
		return err
	}
	voucher, err := s.voucher(auth.Digest(text))
	if err != nil {
		s.client.Notify("The log will show your name as unverified: %v", err)
		return s.Publish(s.lifetime, e)
	}
	m := &nats.Msg{Subject: subject, Data: text, Header: nats.Header{auth.VoucherHeader: {voucher}}}
	_, err = s.JS.PublishMsg(s.lifetime, m, jetstream.WithMsgID(e.ID))
	return err
}

func (s *Session) voucher(digest string) (string, error) {
	ctx, cancel := context.WithTimeout(s.lifetime, voucherTimeout)
	defer cancel()
	api, err := s.client.Kube()
	if err == nil {
		err = api.RecordAuthor(ctx, digest)
	}
	if err != nil {
		return "", err
	}
	return auth.AskForVoucher(ctx, s.Conn, digest)
}

// AwaitStart reports whether the orchestrator has accepted the request. If it has not, Follow returns the refusal.
func (r *Run) AwaitStart(ctx context.Context) (bool, error) {
	started := func(e events.Event) bool { _, is := e.Data.(*events.RolloutStarted); return is }
	answer, err := r.await(ctx, started)
	return started(answer), err
}

// await returns the rollout's first event that is wanted, or its last event if it finishes first.
func (r *Run) await(ctx context.Context, wanted func(events.Event) bool) (found events.Event, err error) {
	waiting, cancel := context.WithTimeout(r.lifetime, answerTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	err = r.Log.Follow(waiting, status.Query(r.ID), func(e events.Event) error {
		if _, last := e.Data.(*events.RolloutFinished); last || wanted(e) {
			found = e
			return ErrStop
		}
		return nil
	}, nil)
	switch {
	case errors.Is(err, ErrStop):
		return found, nil
	case r.lifetime.Err() != nil:
		return found, context.Cause(r.lifetime)
	case ctx.Err() != nil:
		return found, exit.Unknown.Errorf("stopped waiting for the answer: see %s", r.FollowCommand())
	}
	return found, fmt.Errorf("no service has answered in %s (check their logs, and refit status): %w", answerTimeout, err)
}

// FollowCommand returns the command line that follows the rollout from another process.
func (r *Run) FollowCommand() string {
	if installed := r.client.Installed; installed != nil && !installed.Discovered {
		return "refit status --follow --nats " + conn.Redact(installed.URL) + " " + r.ID
	}
	return "refit status --follow " + r.ID
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/follow"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/render"
)

// answerTime is how long a service has to answer a request or an instruction.
const answerTime = 30 * time.Second

// driver asks for a rollout or steers one, and follows it.
type driver struct {
	*app
	*session
	client *kube.Client
	// programs are the operator's own, by the action that picks each.
	programs map[string][]string
	detach   bool
	// started is the rollout that this process has asked for.
	started string
}

// runJob runs a drain, a maintenance or a release, embedded or not.
func (a *app) runJob(ctx context.Context, spec events.Spec, d driver) error {
	spec.NoLock = a.noLock
	ctx, err := d.connect(ctx, a, spec)
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.clearLeftovers(ctx); err != nil {
		return err
	}
	return d.run(ctx, spec)
}

func (d *driver) connect(ctx context.Context, a *app, spec events.Spec) (_ context.Context, err error) {
	if d.app = a; d.client == nil {
		if d.client, err = a.client(); err != nil {
			return nil, err
		}
	}
	ctx, d.session, err = a.host(ctx, d.client, spec)
	return ctx, err
}

// clearLeftovers undoes the embedded runs that died. One that only waits for a release stays open.
// Until that is done no pod may be evicted, since a dead run's drain goes on until it learns of the abort.
func (d *driver) clearLeftovers(ctx context.Context) error {
	if d.server == nil {
		return nil
	}
	open, err := d.unfinished(ctx)
	for _, r := range open {
		if err != nil || r.AwaitsRelease() {
			continue
		}
		say("An earlier %s did not finish. Undoing its changes first.", r.Spec.Kind)
		var after uint64
		if _, after, err = d.instruct(ctx, r.ID, "", events.Instruction{Verb: events.VerbAbort}); err == nil || errors.Is(err, errRefused) {
			_, err = (&driver{app: d.app, session: d.session, client: d.client}).follow(ctx, watch{id: r.ID, after: after})
		}
	}
	if err == nil {
		d.server.AllowEvictions()
	}
	return err
}

func (d *driver) run(ctx context.Context, spec events.Spec) error {
	if err := d.mayAsk(); err != nil {
		return err
	}
	if d.client != nil && d.server == nil {
		platform, err := d.client.Platform(ctx)
		if err != nil {
			return err
		}
		spec.Cluster = platform.ID
	}
	request := events.New(follow.Source, &events.RolloutRequested{Spec: spec, User: d.operator(ctx), Expires: time.Now().Add(4 * answerTime).UTC()})
	request.Rollout = events.NewID()
	if d.started = request.Rollout; d.interruption().Err() != nil {
		return errInterrupted
	}
	if err := d.publishAsUser(ctx, d.session, request); err != nil {
		return err
	}
	if !d.detach {
		return d.see(ctx, watch{id: request.Rollout, kind: spec.Kind})
	}
	answer, err := d.await(ctx, request.Rollout, func(e events.Event) bool {
		_, started := e.Data.(*events.RolloutStarted)
		return started
	})
	if _, refused := answer.Data.(*events.RolloutFinished); refused {
		return d.see(ctx, watch{id: request.Rollout})
	}
	if err != nil {
		return err
	}
	say("Started. Follow it with: %s", d.wayBack(request.Rollout))
	return show(d.app, struct {
		ID string `json:"id"`
	}{request.Rollout}, func(p *render.Page) { p.Line("%s", request.Rollout) })
}

var (
	errFound   = errors.New("found")
	errRefused = errors.New("refused")
	errEnded   = fmt.Errorf("%w: the rollout has ended", errRefused)
)

// await returns a rollout's first event that is wanted, or else its last.
func (s *session) await(ctx context.Context, id string, wanted func(events.Event) bool) (found events.Event, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	err = s.Follow(ctx, status.Query(id), func(e events.Event) error {
		if _, last := e.Data.(*events.RolloutFinished); last || wanted(e) {
			found = e
			return errFound
		}
		return nil
	}, nil)
	if errors.Is(err, errFound) {
		return found, nil
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, context.DeadlineExceeded) {
		return found, cause
	}
	return found, fmt.Errorf("no service has answered in %s (check their logs, and refit status): %w", answerTime, err)
}

// instruct returns the answer to an instruction, and where in the log the instruction begins to tell.
func (d *driver) instruct(ctx context.Context, id, node string, i events.Instruction) (answer string, after uint64, err error) {
	if err := d.mayAsk(); err != nil {
		return "", 0, err
	}
	i.User, i.Expires = d.operator(ctx), time.Now().Add(answerTime).UTC()
	e := events.New(follow.Source, &i)
	e.Rollout, e.Node = id, node
	if err := d.publishAsUser(ctx, d.session, e); err != nil {
		return "", 0, err
	}
	reply, err := d.await(ctx, id, func(reply events.Event) bool {
		_, answers := reply.Data.(*events.InstructionAnswered)
		return answers && reply.Cause == e.ID
	})
	switch data := reply.Data.(type) {
	case *events.InstructionAnswered:
		if answer = data.Reason; !data.Accepted {
			err = blocked(fmt.Errorf("%w: %s", errRefused, answer))
		}
	case *events.RolloutFinished:
		err = blocked(errEnded)
	}
	return answer, reply.Sequence, err
}

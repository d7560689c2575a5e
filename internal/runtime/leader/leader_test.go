package leader

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/internal/process"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/test/natstest"
)

// counter is a core that announces each term, and performs an effect for each instruction. When the effect's
// outcome arrives, it answers with the number of instructions so far, which only a replay can carry into a new term.
type counter struct {
	decision.Base
	Count   int
	replica string
}

func (c *counter) Step(in decision.Input) decision.Output {
	if !c.Begin(in) {
		return c.End()
	}
	if in.Synced {
		c.Emit("", &events.RolloutResumed{Reason: c.replica + " leads"})
	}
	for _, e := range c.Unheard(in.Events) {
		if _, is := e.Data.(*events.Instruction); is {
			c.Count++
			c.Do(decision.Effect{List: &decision.ListPods{Node: "w-1"}})
		}
	}
	for range in.Outcomes {
		c.Emit("", &events.InstructionAnswered{Reason: fmt.Sprintf("%s counts %d", c.replica, c.Count)})
	}
	return c.End()
}

func (*counter) Adopt(decision.Input, decision.Output) {
	panic("a replay decided otherwise than the journal")
}

// fixture is a NATS server with one requested rollout. Its lease never expires, so only the test changes the leader.
type fixture struct {
	*testing.T
	ctx    context.Context
	server *natstest.Server
	client *conn.Client
	// decided receives the reason of each event that a core publishes.
	decided chan string

	mu sync.Mutex
	// performers names the replica that performed each effect.
	performers []string
}

var longLease = conn.Options{Lease: time.Hour}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, ctx: natstest.Context(t), server: natstest.Start(t), decided: make(chan string, 100)}
	var err error
	f.client, err = conn.Setup(f.ctx, f.server.Connect(), longLease)
	f.must(err)
	f.publish(&events.RolloutRequested{})
	decisions := events.Query{Subjects: []string{"refit.log.r._.rollout.resumed", "refit.log.r._.instruction.answered"}}
	f.background(func(ctx context.Context) {
		_ = f.client.Follow(ctx, decisions, func(e events.Event) error { // a failure shows as a decision that never comes
			if answer, is := e.Data.(*events.InstructionAnswered); is {
				f.decided <- answer.Reason
			} else {
				f.decided <- e.Data.(*events.RolloutResumed).Reason
			}
			return nil
		}, nil)
	})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// background calls run in a goroutine. stop, which the end of the test also calls, cancels it and waits for it.
func (f *fixture) background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	var running sync.WaitGroup
	running.Go(func() { run(ctx) })
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	return stop
}

func (f *fixture) publish(data events.Payload) {
	f.Helper()
	e := events.New("test", data)
	e.Rollout = "r"
	f.must(f.client.Publish(f.ctx, e))
}

func (f *fixture) instruct() { f.publish(&events.Instruction{Verb: events.VerbPause}) }

func receive[T any](f *fixture, from <-chan T, what string) (value T) {
	f.Helper()
	select {
	case value = <-from:
	case <-f.ctx.Done():
		f.Fatalf("timed out waiting for %s", what)
	}
	return value
}

// wantDecisions requires the next decisions in the log to be the given ones.
func (f *fixture) wantDecisions(want ...string) {
	f.Helper()
	for _, reason := range want {
		if got := receive(f, f.decided, reason); got != reason {
			f.Fatalf("the next decision is %q, want %q", got, reason)
		}
	}
}

func (f *fixture) wantPerformers(want ...string) {
	f.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.performers, want) {
		f.Errorf("the effects were performed by %q, want %q", f.performers, want)
	}
}

// replica is one process of the service.
type replica struct {
	stop func()
	// fail ends the current term with an error, and ended receives a value when a term ends for any reason.
	fail  chan error
	ended chan struct{}
}

func (f *fixture) startReplica(name string) *replica {
	r := &replica{fail: make(chan error, 1), ended: make(chan struct{}, 100)}
	service := Service{
		Role: decision.Role{
			Name:  "test",
			New:   func() decision.Core { return &counter{Base: decision.NewBase("test", nil), replica: name} },
			Opens: func(e events.Event) bool { _, is := e.Data.(*events.RolloutRequested); return is },
			Wants: func(e events.Event) bool { _, is := e.Data.(*events.Instruction); return is },
		},
		Start: func(ctx context.Context, t *Term) error {
			t.Group.Go(func() error {
				defer func() { r.ended <- struct{}{} }()
				select {
				case err := <-r.fail:
					return err
				case <-ctx.Done():
					return nil
				}
			})
			return nil
		},
		Perform: func(_ context.Context, e decision.Effect, _ func() bool) decision.Outcome {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.performers = append(f.performers, name)
			return decision.Outcome{Effect: e, Answer: decision.Done}
		},
	}
	env := process.Env{NATS: f.server.Connect(), Streams: longLease}
	r.stop = f.background(func(ctx context.Context) { Run(ctx, env, service) })
	return r
}

func TestAStandbyTakesOverWhereTheLeaderStopped(t *testing.T) {
	f := newFixture(t)
	a := f.startReplica("a")
	f.wantDecisions("a leads")
	f.startReplica("b")
	f.instruct()
	f.wantDecisions("a counts 1")
	a.stop()
	f.instruct()
	f.wantDecisions("b leads", "b counts 2")
	f.wantPerformers("a", "b")
}

func TestADeposedLeaderDecidesNothing(t *testing.T) {
	f := newFixture(t)
	a := f.startReplica("a")
	f.instruct()
	f.wantDecisions("a leads", "a counts 1")
	// Replica a is not due to renew its lease, so it still believes that it leads. Only the journal can stop it.
	f.must(f.client.Vacate(f.ctx, "test"))
	f.startReplica("b")
	f.wantDecisions("b leads")
	f.instruct()
	receive(f, a.ended, "the deposed leader's term to end")
	f.wantDecisions("b counts 2")
	f.instruct()
	f.wantDecisions("b counts 3")
	f.wantPerformers("a", "b", "b")
}

func TestAnErrorEndsTheTermAndTheNextOneReplaysTheJournal(t *testing.T) {
	f := newFixture(t)
	a := f.startReplica("a")
	f.instruct()
	f.wantDecisions("a leads", "a counts 1")
	a.fail <- errors.New("a watch has failed")
	f.wantDecisions("a leads")
	f.instruct()
	f.wantDecisions("a counts 2")
	f.wantPerformers("a", "a") // the replay did not repeat the first effect
}

func TestAnUnreadableMessageIsSetAsideAndTheTermGoesOn(t *testing.T) {
	f := newFixture(t)
	f.startReplica("a")
	f.wantDecisions("a leads")
	ack, err := f.client.JS.Publish(f.ctx, "refit.log.r._.instruction.given", []byte("not JSON"))
	f.must(err)
	f.instruct()
	f.wantDecisions("a counts 1")
	var rejected []events.Rejected
	for len(rejected) == 0 { // the note is published without waiting for its acknowledgement
		rejected, err = f.client.Rejected(f.ctx)
		f.must(err)
	}
	if len(rejected) != 1 || rejected[0].Sequence != ack.Sequence || rejected[0].Head != "not JSON" {
		t.Errorf("set aside: %+v", rejected)
	}
}

package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

var (
	errRefused = errors.New("refused")
	errEnded   = fmt.Errorf("%w: the rollout has ended", errRefused)
)

// Connect returns a session whose services can answer an instruction. If none are running, abort and release
// start them in this process, on the log that an earlier run left. The other verbs need a running rollout.
func (c *Client) Connect(ctx context.Context, verb events.Verb) (*Session, error) {
	if s, err := c.Attach(ctx); s != nil || err != nil {
		return s, err
	}
	if verb != events.VerbAbort && verb != events.VerbRelease {
		return nil, exit.Usage.Errorf("no rollout is running from here: name an installed Refit with --nats")
	}
	s, err := c.embed(ctx, events.Spec{Kind: events.KindRelease, NoLock: c.NoLock})
	if err != nil {
		return nil, unlessInterrupted(ctx, err)
	}
	return s, nil
}

// Find returns the open rollout with an id. For "" it returns the only one that the verb and the node can be meant for.
func (s *Session) Find(ctx context.Context, id string, verb events.Verb, node string) (*Run, error) {
	open, err := s.openRollouts(ctx)
	if err != nil {
		return nil, err
	}
	r, err := choose(open, id, verb, node)
	if err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	return &Run{Session: s, ID: r.ID}, nil
}

func choose(open []*status.Rollout, id string, verb events.Verb, node string) (*status.Rollout, error) {
	if id = strings.TrimSpace(id); id != "" {
		if at := slices.IndexFunc(open, func(r *status.Rollout) bool { return strings.EqualFold(r.ID, id) }); at >= 0 {
			return open[at], nil
		}
		return nil, fmt.Errorf("no open rollout has the id %q: see refit status", id)
	}
	switch r := workingOn(open, node); {
	case r != nil:
		return r, nil
	case verb == events.VerbForce:
		return nil, fmt.Errorf("no rollout is working on %s: start its drain first", node)
	case len(open) == 0:
		return nil, errors.New("no rollout is open: see refit status")
	}
	likely := slices.DeleteFunc(slices.Clone(open), func(r *status.Rollout) bool {
		if node != "" {
			return r.Node(node) == nil && (r.Step == nil || !slices.Contains(r.Step.Nodes, node))
		}
		return (verb == events.VerbResume && r.Pause == nil) || (verb == events.VerbPause && r.Pause != nil)
	})
	if len(likely) == 0 {
		likely = open
	}
	if len(likely) == 1 {
		return likely[0], nil
	}
	command, choices := strings.TrimSpace(string(verb)+" "+node), ""
	for _, r := range likely {
		what := strings.Fields(fmt.Sprint(r.Spec.Kind, " ", r.Spec.Target, " ", r.Spec.Selector, " ", prose.List(r.Spec.Nodes)))
		choices += fmt.Sprintf("\n  refit %s %s   # %s, %s", command, r.ID, strings.Join(what, " "), r.State)
	}
	return nil, fmt.Errorf("%d rollouts are open, so name one:%s", len(likely), choices)
}

// workingOn returns the rollout that has a node in progress, or nil.
func workingOn(open []*status.Rollout, node string) *status.Rollout {
	for _, r := range open {
		if n := r.Node(node); n != nil && n.InProgress() {
			return r
		}
	}
	return nil
}

// Instruct sends an instruction, about a node or with "" about the whole rollout, and returns the answer.
// Follow then reports what happens after that answer.
func (r *Run) Instruct(ctx context.Context, node string, i events.Instruction) (answer string, err error) {
	answer, r.After, err = r.instruct(ctx, node, i)
	return answer, err
}

func (r *Run) instruct(ctx context.Context, node string, i events.Instruction) (answer string, sequence uint64, err error) {
	i.User, i.Expires = r.client.user(ctx), time.Now().Add(answerTimeout).UTC()
	e := events.New(source, &i)
	e.Rollout, e.Node = r.ID, node
	if err := r.publishAsUser(ctx, e); err != nil {
		return "", 0, err
	}
	reply, err := r.await(ctx, func(reply events.Event) bool {
		_, answers := reply.Data.(*events.InstructionAnswered)
		return answers && reply.Cause == e.ID
	})
	switch data := reply.Data.(type) {
	case *events.InstructionAnswered:
		if answer = data.Reason; !data.Accepted {
			err = exit.Blocked.Errorf("%w: %s", errRefused, answer)
		}
	case *events.RolloutFinished:
		err = exit.Blocked.Wrap(errEnded)
	}
	return answer, reply.Sequence, err
}

// abort ignores a refusal, which means that the rollout is already ending. It may be called during Follow.
func (r *Run) abort() (sequence uint64, err error) {
	if _, sequence, err = r.instruct(r.lifetime, "", events.Instruction{Verb: events.VerbAbort}); errors.Is(err, errRefused) {
		err = nil
	}
	return sequence, err
}

// SetPool pauses or resumes a pool. It fills in the pool's user and, if the selector is empty, the one that the pool had.
func (c *Client) SetPool(ctx context.Context, pool *events.Pool) error {
	if c.Installed == nil {
		return c.NotInstalled("pools belong to an installed Refit: name it with --nats")
	}
	s, err := c.Attach(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	known := cluster.New()
	if err := s.AddStatus(ctx, known); err != nil {
		return err
	}
	if old := known.Pools[pool.Name]; pool.Selector == "" && old != nil {
		pool.Selector = old.Selector
	}
	if _, err := labels.Parse(pool.Selector); err != nil || strings.TrimSpace(pool.Selector) == "" {
		return exit.Usage.Wrap(errors.Join(fmt.Errorf("say which nodes pool %q holds, like -l role=worker", pool.Name), err))
	}
	pool.User = c.user(ctx)
	e := events.New(source, pool)
	if _, err := e.Subject(); err != nil {
		return exit.Usage.Wrap(err)
	}
	if err := s.publishAsUser(ctx, e); err != nil || !pool.Paused {
		return err
	}
	// A misspelt selector would protect no node. Pausing does not need the API server, so its errors are ignored.
	if api, err := c.Kube(); err == nil {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		found, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: pool.Selector})
		if err == nil && len(found.Items) == 0 {
			c.Notify("No node has the labels %s now: check them against kubectl get nodes --show-labels.", pool.Selector)
		}
	}
	return nil
}

// Release has a node verified and uncordoned: by the rollout that has it in progress, or else by a rollout of its own.
// It returns that rollout, and the status for this node alone.
func (c *Client) Release(ctx context.Context, node string, verifyTimeout events.Duration) (*status.Rollout, exit.Status, error) {
	spec := events.Spec{Kind: events.KindRelease, Nodes: []string{node}, VerifyTimeout: verifyTimeout, NoLock: c.NoLock}
	if _, err := rollout.Check(spec); err != nil {
		return nil, 0, exit.Usage.Wrap(err)
	}
	s, err := c.Connect(ctx, events.VerbRelease)
	if err != nil {
		return nil, 0, err
	}
	defer s.Close()
	if err := s.abortDeadRuns(ctx); err != nil {
		return nil, 0, err
	}
	open, err := s.openRollouts(ctx)
	if err != nil {
		return nil, 0, err
	}
	if r := workingOn(open, node); r != nil {
		// A rollout from an earlier embedded run may end as soon as it resumes, if its node was released from another machine.
		if r, result, err := (&Run{Session: s, ID: r.ID}).release(ctx, node); !errors.Is(err, errEnded) {
			return r, result, err
		}
	}
	run, err := s.request(ctx, spec)
	if err != nil {
		return nil, 0, err
	}
	r, err := run.Follow(ctx)
	if err != nil {
		return nil, 0, err
	}
	return r, exit.Of(r), nil
}

// release returns when the node is back in service or has failed. An embedded session also takes the rollout to its next wait.
func (r *Run) release(ctx context.Context, node string) (*status.Rollout, exit.Status, error) {
	answer, err := r.Instruct(ctx, node, events.Instruction{Verb: events.VerbRelease})
	if err != nil {
		return nil, 0, err
	}
	r.client.Notify("%s", answer)
	result, gaveUp := exit.Unknown, false
	last, err := r.follow(ctx, func(f *follower) bool {
		now, upgrade := f.rollout, f.rollout.Spec.Kind == events.KindUpgrade
		if r.Embedded() && result != exit.Unknown && !gaveUp && stuck(now) {
			r.client.Notify("The next node cannot go on, so the rest of the rollout is undone.")
			r.client.Notify("Remove the cause, and run refit maintain again for the nodes that are left.")
			gaveUp = true
			f.sendAbort()
		}
		// An upgrade's node is in service once it is recovering, and may then soak for hours.
		if result == exit.Unknown && (upgrade || now.Node(node).Phase != events.PhaseRecovering) {
			result = exit.OfRelease(now, node)
		}
		// After its last node the rollout ends at once. Wait for that, or the user's next rollout could be refused.
		ending := !upgrade && exit.Unfinished(now) == 0 && !slices.ContainsFunc(now.Nodes, (*status.Node).InProgress)
		return result != exit.Unknown && !ending && !r.Embedded()
	})
	if err == nil && result == exit.Unknown {
		result = exit.OfRelease(last, node)
	}
	if result == exit.Partial {
		r.client.Notify("%s is back in service at its old version. The upgrade counts it as failed, and it still has to be upgraded.", node)
	}
	return last, result, err
}

// stuck reports whether a rollout waits for something that seldom clears unless someone acts.
func stuck(r *status.Rollout) bool {
	return (r.Waiting != nil && status.Stuck(r.Waiting.Reason)) ||
		slices.ContainsFunc(r.Nodes, func(n *status.Node) bool {
			return n.Phase == events.PhaseCordoned && exit.OfFindings(n.Findings) != exit.Done
		})
}

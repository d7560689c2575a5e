package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/prose"
	"github.com/refit-k8s/refit/internal/plan"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// Request asks for an upgrade, a maintenance or a drain.
type Request struct {
	Spec events.Spec
	// Assume holds the durations that the plan assumes.
	Assume plan.Times
	// Approved is an earlier plan of an upgrade. The upgrade takes its versions, and is refused if it needs work that the plan lacks.
	Approved *plan.Plan
	// Programs do the spec's local tasks, by their action.
	Programs map[string]Program
}

// Prepared is a request that has been checked against the cluster.
type Prepared struct {
	// Plan is the forecast, if one was made. For a drain it holds only the findings about preemption.
	Plan *plan.Plan
	// Result is set if no rollout is to start, because the request is refused or there is nothing to do.
	Result *events.RolloutFinished
	// Incomplete means that a selected node is left out, because it has no agent to say whether a reboot is pending.
	Incomplete bool

	spec     events.Spec
	programs map[string]Program
}

// Spec returns what Start would request.
func (p *Prepared) Spec() events.Spec { return p.spec }

// Err returns the reason and the exit status of a request that is refused or invalid, and otherwise nil.
func (p *Prepared) Err() error {
	if p.Result == nil || (p.Result.Outcome != events.Refused && p.Result.Outcome != events.Invalid) {
		return nil
	}
	return exit.OfOutcome(p.Result.Outcome).Wrap(errors.New(p.Result.Reason))
}

func (p *Prepared) end(outcome events.Outcome, format string, args ...any) {
	p.Result = &events.RolloutFinished{Outcome: outcome, Reason: fmt.Sprintf(format, args...)}
}

// Prepare validates a request, simulates it on a model of the cluster, and refuses it if it has a blocker. It changes nothing.
func (c *Client) Prepare(ctx context.Context, request Request) (*Prepared, error) {
	if request.Approved != nil {
		request.Spec = pin(request.Spec, request.Approved)
	}
	parsed, err := rollout.Check(request.Spec)
	if err != nil {
		return nil, exit.Usage.Wrap(err)
	}
	if err := c.mayWrite(); err != nil {
		return nil, err
	}
	p := &Prepared{spec: parsed.Spec, programs: request.Programs}
	switch p.spec.Kind {
	case events.KindUpgrade:
		return p, c.prepareUpgrade(ctx, p, parsed, request)
	case events.KindDrain:
		return p, c.prepareDrain(ctx, p, parsed)
	}
	return p, c.prepareMaintenance(ctx, p, parsed, request.Assume)
}

// loadWithConflict reads the cluster, and returns as conflict the orchestrator's refusal for the platform or an open rollout.
// A plan must not be made while there is one, because it would take another rollout's cordons for abandoned ones.
func (c *Client) loadWithConflict(ctx context.Context, parsed *rollout.ParsedSpec) (state *cluster.State, conflict, err error) {
	open, err := c.OpenRollouts(ctx)
	if err == nil {
		state, err = c.Load(ctx, Everything...)
	}
	if err != nil {
		return nil, nil, err
	}
	var peers []*cluster.Peer
	for _, r := range open {
		peers = append(peers, &cluster.Peer{ID: r.ID, Kind: r.Spec.Kind, Idle: r.Waiting != nil && r.Waiting.Idle})
	}
	return state, exit.Blocked.Wrap(parsed.Conflict(state.Platform, peers)), nil
}

func (c *Client) prepareMaintenance(ctx context.Context, p *Prepared, parsed *rollout.ParsedSpec, assume plan.Times) error {
	tasks := slices.Concat(p.spec.Work, p.spec.BeforeDrain, p.spec.AfterReturn)
	if c.Installed == nil && slices.ContainsFunc(tasks, func(t events.Task) bool { return t.Kind.ForAgent() }) {
		return c.NotInstalled("an action or a reboot needs an agent on the node: name an installed Refit with --nats")
	}
	state, conflict, err := c.loadWithConflict(ctx, parsed)
	if err != nil || p.endIfEmpty(parsed, state) {
		return err
	}
	if p.spec.IfRebootPending {
		if err := c.keepPendingReboots(p, parsed, state); err != nil || p.Result != nil {
			return err
		}
	}
	if conflict != nil {
		return conflict
	}
	p.spec.Cluster, p.spec.NoLock = state.Platform.ID, c.NoLock
	if p.Plan, err = plan.Simulate(state, p.spec, assume); err == nil {
		p.refuseUnaccepted()
	}
	return exit.Usage.Wrap(err)
}

// keepPendingReboots narrows the spec to the selected nodes whose agents report a pending reboot.
func (c *Client) keepPendingReboots(p *Prepared, parsed *rollout.ParsedSpec, state *cluster.State) error {
	outline, err := parsed.Outline(state, time.Now())
	if err != nil {
		return exit.Usage.Wrap(err)
	}
	var pending, agentless []string
	for _, node := range outline.Drained {
		if r := state.ReportOf(node); r == nil || r.Reporter != events.ReporterAgent {
			agentless = append(agentless, node)
		} else if r.RebootPending {
			pending = append(pending, node)
		}
	}
	if len(agentless) == len(outline.Drained) {
		return exit.Blocked.Wrap(rollout.NoAgent(agentless))
	}
	if len(agentless) > 0 {
		c.Notify("Leaving out %s, where no agent can tell whether a reboot is pending.", prose.List(agentless))
		p.Incomplete = len(p.spec.Nodes) > 0 || p.spec.Selector != ""
	}
	if p.spec.Nodes = pending; len(pending) == 0 {
		p.end(events.Succeeded, "no node has a reboot pending")
	}
	return nil
}

// prepareDrain refuses a drain whose replacement pods would preempt another pod in violation of its PodDisruptionBudget.
// A drain waits at its other blockers, whereas preemption would do its harm at once.
func (c *Client) prepareDrain(ctx context.Context, p *Prepared, parsed *rollout.ParsedSpec) error {
	p.spec.NoLock = c.NoLock
	api, err := c.Kube()
	if err != nil {
		return err
	}
	state, _, err := api.Load(ctx, Everything...)
	if apierrors.IsForbidden(err) {
		c.Notify("Refit cannot check whether this drain would preempt other pods: %v", err)
		platform, err := api.Platform(ctx)
		if err == nil {
			p.spec.Cluster = platform.ID
		}
		return err
	}
	if err != nil || p.endIfEmpty(parsed, state) {
		return err
	}
	p.spec.Cluster = state.Platform.ID
	outline, err := parsed.Outline(state, time.Now())
	if err == nil && mayPreempt(state, parsed.Rules, outline.Drained) {
		p.Plan = &plan.Plan{}
		p.Plan.Findings, err = plan.Preemptions(state, p.spec)
		p.refuseUnaccepted()
	}
	if err != nil {
		p.end(events.Invalid, "%v", err)
	}
	return nil
}

// mayPreempt reports whether a pod that leaves the nodes has a higher priority than any other pod. If none has, none can preempt.
func mayPreempt(state *cluster.State, rules *eviction.Rules, nodes []string) bool {
	lowest := int32(math.MaxInt32)
	for _, pod := range state.Pods {
		lowest = min(lowest, pod.Priority)
	}
	return slices.ContainsFunc(nodes, func(node string) bool {
		return slices.ContainsFunc(state.PodsOn(node), func(pod *cluster.Pod) bool {
			return pod.Priority > lowest && rules.TreatmentOf(state, pod, time.Now()).Action != eviction.Stay
		})
	})
}

// NothingSelected returns a message if a spec's selector matches no node, and otherwise "". As with kubectl drain, that is a success.
func NothingSelected(parsed *rollout.ParsedSpec, state *cluster.State) string {
	if parsed.Spec.Selector == "" || slices.ContainsFunc(slices.Collect(maps.Values(state.Nodes)), parsed.Selects) {
		return ""
	}
	return fmt.Sprintf("no node is selected by %q, so there is nothing to do", parsed.Spec.Selector)
}

func (p *Prepared) endIfEmpty(parsed *rollout.ParsedSpec, state *cluster.State) bool {
	if reason := NothingSelected(parsed, state); reason != "" {
		p.end(events.Succeeded, "%s", reason)
	}
	return p.Result != nil
}

// refuseUnaccepted refuses a plan that has a blocker whose object the spec does not accept.
func (p *Prepared) refuseUnaccepted() {
	var objects []string
	for _, f := range p.Plan.Findings {
		if f.Severity == events.Blocker && !slices.Contains(p.spec.Accept, f.Object) && !slices.Contains(objects, f.Object) {
			objects = append(objects, f.Object)
		}
	}
	if len(objects) > 0 {
		p.refuse("nothing was changed: fix the blockers, or go ahead despite them with --accept " + strings.Join(objects, ","))
	}
}

func (p *Prepared) refuse(reason string) {
	p.Result = &events.RolloutFinished{Outcome: events.Refused, Reason: reason, Findings: p.Plan.Findings}
}

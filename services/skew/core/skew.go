// Package core is the skew service's pure core. It maintains the cluster's status, with the version
// that the cluster may claim, and says whether the skew policy allows each node's step.
package core

import (
	"reflect"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// Name is the service's name in events and journals.
const Name = "skew"

var Role = decision.Role{
	Name: Name, New: func() decision.Core { return New() }, Wants: Wants, Standing: true,
	Opens: func(e events.Event) bool { return decision.Is[*events.RolloutStarted](e) && Wants(e) },
}

// assessInterval bounds how often the whole cluster is assessed while it keeps changing: ten times a second, down to twice at 5,000 nodes.
func assessInterval(nodes int) time.Duration {
	return time.Duration(max(nodes, 1000)) * 100 * time.Microsecond
}

type Core struct {
	decision.Base
	Status  events.ClusterStatus
	Policy  *events.Policy
	Upgrade *upgrade
	// Dirty says that something has changed since the status was last assessed.
	Dirty    bool
	Assessed time.Time
}

// upgrade is the rollout in progress.
type upgrade struct {
	Paused string
	Phases map[string]events.Phase
	// Seen remembers each node's components, so that one whose pod is being replaced is not taken for done.
	Seen decision.Table[nodeComponent, bool]
}

type nodeComponent struct{ Node, UID, Component string }

func New() *Core { return &Core{Base: decision.NewBase(Name, nil)} }

// Step implements [decision.Core].
func (c *Core) Step(in decision.Input) decision.Output {
	if !c.Begin(in) || !c.Synced {
		return c.End()
	}
	if c.State.Status.Revision > c.Status.Revision {
		c.Status = *c.State.Status
	}
	history := slices.Clone(c.Status.History)
	for _, e := range c.Unheard(in.Events) {
		c.Because(e.ID)
		history = c.consume(e, history)
	}
	c.Dirty = c.Dirty || in.Synced || slices.ContainsFunc(c.Applied(), func(change cluster.Change) bool { return change.Status == nil })
	if !reflect.DeepEqual(history, c.Status.History) || (c.Dirty && !c.Waiting(c.Assessed.Add(assessInterval(len(c.State.Nodes))))) {
		c.publish(c.assess(history))
	}
	return c.End()
}

// Adopt implements [decision.Core].
func (c *Core) Adopt(in decision.Input, recorded decision.Output) {
	if !c.Begin(in) || !c.Synced {
		return
	}
	for _, e := range c.Unheard(in.Events) {
		c.consume(e, nil)
	}
	for _, e := range recorded.Events {
		if status, is := e.Data.(*events.ClusterStatus); is {
			c.Status = *status
		}
	}
}

func (c *Core) consume(e events.Event, history []events.Upgrade) []events.Upgrade {
	if started, ok := e.Data.(*events.RolloutStarted); ok && started.Spec.Kind == events.KindUpgrade {
		c.Policy, c.Upgrade = started.Spec.Policy, &upgrade{Phases: map[string]events.Phase{}, Seen: map[nodeComponent]bool{}}
		return c.begin(history, e, started.Spec.Target)
	}
	if c.Upgrade == nil {
		return history
	}
	switch data := e.Data.(type) {
	case *events.VerdictRequested:
		verdict := skew.Judge(c.State, skew.PolicyFor(c.State, c.Policy), e.Node, data.Part, version.Read(data.Version))
		verdict.Nodes, _ = decision.Listed(verdict.Nodes)
		if data.Part == events.PartControlPlane {
			verdict.Findings, _ = decision.Listed(skew.RemovedAPIs(c.State, version.Read(data.Version)))
		}
		c.Emit(e.Node, &verdict)
	case *events.NodeChanged:
		c.Upgrade.Phases[e.Node], c.Dirty = data.Phase, true
		if data.Phase == events.PhaseSkipped && data.Outcome == events.Failed { // it was rolled back, or deleted
			c.Upgrade.Phases[e.Node] = events.PhaseFailed
		}
	case *events.RolloutPaused:
		c.Upgrade.Paused, c.Dirty = data.Reason, true
	case *events.RolloutResumed:
		c.Upgrade.Paused, c.Dirty = "", true
	case *events.RolloutFinished:
		c.Upgrade = nil
		if at := slices.IndexFunc(history, func(u events.Upgrade) bool { return u.Rollout == e.Rollout }); at >= 0 {
			history[at].Outcome, history[at].Finished = data.Outcome, e.Time
		}
	}
	return history
}

func (c *Core) begin(history []events.Upgrade, e events.Event, target string) []events.Upgrade {
	const kept = 50
	if slices.ContainsFunc(history, func(u events.Upgrade) bool { return u.Rollout == e.Rollout }) {
		return history
	}
	entry := events.Upgrade{Rollout: e.Rollout, From: c.Status.Current, Version: target, State: partial, Started: e.Time}
	return slices.Concat([]events.Upgrade{entry}, history[:min(len(history), kept-1)])
}

func (c *Core) publish(next events.ClusterStatus) {
	c.Dirty, c.Assessed = false, c.Now
	next.Revision = c.Status.Revision
	for at := range next.Conditions {
		condition := &next.Conditions[at]
		condition.Nodes, condition.MoreNodes = decision.Listed(condition.Nodes)
		condition.LastTransitionTime = c.Now
		for _, old := range c.Status.Conditions {
			if old.Type == condition.Type && old.Status == condition.Status {
				condition.LastTransitionTime = old.LastTransitionTime
			}
		}
	}
	if reflect.DeepEqual(next, c.Status) {
		return
	}
	next.Revision++
	c.Status = next
	c.Emit("", &next)
	c.Emit("", &events.VersionsChanged{ClusterStatus: next})
}

func Wants(e events.Event) bool {
	switch data := e.Data.(type) {
	case *events.RolloutStarted:
		return data.Spec.Kind == events.KindUpgrade
	case *events.VerdictRequested, *events.NodeChanged, *events.RolloutPaused, *events.RolloutResumed, *events.RolloutFinished:
		return true
	}
	return false
}

// Package plan simulates a whole rollout on a model of the cluster, with the same cores that run it live.
//
// Where a live rollout would be stuck, the simulation records why, removes the obstacle and goes on, so that one
// plan reports every blocker. It runs several times, with different choices by the scheduler. The same input gives the same plan.
package plan

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// Plan is the forecast of a rollout.
type Plan struct {
	Feasible bool   `json:"feasible"`
	Target   string `json:"target"`
	Policy   string `json:"policy"`
	// Hops are the control plane's versions, in order.
	Hops     []string         `json:"hops"`
	Waves    []Wave           `json:"waves"`
	Findings []events.Finding `json:"findings"`
	// Downtime lists the workloads that will, for a time, have no Ready pod.
	Downtime []string `json:"downtime"`
	// SlowestPDB is the PodDisruptionBudget (PDB) that drains wait longest for, and SlowestWait for how long in all.
	SlowestPDB  string          `json:"slowestBudget,omitempty"`
	SlowestWait events.Duration `json:"slowestWait,omitempty"`
	// Estimate follows from Assumed. It leaves out downloads, pauses, gates and windows.
	Estimate events.Duration `json:"estimate"`
	Assumed  Times           `json:"assumed"`
	// Runs is how many times the rollout was simulated.
	Runs int `json:"rehearsals"`
	// APIServerVersionFrom says where that version came from, and Unseen which kinds the plan had to do without.
	APIServerVersionFrom string   `json:"apiServerVersionFrom"`
	Unseen               []string `json:"unseen,omitempty"`
}

// Uncertain reports whether the plan's verdict rests on something that is not modelled.
func (p *Plan) Uncertain() bool {
	return slices.ContainsFunc(p.Findings, func(f events.Finding) bool { return f.Reason == "NotModelled" })
}

// Wave is nodes that are forecast to be in progress together.
type Wave struct {
	Part    events.Part `json:"part"`
	Version string      `json:"version"`
	Nodes   []string    `json:"nodes"`
}

// Times are the assumed durations.
type Times struct {
	PodStart     events.Duration `json:"podStart,omitempty"`
	PodStop      events.Duration `json:"podStop,omitempty"`
	ControlPlane events.Duration `json:"controlPlane,omitempty"`
	Kubelet      events.Duration `json:"kubelet,omitempty"`
}

func (t Times) orDefault() Times {
	or := func(given events.Duration, fallback time.Duration) events.Duration {
		return cmp.Or(given, events.Duration(fallback))
	}
	return Times{
		or(t.PodStart, 20*time.Second), or(t.PodStop, 10*time.Second), or(t.ControlPlane, 3*time.Minute), or(t.Kubelet, time.Minute),
	}
}

// Simulate forecasts an upgrade or a maintenance. It fails only if the spec is wrong in itself, or names what the cluster does not have.
func Simulate(s *cluster.State, spec events.Spec, times Times) (*Plan, error) {
	parsed, err := rollout.Check(spec)
	if err != nil {
		return nil, err
	}
	if min(times.PodStart, times.PodStop, times.ControlPlane, times.Kubelet) < 0 {
		return nil, errors.New("an assumed time is negative: give a duration such as 20s")
	}
	outline, err := parsed.Outline(s, time.Time{})
	if err != nil {
		return nil, err
	}
	plan := &Plan{
		Target: outline.Target.String(), Policy: skew.PolicyFor(s, spec.Policy).Name, Hops: append([]string{}, outline.Hops...),
		Waves: []Wave{}, Downtime: []string{}, Assumed: times.orDefault(),
		APIServerVersionFrom: skew.SurveyNodes(s).Source, Unseen: s.Platform.Unseen,
	}
	inspected := inspect(s, parsed, outline)
	findings := slices.Concat(outline.Blockers, outline.Refusals, inspected)
	if simulated := simulationSpec(parsed.Spec, outline); simulated != nil {
		// Nodes that are out of service slow the simulation as they would the rollout, unless they would stop it.
		allReady := slices.ContainsFunc(inspected, func(f events.Finding) bool { return isBlocker(f) && f.Node != "" })
		if allReady {
			simulated.MaxUnavailable, simulated.Pacing.Limits = strconv.Itoa(max(parsed.Limit(s), len(s.Unavailable())+1)), nil
		}
		// Leave the pools out of a maintenance. The live orchestrator refuses a paused one, and --accept must not be offered for that.
		isPool := func(c cluster.Change) bool { return c.Pool != nil && spec.Kind == events.KindMaintain }
		start := slices.DeleteFunc(initialState(s, allReady), isPool)
		runs := simulateAll(start, len(s.Pods), *simulated, plan.Assumed)
		runs[0].report(plan)
		plan.Runs, findings = len(runs), append(findings, mergeRuns(runs)...)
	}
	for at, f := range findings {
		// To repair a node that is down is a usual reason for maintenance.
		if spec.Kind == events.KindMaintain && f.Reason == "NodeNotReady" && parsed.Selects(s.Nodes[f.Node]) {
			findings[at].Severity, findings[at].Fix = events.Warning, "It must be Ready after the work, or it stays cordoned."
		}
	}
	plan.Findings = sortFindings(findings)
	plan.Feasible = !slices.ContainsFunc(plan.Findings, isBlocker)
	return plan, nil
}

// Preemptions returns the findings about the pods that the scheduler would preempt for those that a rollout evicts.
func Preemptions(s *cluster.State, spec events.Spec) ([]events.Finding, error) {
	plan, err := Simulate(s, spec, Times{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(plan.Findings, func(f events.Finding) bool { return f.Reason != "Preempted" }), nil
}

// simulationSpec returns the spec to simulate: as far as the route is legal, with nothing that waits for a person or a clock.
func simulationSpec(spec events.Spec, outline rollout.Outline) *events.Spec {
	if len(outline.Steps) == 0 {
		return nil
	}
	if len(outline.Blockers) > 0 {
		moved := nodesOf(outline.Steps)
		if len(moved) == 0 {
			return nil
		}
		// A node that cannot be upgraded would have the whole simulated rollout refused.
		spec.Exclude = slices.Clone(spec.Exclude)
		for _, f := range outline.Blockers {
			if f.Reason == "SkewViolation" && f.Node != "" && !moved[f.Node] {
				spec.Exclude = append(spec.Exclude, f.Node)
			}
		}
		outline.Target = version.Read(outline.Steps[len(outline.Steps)-1].Version)
	}
	spec.Target = outline.Target.String()
	spec.Via = slices.DeleteFunc(outline.Via(), func(v string) bool { return outline.Target.Older(version.Read(v)) })
	const never = events.Duration(100 * 365 * 24 * time.Hour)
	spec.Continuous, spec.Cluster, spec.NoLock, spec.BeforeDrain, spec.AfterReturn = true, "", false, nil, nil
	spec.Pacing.Gates, spec.Pacing.Windows, spec.Pacing.Freezes = nil, nil, nil
	if spec.Kind == events.KindMaintain {
		// Whatever the work is, the node comes back as it was.
		spec.Work, spec.IfRebootPending = []events.Task{{Kind: events.CommandLocal}}, false
	}
	spec.Drain.Force, spec.Drain.DeleteEmptyDirData, spec.Drain.IgnoreDaemonSets, spec.Drain.Timeout = true, true, true, 0
	spec.WorkTimeout, spec.VerifyTimeout = never, never
	return &spec
}

func nodesOf(steps []events.Step) map[string]bool {
	nodes := map[string]bool{}
	for _, step := range steps {
		for _, node := range step.Nodes {
			nodes[node] = true
		}
	}
	return nodes
}

func isBlocker(f events.Finding) bool { return f.Severity == events.Blocker }

// sortFindings puts blockers first, groups by cause, and keeps one finding per cause and object.
func sortFindings(findings []events.Finding) []events.Finding {
	slices.SortStableFunc(findings, func(a, b events.Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Object, b.Object))
	})
	seen, kept := map[[2]string]bool{}, []events.Finding{}
	for _, f := range findings {
		if key := [2]string{f.Reason, f.Object}; !seen[key] {
			seen[key], kept = true, append(kept, f)
		}
	}
	return kept
}

package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/skew"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// pendingReboots returns those of a spec's nodes whose agents report a pending reboot. A spec that names none means all that have an agent.
// It is in doubt if a node that was named or selected has no agent to tell.
func (a *app) pendingReboots(ctx context.Context, spec events.Spec) (pending []string, inDoubt bool, _ error) {
	s, err := a.load(ctx, source{})
	if err != nil {
		return nil, false, err
	}
	all := len(spec.Nodes) == 0 && spec.Selector == ""
	if all {
		spec.Nodes = s.NodeNames()
	}
	order, err := rollout.Check(spec)
	if err != nil {
		return nil, false, usage(err)
	}
	if unknown := slices.DeleteFunc(slices.Concat(spec.Nodes, spec.Exclude), func(name string) bool { return s.Nodes[name] != nil }); len(unknown) > 0 {
		return nil, false, usage(fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", skew.List(unknown)))
	}
	var silent []string
	selected := slices.DeleteFunc(slices.Clone(s.NodeNames()), func(name string) bool { return !order.Selects(s.Nodes[name]) })
	for _, name := range selected {
		if r := s.ReportOf(name); r == nil || r.Reporter != events.ReporterAgent {
			silent = append(silent, name)
		} else if r.RebootPending {
			pending = append(pending, name)
		}
	}
	switch {
	case len(selected) == 0:
		return nil, false, usage(fmt.Errorf(
			"no node is selected: check the selector %q and the exclusions against kubectl get nodes --show-labels", spec.Selector))
	case len(silent) == len(selected):
		return nil, false, blocked(rollout.NoAgent(silent))
	case len(silent) > 0:
		say("Leaving out %s, where no agent can tell whether a reboot is pending.", skew.List(silent))
	}
	return pending, len(silent) > 0 && !all, nil
}

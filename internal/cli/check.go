package cli

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/kube"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/render"
)

type checkResult struct {
	Policy               string                     `json:"policy"`
	Current              string                     `json:"current"`
	Conditions           []events.Condition         `json:"conditions"`
	Components           []events.ComponentVersions `json:"components"`
	APIServerVersionFrom string                     `json:"apiServerVersionFrom"`
	// Reach is the newest minor that the control plane could move to with no kubelet brought forward.
	Reach       string           `json:"reach,omitempty"`
	PausedPools []string         `json:"pausedPools,omitempty"`
	Findings    []events.Finding `json:"findings,omitempty"`
	// Unchecked names the components of which no instance was seen.
	Unchecked []string `json:"unchecked,omitempty"`
}

func (a *app) check() *cobra.Command {
	var from source
	var policy string
	cmd := &cobra.Command{
		Use: "check", Short: "Say what runs where, and whether the cluster may be upgraded", Args: cobra.NoArgs,
		Long:    "Say what runs where, and whether the cluster may be upgraded. It needs only the right to read.\nThe exit status is 3 unless Upgradeable is True.",
		Example: "  refit check\n  kubectl get nodes | refit check -f - --policy openshift",
		RunE: func(cmd *cobra.Command, _ []string) error {
			chosen, err := config.Policy(policy)
			if err != nil {
				return usage(err)
			}
			s, err := a.load(cmd.Context(), from, kube.SystemPods)
			if err != nil {
				return err
			}
			result := checkOf(s, skew.PolicyFor(s, chosen))
			if len(from.files) == 0 {
				result.PausedPools = a.pausedPools(cmd.Context(), s)
			}
			if err := show(a, result, result.write); err != nil || result.upgradeable() {
				return err
			}
			return blocked(nil)
		},
	}
	from.addFlags(cmd.Flags())
	cmd.Flags().StringVar(&policy, "policy", "", policyHelp)
	return cmd
}

const policyHelp = "the skew policy: upstream, openshift, or a file of limits (default: the platform's)"

func checkOf(s *cluster.State, policy events.Policy) checkResult {
	f := skew.Survey(s)
	account := *s.Status // an installed Refit's, or else empty
	account.Policy = policy
	result := checkResult{
		Policy: policy.Name, Current: f.Oldest().String(), Components: f.Components(), APIServerVersionFrom: f.Source,
		Conditions: []events.Condition{f.Upgradeable(policy), f.Progressing(), f.Health(&account, skew.FailedNodes(s.Status)), f.Available()},
	}
	// Only an installed Refit knows of an upgrade that is paused, or between two nodes.
	for _, c := range account.Conditions {
		if c.Type == events.Progressing && (c.Reason == "Paused" || c.Reason == "Upgrading") {
			result.Conditions[1] = c
		}
	}
	ahead := version.OfMinor(f.OldestAPIServer().Minor() + 1)
	if result.upgradeable() {
		ahead = f.Reach(policy)
		result.Reach = ahead.String()
	}
	result.Findings = skew.RemovedAPIs(s, ahead)
	// Upgradeable is about the next minor. While it is True, what a later one removes stops nothing yet.
	for at := range result.Findings {
		if result.upgradeable() {
			result.Findings[at].Severity = events.Warning
		}
	}
	for _, name := range []string{events.ControllerManager, events.Scheduler, events.Etcd, events.KubeProxy} {
		if len(f.Of(name)) == 0 {
			result.Unchecked = append(result.Unchecked, name)
		}
	}
	return result
}

func (r checkResult) upgradeable() bool { return r.Conditions[0].Status == events.True }

func (a *app) pausedPools(ctx context.Context, s *cluster.State) []string {
	paused := slices.DeleteFunc(slices.Sorted(maps.Keys(s.Pools)), func(name string) bool { return !s.Pools[name].Paused })
	if !s.Platform.OpenShift {
		return paused
	}
	var names []string
	client, err := a.client()
	if err == nil {
		names, err = client.PausedMachineConfigPools(ctx)
	}
	if err != nil {
		say("MachineConfigPools were not checked: %v", err)
	}
	for _, name := range names {
		paused = append(paused, "machineconfigpool/"+name)
	}
	return paused
}

func (r checkResult) write(p *render.Page) {
	p.Line("Version %s under the %s policy.\nThe API server's version comes from %s.", r.Current, r.Policy, r.APIServerVersionFrom)
	if len(r.Unchecked) > 0 {
		p.Line("Not checked, since no pod of theirs was seen in kube-system: %s.", strings.Join(r.Unchecked, ", "))
	}
	p.Line("")
	p.Versions(r.Components)
	p.Line("")
	p.Conditions(r.Conditions)
	if len(r.PausedPools) > 0 {
		p.Line("\nPaused pools: %s.", strings.Join(r.PausedPools, ", "))
	}
	if r.Reach != "" {
		p.Line("\nThe control plane can go as far as %s before any kubelet has to move.", r.Reach)
	}
	if len(r.Findings) > 0 {
		p.Line("")
		p.Findings(r.Findings)
	}
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/render"
)

type whyResult struct {
	// Waits say, in a sentence each, where the rollouts and nodes stand.
	Waits    []string         `json:"waits"`
	Findings []events.Finding `json:"findings"`
	// Next are further things to try.
	Next []string `json:"next,omitempty"`
}

func (a *app) why() *cobra.Command {
	var from source
	var rulesFile string
	cmd := &cobra.Command{
		Use: "why [NODE]", Short: "Follow a wait to its root cause, and print the fix", Args: cobra.MaximumNArgs(1),
		Long: "Follow a wait to its root cause, and print the fix. It only reads, and also explains a drain that another tool began.\n" +
			"With no node it covers the open rollouts and every cordoned node. The exit status is 3 if there is a blocker.",
		RunE: func(cmd *cobra.Command, args []string) error {
			// Another tool's flags are not known. It got past the cordon, so it is taken to have those that it needs.
			options := events.DrainOptions{IgnoreDaemonSets: true}
			if rulesFile != "" {
				if err := config.Load(rulesFile, &options.Rules); err != nil {
					return usage(err)
				}
			}
			if _, err := eviction.Compile(options); err != nil {
				return usage(err)
			}
			result, err := a.explain(cmd.Context(), from, nodeNames(args), options)
			if err == nil {
				err = show(a, result, result.write)
			}
			if err == nil && blocks(result.Findings) {
				return blocked(nil)
			}
			return err
		},
	}
	from.addFileFlag(cmd.Flags())
	cmd.Flags().StringVar(&rulesFile, "rules", "", "a file of rules that order, skip, await or allow pods")
	return cmd
}

func blocks(findings []events.Finding) bool {
	return slices.ContainsFunc(findings, func(f events.Finding) bool { return f.Severity == events.Blocker })
}

func (a *app) explain(ctx context.Context, from source, nodes []string, options events.DrainOptions) (whyResult, error) {
	result := whyResult{Waits: []string{}, Findings: []events.Finding{}}
	open, err := a.openRollouts(ctx, from)
	if err != nil {
		return result, err
	}
	s, err := a.load(ctx, from, everything...)
	if err != nil {
		return result, err
	}
	if !s.Sees("Pod") {
		return result, usage(fmt.Errorf("the input has no pods: add the output of kubectl get pods,pdb -A -o json"))
	}
	if !s.Sees("PodDisruptionBudget") {
		result.Waits = append(result.Waits, "The input has no budgets. If the cluster has any, add them.")
	}
	for _, r := range open {
		if r.Aborting {
			result.Waits = append(result.Waits, fmt.Sprintf("The %s is being aborted, and ends when its nodes in progress do.", r.Spec.Kind))
		}
		if r.Waiting != nil && r.Waiting.Reason != "NodesInHand" {
			result.Waits = append(result.Waits, fmt.Sprintf("The %s waits (%s): %s", r.Spec.Kind, r.Waiting.Reason, r.Waiting.Message))
		}
		// A node that was rolled back is in service again, so nothing below would say how to go on.
		if r.Pause != nil && r.Pause.Outcome == events.Failed {
			for _, n := range r.Nodes {
				if n.Phase == events.PhaseSkipped && strings.HasPrefix(r.Pause.Reason, n.Name+": ") {
					result.Next = append(result.Next, fmt.Sprintf("Mend the cause, and run refit retry %s. To go on without it, run refit resume.", n.Name))
				}
			}
		}
	}
	if len(nodes) == 0 {
		nodes = slices.DeleteFunc(slices.Clone(s.NodeNames()), func(node string) bool { return !s.Nodes[node].Managed.Cordoned && holding(open, node) == nil })
		nodes = append(nodes, deletedInProgress(s, open)...)
	}
	for _, node := range nodes {
		if s.Nodes[node] == nil && holding(open, node) == nil {
			return result, usage(fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", node))
		}
		if r := holding(open, node); r != nil {
			err = result.addOwn(s, r.Node(node), r.Spec.Drain)
		} else {
			err = result.addOther(s, s.Nodes[node], options)
		}
		if err != nil {
			return result, usage(err)
		}
	}
	return result, nil
}

func deletedInProgress(s *cluster.State, open []*status.Rollout) (nodes []string) {
	for _, r := range open {
		for _, n := range r.Nodes {
			if n.InProgress() && s.Nodes[n.Name] == nil {
				nodes = append(nodes, n.Name)
			}
		}
	}
	return nodes
}

func (a *app) openRollouts(ctx context.Context, from source) ([]*status.Rollout, error) {
	if len(from.files) > 0 {
		return nil, nil
	}
	s, err := a.running(ctx)
	if s == nil {
		return nil, err
	}
	defer s.close()
	return s.unfinished(ctx)
}

// addOwn explains a node that a rollout has in hand.
func (w *whyResult) addOwn(s *cluster.State, n *status.Node, options events.DrainOptions) error {
	w.Waits = append(w.Waits, fmt.Sprintf("%s is %s: %s", n.Name, n.Phase, n.Reason))
	if n.Phase == events.PhaseFailed {
		w.Findings = append(w.Findings, events.Finding{
			Severity: events.Blocker, Reason: "NodeFailed", Node: n.Name, Object: n.Name, Message: n.Name + " has failed, and waits for you.",
			Fix: cmp.Or(n.Fix, fmt.Sprintf("Read refit events --node %s and mend the cause, then run refit retry %[1]s.", n.Name)),
		})
	}
	rules, err := eviction.Compile(options)
	if err != nil || s.Nodes[n.Name] == nil || (n.Phase != events.PhaseCordoned && len(n.Findings) == 0) {
		return err
	}
	var held *cluster.Pod
	for _, o := range rules.Obstacles(s, n.Name, time.Now(), nil) {
		// Only the drain knows whether a surge, an operator or a webhook has failed to move a pod.
		hopeful := o.Surging || o.Reason == "BudgetManaged" || o.Reason == "EvictionWebhook"
		if at := slices.IndexFunc(n.Findings, func(f events.Finding) bool { return f.Object == o.Object }); at >= 0 && hopeful {
			if o.Finding = n.Findings[at]; o.Reason == "EvictionRefused" {
				continue // it is listed below
			}
		}
		if w.Findings = append(w.Findings, o.Finding); held == nil && o.Severity == events.Blocker {
			held = o.Pod
		}
	}
	// Only the drain's own requests reveal these.
	for _, f := range n.Findings {
		if slices.Contains([]string{"EvictionRefused", "PodReturns", "NamespaceTerminating", "NodeUnreported"}, f.Reason) {
			w.Findings = append(w.Findings, f)
		}
	}
	if held != nil {
		w.Next = append(w.Next, fmt.Sprintf("As a last resort, see what it costs to delete a pod past its budget: refit force %s --pod %s", n.Name, held.Key()))
	}
	return nil
}

// addOther explains a drain whose flags are not known: what needs a flag is a warning, and is then judged as if it had it.
func (w *whyResult) addOther(s *cluster.State, n *cluster.Node, options events.DrainOptions) error {
	strict, err := eviction.Compile(options)
	options.Force, options.DeleteEmptyDirData = true, true
	lenient, otherErr := eviction.Compile(options)
	if err := cmp.Or(err, otherErr); err != nil {
		return err
	}
	now := time.Now()
	findings := eviction.Findings(lenient.Obstacles(s, n.Name, now, nil))
	for _, f := range strict.Refusals(s, n.Name, now) {
		f.Severity = events.Warning
		findings = append(findings, f)
	}
	left := slices.DeleteFunc(slices.Clone(s.PodsOn(n.Name)), func(p *cluster.Pod) bool { return lenient.TreatmentOf(s, p, now).Action == eviction.Stay })
	var state string
	switch {
	case n.Managed.Owner.Work:
		state = fmt.Sprintf("%s stays cordoned until the work on it is verified: refit release %[1]s", n.Name)
		for _, p := range s.PodsOn(n.Name) {
			if (p.OwnerKind == "DaemonSet" || p.Mirror) && !p.Ready && !cluster.Finished(p) {
				w.Next = append(w.Next, fmt.Sprintf("Pod %s is not Ready (%s): see kubectl -n %s describe pod %s",
					p.Key(), cmp.Or(p.Trouble, p.Phase), p.Namespace, p.Name))
			}
		}
	case !n.Managed.Cordoned && len(findings) == 0:
		state = n.Name + " is not cordoned. Nothing in the cluster's state would hold up its drain."
	case !n.Managed.Cordoned:
		state = n.Name + " is not cordoned. This is what a drain would meet now."
	case len(left) == 0:
		state = n.Name + " is cordoned, and no pod has to leave it."
	default:
		state = fmt.Sprintf("%s is cordoned, with %d pod(s) still to leave.", n.Name, len(left))
		if len(findings) == 0 {
			w.Next = append(w.Next, fmt.Sprintf("No budget holds them. If a drain is stuck, a webhook may be refusing it. Ask the API server: refit drain %s --ignore-daemonsets --dry-run=server", n.Name))
		}
	}
	w.Waits, w.Findings = append(w.Waits, state), append(w.Findings, findings...)
	return nil
}

func (w whyResult) write(p *render.Page) {
	for _, wait := range w.Waits {
		p.Line("%s", wait)
	}
	if len(w.Waits) == 0 {
		p.Line("Nothing is waiting, and no node is cordoned.")
	}
	if len(w.Findings) > 0 {
		p.Line("")
		p.Findings(w.Findings)
	}
	for _, next := range w.Next {
		p.Line("\n%s", next)
	}
}

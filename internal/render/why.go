package render

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
)

// Why is the result of refit why.
type Why struct {
	// Waits describe the state of the rollouts and nodes, in a sentence each.
	Waits    []string         `json:"waits"`
	Findings []events.Finding `json:"findings"`
	// Next are further things to try.
	Next []string `json:"next,omitempty"`
}

func (w *Why) wait(format string, args ...any) {
	w.Waits = append(w.Waits, fmt.Sprintf(format, args...))
}
func (w *Why) next(format string, args ...any) { w.Next = append(w.Next, fmt.Sprintf(format, args...)) }

// Explain says why the open rollouts and some nodes wait. With no nodes it takes those that are cordoned or in progress.
// The options stand for the flags of a drain that another tool began.
func Explain(s *cluster.State, open []*status.Rollout, nodes []string, options events.DrainOptions) (*Why, error) {
	w := &Why{Waits: []string{}, Findings: []events.Finding{}}
	if !s.Sees("Pod") {
		return nil, errors.New("the input has no pods: add the output of kubectl get pods,pdb -A -o json")
	}
	if !s.Sees("PodDisruptionBudget") {
		w.wait("The input has no PodDisruptionBudgets. If the cluster has any, add them.")
	}
	workedOnBy, deleted := map[string]*status.Rollout{}, []string{}
	for _, r := range open {
		w.addRollout(r)
		for _, n := range r.Nodes {
			if n.InProgress() && workedOnBy[n.Name] == nil {
				if workedOnBy[n.Name] = r; s.Nodes[n.Name] == nil {
					deleted = append(deleted, n.Name)
				}
			}
		}
	}
	if len(nodes) == 0 {
		inService := func(node string) bool { return !s.Nodes[node].Managed.Cordoned && workedOnBy[node] == nil }
		nodes = append(slices.DeleteFunc(slices.Clone(s.NodeNames()), inService), deleted...)
	}
	for _, node := range nodes {
		err := fmt.Errorf("the cluster has no node named %s: see kubectl get nodes", node)
		if r := workedOnBy[node]; r != nil {
			err = w.addInProgress(s, r.Node(node), r.Spec.Drain)
		} else if n := s.Nodes[node]; n != nil {
			err = w.addOther(s, n, options)
		}
		if err != nil {
			return nil, err
		}
		if n := s.Nodes[node]; n != nil && n.Trouble != "" {
			w.wait("%s is not Ready: %s", node, n.Trouble)
		}
	}
	return w, nil
}

func (w *Why) addRollout(r *status.Rollout) {
	if r.Aborting {
		w.wait("The %s is being aborted, and ends when its nodes in progress do.", r.Spec.Kind)
	}
	if r.Waiting != nil && r.Waiting.Reason != "NodesInHand" {
		w.wait("The %s waits (%s): %s", r.Spec.Kind, r.Waiting.Reason, r.Waiting.Message)
	}
	// A node that was rolled back is no longer in progress, so only the pause shows that it failed.
	failed := r.Pause != nil && r.Pause.Outcome == events.Failed
	for _, n := range r.Nodes {
		if failed && n.Phase == events.PhaseSkipped && r.Pause.Node == n.Name {
			w.next("Fix the cause, and run refit retry %s. To go on without it, run refit resume.", n.Name)
		}
	}
}

// addInProgress explains a node that a rollout is working on.
func (w *Why) addInProgress(s *cluster.State, n *status.Node, options events.DrainOptions) error {
	w.wait("%s is %s: %s", n.Name, n.Phase, n.Reason)
	if n.Phase == events.PhaseFailed {
		w.Findings = append(w.Findings, events.Finding{
			Severity: events.Blocker, Reason: "NodeFailed", Node: n.Name, Object: n.Name,
			Message: n.Name + " has failed, and waits for you.",
			Fix:     cmp.Or(n.Fix, fmt.Sprintf("Read refit events --node %s and fix the cause, then run refit retry %[1]s.", n.Name)),
		})
	}
	rules, err := eviction.Compile(options)
	if err != nil || s.Nodes[n.Name] == nil || (n.Phase != events.PhaseCordoned && len(n.Findings) == 0) {
		return err
	}
	var held *cluster.Pod
	for _, o := range rules.Obstacles(s, n.Name, time.Now(), nil) {
		// Only the drain service knows whether a surge, an operator or a webhook has failed to move a pod, so its finding wins.
		mayClear := o.Surging || o.Reason == "BudgetManaged" || o.Reason == "EvictionWebhook"
		if at := slices.IndexFunc(n.Findings, func(f events.Finding) bool { return f.Object == o.Object }); at >= 0 && mayClear {
			if o.Finding = n.Findings[at]; o.Reason == "EvictionRefused" {
				continue // it is listed below
			}
		}
		if w.Findings = append(w.Findings, o.Finding); held == nil && o.Severity == events.Blocker {
			held = o.Pod
		}
	}
	// These do not show in the cluster's state, only in the drain service's own requests.
	for _, f := range n.Findings {
		if slices.Contains([]string{"EvictionRefused", "PodReturns", "NamespaceTerminating", "NodeUnreported"}, f.Reason) {
			w.Findings = append(w.Findings, f)
		}
	}
	if held != nil {
		w.next("As a last resort, see what it costs to delete a pod despite its PDB: refit force %s --pod %s", n.Name, held.Key())
	}
	return nil
}

// addOther explains a node that no rollout is working on. The drain's flags are unknown, so a pod that needs --force
// or --delete-emptydir-data gets a warning, and is then judged as if the flag were given.
func (w *Why) addOther(s *cluster.State, n *cluster.Node, options events.DrainOptions) error {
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
	w.Findings = append(w.Findings, findings...)
	stays := func(p *cluster.Pod) bool { return lenient.TreatmentOf(s, p, now).Action == eviction.Stay }
	switch leaving := slices.DeleteFunc(slices.Clone(s.PodsOn(n.Name)), stays); {
	case n.Managed.Owner.Work:
		w.wait("%s stays cordoned until the work on it is verified. If rollout %s has ended, run refit release %[1]s",
			n.Name, n.Managed.Owner.Rollout)
		for _, p := range s.PodsOn(n.Name) {
			if (p.OwnerKind == "DaemonSet" || p.Mirror) && !p.Ready && !cluster.Finished(p) {
				w.next("Pod %s is not Ready (%s): see kubectl -n %s describe pod %s",
					p.Key(), cmp.Or(p.Trouble, p.Phase), p.Namespace, p.Name)
			}
		}
	case !n.Managed.Cordoned && len(findings) == 0:
		w.wait("%s is not cordoned. Nothing in the cluster's state would hold up its drain.", n.Name)
	case !n.Managed.Cordoned:
		w.wait("%s is not cordoned. This is what a drain would meet now.", n.Name)
	case len(leaving) == 0:
		w.wait("%s is cordoned, and no pod has to leave it.", n.Name)
	default:
		if w.wait("%s is cordoned, with %d pod(s) still to leave.", n.Name, len(leaving)); len(findings) == 0 {
			w.next("No PodDisruptionBudget blocks them. If a drain is stuck, a webhook may be refusing it. "+
				"Ask the API server: refit drain %s --ignore-daemonsets --dry-run=server", n.Name)
		}
	}
	return nil
}

func (w *Why) Write(p *Page) {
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

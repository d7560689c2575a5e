package eviction

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/prose"
)

// PDBCheck is how the Eviction API would answer for a pod.
type PDBCheck struct {
	Allowed bool
	// PDBs are those that the API checks. It checks none for a pod that is not running.
	PDBs []*cluster.PDB
}

// CheckPDBs predicts the Eviction API's answer from the PDBs' status, so that a drain sends only requests that will be granted.
func (r *Rules) CheckPDBs(s *cluster.State, p *cluster.Pod) PDBCheck {
	if r.DisableEviction || p.Phase == "Pending" || cluster.Finished(p) || cluster.Terminating(p) {
		return PDBCheck{Allowed: true}
	}
	pdbs := s.PDBsOf(p)
	if len(pdbs) != 1 {
		return PDBCheck{Allowed: len(pdbs) == 0, PDBs: pdbs}
	}
	b := pdbs[0]
	unhealthyMayGo := b.AlwaysAllow || (b.Healthy >= b.Desired && b.Desired > 0)
	return PDBCheck{Allowed: (!p.Ready && unhealthyMayGo) || (!b.Stale && b.Allowed > 0), PDBs: pdbs}
}

// explainPDB finds the root cause of a PDB's refusal to let some pods of one node go.
func (r *Rules) explainPDB(s *cluster.State, b *cluster.PDB, pods []*cluster.Pod) Obstacle {
	p, selected := pods[0], s.PodsUnder(b)
	o := Obstacle{Pod: p, Finding: events.Finding{Severity: events.Blocker, Node: p.Node, Object: b.Key()}}
	o.Chain = []string{fmt.Sprintf("%s must leave %s", prose.List(keysOf(pods)), p.Node)}
	switch expected := lastingPods(s, b, selected); {
	case b.SyncError != "":
		o.Reason = "BudgetNeverAllows"
		o.Message = fmt.Sprintf("PDB %s (%s) cannot compute its status, so it allows nothing: %s.", b.Key(), b.Terms(), b.SyncError)
		o.Fix = "maxUnavailable and percentages need pods with a replica count, which Jobs and DaemonSets lack. " +
			"Narrow the selector, or use a whole number as minAvailable: " + editPDB(b)
	case b.Stale:
		o.Severity, o.Reason, o.Transient = events.Warning, "BudgetStale", true
		o.Message = fmt.Sprintf("PDB %s has changed, and the disruption controller has yet to update its status.", b.Key())
		o.Fix = "Wait. If this lasts, check that kube-controller-manager is running."
	case r.neverAllows(b, p, expected):
		r.explainNeverAllows(s, &o, b, expected)
	default:
		r.explainExhausted(s, &o, b, selected)
	}
	if !b.Stale && !b.HasNoRule() && slices.ContainsFunc(pods, func(p *cluster.Pod) bool { return !p.Ready }) {
		o.Fix = "Pods that are not Ready keep their own PDB at zero. Let them go with unhealthyPodEvictionPolicy: " +
			patchPDB(b, `"unhealthyPodEvictionPolicy":"AlwaysAllow"`)
	}
	if o.Reason == "BudgetNeverAllows" {
		r.noteOperator(s, &o, b)
	}
	return o
}

func explainOverlap(s *cluster.State, p *cluster.Pod, pdbs []*cluster.PDB) Obstacle {
	o := podObstacle(p, events.Blocker, "BudgetOverlap",
		fmt.Sprintf("PDBs %s each select %s, and the API refuses to evict such a pod.", strings.Join(keysOf(pdbs), " and "), p.Key()),
		"Delete all but one of them, or narrow their selectors: "+editPDB(pdbs[len(pdbs)-1]))
	o.Pod = p
	noteMover(s, &o)
	return o
}

// lastingPods returns how many pods a PDB selects once every pending replacement has happened. With a whole
// number as minAvailable, expectedPods counts every selected pod, even one that has finished and is never replaced.
func lastingPods(s *cluster.State, b *cluster.PDB, selected []*cluster.Pod) int {
	expected := b.Expected
	for _, p := range selected {
		// If the controller's replica count is unknown, a terminating pod is counted in place of its replacement.
		ownerKnown := p.OwnerKind == "" || s.OwnerOf(p) != nil
		if !b.NeedsScale() && p.OwnerKind != "StatefulSet" && (cluster.Finished(p) || (cluster.Terminating(p) && ownerKnown)) {
			expected--
		}
	}
	return max(expected, s.Replicas(selected))
}

// neverAllows reports whether a PDB would refuse even with all its pods healthy.
// Guard pods are exempt: they have no replica count, so one that waits to be recreated is missing from expected.
func (r *Rules) neverAllows(b *cluster.PDB, p *cluster.Pod, expected int) bool {
	unowned := b.NeedsScale() && b.Expected == 0
	return unowned || b.HasNoRule() || (b.DesiredOf(expected) >= expected && !r.IsGuard(p))
}

func (r *Rules) explainNeverAllows(s *cluster.State, o *Obstacle, b *cluster.PDB, expected int) {
	o.Reason = "BudgetNeverAllows"
	o.Message = fmt.Sprintf("PDB %s (%s, over %s) allows no eviction even with every replica healthy.",
		b.Key(), b.Terms(), prose.Count(expected, "replica"))
	loosen := patchPDB(b, `"minAvailable":null,"maxUnavailable":1`)
	if o.Fix = "Let one pod go at a time: " + loosen; expected == 1 {
		o.Fix = "Let the pod go, which means downtime: " + loosen
	}
	switch _, declined := SurgeFor(s, o.Pod, b); {
	case b.HasNoRule():
		o.Message = fmt.Sprintf("PDB %s has neither minAvailable nor maxUnavailable, so it never allows an eviction.", b.Key())
	case b.NeedsScale() && b.Expected == 0:
		o.Message = fmt.Sprintf("PDB %s (%s) selects only pods with no controller, so it expects none and allows nothing.",
			b.Key(), b.Terms())
		o.Fix = "Use a whole number as minAvailable: " + editPDB(b)
	case declined == "" && r.Surge:
		o.Severity, o.Transient, o.Surging = events.Warning, true, true
		o.Chain = append(o.Chain, "--surge adds a replica for the move")
	case declined == "":
		o.Fix = "Run with --surge, which adds a replica for the move. Or, at the cost of a replica: " + loosen
	case r.Surge:
		o.Chain = append(o.Chain, "no surge: "+declined)
	}
}

// explainExhausted explains a PDB that has too few healthy pods at present, by the pods that are not.
func (r *Rules) explainExhausted(s *cluster.State, o *Obstacle, b *cluster.PDB, selected []*cluster.Pod) {
	const shown = 3
	o.Reason = "BudgetExhausted"
	o.Chain = append(o.Chain,
		fmt.Sprintf("PDB %s (%s) allows none: %d healthy, and %d must stay so", b.Key(), b.Terms(), b.Healthy, b.Desired))
	unhealthy := slices.DeleteFunc(slices.Clone(selected), func(p *cluster.Pod) bool {
		return !blocksReplacement(s, p) && (p.Ready || cluster.Terminating(p) || cluster.Finished(p))
	})
	if len(unhealthy) == 0 {
		r.explainMissing(s, o, b, selected)
		return
	}
	// A pod whose status gives a reason is a likelier root cause than one that may only be starting.
	slices.SortStableFunc(unhealthy, func(a, b *cluster.Pod) int { return min(len(b.Trouble), 1) - min(len(a.Trouble), 1) })
	for _, p := range unhealthy[:min(shown, len(unhealthy))] {
		o.Chain = append(o.Chain, describeUnhealthy(s, p))
	}
	root := unhealthy[0]
	host, cause := s.Nodes[root.Node], describeUnhealthy(s, root)
	if root.Node == "" && root.Trouble != "" {
		cause = root.Key() + " is Pending with no node to go to" // the chain has the scheduler's long message
	}
	o.Transient = root.Trouble == "" && !cluster.Terminating(root) && (root.Node == "" || (host != nil && host.Ready && o.Pod.Ready))
	o.Message, o.Fix = fmt.Sprintf("PDB %s allows none, because %s.", b.Key(), cause), fixUnhealthy(s, root)
}

// explainMissing explains a PDB whose pods are all healthy, but too few.
func (r *Rules) explainMissing(s *cluster.State, o *Obstacle, b *cluster.PDB, selected []*cluster.Pod) {
	o.Transient = true
	o.Message = fmt.Sprintf("PDB %s allows none until the pods that it has lost are replaced.", b.Key())
	o.Fix = fmt.Sprintf("Wait. If no replacement appears, ask its controller why: "+
		"kubectl -n %s get events --field-selector type=Warning", b.Namespace)
	refused := slices.IndexFunc(selected, func(p *cluster.Pod) bool {
		w := s.OwnerOf(p)
		return w != nil && w.Refusal != "" && s.Missing(cluster.OwnerNamed(p)) > 0
	})
	switch {
	// status.disruptedPods is by name, so the disruption controller may miss that an evicted pod is already back.
	case s.Recount(b).Allowed > 0:
		o.Fix = "Wait. Its pods are all there, but a PDB counts one as evicted for two minutes " +
			"if its eviction was cut off, or it came back under its old name."
	case refused >= 0:
		w := s.OwnerOf(selected[refused])
		o.Transient, o.Chain = false, append(o.Chain, w.Refusal)
		o.Message = fmt.Sprintf("PDB %s allows none, because the API server refuses to create the pods of Deployment %s.", b.Key(), w.Name)
		o.Fix = fmt.Sprintf("Remove the cause that the refusal names: kubectl -n %s describe deployment %s", w.Namespace, w.Name)
	case r.IsGuard(o.Pod):
		o.Fix = "A guard pod is recreated only once its node is in service. Bring back and uncordon the nodes that have lost theirs. " +
			"If there are none, loosen the PDB: " + editPDB(b)
	}
}

func editPDB(b *cluster.PDB) string {
	return fmt.Sprintf("kubectl -n %s edit pdb %s", b.Namespace, b.Name)
}

func patchPDB(b *cluster.PDB, fields string) string {
	return fmt.Sprintf(`kubectl -n %s patch pdb %s --type=merge -p '{"spec":{%s}}'`, b.Namespace, b.Name, fields)
}

func keysOf[T interface{ Key() string }](objects []T) (keys []string) {
	for _, o := range objects {
		keys = append(keys, o.Key())
	}
	return keys
}

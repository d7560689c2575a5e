package eviction

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// Obstacle is a finding about a drain in progress.
type Obstacle struct {
	events.Finding
	// Passing says that it should clear by itself in moments, as when a replacement is starting.
	Passing bool
	// Held is the first of the pods that a budget keeps on the node.
	Held *cluster.Pod
}

// Findings returns the obstacles' findings.
func Findings(obstacles []Obstacle) (findings []events.Finding) {
	for _, o := range obstacles {
		findings = append(findings, o.Finding)
	}
	return findings
}

// explainGate follows the chain from pods that one closed gate holds, to the root cause.
func (r *Rules) explainGate(s *cluster.State, pods []*cluster.Pod, g Gate) Obstacle {
	p, b := pods[0], g.PDBs[0]
	if len(g.PDBs) > 1 {
		o := overlap(p, g.PDBs)
		noteMover(s, &o)
		return o
	}
	o := Obstacle{Held: p, Finding: events.Finding{Severity: events.Blocker, Node: p.Node, Object: b.Key()}}
	o.Chain = []string{fmt.Sprintf("%s must leave %s", podsNamed(pods), p.Node)}
	siblings := s.PodsUnder(b)
	expected := lastingPods(s, b, siblings)
	switch {
	case b.Stale && b.SyncError == "":
		o.Severity, o.Reason, o.Passing = events.Warning, "BudgetStale", true
		o.Message = fmt.Sprintf("Budget %s has changed, and the disruption controller has yet to update its status.", b.Key())
		o.Fix = "Wait. If this lasts, check that kube-controller-manager is running."
	case b.SyncError != "":
		o.Reason = "BudgetNeverAllows"
		o.Message = fmt.Sprintf("Budget %s (%s) cannot compute its status, so it allows nothing: %s.", b.Key(), b.Terms(), b.SyncError)
		o.Fix = "maxUnavailable and percentages need pods with a replica count, which Jobs and DaemonSets lack. Narrow the selector, or use a whole number as minAvailable: " + edit(b)
	case r.neverAllows(b, p, expected):
		r.explainNever(s, &o, p, b, expected)
	default:
		r.explainExhausted(s, &o, pods, b, siblings)
	}
	if !b.Stale && !b.Blank() && slices.ContainsFunc(pods, func(p *cluster.Pod) bool { return !p.Ready }) {
		o.Fix = "Pods that are not Ready hold their own budget shut. Let them go with unhealthyPodEvictionPolicy: " + patch(b, `"unhealthyPodEvictionPolicy":"AlwaysAllow"`)
	}
	switch {
	case o.Reason != "BudgetNeverAllows":
	case b.SyncError == "" && noteMover(s, &o):
	case loneDatabase(s, b):
		o.Message = fmt.Sprintf("Budget %s allows nothing, and CloudNativePG has no other instance to switch to.", b.Key())
		o.Chain, o.Fix = o.Chain[:1], fmt.Sprintf("Add an instance. Or, at the cost of downtime: "+
			`kubectl -n %s patch clusters.postgresql.cnpg.io %s --type=merge -p '{"spec":{"enablePDB":false}}'`, b.Namespace, b.Labels[cnpgCluster])
	case r.Managed(b):
		o.Severity, o.Reason, o.Passing, o.Chain = events.Warning, "BudgetManaged", false, o.Chain[:1]
		o.Message = fmt.Sprintf("Budget %s allows nothing now, but its operator opens it once it sees the cordon.", b.Key())
		o.Fix = "Wait. If it stays closed, read that operator's log."
	case b.SyncError == "":
		noteWebhook(s, &o)
	}
	return o
}

const cnpgCluster = "cnpg.io/cluster"

// loneDatabase reports whether a budget is that of a CloudNativePG cluster with one instance.
func loneDatabase(s *cluster.State, b *cluster.PDB) bool {
	if b.Labels[cnpgCluster] == "" {
		return false
	}
	instances := 0
	for g := range s.Groups(b.Namespace, cnpgCluster, b.Labels[cnpgCluster]) {
		for p := range g.Pods() {
			if p.OwnerKind == "Cluster" { // its poolers and Jobs have the label too
				instances++
			}
		}
	}
	return instances == 1
}

// lastingPods returns how many pods a budget has once all that will be replaced have been. With a whole
// number as minAvailable, its status counts every pod that it selects, even one that has finished and stays for good.
func lastingPods(s *cluster.State, b *cluster.PDB, siblings []*cluster.Pod) int {
	expected := b.Expected
	for _, p := range siblings {
		// Of an unknown controller, a terminating pod stands for its replacement.
		accounted := p.OwnerKind == "" || s.OwnerOf(p) != nil
		if !b.NeedsScale() && p.OwnerKind != "StatefulSet" && (cluster.Finished(p) || (cluster.Terminating(p) && accounted)) {
			expected--
		}
	}
	return max(expected, s.Replicas(siblings))
}

// neverAllows is not true of guards while one of them waits to be recreated: nothing counts the missing one.
func (r *Rules) neverAllows(b *cluster.PDB, p *cluster.Pod, expected int) bool {
	unowned := b.NeedsScale() && b.Expected == 0
	return unowned || b.Blank() || (b.DesiredOf(expected) >= expected && !r.IsGuard(p))
}

func overlap(p *cluster.Pod, budgets []*cluster.PDB) Obstacle {
	names := make([]string, len(budgets))
	for at, b := range budgets {
		names[at] = b.Key()
	}
	return Obstacle{Held: p, Finding: events.Finding{
		Severity: events.Blocker, Reason: "BudgetOverlap", Node: p.Node, Object: p.Key(),
		Message: fmt.Sprintf("Budgets %s each select %s, and the API refuses to evict such a pod.", strings.Join(names, " and "), p.Key()),
		Fix:     "Delete all but one of them, or narrow their selectors: " + edit(budgets[len(budgets)-1]),
	}}
}

func (r *Rules) explainNever(s *cluster.State, o *Obstacle, p *cluster.Pod, b *cluster.PDB, expected int) {
	o.Reason = "BudgetNeverAllows"
	o.Message = fmt.Sprintf("Budget %s (%s, over %s) allows no eviction even with every replica healthy.", b.Key(), b.Terms(), count(expected, "replica"))
	loosen := patch(b, `"minAvailable":null,"maxUnavailable":1`)
	if o.Fix = "Let one pod go at a time: " + loosen; expected == 1 {
		o.Fix = "Let the pod go, which means downtime: " + loosen
	}
	if b.Blank() {
		o.Message = fmt.Sprintf("Budget %s has neither minAvailable nor maxUnavailable, so it never allows an eviction.", b.Key())
		return
	}
	if b.NeedsScale() && b.Expected == 0 {
		o.Message = fmt.Sprintf("Budget %s (%s) selects only pods with no controller, so it expects none and allows nothing.", b.Key(), b.Terms())
		o.Fix = "Use a whole number as minAvailable: " + edit(b)
		return
	}
	switch _, declined := SurgeFor(s, p, b); {
	case declined == "" && r.Surge:
		o.Severity, o.Passing = events.Warning, true
		o.Chain = append(o.Chain, SurgeLink)
	case declined == "":
		o.Fix = "Run with --surge, which adds a replica for the move. Or, at the cost of a replica: " + loosen
	case r.Surge:
		o.Chain = append(o.Chain, "no surge: "+declined)
	}
}

func (r *Rules) explainExhausted(s *cluster.State, o *Obstacle, pods []*cluster.Pod, b *cluster.PDB, siblings []*cluster.Pod) {
	const shown = 3
	o.Reason = "BudgetExhausted"
	o.Chain = append(o.Chain, fmt.Sprintf("budget %s (%s) allows none: %d healthy, and %d must stay so", b.Key(), b.Terms(), b.Healthy, b.Desired))
	sick := slices.DeleteFunc(slices.Clone(siblings), func(p *cluster.Pod) bool {
		return !stuck(s, p) && (p.Ready || cluster.Terminating(p) || cluster.Finished(p))
	})
	// A pod with a stated trouble is a likelier root than one that may only be starting.
	slices.SortStableFunc(sick, func(a, b *cluster.Pod) int { return min(len(b.Trouble), 1) - min(len(a.Trouble), 1) })
	for _, p := range sick[:min(shown, len(sick))] {
		o.Chain = append(o.Chain, condition(s, p))
	}
	if len(sick) == 0 {
		r.explainMissing(s, o, b, siblings)
		return
	}
	root := sick[0]
	host := s.Nodes[root.Node]
	o.Passing = root.Trouble == "" && !cluster.Terminating(root) && (root.Node == "" || (host != nil && host.Ready && pods[0].Ready))
	o.Message = fmt.Sprintf("Budget %s allows none, because %s.", b.Key(), summary(s, root))
	o.Fix = fixFor(s, root)
}

// explainMissing is for a budget whose pods are all healthy, and too few.
func (r *Rules) explainMissing(s *cluster.State, o *Obstacle, b *cluster.PDB, siblings []*cluster.Pod) {
	o.Passing = true
	o.Message = fmt.Sprintf("Budget %s allows none until the pods that it has lost are replaced.", b.Key())
	o.Fix = fmt.Sprintf("Wait. If no replacement appears, ask its controller why: "+
		"kubectl -n %s get events --field-selector type=Warning", b.Namespace)
	refused := slices.IndexFunc(siblings, func(p *cluster.Pod) bool {
		w := s.OwnerOf(p)
		return w != nil && w.Refusal != "" && s.Missing(cluster.OwnerNamed(p)) > 0
	})
	switch {
	// The disruption controller knows an evicted pod by name, and may miss one that is back within a moment.
	case s.Recount(b).Allowed > 0:
		o.Fix = "Wait. Its pods are all there, but a budget counts one as evicted for two minutes " +
			"if its eviction was cut off, or it came back under its old name."
	case refused >= 0:
		w := s.OwnerOf(siblings[refused])
		o.Passing, o.Chain = false, append(o.Chain, w.Refusal)
		o.Message = fmt.Sprintf("Budget %s allows none, because the API server refuses to create the pods of Deployment %s.", b.Key(), w.Name)
		o.Fix = fmt.Sprintf("Remove the cause that the refusal names: kubectl -n %s describe deployment %s", w.Namespace, w.Name)
	case r.IsGuard(o.Held):
		o.Fix = "A guard pod is recreated only once its node is in service. Bring back and uncordon the nodes that have lost theirs. " +
			"If there are none, loosen the budget: " + edit(b)
	}
}

// stuck is true of a StatefulSet's pod that cannot end, and so keeps its replacement from being made.
func stuck(s *cluster.State, p *cluster.Pod) bool {
	n := s.Nodes[p.Node]
	return p.OwnerKind == "StatefulSet" && cluster.Terminating(p) && ((n != nil && n.Unreachable) || (cluster.Finished(p) && len(p.Finalizers) > 0))
}

// summary leaves the scheduler's long reason to the chain.
func summary(s *cluster.State, p *cluster.Pod) string {
	if p.Node == "" && p.Trouble != "" {
		return p.Key() + " is Pending with no node to go to"
	}
	return condition(s, p)
}

func condition(s *cluster.State, p *cluster.Pod) string {
	switch n := s.Nodes[p.Node]; {
	case n != nil && !n.Ready:
		return fmt.Sprintf("%s is on %s, a node that is not Ready", p.Key(), p.Node)
	case cluster.Terminating(p):
		return fmt.Sprintf("%s on %s is held by finalizer %s, and so is not replaced", p.Key(), p.Node, strings.Join(p.Finalizers, ", "))
	case p.Node == "" && p.Trouble != "":
		return fmt.Sprintf("%s is Pending: %s", p.Key(), p.Trouble)
	case p.Node == "":
		return p.Key() + " is Pending, and the scheduler has yet to say why"
	case p.Trouble != "":
		return fmt.Sprintf("%s on %s is not Ready: %s", p.Key(), p.Node, p.Trouble)
	case p.Phase == "Pending":
		return fmt.Sprintf("%s is starting on %s", p.Key(), p.Node)
	}
	return fmt.Sprintf("%s runs on %s but is not Ready", p.Key(), p.Node)
}

func fixFor(s *cluster.State, p *cluster.Pod) string {
	describe := fmt.Sprintf("kubectl -n %s describe pod %s", p.Namespace, p.Name)
	switch n := s.Nodes[p.Node]; {
	case p.Node == "" && p.Trouble != "":
		if nodes := volumeNodes(s, p); len(nodes) > 0 && !slices.ContainsFunc(nodes, func(n *cluster.Node) bool { return !n.Unavailable() }) {
			return fmt.Sprintf("Its volume ties it to %[1]s. Return that node to service first: kubectl uncordon %[1]s, or, if Refit has it in hand, refit skip %[1]s", nodes[0].Name)
		}
		return CapacityFix(p, p.Trouble)
	case n != nil && !n.Ready:
		return fmt.Sprintf("Bring node %s back, or delete it if it is gone for good.", n.Name)
	case cluster.Terminating(p):
		return finalizerFix(p)
	}
	return "See what keeps it from being Ready: " + describe
}

// CapacityFix says how to make room for a pod, going by the scheduler's reason for finding none.
func CapacityFix(p *cluster.Pod, why string) string {
	var fixes []string
	for _, known := range []struct{ sign, fix string }{
		{"Insufficient", "free the resources that it lacks by scaling something down, or add a node"},
		{"Too many pods", "add a node, or raise the kubelets' maxPods"},
		{"anti-affinity", "add a node that runs none of its replicas, or make the anti-affinity preferred"},
		{"volume node affinity", "move its volume, or give it one that other nodes can reach"},
		{"PersistentVolume's node affinity", "move its volume, or give it one that other nodes can reach"},
		{"topology spread", "add a node in the emptier domain, or relax the spread to ScheduleAnyway"},
		{"free ports", "add a node on which its host port is free"},
	} {
		if strings.Contains(why, known.sign) {
			fixes = append(fixes, known.fix)
		}
	}
	if len(fixes) == 0 {
		fixes = []string{"add or uncordon a node that its selector and tolerations admit"}
	}
	return fmt.Sprintf("Make room for %s: %s.", p.Key(), strings.Join(fixes, "; or "))
}

func edit(b *cluster.PDB) string {
	return fmt.Sprintf("kubectl -n %s edit pdb %s", b.Namespace, b.Name)
}

func patch(b *cluster.PDB, fields string) string {
	return fmt.Sprintf(`kubectl -n %s patch pdb %s --type=merge -p '{"spec":{%s}}'`, b.Namespace, b.Name, fields)
}

func podsNamed(pods []*cluster.Pod) string {
	names := make([]string, len(pods))
	for at, p := range pods {
		names[at] = p.Key()
	}
	return skew.List(names)
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

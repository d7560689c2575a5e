package plan

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// record is what a run has shown.
type record struct {
	// typical says that pods went where the scheduler is likely to put them.
	typical bool
	took    time.Duration
	// blockers stopped the rollout until unblock removed them. Warnings did not.
	blockers []blocker
	warnings []events.Finding
	waves    []Wave
	// waveOpen says that no node of the last wave is uncordoned yet, so that another may still join it.
	waveOpen bool
	phases   map[string]events.Phase
	draining map[string]*draining
	waited   map[string]time.Duration
	downtime map[cluster.Owner]bool
	warned   map[cluster.Owner]bool
	// attached is the most volumes of each CSI driver that a node is known to take.
	attached   map[string]int
	waitingFor string
}

// draining is when a drain began, and under which PDB its latest eviction was sent.
type draining struct {
	began, last time.Time
	pdb         string
}

func newRecord() record {
	return record{
		phases: map[string]events.Phase{}, draining: map[string]*draining{}, waited: map[string]time.Duration{},
		downtime: map[cluster.Owner]bool{}, warned: map[cluster.Owner]bool{}, attached: map[string]int{},
	}
}

func (r *run) note(e events.Event) {
	switch data := e.Data.(type) {
	case *events.NodeChanged:
		r.waitingFor = e.Node + " is " + data.Reason
		if r.phases[e.Node] != data.Phase {
			r.phases[e.Node] = data.Phase
			r.notePhase(e.Node, data)
		}
	case *events.RolloutWaiting:
		if data.Reason != "NodesInHand" {
			r.waitingFor = data.Message
		}
	case *events.StepStarted:
		if len(data.Nodes) == 0 {
			r.waves = append(r.waves, Wave{data.Part, data.Version, []string{}})
		}
	case *events.DrainRequested:
		r.draining[e.Node] = &draining{began: r.Now}
	case *events.DrainFinished:
		if d := r.draining[e.Node]; d.pdb != "" {
			r.waited[d.pdb] += d.last.Sub(d.began)
		}
		delete(r.draining, e.Node)
	case *events.RolloutFinished:
		if data.Outcome != events.Succeeded && data.Outcome != events.Partial {
			r.block("", warning("NotModelled", "", "rollout", "The simulation ended early: "+data.Reason, "Remove that cause."))
		}
	}
}

func (r *run) notePhase(node string, changed *events.NodeChanged) {
	switch changed.Phase {
	case events.PhaseAdmitted:
		if !r.waveOpen {
			r.waves, r.waveOpen = append(r.waves, Wave{Part: changed.Part, Version: changed.Version}), true
		}
		last := &r.waves[len(r.waves)-1]
		last.Nodes = append(last.Nodes, node)
	case events.PhaseVerifying:
		// A replacement that has no node by now is down until one is uncordoned.
		for _, u := range r.unschedulable {
			if u.from == node && !r.deleted(u) {
				r.warnings = append(r.warnings, r.noCapacityFinding(u, "That replica is down until a node returns."))
			}
		}
	case events.PhaseRecovering:
		r.waveOpen = r.waveOpen && !slices.Contains(r.waves[len(r.waves)-1].Nodes, node)
	}
}

func (r *run) noteEviction(p *cluster.Pod, pdb string) {
	if d := r.draining[p.Node]; d != nil && pdb != "" && r.Now.After(d.began) {
		d.last, d.pdb = r.Now, p.Namespace+"/"+pdb
	}
}

func (r *run) noteDowntime(p *cluster.Pod) {
	owner := cluster.OwnerNamed(p)
	if f := r.state.OwnedBy(owner); p.Ready && p.OwnerKind != "" && p.OwnerKind != "Job" && f.Live == len(f.Unready) {
		r.downtime[owner] = true
	}
}

// notePreemption is called before the victim goes. It is a blocker if a drain causes it, and the victim's PDB allows no disruption.
func (r *run) notePreemption(victim *cluster.Pod, by *pendingPod) {
	if cluster.Terminating(victim) {
		return
	}
	f := warning("Preempted", victim.Node, victim.Key(),
		fmt.Sprintf("The scheduler would preempt %s to make room for %s.", victim.Key(), by.pod.Key()),
		"Add capacity, so that no pod has to be preempted.")
	pdbs := r.state.PDBsOf(victim)
	if at := slices.IndexFunc(pdbs, func(b *cluster.PDB) bool { return b.Allowed <= 0 }); at >= 0 && by.from != "" && victim.Ready {
		f.Message += fmt.Sprintf(" That would break PDB %s (%s), which preemption does not honour.", pdbs[at].Key(), pdbs[at].Terms())
		r.block(workloadOf(victim), f)
		return
	}
	r.warnings = append(r.warnings, f)
}

func (r *record) report(plan *Plan) {
	plan.Waves, plan.Estimate = append(plan.Waves, r.waves...), events.Duration(r.took.Round(time.Second))
	for _, w := range plan.Waves {
		slices.Sort(w.Nodes)
	}
	for owner := range r.downtime {
		plan.Downtime = append(plan.Downtime, fmt.Sprintf("%s %s/%s", owner.Kind, owner.Namespace, owner.Name))
	}
	slices.Sort(plan.Downtime)
	for _, pdb := range slices.Sorted(maps.Keys(r.waited)) {
		if wait := events.Duration(r.waited[pdb].Round(time.Second)); wait > plan.SlowestWait {
			plan.SlowestPDB, plan.SlowestWait = pdb, wait
		}
	}
}

// noteUnmodelled warns, once for each workload, of what else decides where a pod's replacement runs.
func (r *run) noteUnmodelled(p *cluster.Pod, from string, what ...string) {
	if len(what) == 0 || r.warned[cluster.OwnerNamed(p)] {
		return
	}
	r.warned[cluster.OwnerNamed(p)] = true
	r.warnings = append(r.warnings, warning("NotModelled", from, p.Key(),
		"Where the replacement of "+p.Key()+" can run also depends on "+strings.Join(what, " and ")+", which the plan does not model.",
		"Check yourself that it can run on another node."))
}

func (r *run) claimsOf(p *cluster.Pod) (claims []*cluster.Claim) {
	for _, name := range p.Claims {
		if c := r.state.Claims[p.Namespace+"/"+name]; c != nil {
			claims = append(claims, c)
		}
	}
	return claims
}

// noteSharedClaims warns of a ReadWriteOnce volume that other pods keep on an evicted pod's node.
// Its replacement cannot start elsewhere until they have gone.
func (r *run) noteSharedClaims(p *cluster.Pod) {
	for _, c := range r.claimsOf(p) {
		if c.OneNode && p.OwnerKind != "" && slices.ContainsFunc(r.state.PodsOn(p.Node), func(other *cluster.Pod) bool {
			stays := other.Name != p.Name && !cluster.Terminating(other) && !cluster.Finished(other)
			return stays && other.Namespace == c.Namespace && slices.Contains(other.Claims, c.Name)
		}) {
			r.noteUnmodelled(p, p.Node,
				fmt.Sprintf("the other pods that keep ReadWriteOnce claim %s/%s on their node", c.Namespace, c.Name))
		}
	}
}

// fewAttachments is a number of volumes that any node is assumed to be able to attach.
const fewAttachments = 4

// attachedTo counts a node's single-node volumes by CSI driver.
func (r *run) attachedTo(node string) map[string]int {
	counts := map[string]int{}
	for _, p := range r.state.PodsOn(node) {
		for _, c := range r.claimsOf(p) {
			if v := r.state.Volumes[c.Volume]; v != nil && v.Driver != "" && c.OneNode && !cluster.Finished(p) {
				counts[v.Driver]++
			}
		}
	}
	return counts
}

func (r *run) countAttachments() {
	for _, node := range r.state.NodeNames() {
		for driver, count := range r.attachedTo(node) {
			r.attached[driver] = max(r.attached[driver], count)
		}
	}
}

// noteAttachments warns, once for each CSI driver, when a node gets more of its volumes than any has shown that it can take.
func (r *run) noteAttachments(u *pendingPod, node string) {
	if len(u.pod.Claims) == 0 || u.from == "" {
		return
	}
	counts := r.attachedTo(node)
	for _, driver := range slices.Sorted(maps.Keys(counts)) {
		if counts[driver] > max(r.attached[driver], fewAttachments) {
			r.warnings = append(r.warnings, warning("NotModelled", u.from, u.pod.Key(),
				fmt.Sprintf("With the replacement of %s, %s would have %d volumes of %s, more than any node has now. "+
					"The plan does not model attach limits.", u.pod.Key(), node, counts[driver], driver),
				"Check that the limits leave room for a node's volumes: kubectl describe csinode "+node))
			r.attached[driver] = math.MaxInt
		}
	}
}

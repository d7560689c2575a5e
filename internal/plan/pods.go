package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/simulator"
)

// pods is the state of the simulated controllers, scheduler and kubelets. A replacement
// keeps the name of the pod that it replaces, so that every finding names a pod that exists.
type pods struct {
	// created pods have yet to reach the scheduler. Unschedulable ones are tried again when retry is set.
	created, unschedulable []*pendingPod
	retry                  bool
	// neverReady maps a replacement's UID to the failing pod that it replaces. It is assumed to fail in the same way.
	neverReady map[string]*cluster.Pod
	orderedSets
	// guards holds, by node, the evicted guard pods, which are recreated when the node is uncordoned.
	guards map[string][]*cluster.Pod
}

type pendingPod struct {
	pod *cluster.Pod
	// from is the node whose drain displaced it. It is empty for a pod that was Pending anyway.
	from string
	// dependsOnPods says that the arrival of another pod may make it schedulable.
	dependsOnPods bool
}

// adoptPods takes over the pods that are starting or terminating at the outset. A pod that the real scheduler
// cannot place, although the model could, is held by something that is not modelled, so it stays Pending.
func (r *run) adoptPods() {
	r.queueUncreated()
	for _, p := range r.state.PodsOn("") {
		if !cluster.Finished(p) && !cluster.Terminating(p) && (p.Trouble == "" || r.capacity.Find(p, scheduler.Choice{}).Node == "") {
			r.created = append(r.created, &pendingPod{pod: p})
		}
	}
	for _, node := range r.state.NodeNames() {
		for _, p := range r.state.PodsOn(node) {
			switch {
			case cluster.Terminating(p) && len(p.Finalizers) == 0:
				r.end(p, r.awaitsReplacement(p))
			case p.Phase == "Pending" && p.Trouble == "":
				r.start(p)
			}
		}
	}
}

// change applies a pod's change, and updates the status of its PDBs.
func (r *run) change(p *cluster.Pod, gone bool) {
	by := 0
	if old := r.state.Pods[p.UID]; old != nil && cluster.Healthy(old) {
		by--
	}
	if !gone && cluster.Healthy(p) {
		by++
	}
	if by != 0 {
		for _, b := range r.state.PDBsOf(p) {
			r.recount(b, by, 0)
		}
	}
	r.apply(cluster.Change{Pod: p, Gone: gone})
	r.touch(p)
}

// recount adjusts a PDB's counts. It is [cluster.State.Recount] without the pass over every pod, which a large cluster cannot afford.
func (r *run) recount(old *cluster.PDB, healthy, expected int) {
	b := old.WithCounts(old.Healthy+healthy, old.Expected+expected)
	b.Revision++
	r.apply(cluster.Change{PDB: b})
}

// RemovePod implements [simulator.Cluster].
func (r *run) RemovePod(p *cluster.Pod, e *decision.RemovePod) {
	r.noteEviction(p, e.PDB)
	terminating := *p
	terminating.Deleted = r.Now.Add(time.Duration(r.times.PodStop))
	r.change(&terminating, false)
	r.noteDowntime(p)
	r.noteSharedClaims(p)
	// A StatefulSet waits for the name to be free, and the scheduler for a ReadWriteOncePod volume.
	waits := p.OwnerKind == "StatefulSet" || slices.ContainsFunc(r.claimsOf(p), func(c *cluster.Claim) bool { return c.OnePod })
	if !waits {
		r.replace(p)
	}
	r.end(p, waits)
}

// end deletes a terminating pod once it has stopped. Pass the pod as it was before its eviction, since the replacement is a copy.
func (r *run) end(p *cluster.Pod, replace bool) {
	if replace && r.ordered(p) {
		r.enqueue(missingPod{pod: p})
	}
	r.after(r.times.PodStop, func() {
		if r.retry = true; r.state.Pods[p.UID] != nil {
			r.change(p, true)
		}
		if replace {
			r.replace(p)
		}
	})
}

// awaitsReplacement reports whether a pod that was terminating before the rollout has a replacement to come.
func (r *run) awaitsReplacement(p *cluster.Pod) bool {
	return p.OwnerKind == "StatefulSet" && r.state.Missing(cluster.OwnerNamed(p)) > 0
}

func (r *run) replace(p *cluster.Pod) {
	switch {
	case cluster.Finished(p), p.OwnerKind == "DaemonSet":
	case r.ordered(p):
		r.enqueue(missingPod{pod: p, gone: true})
	case p.OwnerKind != "":
		r.created = append(r.created, &pendingPod{pod: r.create(p), from: p.Node})
	case r.drain.Rules().IsGuard(p):
		r.guards[p.Node] = append(r.guards[p.Node], p)
	}
}

// create returns a replacement. It enters the state once the scheduler has tried it, which is before any core takes a step.
func (r *run) create(like *cluster.Pod) *cluster.Pod {
	p := *like
	p.UID, p.Node, p.Phase, p.Ready, p.Trouble, p.Deleted, p.Finalizers = r.NewID(), "", "Pending", false, "", time.Time{}, nil
	if failing := r.neverReady[like.UID]; failing != nil {
		r.neverReady[p.UID] = failing
	} else if !like.Ready && like.Node != "" && !cluster.Terminating(like) && (like.Phase == "Running" || like.Trouble != "") {
		r.neverReady[p.UID] = like
	}
	return &p
}

func (r *run) uncordoned(node string) {
	for _, guard := range r.guards[node] {
		r.bind(r.create(guard), node)
	}
	delete(r.guards, node)
	r.retry = true
}

func (r *run) schedule() {
	for r.recreateInOrder(); len(r.created) > 0 || (r.retry && len(r.unschedulable) > 0); r.recreateInOrder() {
		var queue []*pendingPod
		if r.retry {
			queue, r.unschedulable = slices.DeleteFunc(r.unschedulable, r.deleted), nil
		}
		// Pods that wait are tried by priority. New ones reach the scheduler one by one, in no fixed order.
		r.shuffle(queue)
		slices.SortStableFunc(queue, func(a, b *pendingPod) int { return cmp.Compare(b.pod.Priority, a.pod.Priority) })
		r.shuffle(r.created)
		queue, r.created, r.retry = append(queue, r.created...), nil, false
		for _, u := range queue {
			r.place(u)
		}
	}
	r.retry = false
}

func (r *run) deleted(u *pendingPod) bool { return r.state.Pods[u.pod.UID] == nil }

func (r *run) shuffle(queue []*pendingPod) {
	r.choice.Rand.Shuffle(len(queue), func(i, j int) { queue[i], queue[j] = queue[j], queue[i] })
}

func (r *run) place(u *pendingPod) {
	found := r.capacity.Find(u.pod, r.choice)
	if u.from != "" {
		r.noteUnmodelled(u.pod, u.from, found.Unmodelled...)
	}
	if found.Node == "" {
		if u.pod.Trouble == "" || (u.from != "" && u.pod.Trouble != found.Why) {
			stuck := *u.pod
			stuck.Trouble, u.pod = found.Why, &stuck
			r.change(u.pod, false)
		}
		constraints := r.state.ConstraintsOf(u.pod)
		u.dependsOnPods, r.unschedulable = len(constraints.Spread)+len(constraints.Affinity) > 0, append(r.unschedulable, u)
		return
	}
	for _, victim := range found.Victims {
		r.notePreemption(victim, u)
		r.change(victim, true)
		if r.retry = true; !cluster.Terminating(victim) {
			r.noteDowntime(victim)
			r.replace(victim)
		}
	}
	r.bind(u.pod, found.Node)
	r.noteAttachments(u, found.Node)
	// It may have evened a spread that held another back, or satisfy another's pod affinity.
	helped := func(other *pendingPod) bool { return other.dependsOnPods && other.pod.Namespace == u.pod.Namespace }
	r.retry = r.retry || slices.ContainsFunc(r.unschedulable, helped)
}

func (r *run) bind(p *cluster.Pod, node string) {
	if r.state.Pods[p.UID] != nil { // objects in the state are immutable
		p = new(*p)
	}
	p.Node, p.Trouble = node, ""
	r.change(p, false)
	r.start(p)
}

func (r *run) start(p *cluster.Pod) {
	r.after(r.times.PodStart, func() {
		if r.state.Pods[p.UID] != p {
			return
		}
		started := *p
		started.Phase, started.Ready = "Running", true
		if failing := r.neverReady[p.UID]; failing != nil {
			started.Phase, started.Ready, started.Trouble = failing.Phase, false, failing.Trouble
		}
		r.change(&started, false)
	})
}

// SetScale implements [simulator.Cluster]. A surge adds or removes one replica.
func (r *run) SetScale(old *cluster.Workload, e *decision.SetScale) {
	w := *old
	w.Scale = e.To
	r.apply(cluster.Change{Workload: &w})
	replicas, by := simulator.Replicas(r.state, &w), e.To.Replicas-e.From.Replicas
	if len(replicas) == 0 || by == 0 {
		return
	}
	p := simulator.FirstToScaleDown(replicas)
	for _, b := range r.state.PDBsOf(p) {
		r.recount(b, 0, by)
	}
	if by > 0 {
		r.created = append(r.created, &pendingPod{pod: r.create(p), from: p.Node})
	} else if len(replicas) > e.To.Replicas {
		r.change(p, true)
		r.retry = true
	}
}

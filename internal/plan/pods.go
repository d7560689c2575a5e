package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/scheduler"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// pods is the controllers, the scheduler and the kubelets. A replacement keeps
// the name of the pod that it replaces, so that every finding names a pod that exists.
type pods struct {
	// created pods have yet to be tried. waiting ones have found no node, and are tried again when retry is set.
	created, unschedulable []*pendingPod
	retry                  bool
	// neverReady holds, by UID, the replacements that will fare no better than the pods before them, and those pods.
	neverReady map[string]*cluster.Pod
	orderedSets
	// guards wait, by node, for it to be uncordoned.
	guards map[string][]*cluster.Pod
}

type pendingPod struct {
	pod *cluster.Pod
	// from is the node whose drain displaced it. It is empty for a pod that was Pending anyway.
	from string
	// dependsOnPods says that the arrival of another pod may give it a place.
	dependsOnPods bool
}

func newPods() pods {
	return pods{neverReady: map[string]*cluster.Pod{}, orderedSets: newOrderedSets(), guards: map[string][]*cluster.Pod{}}
}

// adoptPods takes on the pods that are on their way up or out. One that the scheduler cannot
// place, although the model could, is held by something that the model lacks, and stays Pending.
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

// change applies a pod's change, and the disruption controller's answer to it.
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

func (r *run) recount(old *cluster.PDB, healthy, expected int) {
	b := *old
	b.Revision, b.Healthy = b.Revision+1, b.Healthy+healthy
	if expected != 0 {
		b.Expected += expected
		b.Desired = b.DesiredOf(b.Expected)
	}
	if b.SyncError == "" && b.Expected > 0 {
		b.Allowed = max(0, b.Healthy-b.Desired)
	}
	r.apply(cluster.Change{PDB: &b})
}

func (r *run) terminate(p *cluster.Pod) {
	going := *p
	going.Deleted = r.now.Add(time.Duration(r.times.PodStop))
	r.change(&going, false)
	r.noteDowntime(p)
	r.noteSharedClaims(p)
	// A StatefulSet waits for the name to be free, and the scheduler for a ReadWriteOncePod volume. Otherwise the replacement comes at once.
	waits := p.OwnerKind == "StatefulSet" || slices.ContainsFunc(r.claimsOf(p), func(c *cluster.Claim) bool { return c.OnePod })
	if !waits {
		r.replace(p)
	}
	r.end(p, waits)
}

// end has a terminating pod go. It is given the pod as it was before, of which any replacement is a copy.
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

// create returns a replacement. It enters the state once the scheduler has tried it, which is before any core looks.
func (r *run) create(like *cluster.Pod) *cluster.Pod {
	p := *like
	p.UID, p.Node, p.Phase, p.Ready, p.Trouble, p.Deleted, p.Finalizers = r.newID(), "", "Pending", false, "", time.Time{}, nil
	if sick := r.neverReady[like.UID]; sick != nil {
		r.neverReady[p.UID] = sick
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
			queue, r.unschedulable = slices.DeleteFunc(r.unschedulable, func(u *pendingPod) bool { return r.state.Pods[u.pod.UID] == nil }), nil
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
		shape := r.state.ConstraintsOf(u.pod)
		u.dependsOnPods, r.unschedulable = len(shape.Spread)+len(shape.Affinity) > 0, append(r.unschedulable, u)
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
	// It may have evened a spread that held another back, or be the company that another needs.
	r.retry = r.retry || slices.ContainsFunc(r.unschedulable, func(other *pendingPod) bool { return other.dependsOnPods && other.pod.Namespace == u.pod.Namespace })
}

func (r *run) bind(p *cluster.Pod, node string) {
	if r.state.Pods[p.UID] != nil { // what is in the state is never altered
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
		if sick := r.neverReady[p.UID]; sick != nil {
			started.Phase, started.Ready, started.Trouble = sick.Phase, false, sick.Trouble
		}
		r.change(&started, false)
	})
}

// scale adds a replica, or takes away the least ready one.
func (r *run) scale(e *decision.SetScale) {
	w := *r.state.Workloads[cluster.WorkloadKey("Deployment", e.Namespace, e.Name)]
	w.Scale = e.To
	r.apply(cluster.Change{Workload: &w})
	replicas := slices.DeleteFunc(r.podsOf(&w), func(p *cluster.Pod) bool { return cluster.Terminating(p) || cluster.Finished(p) })
	by := e.To.Replicas - e.From.Replicas
	if len(replicas) == 0 || by == 0 {
		return
	}
	least := slices.MinFunc(replicas, func(a, b *cluster.Pod) int {
		return cmp.Or(cmp.Compare(readiness(a), readiness(b)), cmp.Compare(b.UID, a.UID))
	})
	for _, b := range r.state.PDBsOf(least) {
		r.recount(b, 0, by)
	}
	if by > 0 {
		r.created = append(r.created, &pendingPod{pod: r.create(least), from: least.Node})
	} else if len(replicas) > e.To.Replicas {
		r.change(least, true)
		r.retry = true
	}
}

// podsOf returns a workload's pods, in no order.
func (r *run) podsOf(w *cluster.Workload) (pods []*cluster.Pod) {
	for g := range r.state.Groups(w.Namespace, "", "") {
		for p := range g.Pods() {
			if p.OwnerName == w.Name && p.OwnerKind == w.Kind {
				pods = append(pods, p)
			}
		}
	}
	return pods
}

func readiness(p *cluster.Pod) int {
	switch {
	case p.Node == "":
		return 0
	case !p.Ready:
		return 1
	}
	return 2
}

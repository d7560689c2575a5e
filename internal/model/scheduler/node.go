package scheduler

import (
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// node repeats what the filters need of a node, so that a scan follows few pointers.
type node struct {
	object *cluster.Node
	index  int

	ready, cordoned, upcoming, tainted bool
	trialCordon                        bool // see Capacity.Cordon
	read                               bool

	usage usage
	// pods are the state's pods in the state's order, and then the tentative ones.
	pods []nodePod
}

// nodePod is a pod on a node. It is not present if it has finished, or was tentatively removed.
type nodePod struct {
	pod         *cluster.Pod
	constraints *constraints
	replicaSet  uint32
	present     bool
	// untallied says that no tally matches the pod, so that counting can skip the lookup.
	untallied bool
}

func (n *node) unschedulable() bool { return n.cordoned || n.trialCordon }

func (r *Capacity) setNode(n *node, o *cluster.Node) {
	n.object, n.ready, n.cordoned, n.upcoming, n.tainted = o, o.Ready, o.Managed.Cordoned, o.Managed.TaintedBy != "", len(o.Taints) > 0
	r.avoided.put(n.index, n.avoidedBy(nil))
}

// replace takes in a node's new object, unless its labels have changed.
func (r *Capacity) replace(n *node, o *cluster.Node) bool {
	if !cluster.SameLabels(n.object.Labels, o.Labels) {
		return false
	}
	r.setNode(n, o)
	n.usage.limit(o.Allocatable, &r.resources)
	r.layouts.reconsider(n)
	return true
}

func (r *Capacity) setTrialCordon(n *node, closed bool) {
	n.trialCordon = closed
	r.layouts.reconsider(n)
}

// read makes sure that a node's pods are counted.
func (r *Capacity) read(n *node) {
	if !n.read {
		r.reread(n)
	}
}

// reread counts the difference between node.pods and the node's pods in the state.
// A pod is never altered in place, so an equal pointer means an equal pod.
func (r *Capacity) reread(n *node) {
	if !n.read {
		n.read = true
		n.usage.limit(n.object.Allocatable, &r.resources)
	}
	pods := r.state.PodsOn(n.object.Name)
	n.pods = slices.Grow(n.pods, max(0, len(pods)-len(n.pods)))
	for i, p := range pods {
		if i < len(n.pods) && n.pods[i].pod == p {
			continue
		}
		if skipped := slices.IndexFunc(n.pods[i:], func(o nodePod) bool { return o.pod == p }); skipped > 0 {
			r.drop(n, i, i+skipped)
			continue
		}
		if i < len(n.pods) && r.updatePod(n, &n.pods[i], p) {
			continue
		}
		n.pods = slices.Insert(n.pods, i, r.addPod(n, p))
	}
	r.drop(n, len(pods), len(n.pods))
	r.updateUnderused(n, len(pods))
}

func (r *Capacity) updateUnderused(n *node, pods int) {
	r.underused.put(n.index, pods < r.meanPods && !n.cordoned && !r.avoided.has(n.index))
}

// updatePod swaps in a newer version of a pod, if that uses the same capacity, and reports whether it did.
func (r *Capacity) updatePod(n *node, o *nodePod, p *cluster.Pod) bool {
	old := o.pod
	if old.UID != p.UID || old.Placement != p.Placement || cluster.OwnerNamed(old) != cluster.OwnerNamed(p) ||
		!cluster.SameLabels(old.Labels, p.Labels) || cluster.Finished(old) || cluster.Finished(p) {
		return false
	}
	if o.pod = p; !o.untallied && cluster.Terminating(old) != cluster.Terminating(p) {
		r.tallies.count(n, old, -1)
		r.tallies.count(n, p, 1)
	}
	return true
}

func (r *Capacity) addPod(n *node, p *cluster.Pod) nodePod {
	o := nodePod{pod: p, constraints: r.constraintsOf(p), replicaSet: replicaSetOf(p)}
	if !cluster.Finished(p) {
		r.enter(n, &o)
	}
	return o
}

func (r *Capacity) drop(n *node, from, to int) {
	for i := from; i < to; i++ {
		if n.pods[i].present {
			r.leave(n, &n.pods[i])
		}
	}
	n.pods = slices.Delete(n.pods, from, to)
}

func (r *Capacity) enter(n *node, o *nodePod) { r.count(n, o, 1) }
func (r *Capacity) leave(n *node, o *nodePod) { r.count(n, o, -1) }

func (r *Capacity) count(n *node, o *nodePod, delta int) {
	o.present = delta > 0
	n.usage.add(o.constraints.requests, delta)
	o.untallied = o.untallied || !r.tallies.count(n, o.pod, delta)
	if len(o.constraints.Affinity)+len(o.constraints.AntiAffinity) > 0 {
		r.affinities.of(cluster.AffinitySet{Namespace: o.pod.Namespace, Constraints: o.constraints.Constraints}).counts.add(n, o.pod, delta)
	}
}

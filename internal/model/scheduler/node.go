package scheduler

import (
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// node repeats what the filters need of a node, so that a scan follows few pointers.
type node struct {
	object *cluster.Node
	index  int

	ready, cordoned, steered, tainted bool
	closed                            bool // tentatively
	read                              bool

	usage usage
	// residents are the state's pods in the state's order, and then the tentative ones.
	residents []resident
}

// resident is a pod on a node. It is not present if it has finished, or was tentatively removed.
type resident struct {
	pod     *cluster.Pod
	shape   *shape
	family  uint32
	present bool
	// untallied says that no tally matched it when it was last counted, and none has since.
	untallied bool
}

func (n *node) unschedulable() bool { return n.cordoned || n.closed }

func (r *Capacity) describe(n *node, o *cluster.Node) {
	n.object, n.ready, n.cordoned, n.steered, n.tainted = o, o.Ready, o.Managed.Cordoned, o.Managed.TaintedBy != "", len(o.Taints) > 0
	r.shunned.put(n.index, n.shunnedBy(nil))
}

// replace takes in a node's new object, unless its labels have changed.
func (r *Capacity) replace(n *node, o *cluster.Node) bool {
	if !cluster.SameLabels(n.object.Labels, o.Labels) {
		return false
	}
	r.describe(n, o)
	n.usage.limit(o.Allocatable, &r.resources)
	r.layouts.reconsider(n)
	return true
}

func (r *Capacity) setClosed(n *node, closed bool) {
	n.closed = closed
	r.layouts.reconsider(n)
}

// read makes sure that a node's pods are counted.
func (r *Capacity) read(n *node) {
	if !n.read {
		r.reread(n)
	}
}

// reread counts the difference between a node's residents and its pods in the state.
// A pod is never altered in place, so an equal pointer means an equal pod.
func (r *Capacity) reread(n *node) {
	if !n.read {
		n.read = true
		n.usage.limit(n.object.Allocatable, &r.resources)
	}
	pods := r.state.PodsOn(n.object.Name)
	n.residents = slices.Grow(n.residents, max(0, len(pods)-len(n.residents)))
	for i, p := range pods {
		if i < len(n.residents) && n.residents[i].pod == p {
			continue
		}
		if skipped := slices.IndexFunc(n.residents[i:], func(o resident) bool { return o.pod == p }); skipped > 0 {
			r.drop(n, i, i+skipped)
			continue
		}
		if i < len(n.residents) && r.renew(n, &n.residents[i], p) {
			continue
		}
		n.residents = slices.Insert(n.residents, i, r.admit(n, p))
	}
	r.drop(n, len(pods), len(n.residents))
	r.gauge(n, len(pods))
}

func (r *Capacity) gauge(n *node, pods int) {
	r.roomy.put(n.index, pods < r.meanPods && !n.cordoned && !r.shunned.has(n.index))
}

// renew gives a resident its pod's next version, if that takes the same room, and reports whether it did.
func (r *Capacity) renew(n *node, o *resident, p *cluster.Pod) bool {
	old := o.pod
	if old.UID != p.UID || old.Placement != p.Placement || cluster.OwnerNamed(old) != cluster.OwnerNamed(p) || !cluster.SameLabels(old.Labels, p.Labels) ||
		cluster.Finished(old) || cluster.Finished(p) {
		return false
	}
	if o.pod = p; !o.untallied && cluster.Terminating(old) != cluster.Terminating(p) {
		r.tallies.count(n, old, -1)
		r.tallies.count(n, p, 1)
	}
	return true
}

func (r *Capacity) admit(n *node, p *cluster.Pod) resident {
	o := resident{pod: p, shape: r.shapeOf(p), family: familyOf(p)}
	if !cluster.Finished(p) {
		r.enter(n, &o)
	}
	return o
}

func (r *Capacity) drop(n *node, from, to int) {
	for i := from; i < to; i++ {
		if n.residents[i].present {
			r.leave(n, &n.residents[i])
		}
	}
	n.residents = slices.Delete(n.residents, from, to)
}

func (r *Capacity) enter(n *node, o *resident) {
	o.present = true
	r.count(n, o, 1)
}

func (r *Capacity) leave(n *node, o *resident) {
	o.present = false
	r.count(n, o, -1)
}

func (r *Capacity) count(n *node, o *resident, delta int) {
	n.usage.add(o.shape.requests, delta)
	o.untallied = o.untallied || !r.tallies.count(n, o.pod, delta)
	if len(o.shape.Affinity)+len(o.shape.AntiAffinity) > 0 {
		r.influences.of(cluster.Influence{Namespace: o.pod.Namespace, Shape: o.shape.Shape}).census.add(n, o.pod, delta)
	}
}

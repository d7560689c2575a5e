package scheduler

import "github.com/refit-k8s/refit/internal/model/cluster"

// volumesOf returns the sets that a node must be in to reach a pod's volumes, and the claims that cannot be followed.
func (r *Capacity) volumesOf(p *cluster.Pod) (sets []nodeSet, unmodelled []string) {
	for _, name := range p.Claims {
		key := p.Namespace + "/" + name
		switch claim := r.state.Claims[key]; {
		case claim == nil:
			unmodelled = append(unmodelled, "claim "+key+", which was not seen")
		case claim.Volume == "":
			unmodelled = append(unmodelled, "claim "+key+", which is not bound")
		case r.state.Volumes[claim.Volume] == nil:
			unmodelled = append(unmodelled, "volume "+claim.Volume+", which was not seen")
		case r.state.Volumes[claim.Volume].Nodes != nil:
			sets = append(sets, r.nodesReaching(r.state.Volumes[claim.Volume]))
		}
	}
	return sets, unmodelled
}

func (r *Capacity) nodesReaching(v *cluster.Volume) nodeSet {
	set, ok := r.pools.byVolume[v.Nodes]
	if !ok {
		set = r.pool(v.Nodes)
		r.pools.byVolume[v.Nodes] = set
	}
	return set
}

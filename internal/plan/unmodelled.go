package plan

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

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

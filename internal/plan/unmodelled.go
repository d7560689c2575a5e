package plan

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// noteUnmodelled warns, once for each workload, of what else has a say in where a pod's replacement runs.
func (r *run) noteUnmodelled(p *cluster.Pod, from string, what ...string) {
	if len(what) == 0 || r.warned[cluster.OwnerNamed(p)] {
		return
	}
	r.warned[cluster.OwnerNamed(p)] = true
	f := warning("NotModelled", p.Key(), fmt.Sprintf("Where the replacement of %s can run also depends on %s, which the rehearsal does not model.", p.Key(), strings.Join(what, " and ")),
		"Check yourself that it can run on another node.")
	f.Node = from
	r.warnings = append(r.warnings, f)
}

func (r *run) claimsOf(p *cluster.Pod) (claims []*cluster.Claim) {
	for _, name := range p.Claims {
		if c := r.state.Claims[p.Namespace+"/"+name]; c != nil {
			claims = append(claims, c)
		}
	}
	return claims
}

// noteSharedClaims warns of a volume that a pod leaves behind in use: elsewhere, its replacement cannot start until the last user has gone.
func (r *run) noteSharedClaims(p *cluster.Pod) {
	for _, c := range r.claimsOf(p) {
		if c.OneNode && p.OwnerKind != "" && slices.ContainsFunc(r.state.PodsOn(p.Node), func(other *cluster.Pod) bool {
			return other.Namespace == c.Namespace && slices.Contains(other.Claims, c.Name) && other.Name != p.Name && !cluster.Terminating(other) && !cluster.Finished(other)
		}) {
			r.noteUnmodelled(p, p.Node, fmt.Sprintf("the other pods that keep ReadWriteOnce claim %s/%s on their node", c.Namespace, c.Name))
		}
	}
}

// fewAttachments is a number of volumes that any node is taken to be able to attach.
const fewAttachments = 4

// attachedTo counts a node's single-node volumes by CSI driver.
func (r *run) attachedTo(node string) (counts map[string]int) {
	for _, p := range r.state.PodsOn(node) {
		for _, c := range r.claimsOf(p) {
			if v := r.state.Volumes[c.Volume]; v != nil && v.Driver != "" && c.OneNode && !cluster.Finished(p) {
				if counts == nil {
					counts = map[string]int{}
				}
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
			f := warning("NotModelled", u.pod.Key(),
				fmt.Sprintf("With the replacement of %s, %s would have %d volumes of %s, more than any node has now. The rehearsal does not model attach limits.", u.pod.Key(), node, counts[driver], driver),
				"Check that the limits leave room for a node's volumes: kubectl describe csinode "+node)
			f.Node, r.attached[driver] = u.from, math.MaxInt
			r.warnings = append(r.warnings, f)
		}
	}
}

package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// reason is why a pod does not fit a node.
type reason uint8

const (
	fits reason = iota
	cordoned
	notReady
	tainted
	notSelected
	portsTaken
	tooSmall
	volumeOutOfReach
	spreadLabelMissing
	spreadTooUneven
	affinityUnmet
	antiAffinityUnmet
	existingAntiAffinity
)

// wording follows the scheduler's, which users know and search for.
var wording = [...]string{
	cordoned:             "node(s) were unschedulable",
	notReady:             "node(s) were not ready",
	notSelected:          "node(s) didn't match Pod's node affinity/selector",
	portsTaken:           "node(s) didn't have free ports for the requested pod ports",
	volumeOutOfReach:     "node(s) had volume node affinity conflict",
	spreadLabelMissing:   "node(s) didn't match pod topology spread constraints (missing required label)",
	spreadTooUneven:      "node(s) didn't match pod topology spread constraints",
	affinityUnmet:        "node(s) didn't match pod affinity rules",
	antiAffinityUnmet:    "node(s) didn't match pod anti-affinity rules",
	existingAntiAffinity: "node(s) didn't satisfy existing pods anti-affinity rules",
}

// explain says why the pod fits no node, the commonest reason first.
func (q *query) explain() (why string, full bool) {
	counts, full := q.countReasons()
	if len(counts) == 0 {
		return "no nodes available to schedule pods", false
	}
	texts := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for i, text := range texts {
		texts[i] = fmt.Sprintf("%d %s", counts[text], text)
	}
	return fmt.Sprintf("0/%d nodes are available: %s", len(q.capacity.nodes), strings.Join(texts, ", ")), full
}

// countReasons counts the nodes that selectors and volumes rule out under that reason alone: to free memory there would not help.
func (q *query) countReasons() (counts map[string]int, full bool) {
	counts, left := map[string]int{}, q.capacity.scratch[0].copyOf(q.capacity.all)
	for why, sets := range [...][]nodeSet{notSelected: q.pools, volumeOutOfReach: q.volumes} {
		for _, set := range sets {
			before := left.size()
			left.keep(set)
			adjust(counts, wording[why], before-left.size())
		}
	}
	for i := range left.from(0) {
		n := &q.capacity.nodes[i]
		switch why := q.check(n); why {
		case tooSmall:
			full = true
			for _, text := range n.usage.shortages(q.constraints.requests, q.capacity.resources) {
				counts[text]++
			}
		case tainted:
			t := n.barringTaint(q.constraints.Tolerations)
			counts["node(s) had untolerated taint {"+t.Key+": "+t.Value+"}"]++
		default:
			counts[wording[why]]++
		}
	}
	return counts, full
}

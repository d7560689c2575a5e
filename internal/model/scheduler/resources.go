package scheduler

import (
	"maps"
	"math"
	"slices"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// The resources that every node has come first. Others are numbered as they are met.
const (
	cpu = iota
	memory
	podCount
)

// unlimited leaves headroom for the arithmetic of scores.
const unlimited = math.MaxInt64 / 1024

type resourceNames []string

func (names *resourceNames) number(name string) int {
	if at := slices.Index(*names, name); at >= 0 {
		return at
	}
	*names = append(*names, name)
	return len(*names) - 1
}

type request struct {
	resource int
	amount   int64
}

// requestsOf leaves out requests for nothing, which fit even an overcommitted node.
func (names *resourceNames) requestsOf(amounts cluster.Resources) []request {
	requests := append(make([]request, 0, len(amounts)+1), request{podCount, 1})
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		if amounts[name] > 0 {
			requests = append(requests, request{names.number(name), amounts[name]})
		}
	}
	return requests
}

// usage is how much of each resource a node has, and how much of it is requested.
type usage struct {
	common    [podCount + 1]amounts
	others    []amounts
	unbounded bool
}

type amounts struct{ allocatable, requested int64 }

func (u *usage) amountsOf(resource int) *amounts {
	if resource < len(u.common) {
		return &u.common[resource]
	}
	for resource >= len(u.common)+len(u.others) {
		u.others = append(u.others, amounts{})
	}
	return &u.others[resource-len(u.common)]
}

// limit sets what the node has. A hand-written Node may omit the pod count, or everything, which then has no limit.
func (u *usage) limit(allocatable cluster.Resources, names *resourceNames) {
	u.unbounded = len(allocatable) == 0
	for resource := range len(u.common) + len(u.others) {
		u.amountsOf(resource).allocatable = 0
	}
	u.common[podCount].allocatable = unlimited
	for name, amount := range allocatable {
		u.amountsOf(names.number(name)).allocatable = min(amount, unlimited)
	}
}

func (u *usage) add(requests []request, times int) {
	for _, r := range requests {
		u.amountsOf(r.resource).requested += r.amount * int64(times)
	}
}

func (u *usage) free(resource int) int64 {
	s := u.amountsOf(resource)
	if u.unbounded {
		return unlimited - s.requested
	}
	return s.allocatable - s.requested
}

func (u *usage) lacks(r request) bool { return u.free(r.resource) < r.amount }

func (u *usage) fits(requests []request) bool { return !slices.ContainsFunc(requests, u.lacks) }

// shortages returns the scheduler's words for each request that does not fit.
func (u *usage) shortages(requests []request, names resourceNames) []string {
	var texts []string
	for _, r := range requests {
		switch {
		case !u.lacks(r):
		case r.resource == podCount:
			texts = append(texts, "Too many pods")
		default:
			texts = append(texts, "Insufficient "+names[r.resource])
		}
	}
	return texts
}

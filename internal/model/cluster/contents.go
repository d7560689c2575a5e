package cluster

import (
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
)

// Contents returns the changes that build this state from nothing. Unlike ChangesFrom it does not sort the pods:
// they come last, node by node, which is the fastest order in which to apply them.
func (s *State) Contents() []Change {
	others := *s
	others.Pods = nil
	all := slices.Grow(others.ChangesFrom(New()), len(s.Pods))
	for _, pods := range s.onNode {
		for _, p := range pods {
			all = append(all, Change{Pod: p})
		}
	}
	return all
}

// ChangesFrom returns the changes that turn an older state into this one, in a fixed order.
func (s *State) ChangesFrom(old *State) []Change {
	return slices.Concat(
		[]Change{{Platform: s.Platform}, {APIServers: s.APIServers}, {Status: s.Status}, {Deprecations: s.Deprecations}},
		diff(old.Nodes, s.Nodes, func(o *Node) Change { return Change{Node: o} }),
		diff(old.Reports, s.Reports, func(o *Report) Change { return Change{Report: o} }),
		diff(old.Pods, s.Pods, func(o *Pod) Change { return Change{Pod: o} }),
		diff(old.Listings, s.Listings, func(o *Listing) Change { return Change{Listing: o} }),
		diff(old.PDBs, s.PDBs, func(o *PDB) Change { return Change{PDB: o} }),
		diff(old.Workloads, s.Workloads, func(o *Workload) Change { return Change{Workload: o} }),
		diff(old.Scalers, s.Scalers, func(o *Scaler) Change { return Change{Scaler: o} }),
		diff(old.Quotas, s.Quotas, func(o *Quota) Change { return Change{Quota: o} }),
		diff(old.Claims, s.Claims, func(o *Claim) Change { return Change{Claim: o} }),
		diff(old.Volumes, s.Volumes, func(o *Volume) Change { return Change{Volume: o} }),
		diff(old.Attachments, s.Attachments, func(o *Attachment) Change { return Change{Attachment: o} }),
		diff(old.Admissions, s.Admissions, func(o *Admission) Change { return Change{Admission: o} }),
		diff(old.FailedJobs, s.FailedJobs, func(o *Job) Change { return Change{Job: o} }),
		diff(old.Pools, s.Pools, func(o *events.Pool) Change { return Change{Pool: o} }),
		diff(old.Peers, s.Peers, func(o *Peer) Change { return Change{Peer: o} }),
	)
}

// diff returns the deletions, and then the additions and updates. Objects are immutable, so pointers are compared.
func diff[T any](old, now map[string]*T, wrap func(*T) Change) []Change {
	deleted := slices.DeleteFunc(slices.Collect(maps.Keys(old)), func(key string) bool { return now[key] != nil })
	changed := slices.DeleteFunc(slices.Collect(maps.Keys(now)), func(key string) bool { return old[key] == now[key] })
	slices.Sort(deleted)
	slices.Sort(changed)
	changes := make([]Change, 0, len(deleted)+len(changed))
	for at, key := range deleted {
		changes = append(changes, wrap(old[key]))
		changes[at].Gone = true
	}
	for _, key := range changed {
		changes = append(changes, wrap(now[key]))
	}
	return changes
}

// Shared returns the change with this state's copy of its pod, if that is equal, so that two states hold the pod only once.
func (s *State) Shared(c Change) Change {
	if c.Pod != nil && s.Pods[c.Pod.UID] != nil && samePod(s.Pods[c.Pod.UID], c.Pod) {
		c.Pod = s.Pods[c.Pod.UID]
	}
	return c
}

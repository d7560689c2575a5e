package cluster

import (
	"iter"
	"maps"
	"slices"

	"github.com/refit-k8s/refit/events"
)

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

func diff[T any](old, now map[string]*T, wrap func(*T) Change) []Change {
	var changes []Change
	for _, key := range keysWhere(old, func(key string) bool { return now[key] == nil }) {
		gone := wrap(old[key])
		gone.Gone = true
		changes = append(changes, gone)
	}
	for _, key := range keysWhere(now, func(key string) bool { return old[key] != now[key] }) {
		changes = append(changes, wrap(now[key]))
	}
	return changes
}

func keysWhere[T any](table map[string]T, holds func(key string) bool) []string {
	keys := slices.DeleteFunc(slices.Collect(maps.Keys(table)), func(key string) bool { return !holds(key) })
	slices.Sort(keys)
	return keys
}

// Contents returns the changes that build this state from nothing, in no order.
func (s *State) Contents() []Change {
	all := make([]Change, 0, len(s.Pods)+4*len(s.Nodes)+len(s.PDBs)+len(s.Workloads))
	add := func(c Change) bool { all = append(all, c); return true }
	s.Objects()(add)
	each(s.Reports, add, func(o *Report) Change { return Change{Report: o} })
	each(s.Listings, add, func(o *Listing) Change { return Change{Listing: o} })
	each(s.Attachments, add, func(o *Attachment) Change { return Change{Attachment: o} })
	each(s.FailedJobs, add, func(o *Job) Change { return Change{Job: o} })
	each(s.Peers, add, func(o *Peer) Change { return Change{Peer: o} })
	return append(all, Change{Platform: s.Platform}, Change{APIServers: s.APIServers}, Change{Status: s.Status}, Change{Deprecations: s.Deprecations})
}

// Shared returns the change with this state's own copy of its pod, if that is equal, so that two states need not hold two.
func (s *State) Shared(c Change) Change {
	if c.Pod != nil && s.Pods[c.Pod.UID] != nil && samePod(s.Pods[c.Pod.UID], c.Pod) {
		c.Pod = s.Pods[c.Pod.UID]
	}
	return c
}

// Objects yields, in no order, the nodes, the pods, and what decides whether and where those can go.
// A node's pods come together, which is the quickest way to build another state.
func (s *State) Objects() iter.Seq[Change] {
	return func(yield func(Change) bool) {
		more := each(s.Nodes, yield, func(o *Node) Change { return Change{Node: o} }) &&
			each(s.PDBs, yield, func(o *PDB) Change { return Change{PDB: o} }) &&
			each(s.Workloads, yield, func(o *Workload) Change { return Change{Workload: o} }) &&
			each(s.Scalers, yield, func(o *Scaler) Change { return Change{Scaler: o} }) &&
			each(s.Quotas, yield, func(o *Quota) Change { return Change{Quota: o} }) &&
			each(s.Claims, yield, func(o *Claim) Change { return Change{Claim: o} }) &&
			each(s.Volumes, yield, func(o *Volume) Change { return Change{Volume: o} }) &&
			each(s.Admissions, yield, func(o *Admission) Change { return Change{Admission: o} }) &&
			each(s.Pools, yield, func(o *events.Pool) Change { return Change{Pool: o} })
		for _, pods := range s.onNode {
			for _, p := range pods {
				if more = more && yield(Change{Pod: p}); !more {
					return
				}
			}
		}
	}
}

func each[T any](table map[string]*T, yield func(Change) bool, wrap func(*T) Change) bool {
	for _, object := range table {
		if !yield(wrap(object)) {
			return false
		}
	}
	return true
}

package cluster

import (
	"maps"
	"reflect"
	"slices"

	"github.com/refit-k8s/refit/events"
)

// Change puts one object into a state, or takes it out. Exactly one of its pointers is set.
type Change struct {
	Gone bool `json:"gone,omitempty"`

	Node         *Node                 `json:"node,omitempty"`
	Report       *Report               `json:"report,omitempty"`
	Listing      *Listing              `json:"listing,omitempty"`
	Pod          *Pod                  `json:"pod,omitempty"`
	PDB          *PDB                  `json:"budget,omitempty"`
	Workload     *Workload             `json:"workload,omitempty"`
	Scaler       *Scaler               `json:"scaler,omitempty"`
	Quota        *Quota                `json:"quota,omitempty"`
	Claim        *Claim                `json:"claim,omitempty"`
	Volume       *Volume               `json:"volume,omitempty"`
	Attachment   *Attachment           `json:"attachment,omitempty"`
	Admission    *Admission            `json:"admission,omitempty"`
	Job          *Job                  `json:"job,omitempty"`
	Pool         *events.Pool          `json:"pool,omitempty"`
	Peer         *Peer                 `json:"peer,omitempty"`
	APIServers   *APIServers           `json:"apiServers,omitempty"`
	Status       *events.ClusterStatus `json:"status,omitempty"`
	Platform     *Platform             `json:"platform,omitempty"`
	Deprecations *Deprecations         `json:"deprecations,omitempty"`
}

// Apply makes a change, and reports whether it made a difference.
// An object with an older resource version than the state's copy is ignored.
func (s *State) Apply(c Change) bool {
	switch {
	case c.Pod != nil:
		return s.applyPod(c.Pod, c.Gone)
	case c.PDB != nil:
		return s.applyPDB(c.PDB, c.Gone)
	case c.Node != nil:
		return s.applyNode(c.Node, c.Gone)
	case c.Workload != nil:
		return s.applyWorkload(c.Workload, c.Gone)
	case c.Report != nil:
		return put(s.Reports, c.Report.Node, c.Report, c.Gone)
	case c.Listing != nil:
		return put(s.Listings, c.Listing.Node, c.Listing, c.Gone)
	case c.Scaler != nil:
		return put(s.Scalers, c.Scaler.Namespace+"/"+c.Scaler.Name, c.Scaler, c.Gone)
	case c.Quota != nil:
		return put(s.Quotas, c.Quota.Namespace+"/"+c.Quota.Name, c.Quota, c.Gone)
	case c.Claim != nil:
		return put(s.Claims, c.Claim.Namespace+"/"+c.Claim.Name, c.Claim, c.Gone)
	case c.Volume != nil:
		return put(s.Volumes, c.Volume.Name, c.Volume, c.Gone)
	case c.Attachment != nil:
		s.attached = nil
		return put(s.Attachments, c.Attachment.Name, c.Attachment, c.Gone)
	// Only webhook configurations that see evictions, and Jobs that have failed, are kept.
	case c.Admission != nil:
		return put(s.Admissions, c.Admission.Key(), c.Admission, c.Gone || len(c.Admission.Webhooks) == 0)
	case c.Job != nil:
		return put(s.FailedJobs, c.Job.Namespace+"/"+c.Job.Name, c.Job, c.Gone || c.Job.Failure == "")
	case c.Pool != nil:
		return put(s.Pools, c.Pool.Name, c.Pool, c.Gone)
	case c.Peer != nil:
		return put(s.Peers, c.Peer.ID, c.Peer, c.Gone)
	case c.APIServers != nil:
		return set(&s.APIServers, c.APIServers)
	case c.Status != nil:
		return c.Status.Revision > s.Status.Revision && set(&s.Status, c.Status)
	case c.Deprecations != nil:
		return set(&s.Deprecations, c.Deprecations)
	case c.Platform != nil:
		return set(&s.Platform, c.Platform)
	}
	return false
}

// Refresh applies an object that was read outside the watch. The watch alone
// adds and removes objects, or a late reading could bring back a deleted one.
func (s *State) Refresh(c Change) bool {
	var known bool
	switch {
	case c.Node != nil:
		old := s.Nodes[c.Node.Name]
		known = old != nil && old.UID == c.Node.UID
	case c.PDB != nil:
		old := s.PDBs[c.PDB.Key()]
		known = old != nil && old.UID == c.PDB.UID
	case c.Workload != nil:
		old := s.Workloads[c.Workload.Key()]
		known = old != nil && old.UID == c.Workload.UID
	}
	return known && s.Apply(c)
}

func (s *State) applyNode(n *Node, gone bool) bool {
	old := s.Nodes[n.Name]
	if old == nil || gone {
		s.names = nil
		s.indexNode(n, gone)
		return put(s.Nodes, n.Name, n, gone)
	}
	// A kubelet's periodic status update moves the revision and nothing else.
	same := *n
	same.Revision = old.Revision
	if n.Revision < old.Revision || (same.Managed == old.Managed && reflect.DeepEqual(&same, old)) {
		return false
	}
	s.Nodes[n.Name] = n
	s.indexNode(n, false)
	return true
}

func (s *State) applyWorkload(w *Workload, gone bool) bool {
	if old := s.Workloads[w.Key()]; old != nil && !gone {
		same := *w
		same.Revision = old.Revision
		if w.Revision < old.Revision || same == *old {
			return false
		}
	}
	changed := put(s.Workloads, w.Key(), w, gone)
	if f := s.owners[Owner{w.Kind, w.Namespace, w.Name}]; f != nil {
		f.workload = s.Workloads[w.Key()]
	}
	return changed
}

func (s *State) applyPDB(b *PDB, gone bool) bool {
	key := b.Key()
	old := s.PDBs[key]
	switch {
	case gone:
		delete(s.PDBs, key)
		s.deselect(key)
		return old != nil
	case old != nil && (b.Revision < old.Revision || (b.Revision == old.Revision && reflect.DeepEqual(b, old))):
		return false
	case old != nil && (old.Selector == b.Selector || reflect.DeepEqual(old.Selector, b.Selector)):
		s.selections[key].pdb = []*PDB{b}
	default:
		s.deselect(key)
		s.selectFor(key, b)
	}
	s.PDBs[key] = b
	return true
}

// applyPod allows for a pod's two sources. The watch on unscheduled pods drops
// it when it is bound, and its node's report picks it up; either may come first.
func (s *State) applyPod(p *Pod, gone bool) bool {
	entry := s.entries[p.UID]
	switch {
	case entry == nil && gone, entry != nil && entry.pod.Node != p.Node && (gone || entry.pod.Node != ""):
		return false
	case gone:
		delete(s.Pods, p.UID)
		s.unindexPod(entry)
		return true
	case entry == nil:
		s.indexPod(p)
	case samePod(entry.pod, p):
		return false
	default:
		s.reindexPod(entry, p)
	}
	s.Pods[p.UID] = p
	return true
}

func samePod(a, b *Pod) bool {
	return a.Ready == b.Ready && a.Phase == b.Phase && a.Node == b.Node && a.Deleted.Equal(b.Deleted) && reflect.DeepEqual(a, b)
}

func put[T any](table map[string]*T, key string, object *T, gone bool) bool {
	old := table[key]
	if gone {
		delete(table, key)
		return old != nil
	}
	if reflect.DeepEqual(old, object) {
		return false
	}
	table[key] = object
	return true
}

func set[T any](field **T, object *T) bool {
	changed := !reflect.DeepEqual(*field, object)
	*field = object
	return changed
}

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

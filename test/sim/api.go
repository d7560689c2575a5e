package sim

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// api is the simulated API server. Its state is the truth.
type api struct {
	truth    *cluster.State
	revision uint64
	// apiDownUntil is when the API server next answers, and throttled when it stops refusing some requests.
	apiDownUntil, throttledUntil time.Time
	// slots is how many pods fit on a node.
	slots                        int
	managed, combined, rollsBack bool
	// running says that the cluster is built, so that pods take time to start.
	running bool
	// unschedulable names a workload whose new pods find no node.
	unschedulable string
	// asked holds the pods whose eviction a webhook has heard.
	asked map[string]bool
}

func (s *sim) apiUp() bool { return !s.now.Before(s.apiDownUntil) }

// write changes the truth, and tells the watches.
func (s *sim) write(c cluster.Change) {
	s.revision++
	channel := watchOthers
	switch {
	case c.Node != nil:
		c.Node.Revision, channel = s.revision, watchNodes
	case c.PDB != nil:
		c.PDB.Revision, channel = s.revision, watchPDBs
	case c.Workload != nil:
		c.Workload.Revision = s.revision
	}
	if !s.truth.Apply(c) {
		return
	}
	if c.PDB == nil {
		s.fact(invariant.Observed{Change: c})
	}
	if c.Node != nil {
		s.report(c.Node.Name)
	}
	if c.Pod != nil && c.Pod.Node != "" {
		s.report(c.Pod.Node)
	} else {
		s.watch(channel, c)
	}
}

func (s *sim) editNode(name string, edit func(*cluster.Node)) {
	if old := s.truth.Nodes[name]; old != nil {
		n := *old
		edit(&n)
		s.write(cluster.Change{Node: &n})
		s.schedule()
	}
}

// perform answers an effect as the API server does: only if the object still is as its sender saw it.
func (s *sim) perform(e decision.Effect) decision.Outcome {
	switch {
	case !s.apiUp():
		return decision.Outcome{Answer: decision.Errored, Message: "connection refused"}
	case s.now.Before(s.throttledUntil) && s.oneIn(2):
		return decision.Outcome{Answer: decision.Errored, Message: "too many requests", RetryAfter: events.Duration(time.Second)}
	case e.PatchNode != nil:
		return s.setHold(e.PatchNode)
	case e.Scale != nil:
		return s.setScale(e.Scale)
	case e.Remove != nil:
		return s.evict(e.Remove)
	}
	return decision.Listing(s.truth.PodsOn(e.List.Node))
}

func (s *sim) uidsOn(node string) (uids []string) {
	for _, p := range s.truth.PodsOn(node) {
		uids = append(uids, p.UID)
	}
	return uids
}

func (s *sim) setHold(e *decision.PatchNode) decision.Outcome {
	switch n := s.truth.Nodes[e.Node]; {
	case n == nil || n.UID != e.UID:
		return decision.Outcome{Answer: decision.Gone}
	case n.Managed != e.From:
		return decision.Outcome{Answer: decision.Outdated, Fresh: &cluster.Change{Node: n}}
	}
	s.faultsOnNodePatch(e)
	s.trace("%s is written: %+v", e.Node, e.To)
	from, to := e.From.Owner.Rollout, e.To.Owner.Rollout
	if to != "" && to != from {
		s.fact(invariant.Taken{Rollout: to, Node: e.Node, InPlace: !e.To.Cordoned})
	}
	s.fact(invariant.HoldWritten{Node: e.Node, From: e.From, To: e.To})
	if to == "" && from != "" {
		s.fact(invariant.Dropped{Rollout: from, Node: e.Node})
	}
	s.editNode(e.Node, func(n *cluster.Node) { n.Managed = e.To })
	s.renewLease(s.hosts[e.Node])
	return decision.Outcome{Answer: decision.Done, Fresh: &cluster.Change{Node: s.truth.Nodes[e.Node]}}
}

func (s *sim) setScale(e *decision.SetScale) decision.Outcome {
	key, answer := cluster.WorkloadKey("Deployment", e.Namespace, e.Name), decision.Outdated
	if w := s.truth.Workloads[key]; w.Scale == e.From {
		s.fact(invariant.ScaleWritten{Deployment: e.Name, From: e.From, To: e.To})
		s.scale(w, e.To)
		answer = decision.Done
	}
	return decision.Outcome{Answer: answer, Fresh: &cluster.Change{Workload: s.truth.Workloads[key]}}
}

func (s *sim) evict(e *decision.RemovePod) decision.Outcome {
	p, o := s.truth.Pods[e.UID], decision.Outcome{Answer: decision.Done}
	s.fact(invariant.Removed{Node: e.Node, Pod: e.Name, UID: e.UID, Outright: e.Delete})
	if p == nil {
		return decision.Outcome{Answer: decision.Gone}
	}
	s.callWebhook(p)
	b := s.truth.PDBs[p.Namespace+"/"+p.OwnerName]
	switch {
	case cluster.Terminating(p):
	case b == nil, e.Delete, p.Phase == "Pending", b.Allowed > 0, !p.Ready && b.Healthy >= b.Desired:
		s.terminate(p)
	default:
		o = decision.Outcome{Answer: decision.Outdated, Message: "Cannot evict pod as it would violate the pod's disruption budget."}
	}
	if b != nil {
		o.Fresh = &cluster.Change{PDB: s.truth.PDBs[b.Key()]}
	}
	return o
}

// apiServers returns what each API server says of itself now.
func (s *sim) apiServers() cluster.Change {
	servers := &cluster.APIServers{}
	if s.managed {
		servers.Instances = []events.APIServerInstance{{Version: "v" + releases[1]}}
	}
	for _, name := range s.truth.NodeNames() {
		if h := s.hosts[name]; h.apiServer != "" && h.serving && h.up {
			servers.Instances = append(servers.Instances, events.APIServerInstance{Node: name, Version: "v" + h.apiServer})
		} else if h.apiServer != "" {
			servers.Instances = append(servers.Instances, events.APIServerInstance{Node: name})
		}
	}
	return cluster.Change{APIServers: servers}
}

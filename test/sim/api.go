package sim

import (
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/simulator"
)

// api is the simulated API server. truth is the cluster as it really is, which each service's cache trails.
type api struct {
	truth    *cluster.State
	revision uint64
	// apiDownUntil is when the API server next answers, and throttledUntil when it stops refusing some requests.
	apiDownUntil, throttledUntil time.Time
	// slots is how many pods fit on a node.
	slots int
	// managed says that the control plane is a provider's. The other two describe the driver that every host has.
	managed, combined, rollsBack bool
	// running says that the cluster is built, so that pods take time to start.
	running bool
	// unschedulable names a workload whose new pods find no node.
	unschedulable string
	// asked holds the pods whose eviction a webhook has seen.
	asked map[string]bool
}

func (s *sim) apiUp() bool { return !s.Now.Before(s.apiDownUntil) }

// write changes an object, and notifies the watches.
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

// perform adds the API server's faults to [simulator.Perform].
func (s *sim) perform(e decision.Effect) decision.Outcome {
	switch {
	case !s.apiUp():
		return decision.Outcome{Answer: decision.Errored, Message: "connection refused"}
	case s.Now.Before(s.throttledUntil) && s.oneIn(2):
		return decision.Outcome{Answer: decision.Errored, Message: "too many requests", RetryAfter: events.Duration(time.Second)}
	case e.Remove != nil:
		s.fact(invariant.Removed{Node: e.Remove.Node, Pod: e.Remove.Name, UID: e.Remove.UID, Outright: e.Remove.Delete})
		s.callWebhook(s.truth.Pods[e.Remove.UID])
	}
	return simulator.Perform(s.truth, s, e)
}

// PatchNode implements [simulator.Cluster].
func (s *sim) PatchNode(e *decision.PatchNode) {
	s.faultsOnNodePatch(e)
	s.trace("%s is written: %+v", e.Node, e.To)
	from, to := e.From.Owner.Rollout, e.To.Owner.Rollout
	if to != "" && to != from {
		s.fact(invariant.Admitted{Rollout: to, Node: e.Node, InPlace: !e.To.Cordoned})
	}
	s.fact(invariant.NodePatched{Node: e.Node, From: e.From, To: e.To})
	if to == "" && from != "" {
		s.fact(invariant.Dropped{Rollout: from, Node: e.Node})
	}
	s.editNode(e.Node, func(n *cluster.Node) { n.Managed = e.To })
	s.renewLease(s.hosts[e.Node])
}

// SetScale implements [simulator.Cluster].
func (s *sim) SetScale(w *cluster.Workload, e *decision.SetScale) {
	s.fact(invariant.ScaleWritten{Deployment: e.Name, From: e.From, To: e.To})
	s.scale(w, e.To)
}

// RemovePod implements [simulator.Cluster].
func (s *sim) RemovePod(p *cluster.Pod, _ *decision.RemovePod) { s.terminate(p) }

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

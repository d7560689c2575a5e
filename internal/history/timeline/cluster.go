package timeline

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// addInput follows the cluster's objects through an input in the orchestrator's journal.
func (s *Timeline) addInput(in decision.Input) {
	if in.Lead != nil && s.synced {
		s.Waits = append(s.Waits, s.instant(Routine, "", "NewLeader", "The orchestrator restarted, or a standby took over."))
		s.relisting = true
	}
	for _, c := range in.Changes {
		s.addChange(c, s.cache.Apply)
	}
	for _, o := range in.Outcomes {
		if o.Fresh != nil {
			s.addChange(*o.Fresh, s.cache.Refresh)
		}
	}
	if in.Synced && s.relisting {
		s.relisting = false
		s.boundUnseenOutages()
	}
	if !s.relisting {
		s.watched = s.Now
	}
	if in.Synced && !s.synced {
		for name, n := range s.cache.Nodes { // the pools come after the nodes
			s.touch(name).Pool = s.poolOf(n)
		}
		s.synced = true
	}
}

func (s *Timeline) addChange(c cluster.Change, apply func(cluster.Change) bool) {
	switch {
	case c.Node != nil:
		if old := s.cache.Nodes[c.Node.Name]; apply(cluster.Change{Node: c.Node, Gone: c.Gone}) {
			s.nodeChanged(old, c.Node, c.Gone)
		}
	case c.PDB != nil:
		if apply(cluster.Change{PDB: c.PDB, Gone: c.Gone}) {
			s.pdbChanged(c.PDB, c.Gone)
		}
	case c.Pod != nil:
		s.podChanged(c.Pod, c.Gone)
	case c.Workload != nil:
		s.workloadChanged(c.Workload, c.Gone)
	case c.Job != nil:
		s.jobChanged(c.Job)
	case c.Pool != nil:
		if apply(cluster.Change{Pool: c.Pool, Gone: c.Gone}) && s.synced {
			s.addAction(c.Pool.User, "refit "+either(c.Pool.Paused, "pause", "resume")+" --pool "+c.Pool.Name)
		}
	case c.Status != nil && c.Status.Current != "" && len(s.Versions) == 0:
		status := *c.Status
		status.Conditions = slices.Clone(status.Conditions)
		s.addVersions(status)
	}
}

func (s *Timeline) nodeChanged(old, now *cluster.Node, gone bool) {
	n := s.touch(now.Name)
	if old == nil || !cluster.SameLabels(old.Labels, now.Labels) {
		n.Zone, n.Pool = now.Labels[corev1.LabelTopologyZone], s.poolOf(now)
	}
	before, state := last(n.States), NodeState{Kubelet: now.Kubelet, Ready: now.Ready, Cordoned: now.Managed.Cordoned, Deleted: gone}
	if state.At = before.At; state != before {
		state.At = s.Now
		n.States = append(n.States, state)
	}
	switch {
	case gone:
		s.addLine(n, "seen: deleted")
	case old == nil && s.synced:
		s.addLine(n, "seen: it joins, with kubelet "+now.Kubelet)
	case old != nil:
		s.compareNode(n, old, now)
	}
}

func (s *Timeline) compareNode(n *Node, old, now *cluster.Node) {
	if old.Kubelet != now.Kubelet {
		if s.addLine(n, "seen: kubelet "+now.Kubelet); n.working() {
			n.earlyVersion = s.instant(Surprise, n.Name, "VersionBeforeResult", "It reported kubelet "+now.Kubelet)
		}
	}
	if old.BootID != now.BootID {
		s.addLine(n, "seen: a new boot id")
	}
	if old.Ready != now.Ready {
		s.addLine(n, either(now.Ready, "seen: Ready", "seen: not Ready"))
		if !now.Ready && !s.status.InProgress(n.Name) {
			s.addIncident(n, Surprise, "NodeNotReady", "It stopped being Ready while Refit was not working on it.")
		}
	}
	// Refit's own writes change the cordon and the ownership annotation together.
	if was, is := old.Managed, now.Managed; was.Cordoned != is.Cordoned && was.Owner == is.Owner {
		verb := either(is.Cordoned, "cordoned", "uncordoned")
		s.addLine(n, "seen: "+verb+", and not by this rollout")
		s.addAction("someone outside Refit", verb+" "+n.Name)
	}
}

func (s *Timeline) pdbChanged(b *cluster.PDB, gone bool) {
	known := s.pdbs[b.Key()]
	if known == nil {
		known = &PDB{Name: b.Key()}
		s.pdbs[b.Key()] = known
	}
	before := last(known.Statuses)
	if next := (PDBStatus{before.At, b.Allowed, b.Healthy, b.Desired, gone}); next != before || len(known.Statuses) == 0 {
		next.At = s.Now
		known.Terms, known.Statuses, known.revision = b.Terms(), append(known.Statuses, next), s.Revision
	}
}

// poolLabels are those by which the common provisioners name a node's pool.
var poolLabels = []string{
	"karpenter.sh/nodepool", "cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "kubernetes.azure.com/agentpool", "pool",
}

// poolOf returns the node's pool in Refit, or else by its provisioner, or else its role.
func (s *Timeline) poolOf(n *cluster.Node) string {
	if n.ControlPlane {
		return string(events.PartControlPlane)
	}
	for _, name := range slices.Sorted(maps.Keys(s.cache.Pools)) {
		if selector, err := labels.Parse(s.cache.Pools[name].Selector); err == nil && selector.Matches(labels.Set(n.Labels)) {
			return name
		}
	}
	pool := ""
	for _, label := range poolLabels {
		pool = cmp.Or(pool, n.Labels[label])
	}
	for _, label := range slices.Sorted(maps.Keys(n.Labels)) {
		if role, is := strings.CutPrefix(label, "node-role.kubernetes.io/"); is {
			pool = cmp.Or(pool, role)
		}
	}
	return cmp.Or(pool, "worker")
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

package timeline

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/status"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// This file follows the cluster as the orchestrator's journal shows it.

func (s *Timeline) see(in decision.Input) {
	if in.Lead != nil && s.synced {
		s.Waits = append(s.Waits, s.instant(Routine, "", "NewLeader", "The orchestrator restarted, or a standby took over."))
	}
	for _, c := range in.Changes {
		s.seeChange(c, s.world.Apply)
	}
	for _, o := range in.Outcomes {
		if o.Fresh != nil {
			s.seeChange(*o.Fresh, s.world.Refresh)
		}
	}
	if in.Synced && !s.synced {
		for name, n := range s.world.Nodes { // the pools come after the nodes
			s.touch(name).Pool = s.poolOf(n)
		}
		s.synced = true
	}
}

func (s *Timeline) seeChange(c cluster.Change, apply func(cluster.Change) bool) {
	switch {
	case c.Node != nil:
		if old := s.world.Nodes[c.Node.Name]; apply(cluster.Change{Node: c.Node, Gone: c.Gone}) {
			s.seeNode(old, c.Node, c.Gone)
		}
	case c.PDB != nil:
		if apply(cluster.Change{PDB: c.PDB, Gone: c.Gone}) {
			s.seeBudget(c.PDB, c.Gone)
		}
	case c.Pod != nil:
		s.seePod(c.Pod, c.Gone)
	case c.Workload != nil:
		s.seeWorkload(c.Workload, c.Gone)
	case c.Job != nil:
		s.seeJob(c.Job)
	case c.Pool != nil:
		if verb := map[bool]string{true: "pause", false: "resume"}[c.Pool.Paused]; apply(cluster.Change{Pool: c.Pool, Gone: c.Gone}) && s.synced {
			s.act(c.Pool.User, "refit "+verb+" --pool "+c.Pool.Name)
		}
	case c.Status != nil && c.Status.Current != "" && len(s.Versions) == 0:
		status := *c.Status
		status.Conditions = slices.Clone(status.Conditions)
		s.stand(status)
	}
}

func (s *Timeline) seeNode(old, now *cluster.Node, gone bool) {
	n := s.touch(now.Name)
	if old == nil || !cluster.SameLabels(old.Labels, now.Labels) {
		n.Zone, n.Pool = now.Labels[corev1.LabelTopologyZone], s.poolOf(now)
	}
	before, look := last(n.Looks), Look{Kubelet: now.Kubelet, Ready: now.Ready, Cordoned: now.Managed.Cordoned, Deleted: gone}
	if look.At = before.At; look != before {
		look.At = s.Now
		n.Looks = append(n.Looks, look)
	}
	switch {
	case gone:
		s.tell(n, "seen: deleted")
	case old == nil && s.synced:
		s.tell(n, "seen: it joins, with kubelet "+now.Kubelet)
	case old != nil:
		s.compare(n, old, now)
	}
}

func (s *Timeline) compare(n *Node, old, now *cluster.Node) {
	if old.Kubelet != now.Kubelet {
		if s.tell(n, "seen: kubelet "+now.Kubelet); n.working() {
			n.outrun = &Wait{Kind: Surprise, Node: n.Name, From: s.Now, Reason: "VersionBeforeResult", Message: "It reported kubelet " + now.Kubelet}
		}
	}
	if old.BootID != now.BootID {
		s.tell(n, "seen: a new boot id")
	}
	if old.Ready != now.Ready {
		s.tell(n, map[bool]string{true: "seen: Ready", false: "seen: not Ready"}[now.Ready])
		if !now.Ready && !status.InProgress(last(n.Spans).Phase) {
			s.mishap(n, Surprise, "NodeNotReady", "It stopped being Ready while Refit did not have it in hand.")
		}
	}
	// Refit's own writes change the cordon and its mark together.
	if was, is := old.Managed, now.Managed; was.Cordoned != is.Cordoned && was.Owner == is.Owner {
		verb := map[bool]string{true: "cordoned", false: "uncordoned"}[is.Cordoned]
		s.tell(n, "seen: "+verb+", and not by this rollout")
		s.act("someone outside Refit", verb+" "+n.Name)
	}
}

func (s *Timeline) seeBudget(b *cluster.PDB, gone bool) {
	known := s.budgets[b.Key()]
	if known == nil {
		known = &PDB{Name: b.Key()}
		s.budgets[b.Key()] = known
	}
	before := last(known.Levels)
	if level := (Level{before.At, b.Allowed, b.Healthy, b.Desired, gone}); level != before || len(known.Levels) == 0 {
		level.At = s.Now
		known.Terms, known.Levels, known.revision = b.Terms(), append(known.Levels, level), s.Revision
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
	for _, name := range slices.Sorted(maps.Keys(s.world.Pools)) {
		if selector, err := labels.Parse(s.world.Pools[name].Selector); err == nil && selector.Matches(labels.Set(n.Labels)) {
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

package sim

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/simulator"
)

// This file is the simulated controllers, scheduler and kubelets, as far as they deal with pods.

const namespace = "shop"

var placement = cluster.TrimPod(&corev1.Pod{}).Placement

func (s *sim) addWorkload(kind, name string, replicas int, b *cluster.PDB) {
	if b != nil {
		b.Namespace, b.Name, b.UID = namespace, name, s.NewID()
		b.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
		s.write(cluster.Change{PDB: b})
	}
	s.scale(&cluster.Workload{Kind: kind, Namespace: namespace, Name: name, UID: s.NewID()}, cluster.Scale{Replicas: replicas})
	if kind == "DaemonSet" {
		for _, node := range s.truth.NodeNames() {
			s.addDaemon(node)
		}
	}
}

func (s *sim) newPod(kind, owner string) *cluster.Pod {
	uid := s.NewID()
	return &cluster.Pod{
		Namespace: namespace, Name: owner + "-" + strings.TrimSuffix(uid, "-00000"), UID: uid, Labels: map[string]string{"app": owner},
		OwnerKind: kind, OwnerName: owner, Phase: "Pending", Placement: placement,
	}
}

func (s *sim) addDaemon(node string) { s.bind(s.newPod("DaemonSet", "logs"), node) }

func (s *sim) scale(old *cluster.Workload, to cluster.Scale) {
	w := *old
	w.Scale = to
	s.write(cluster.Change{Workload: &w})
	s.reconcile(w.Kind, w.Name)
}

// reconcile does the work of a workload's controller, and of the disruption controller.
func (s *sim) reconcile(kind, name string) {
	w := s.truth.Workloads[cluster.WorkloadKey(kind, namespace, name)]
	if w == nil || kind == "DaemonSet" {
		return
	}
	pods := simulator.Replicas(s.truth, w)
	for range w.Scale.Replicas - len(pods) {
		s.write(cluster.Change{Pod: s.newPod(kind, name)})
	}
	s.recount(name)
	if len(pods) > w.Scale.Replicas && kind == "Deployment" {
		s.terminate(simulator.FirstToScaleDown(pods))
	}
	s.schedule()
}

func (s *sim) recount(owner string) {
	if old := s.truth.PDBs[namespace+"/"+owner]; old != nil {
		if b := s.truth.Recount(old); b.Healthy != old.Healthy || b.Expected != old.Expected || b.Desired != old.Desired {
			s.write(cluster.Change{PDB: b})
		}
	}
}

func (s *sim) editPod(uid string, edit func(*cluster.Pod)) {
	if old := s.truth.Pods[uid]; old != nil {
		p := *old
		edit(&p)
		s.write(cluster.Change{Pod: &p})
		s.recount(p.OwnerName)
	}
}

// schedule binds each Pending pod to the best of a few nodes: one without Refit's taint, and then the emptiest.
func (s *sim) schedule() {
	for _, p := range slices.Clone(s.truth.PodsOn("")) {
		names, best, bestScore, tried := s.truth.NodeNames(), "", math.MaxInt, 0
		for at, start := 0, s.rand.IntN(len(names)); at < len(names) && tried < 8 && p.OwnerName != s.unschedulable; at++ {
			n := s.truth.Nodes[names[(start+at)%len(names)]]
			score := len(s.truth.PodsOn(n.Name))
			if n.Unavailable() || score >= s.slots {
				continue
			}
			if tried++; n.Managed.TaintedBy != "" {
				score += s.slots
			}
			if score < bestScore {
				best, bestScore = n.Name, score
			}
		}
		if best != "" {
			s.write(cluster.Change{Pod: p, Gone: true})
			s.bind(p, best)
		} else if s.lastUnschedulable = s.Now; p.Trouble == "" {
			s.editPod(p.UID, func(p *cluster.Pod) { p.Trouble = cmp.Or(s.Trouble, "0/3 nodes are available: 3 Too many pods.") })
		}
	}
}

func (s *sim) bind(unbound *cluster.Pod, node string) {
	p := *unbound
	p.Node, p.Trouble = node, ""
	s.write(cluster.Change{Pod: &p})
	if !s.running {
		s.start(p.UID)
		return
	}
	s.After(time.Second+s.upTo(8*time.Second), func() { s.start(p.UID) })
}

// start has the kubelet run a pod. Like stop, it waits for the host to be up.
func (s *sim) start(uid string) {
	switch p := s.truth.Pods[uid]; {
	case p == nil || cluster.Terminating(p):
	case !s.hosts[p.Node].up:
		s.After(5*time.Second, func() { s.start(uid) })
	default:
		s.editPod(uid, func(p *cluster.Pod) { p.Phase, p.Ready = "Running", true })
	}
}

func (s *sim) terminate(p *cluster.Pod) {
	if p.Node == "" {
		s.remove(p)
		return
	}
	s.editPod(p.UID, func(p *cluster.Pod) { p.Deleted = s.Now.Add(30 * time.Second) })
	s.After(s.upTo(6*time.Second), func() { s.stop(p.UID) })
	s.reconcile(p.OwnerKind, p.OwnerName)
}

func (s *sim) stop(uid string) {
	switch p := s.truth.Pods[uid]; {
	case p == nil:
	case !s.hosts[p.Node].up:
		s.After(5*time.Second, func() { s.stop(uid) })
	default:
		s.remove(p)
	}
}

func (s *sim) remove(p *cluster.Pod) {
	s.write(cluster.Change{Pod: p, Gone: true})
	s.reconcile(p.OwnerKind, p.OwnerName)
}

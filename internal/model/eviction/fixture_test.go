package eviction

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

var now = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

type podEdit = func(*cluster.Pod)

// pod returns a Ready pod of Deployment shop/web on w-1.
func pod(name string, edits ...podEdit) *cluster.Pod {
	p := &cluster.Pod{
		Namespace: "shop", Name: name, UID: name, Node: "w-1", Labels: map[string]string{"app": "web"},
		OwnerKind: "Deployment", OwnerName: "web", Phase: "Running", Ready: true,
	}
	for _, edit := range edits {
		edit(p)
	}
	return p
}

func bare(p *cluster.Pod)     { p.OwnerKind, p.OwnerName = "", "" }
func scratch(p *cluster.Pod)  { p.EmptyDir = true }
func finished(p *cluster.Pod) { p.Phase, p.Ready = "Succeeded", false }
func unready(p *cluster.Pod)  { p.Ready = false }
func critical(p *cluster.Pod) { p.Priority = criticalPriority }

func on(node string) podEdit { return func(p *cluster.Pod) { p.Node = node } }

func ownedBy(kind, name string) podEdit {
	return func(p *cluster.Pod) { p.OwnerKind, p.OwnerName = kind, name }
}

func dueIn(d time.Duration) podEdit { return func(p *cluster.Pod) { p.Deleted = now.Add(d) } }

func pending(why string) podEdit {
	return func(p *cluster.Pod) { p.Node, p.Phase, p.Ready, p.Trouble = "", "Pending", false, why }
}

// stateWith returns two Ready nodes, DaemonSet shop/agent, and Deployment shop/web with a replica for each of its pods.
func stateWith(pods ...*cluster.Pod) *cluster.State {
	s := cluster.New(cluster.Change{Workload: &cluster.Workload{Kind: "DaemonSet", Namespace: "shop", Name: "agent"}})
	for _, name := range []string{"w-1", "w-2"} {
		s.Apply(cluster.Change{Node: &cluster.Node{Name: name, Ready: true, Labels: map[string]string{"host": name}}})
	}
	web := &cluster.Workload{Kind: "Deployment", Namespace: "shop", Name: "web"}
	for _, p := range pods {
		if s.Apply(cluster.Change{Pod: p}); p.OwnerKind == "Deployment" {
			web.Scale.Replicas++
		}
	}
	s.Apply(cluster.Change{Workload: web})
	return s
}

// protect adds a PDB over app=web, with the status that its controller would give it.
func protect(s *cluster.State, b cluster.PDB, edits ...func(*cluster.PDB)) *cluster.PDB {
	b.Namespace, b.Selector = "shop", &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	if b.Name == "" {
		b.Name = "web"
	}
	s.Apply(cluster.Change{PDB: &b})
	counted := s.Recount(&b)
	for _, edit := range edits {
		edit(counted)
	}
	s.Apply(cluster.Change{PDB: counted})
	return counted
}

func compiled(t *testing.T, options events.DrainOptions) *Rules {
	t.Helper()
	r, err := Compile(options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

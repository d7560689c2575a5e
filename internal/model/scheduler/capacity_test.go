package scheduler

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

var (
	someNode  = rapid.SampledFrom([]string{"a1", "a2", "b1", "c1"})
	someApp   = rapid.SampledFrom([]string{"web", "db"})
	someShape = rapid.SampledFrom([]cluster.Constraints{
		cpus(1500), cpus(3000), spreading("web"), spreading("db", honourTaints), {AntiAffinity: term("web", host)},
		{AntiAffinity: term("db", zone)}, {Affinity: term("db", zone)}, {Ports: []corev1.ContainerPort{{HostPort: 80}}},
	})
)

func somePod(t *rapid.T, id int) cluster.Change {
	return testPod(fmt.Sprint(someApp.Draw(t, "app"), "-", id), someNode.Draw(t, "node"), someShape.Draw(t, "spec"))
}

func someChange(t *rapid.T, s *cluster.State, id int) cluster.Change {
	name := someNode.Draw(t, "node")
	switch pods, kind := s.PodsOn(name), rapid.IntRange(0, 5).Draw(t, "kind"); {
	case kind == 0:
		return testNode(name, rapid.SampledFrom([]nodeOption{cordon, upcoming, zoneless, has("cpu", 2000)}).Draw(t, "option"))
	case kind == 1 && len(pods) > 0:
		return cluster.Change{Pod: rapid.SampledFrom(pods).Draw(t, "pod"), Gone: true}
	case kind == 2 && len(pods) > 0:
		p := *rapid.SampledFrom(pods).Draw(t, "pod")
		p.Phase, p.Deleted = rapid.SampledFrom([]string{"Running", "Failed"}).Draw(t, "phase"),
			rapid.SampledFrom([]time.Time{{}, time.Unix(1, 0)}).Draw(t, "deleted")
		return cluster.Change{Pod: &p}
	}
	return somePod(t, id)
}

// tentatively makes some changes to a Capacity, and the same ones for good to a copy of its state.
func tentatively(t *rapid.T, capacity *Capacity, s *cluster.State) *cluster.State {
	twin := cluster.New(s.ChangesFrom(cluster.New())...)
	for i := range rapid.IntRange(0, 3).Draw(t, "steps") {
		name := someNode.Draw(t, "node")
		switch pods, kind := s.PodsOn(name), rapid.IntRange(0, 2).Draw(t, "kind"); {
		case kind == 0:
			n := *s.Nodes[name]
			cordon(&n)
			capacity.Cordon(name)
			twin.Apply(cluster.Change{Node: &n})
		case kind == 1 && len(pods) > 0:
			p := rapid.SampledFrom(pods).Draw(t, "pod")
			capacity.Remove(p)
			twin.Apply(cluster.Change{Pod: p, Gone: true})
		default:
			c := somePod(t, 1000+i)
			capacity.Add(c.Pod, c.Pod.Node)
			twin.Apply(c)
		}
	}
	return twin
}

func TestLongLivedCapacityAgreesWithFreshOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := cluster.New(a1, a2, b1, testNode("c1"))
		capacity := New(s)
		for id := range 30 {
			c := someChange(t, s, id)
			if rapid.Bool().Draw(t, "told first") {
				capacity.Invalidate(c)
				s.Apply(c)
			} else {
				s.Apply(c)
				capacity.Invalidate(c)
			}
			checkpoint := capacity.Checkpoint()
			twin, p := tentatively(t, capacity, s), somePod(t, -1).Pod
			if got, want := capacity.Find(p, Choice{}), New(twin).Find(p, Choice{}); !reflect.DeepEqual(got, want) {
				t.Fatalf("got %+v, but a fresh capacity says %+v", got, want)
			}
			p.Priority = 1
			capacity.Find(p, Choice{}) // preemption must leave no trace in the next round
			capacity.Rollback(checkpoint)
		}
	})
}

// largeCluster has 30 pods a node, in workloads of 10 that share 20 namespaces.
func largeCluster(nodes int) *cluster.State {
	s := cluster.New()
	for i := range nodes {
		s.Apply(testNode(fmt.Sprintf("%c%05d", 'a'+i%3, i), upcoming))
	}
	for i := range nodes * 30 {
		name, spec := fmt.Sprint("app", i/10), plain
		switch i / 10 % 10 {
		case 0:
			spec.AntiAffinity = term(name, host)
		case 1:
			spec = spreading(name)
		case 2:
			spec.NodeSelector = map[string]string{zone: "b"}
		}
		spec.Requests = cluster.Resources{"cpu": 50, "memory": int64(1+i/10%7) << 26}
		s.Apply(testPod(fmt.Sprint(name, "-", i), s.NodeNames()[i*7%nodes], spec,
			func(p *cluster.Pod) { p.Namespace = fmt.Sprint("ns", i/100%20) }))
	}
	return s
}

// BenchmarkShortLivedCapacity is what a live rollout pays to weigh one node in a large cluster.
func BenchmarkShortLivedCapacity(b *testing.B) {
	s := largeCluster(5000)
	for b.Loop() {
		capacity, name := New(s), s.NodeNames()[0]
		capacity.Cordon(name)
		for _, p := range s.PodsOn(name) {
			capacity.Remove(p)
			capacity.Add(p, capacity.Find(p, Choice{}).Node)
		}
	}
}

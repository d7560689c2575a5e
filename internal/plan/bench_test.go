package plan

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// largeFixture has three control-plane nodes, three zones, and 30 pods a node: two of DaemonSets, and the rest
// in workloads of 2 to 40. Half of those have a PDB, and a tenth each anti-affinity, a spread, a selector or local or zonal volumes.
func largeFixture(size int) *fixture {
	names := make([]string, size)
	for at := range names {
		if names[at] = fmt.Sprintf("w-%05d", at); at < 3 {
			names[at] = fmt.Sprint("cp-", at)
		}
	}
	w, random := newFixture(names...), rand.New(rand.NewPCG(1, 2))
	w.changes = nil
	for at, name := range names {
		n := w.nodes[name]
		n.Labels[corev1.LabelTopologyZone], n.Labels[corev1.LabelOSStable] = fmt.Sprint("zone-", at%3), "linux"
		n.Status.Allocatable = corev1.ResourceList{
			"cpu": resource.MustParse("16"), "memory": resource.MustParse("32Gi"), "pods": resource.MustParse("110"),
		}
	}
	w.app("kube-system", "logs", "DaemonSet", names...)
	var places []string
	for range 28 {
		random.Shuffle(size, func(i, j int) { names[i], names[j] = names[j], names[i] })
		places = append(places, names...)
	}
	for at := 0; len(places) > 0; at++ {
		replicas := min(len(places), []int{2, 3, 3, 5, 5, 10, 10, 12, 40}[at%9])
		a := w.app(fmt.Sprint("team-", at/50), fmt.Sprint("app-", at),
			map[bool]string{true: "StatefulSet", false: "Deployment"}[at%10 == 3], places[:replicas]...)
		places = places[replicas:]
		a.each(func(s *corev1.PodSpec) {
			s.Containers[0].Resources.Requests = corev1.ResourceList{
				"cpu":    *resource.NewMilliQuantity(int64(50+at%11*50), resource.DecimalSI),
				"memory": *resource.NewQuantity(int64(1+at%7)<<27+1<<27, resource.BinarySI),
			}
		})
		constrain(a, at%10)
		if at/10%2 == 0 {
			a.withPDB("maxUnavailable", []string{"1", "25%"}[min(replicas/10, 1)])
		}
	}
	return w
}

func constrain(a *app, kind int) {
	switch kind {
	case 0:
		a.apart()
	case 1:
		a.each(func(s *corev1.PodSpec) {
			s.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				LabelSelector: a.selector(), TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, WhenUnsatisfiable: corev1.DoNotSchedule,
			}}
		})
	case 3:
		a.set.Spec.PodManagementPolicy = appsv1.OrderedReadyPodManagement
		for at, p := range a.pods {
			claim, volume := a.claim("data-"+p.Name, p.Spec.NodeName)
			claim.Namespace = p.Namespace
			if where := &volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0]; len(a.pods) > 3 {
				where.Key, where.Values = corev1.LabelTopologyZone, []string{a.nodes[p.Spec.NodeName].Labels[corev1.LabelTopologyZone]}
			}
			a.mounts(at, claim.Name)
		}
	case 2:
		a.each(func(s *corev1.PodSpec) { s.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"} })
	}
}

func (w *fixture) state() *cluster.State {
	s := cluster.New()
	for _, object := range w.objects {
		s.Apply(cluster.Trim(object))
	}
	for _, b := range s.PDBs {
		s.Apply(cluster.Change{PDB: s.Recount(b)})
	}
	return s
}

// addBulk gives pods the bulk that real ones have in a dump.
func (w *fixture) addBulk() {
	probe := &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(8080), Scheme: "HTTP"}},
		PeriodSeconds: 10,
	}
	for _, object := range w.objects {
		p, ok := object.(*corev1.Pod)
		if !ok {
			continue
		}
		c := &p.Spec.Containers[0]
		c.Image, c.LivenessProbe, c.ReadinessProbe = "registry.example.com/team/app:1.2.3", probe, probe
		c.VolumeMounts = []corev1.VolumeMount{
			{Name: "kube-api-access", MountPath: "/var/run/secrets/kubernetes.io/serviceaccount", ReadOnly: true},
		}
		for at := range 8 {
			c.Env = append(c.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", at), Value: p.Name})
		}
		p.Spec.Volumes = []corev1.Volume{{Name: "kube-api-access",
			VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
				{ConfigMap: &corev1.ConfigMapProjection{Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}}}},
			}}}}}
		for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
			p.Spec.Tolerations = append(p.Spec.Tolerations,
				corev1.Toleration{Key: key, Operator: "Exists", Effect: "NoExecute", TolerationSeconds: new(int64(300))})
		}
		for _, condition := range []corev1.PodConditionType{
			corev1.PodReadyToStartContainers, corev1.PodInitialized, corev1.ContainersReady, corev1.PodScheduled,
		} {
			p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue})
		}
		p.Status.ContainerStatuses = []corev1.ContainerStatus{
			{Name: c.Name, Image: c.Image, ImageID: fmt.Sprintf("%s@sha256:%064d", c.Image, 0),
				ContainerID: fmt.Sprintf("containerd://%064d", 0), Ready: true},
		}
	}
}

// coversAll requires a plan that takes every node to the target, so that no benchmark times a simulation that gave up.
func (f forecast) coversAll(nodes int) {
	planned := 0
	for _, w := range f.Waves {
		planned += len(w.Nodes)
	}
	if planned != nodes+3 || !f.Feasible {
		f.t.Fatalf("the waves hold %d nodes, want %d and the control plane; the first finding is %+v", planned, nodes, f.Findings[0])
	}
}

// BenchmarkPlan leaves loading out. Its time is that of the large cluster; ratio compares it with that of a tenth of it.
func BenchmarkPlan(b *testing.B) {
	for _, limit := range []string{"1", "10%"} {
		b.Run("max-unavailable="+limit, func(b *testing.B) {
			const rounds = 3
			small := largeFixture(500).state()
			runtime.GC()
			began := time.Now()
			for range rounds {
				simulate(b, small, atOnce(limit)).coversAll(500)
			}
			tenth := time.Since(began) / rounds
			large := largeFixture(5000).state()
			runtime.GC()
			for b.Loop() {
				simulate(b, large, atOnce(limit)).coversAll(5000)
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/(1<<20), "peak-MiB") // all that the process has ever taken from the system
			b.ReportMetric(tenth.Seconds(), "s/500-nodes")
			b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/tenth.Seconds(), "ratio")
		})
	}
}

func BenchmarkPlanFromDump(b *testing.B) {
	w := largeFixture(500)
	w.addBulk()
	text := w.dump(b)
	w.objects = nil
	for b.Loop() {
		simulate(b, w.read(b, text)).coversAll(500)
	}
	b.ReportMetric(float64(len(text))/(1<<20), "dump-MiB")
}

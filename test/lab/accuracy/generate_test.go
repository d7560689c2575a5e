package accuracy

import (
	"fmt"
	"math/rand/v2"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// layout is a random cluster. It is drawn with no knowledge of the rehearsal, and the real scheduler places its pods.
type layout struct {
	nodes          []node
	apps           []app
	maxUnavailable int
}

type node struct {
	name, zone string
	gibibytes  int
	// fast nodes have a label that some pods select, and reserved ones a taint that some tolerate.
	fast, reserved bool
}

type app struct {
	name     string
	replicas int
	pod      corev1.PodSpec
	// stateful makes it a StatefulSet, and ordered one that starts its pods in turn.
	stateful, ordered bool
	// volumes names, for each replica, the topology in which its volume can be reached.
	volumes                      []corev1.NodeSelectorRequirement
	minAvailable, maxUnavailable *intstr.IntOrString
}

const (
	fastLabel     = "disk"
	reservedTaint = "reserved"
)

var priorities = map[string]int32{"low": -10, "high": 1000}

type dice struct{ *rand.Rand }

func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }
func (d dice) percent(chance int) bool   { return d.IntN(100) < chance }

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func generate(seed uint64) layout {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	l := layout{maxUnavailable: oneOf(d, 1, 1, 2, 3)}
	zones, mebibytes := d.between(2, 3), 0
	for at := range d.between(3, 6) {
		n := node{name: fmt.Sprint("w-", at+1), zone: string(rune('a' + at%zones)), gibibytes: oneOf(d, 8, 8, 12, 16)}
		n.fast, n.reserved = at == 0 || d.percent(50), at > 2 && d.percent(20)
		l.nodes, mebibytes = append(l.nodes, n), mebibytes+n.gibibytes<<10
	}
	count := d.between(3, 6)
	// In a third of the clusters memory is tight, up to where some pods are Pending from the start.
	share := mebibytes * oneOf(d, d.between(20, 50), d.between(20, 50), d.between(50, 100)) / 100 / count
	for at := range count {
		l.apps = append(l.apps, l.drawApp(d, fmt.Sprint("app", at+1), share))
	}
	return l
}

// drawApp draws an app whose replicas together ask for about so many mebibytes.
func (l *layout) drawApp(d dice, name string, mebibytes int) app {
	a := app{name: name, replicas: d.between(2, 5), stateful: d.percent(30)}
	each := min(mebibytes*d.between(70, 130)/100/a.replicas, 6<<10)
	a.pod.Containers = []corev1.Container{{Name: "app", Image: "simulated.invalid/app:1", Resources: requests(d.between(1, 5)*100, each)}}
	if d.percent(15) {
		extra := corev1.Container{Name: "extra", Image: "simulated.invalid/extra:1", Resources: requests(50, each*5/4)}
		if d.percent(50) {
			extra.RestartPolicy, extra.Resources = new(corev1.ContainerRestartPolicyAlways), requests(50, 256)
		}
		a.pod.InitContainers = []corev1.Container{extra}
	}
	if d.percent(25) {
		a.pod.PriorityClassName = oneOf(d, "low", "high")
	}
	if d.percent(40) {
		a.pod.Tolerations = []corev1.Toleration{{Key: reservedTaint, Operator: corev1.TolerationOpExists}}
	}
	if a.ordered = a.stateful && d.percent(50); a.stateful && d.percent(50) {
		l.drawVolumes(d, &a)
	} else {
		l.drawConstraint(d, &a)
	}
	drawBudget(d, &a)
	return a
}

func requests(millicores, mebibytes int) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(millicores), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(mebibytes)<<20, resource.BinarySI),
	}}
}

func (l *layout) drawVolumes(d dice, a *app) {
	local := d.percent(60)
	for range a.replicas {
		n := oneOf(d, l.nodes...)
		where := corev1.NodeSelectorRequirement{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{n.zone}}
		if local {
			where.Key, where.Values = corev1.LabelHostname, []string{n.name}
		}
		a.volumes = append(a.volumes, where)
	}
}

func (l *layout) drawConstraint(d dice, a *app) {
	apart := corev1.PodAffinityTerm{LabelSelector: selectorOf(a.name), TopologyKey: corev1.LabelHostname}
	topology := oneOf(d, corev1.LabelTopologyZone, corev1.LabelHostname)
	switch d.IntN(10) {
	case 0, 1:
		a.pod.Affinity = &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{apart}},
		}
	case 2:
		a.pod.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: apart}},
		}}
	case 3, 4:
		a.pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			LabelSelector: selectorOf(a.name), TopologyKey: topology, MaxSkew: int32(d.between(1, 2)),
			WhenUnsatisfiable: corev1.DoNotSchedule,
			NodeTaintsPolicy:  new(oneOf(d, corev1.NodeInclusionPolicyIgnore, corev1.NodeInclusionPolicyHonor)),
		}}
	case 5:
		a.pod.NodeSelector = map[string]string{fastLabel: "fast"}
	case 6:
		a.pod.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: int32(8080 + d.IntN(3))}}
	case 7:
		if len(l.apps) > 0 {
			near := corev1.PodAffinityTerm{LabelSelector: selectorOf(oneOf(d, l.apps...).name), TopologyKey: topology}
			a.pod.Affinity = &corev1.Affinity{
				PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{near}},
			}
		}
	}
}

func drawBudget(d dice, a *app) {
	amount := func(text string) *intstr.IntOrString { return new(intstr.Parse(text)) }
	switch roll := d.IntN(100); {
	case roll < 20:
	case roll < 60:
		a.maxUnavailable = amount("1")
	case roll < 72:
		a.maxUnavailable = amount(oneOf(d, "2", "25%", "50%"))
	case roll < 85:
		a.minAvailable = amount(strconv.Itoa(a.replicas - 1))
	default:
		a.minAvailable = amount(oneOf(d, "1", "2", "50%", "60%"))
	}
}

func selectorOf(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}}
}

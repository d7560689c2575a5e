package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// What all races share. Each node has four CPUs.
const (
	nodes, window = 8, 2
	stop, work    = time.Second, 2 * time.Second
)

// race is a cluster whose kubelets are to be upgraded. Its workloads are alike, and each has its own PDB.
type race struct {
	name                         string
	kind                         workload.Kind
	workloads, replicas, allowed int
	cpu                          string
	start                        time.Duration
}

var quickRaces = []race{
	{"loose", workload.Deployment, 2, 16, 8, "100m", 2 * time.Second},
	{"tight", workload.Deployment, 2, 16, 1, "100m", 2 * time.Second},
	{"quorum", workload.StatefulSet, 4, 3, 1, "100m", 2 * time.Second},
	{"full", workload.Deployment, 3, 9, 3, "1", 2 * time.Second},
}

var slowRaces = []race{
	{"loose-slow", workload.Deployment, 2, 16, 8, "100m", 10 * time.Second},
	{"tight-slow", workload.Deployment, 2, 8, 1, "100m", 10 * time.Second},
	{"quorum-slow", workload.StatefulSet, 4, 3, 1, "100m", 10 * time.Second},
}

func (r race) workloadsIn(pool string) (all []workload.Workload) {
	for n := range r.workloads {
		all = append(all, workload.Workload{
			Kind: r.kind, Namespace: pool, Name: fmt.Sprint("app", n), Replicas: int32(r.replicas), CPU: r.cpu,
			NodeSelector: map[string]string{"pool": pool}, AntiAffinity: r.kind == workload.StatefulSet,
			PDB:         &workload.PDB{MaxUnavailable: strconv.Itoa(r.allowed)},
			Annotations: map[string]string{kubelet.StartDelay: r.start.String(), kubelet.StopDelay: stop.String()},
			EditPod: func(template *corev1.PodTemplateSpec) {
				template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
					LabelSelector: &metav1.LabelSelector{MatchLabels: template.Labels}, TopologyKey: corev1.LabelHostname,
					MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
				}}
			},
		})
	}
	return all
}

// bound is the shortest possible time from evenly spread pods to every node upgraded and every pod Ready. It assumes spare capacity.
func (r race) bound() time.Duration {
	// untilLast is the time before the last of n things can begin, if so many go at once.
	untilLast := func(n, atOnce int, each time.Duration) time.Duration { return time.Duration(max(0, n-1)/atOnce) * each }
	// A StatefulSet's replacement is made, and so placed, only once its pod has stopped.
	var placed time.Duration
	if r.kind == workload.StatefulSet {
		placed = stop
	}
	replaced := placed + r.start
	last := max(stop+work, replaced)
	first := work
	if r.workloads*r.replicas >= nodes {
		first += stop + untilLast(r.replicas/nodes, r.allowed, replaced)
	}
	// No pod is placed for good until a first node is back, so every replica leaves at least once after that.
	byBudget := first - placed + untilLast(r.replicas, r.allowed, replaced) + last
	byWindow := untilLast(nodes, window, first) + last
	return max(byBudget, byWindow)
}

func TestBoundsAreThoseWorkedOutByReasoning(t *testing.T) {
	want := map[string]float64{"loose": 12, "tight": 38, "quorum": 12, "full": 12, "loose-slow": 23, "tight-slow": 83, "quorum-slow": 35}
	for _, r := range append(quickRaces, slowRaces...) {
		if got := r.bound(); got.Seconds() != want[r.name] {
			t.Errorf("%s has the bound %s, want %g s", r.name, got, want[r.name])
		}
	}
}

package cluster

import (
	"reflect"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func trimmed(t *testing.T, manifest string) *Pod {
	t.Helper()
	var p corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(manifest), &p); err != nil {
		t.Fatal(err)
	}
	return TrimPod(&p)
}

func TestConstraintsTakeInInitContainersSidecarsAndOverhead(t *testing.T) {
	got := New().ConstraintsOf(trimmed(t, `
spec:
  overhead: {cpu: 10m, memory: 1}
  initContainers:
    - {name: proxy, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 20}}, ports: [{containerPort: 1, hostPort: 15001}]}
    - {name: migrate, resources: {requests: {cpu: 2, memory: 300}}, ports: [{containerPort: 2, hostPort: 2}]}
  containers:
    - {name: app, resources: {requests: {cpu: 500m, memory: 4000, example.com/gpu: 1}}, ports: [{containerPort: 80}]}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
`))
	want := &Constraints{
		Requests: Resources{"cpu": 2110, "memory": 4021, "example.com/gpu": 1}, Ports: []corev1.ContainerPort{{HostPort: 15001}},
		Prefers: true,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEphemeralClaimsAreKeptApartFromThoseThatOutlastThePod(t *testing.T) {
	p := trimmed(t, `
metadata: {name: build-0}
spec:
  volumes: [{name: scratch, ephemeral: {}}, {name: cache, persistentVolumeClaim: {claimName: cache}}]
`)
	if !slices.Equal(p.Claims, []string{"cache"}) || !slices.Equal(p.EphemeralClaims, []string{"build-0-scratch"}) {
		t.Errorf("got claims %v, and ephemeral ones %v", p.Claims, p.EphemeralClaims)
	}
}

func TestTroubleIsTheSchedulersReasonWithoutItsAsides(t *testing.T) {
	p := trimmed(t, `
status:
  conditions:
    - type: PodScheduled
      status: "False"
      message: "0/3 nodes are available: 3 Insufficient memory. no new claims to deallocate, preemption: 0/3 nodes are available."
`)
	if want := "0/3 nodes are available: 3 Insufficient memory."; p.Trouble != want {
		t.Errorf("got %q, want %q", p.Trouble, want)
	}
}

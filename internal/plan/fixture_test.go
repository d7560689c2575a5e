package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/dump"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

const (
	old    = "1.33.4"
	target = "1.34.3"
)

// fixture is a cluster as API objects. Its API server runs the target, and its kubelets the old version.
type fixture struct {
	objects []runtime.Object
	nodes   map[string]*corev1.Node
	// changes are what only a live cluster shows.
	changes []cluster.Change
}

// newFixture has nodes of 8 GiB.
func newFixture(nodes ...string) *fixture {
	w := &fixture{nodes: map[string]*corev1.Node{}}
	for _, name := range nodes {
		w.node(name)
	}
	w.app("kube-system", "proxy", "DaemonSet", nodes...)
	w.app("default", "idle", "Deployment").withPDB("maxUnavailable", "1") // so that the dump has every kind that a plan asks for
	w.serves(target)
	return w
}

func (w *fixture) serves(version string) {
	w.changes = append(w.changes,
		cluster.Change{APIServers: &cluster.APIServers{Instances: []events.APIServerInstance{{Version: version}}}})
}

func add[T runtime.Object](w *fixture, object T) T {
	w.objects = append(w.objects, object)
	return object
}

func kind(apiVersion, kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
}

func memory(amount string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(amount)}
}

func (w *fixture) node(name string) *corev1.Node {
	w.nodes[name] = add(w, &corev1.Node{
		TypeMeta: kind("v1", "Node"), ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status: corev1.NodeStatus{
			Allocatable: memory("8Gi"), NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v" + old},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	})
	if strings.HasPrefix(name, "cp-") {
		w.nodes[name].Labels["node-role.kubernetes.io/control-plane"] = ""
	}
	return w.nodes[name]
}

// app is a controller and its pods, which are named NAME-0 and up.
type app struct {
	*fixture
	meta metav1.ObjectMeta
	pods []*corev1.Pod
	pdb  *policyv1.PodDisruptionBudget
	set  *appsv1.StatefulSet
}

func (w *fixture) deployment(name string, nodes ...string) *app {
	return w.app("shop", name, "Deployment", nodes...)
}

func (w *fixture) statefulSet(name string, nodes ...string) *app {
	return w.app("shop", name, "StatefulSet", nodes...)
}

// app puts a Ready pod on each node, or for "" a Pending one. With no kind, the pods have no controller.
func (w *fixture) app(namespace, name, ownerKind string, nodes ...string) *app {
	a := &app{fixture: w, meta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	owner, replicas := metav1.OwnerReference{Kind: ownerKind, Name: name, Controller: new(true)}, new(int32(len(nodes)))
	switch meta := kind("apps/v1", ownerKind); ownerKind {
	case "Deployment":
		add(w, &appsv1.Deployment{TypeMeta: meta, ObjectMeta: a.meta, Spec: appsv1.DeploymentSpec{Replicas: replicas}})
		owner.Kind, owner.Name = "ReplicaSet", name+"-7d4b9"
	case "StatefulSet":
		a.set = add(w, &appsv1.StatefulSet{TypeMeta: meta, ObjectMeta: a.meta,
			Spec: appsv1.StatefulSetSpec{Replicas: replicas, PodManagementPolicy: appsv1.ParallelPodManagement}})
	case "DaemonSet":
		add(w, &appsv1.DaemonSet{TypeMeta: meta, ObjectMeta: a.meta})
	}
	for at, node := range nodes {
		p := add(w, &corev1.Pod{
			TypeMeta:   kind("v1", "Pod"),
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint(name, "-", at), Labels: map[string]string{"app": name}},
			Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "app"}}},
			Status: corev1.PodStatus{
				Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			},
		})
		if ownerKind != "" {
			p.OwnerReferences = []metav1.OwnerReference{owner}
		}
		switch ownerKind {
		case "Deployment":
			p.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = "7d4b9"
		case "StatefulSet":
			p.Labels[appsv1.StatefulSetPodNameLabel] = p.Name
		}
		if node == "" {
			p.Status = corev1.PodStatus{Phase: corev1.PodPending}
		}
		a.pods = append(a.pods, p)
	}
	return a
}

func (a *app) each(edit func(*corev1.PodSpec)) *app {
	for _, p := range a.pods {
		edit(&p.Spec)
	}
	return a
}

func (a *app) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": a.meta.Name}}
}

func (a *app) needs(amount string) *app {
	return a.each(func(s *corev1.PodSpec) { s.Containers[0].Resources.Requests = memory(amount) })
}

func (a *app) apart() *app {
	return a.each(func(s *corev1.PodSpec) {
		s.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{LabelSelector: a.selector(), TopologyKey: corev1.LabelHostname},
			},
		}}
	})
}

// withPDB leaves the status out, for the reader of the dump to compute.
func (a *app) withPDB(field, amount string) *app {
	a.pdb = add(a.fixture, &policyv1.PodDisruptionBudget{TypeMeta: kind("policy/v1", "PodDisruptionBudget"), ObjectMeta: a.meta})
	if a.pdb.Spec.Selector = a.selector(); field == "minAvailable" {
		a.pdb.Spec.MinAvailable = new(intstr.Parse(amount))
	} else {
		a.pdb.Spec.MaxUnavailable = new(intstr.Parse(amount))
	}
	return a
}

// unschedulable gives a Pending replica the scheduler's reason.
func (a *app) unschedulable(replica int, why string) *app {
	a.pods[replica].Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: why}}
	return a
}

func (a *app) unready(replica int) *app {
	a.pods[replica].Status.Conditions[0].Status = corev1.ConditionFalse
	return a
}

// claim binds a claim to a volume that only one node can reach, or with "" any.
func (w *fixture) claim(name, node string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	v := add(w, &corev1.PersistentVolume{TypeMeta: kind("v1", "PersistentVolume"), ObjectMeta: metav1.ObjectMeta{Name: "pv-" + name}})
	if node != "" {
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}},
			},
		}}}}
	}
	return add(w, &corev1.PersistentVolumeClaim{
		TypeMeta: kind("v1", "PersistentVolumeClaim"), ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name},
		Spec: corev1.PersistentVolumeClaimSpec{VolumeName: v.Name},
	}), v
}

func (a *app) mounts(replica int, claim string) *app {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	a.pods[replica].Spec.Volumes = append(a.pods[replica].Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	return a
}

// local gives each replica a volume on one node.
func (a *app) local(nodes ...string) *app {
	for at, node := range nodes {
		claim, _ := a.claim("data-"+a.pods[at].Name, node)
		a.mounts(at, claim.Name)
	}
	return a
}

// dump returns what kubectl get -o json would print.
func (w *fixture) dump(t testing.TB) []byte {
	text, err := json.MarshalIndent(struct {
		metav1.TypeMeta
		Items []runtime.Object `json:"items"`
	}{kind("v1", "List"), w.objects}, "", "    ")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func (w *fixture) read(t testing.TB, text []byte) *cluster.State {
	d, err := dump.Read([]string{"-"}, bytes.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range w.changes {
		d.Apply(c)
	}
	return d
}

type setting func(*events.Spec)

func atOnce(nodes string) setting { return func(s *events.Spec) { s.MaxUnavailable = nodes } }
func surge(s *events.Spec)        { s.Drain.Surge = true }

func simulate(t testing.TB, s *cluster.State, settings ...setting) forecast {
	t.Helper()
	spec := events.Spec{Kind: events.KindUpgrade, Target: target, Drain: events.DrainOptions{IgnoreDaemonSets: true}}
	for _, set := range settings {
		set(&spec)
	}
	plan, err := Simulate(s, spec, Times{})
	if err != nil {
		t.Fatal(err)
	}
	return forecast{t, plan}
}

// plan simulates an upgrade from the fixture's dump.
func (w *fixture) plan(t testing.TB, settings ...setting) forecast {
	t.Helper()
	return simulate(t, w.read(t, w.dump(t)), settings...)
}

type forecast struct {
	t testing.TB
	*Plan
}

// finds requires exactly these findings, each as "severity reason object", and the verdict that follows from them.
func (f forecast) finds(want ...string) forecast {
	f.t.Helper()
	var got []string
	for _, finding := range f.Findings {
		got = append(got, strings.TrimSpace(finding.Severity+" "+finding.Reason+" "+finding.Object))
		if finding.Message == "" || finding.Fix == "" {
			f.t.Errorf("%+v lacks its message or its fix", finding)
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("got findings %q, want %q\n%+v", got, want, f.Findings)
	}
	if blocked := len(want) > 0 && strings.HasPrefix(want[0], events.Blocker); f.Feasible == blocked {
		f.t.Errorf("feasible is %t with the findings %q", f.Feasible, got)
	}
	return f
}

// says requires each text in the first finding's message, chain or fix.
func (f forecast) says(texts ...string) {
	f.t.Helper()
	said := strings.Join(append([]string{f.Findings[0].Message, f.Findings[0].Fix}, f.Findings[0].Chain...), "\n")
	for _, text := range texts {
		if !strings.Contains(said, text) {
			f.t.Errorf("%q is not in:\n%s", text, said)
		}
	}
}

// goes requires the waves, written as "w-1 w-2 | w-3".
func (f forecast) goes(want string) forecast {
	f.t.Helper()
	var waves []string
	for _, w := range f.Waves {
		waves = append(waves, strings.Join(w.Nodes, " "))
	}
	if got := strings.Join(waves, " | "); got != want {
		f.t.Errorf("got waves %q, want %q", got, want)
	}
	return f
}

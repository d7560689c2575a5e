package simapi

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"
)

const (
	maxPods      = 110
	templateHash = "7c9d5f8b6d"
)

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uuid.NewUUID()}
}

func (c *Cluster) populate() {
	for n := range c.Nodes {
		c.names = append(c.names, nodeName(n))
		c.putNode(c.newNode(n))
	}
	for d := range c.Daemons {
		app := fmt.Sprint("daemon-", d)
		c.put(daemonSets, app, &appsv1.DaemonSet{ObjectMeta: named("platform", app)})
		for _, node := range c.names {
			c.place(c.newPod("DaemonSet", "platform", app, node))
		}
	}
	apps := c.Nodes * c.Movable / c.Replicas
	for a := range apps {
		namespace, app, replicas := fmt.Sprint("team-", a/20), fmt.Sprint("app-", a), int32(c.Replicas)
		c.put(deployments, app, &appsv1.Deployment{ObjectMeta: named(namespace, app), Spec: appsv1.DeploymentSpec{Replicas: &replicas}})
		c.put(budgets, app, &policyv1.PodDisruptionBudget{
			ObjectMeta: named(namespace, app),
			Spec: policyv1.PodDisruptionBudgetSpec{
				Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
				MaxUnavailable: new(intstr.FromInt32(replicas / 4)),
			},
			Status: policyv1.PodDisruptionBudgetStatus{
				ObservedGeneration: 1, ExpectedPods: replicas, CurrentHealthy: replicas, DesiredHealthy: replicas - replicas/4,
				DisruptionsAllowed: replicas / 4,
			},
		})
		for r := range c.Replicas {
			c.place(c.newPod("ReplicaSet", namespace, app, c.names[(r*apps+a)/c.Movable]))
		}
	}
}

func (c *Cluster) place(pod *corev1.Pod) {
	run(pod)
	c.put(pods, pod.Name, pod)
}

func (c *Cluster) newNode(n int) *corev1.Node {
	node := &corev1.Node{ObjectMeta: named("", nodeName(n)), Status: corev1.NodeStatus{
		NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v" + c.Kubelet, BootID: string(uuid.NewUUID())},
		Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("32"), corev1.ResourceMemory: resource.MustParse("128Gi"),
			corev1.ResourcePods: *resource.NewQuantity(maxPods, resource.DecimalSI),
		},
	}}
	node.Labels = map[string]string{
		corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux", corev1.LabelTopologyZone: fmt.Sprint("zone-", n%3),
	}
	return node
}

var containers = []corev1.Container{{Name: "main", Image: "example.com/app:1", Resources: corev1.ResourceRequirements{
	Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("512Mi")},
}}}

func (c *Cluster) newPod(kind, namespace, app, node string) *corev1.Pod {
	c.made++
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: kind, Name: app, Controller: new(true)}
	if kind == "ReplicaSet" {
		owner.Name += "-" + templateHash
	}
	pod := &corev1.Pod{
		ObjectMeta: named(namespace, fmt.Sprintf("%s-%05x", owner.Name, c.made)),
		Spec:       corev1.PodSpec{NodeName: node, Containers: containers}, Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	pod.Labels = map[string]string{"app": app, appsv1.DefaultDeploymentUniqueLabelKey: templateHash}
	pod.OwnerReferences = []metav1.OwnerReference{owner}
	return pod
}

func run(p *corev1.Pod) {
	p.Status = corev1.PodStatus{
		Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
	}
}

func isReady(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }

func (c *Cluster) renew(node string) {
	c.put(leases, node, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node},
		Spec:       coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())},
	})
}

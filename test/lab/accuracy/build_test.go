package accuracy

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

const (
	namespace  = "random"
	oldKubelet = "1.33.4"
)

var create metav1.CreateOptions

func (l layout) groups() (groups []scenario.Group) {
	for _, n := range l.nodes {
		g := scenario.Group{Names: []string{n.name}, Zones: []string{n.zone}, Memory: fmt.Sprint(n.gibibytes, "Gi"), Kubelet: oldKubelet}
		if n.fast {
			g.Labels = map[string]string{fastLabel: "fast"}
		}
		groups = append(groups, g)
	}
	return groups
}

// build puts the taints and the apps on the layout's nodes.
func (l layout) build(c *labtest.Cluster) {
	ctx := c.T.Context()
	c.Must(workload.EnsureNamespace(ctx, c.Client, namespace))
	for name, value := range priorities {
		_, err := c.Client.SchedulingV1().PriorityClasses().Create(ctx,
			&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value}, create)
		if !apierrors.IsAlreadyExists(err) {
			c.Must(err)
		}
	}
	for _, n := range l.nodes {
		if n.reserved {
			patch := fmt.Appendf(nil, `{"spec":{"taints":[{"key":%q,"effect":"NoSchedule"}]}}`, reservedTaint)
			_, err := c.Client.CoreV1().Nodes().Patch(ctx, n.name, types.MergePatchType, patch, metav1.PatchOptions{})
			c.Must(err)
		}
	}
	for _, a := range l.apps {
		a.buildVolumes(c)
		c.Must(a.buildController(c))
		if a.minAvailable != nil || a.maxUnavailable != nil {
			_, err := c.Client.PolicyV1().PodDisruptionBudgets(namespace).Create(ctx, &policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Name: a.name},
				Spec: policyv1.PodDisruptionBudgetSpec{
					Selector: selectorOf(a.name), MinAvailable: a.minAvailable, MaxUnavailable: a.maxUnavailable,
				},
			}, create)
			c.Must(err)
		}
	}
}

func (a app) buildController(c *labtest.Cluster) (err error) {
	meta, replicas, selector := metav1.ObjectMeta{Name: a.name}, new(int32(a.replicas)), selectorOf(a.name)
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels}, Spec: a.pod}
	if !a.stateful {
		_, err = c.Client.AppsV1().Deployments(namespace).Create(c.T.Context(),
			&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: replicas, Selector: selector, Template: template}},
			create)
		return err
	}
	spec := appsv1.StatefulSetSpec{Replicas: replicas, Selector: selector, Template: template, ServiceName: a.name}
	if !a.ordered {
		spec.PodManagementPolicy = appsv1.ParallelPodManagement
	}
	if len(a.volumes) > 0 {
		spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: claimSpec("")}}
	}
	_, err = c.Client.AppsV1().StatefulSets(namespace).Create(c.T.Context(), &appsv1.StatefulSet{ObjectMeta: meta, Spec: spec}, create)
	return err
}

func claimSpec(volume string) corev1.PersistentVolumeClaimSpec {
	return corev1.PersistentVolumeClaimSpec{
		VolumeName: volume, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}
}

// buildVolumes binds a volume to each replica's claim.
// A claim that was created before its volume was Available would wait for the binder's next round.
func (a app) buildVolumes(c *labtest.Cluster) {
	ctx, volumes := c.T.Context(), c.Client.CoreV1().PersistentVolumes()
	for ordinal, where := range a.volumes {
		name := fmt.Sprintf("data-%s-%d", a.name, ordinal)
		claim := claimSpec(name)
		_, err := volumes.Create(ctx, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Resources.Requests, AccessModes: claim.AccessModes,
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/simulated"}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{where}}},
			}},
		}}, create)
		c.Must(err)
		c.Await("volume "+name, func() error {
			v, err := volumes.Get(ctx, name, metav1.GetOptions{})
			if err == nil && v.Status.Phase != corev1.VolumeAvailable {
				err = fmt.Errorf("it is %s", v.Status.Phase)
			}
			return err
		})
		_, err = c.Client.CoreV1().PersistentVolumeClaims(namespace).Create(ctx,
			&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: claim}, create)
		c.Must(err)
	}
}

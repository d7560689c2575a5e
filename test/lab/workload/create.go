package workload

import (
	"context"
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes"
)

// Create creates the workloads, their namespaces and their PDBs. It does not wait for pods.
func Create(ctx context.Context, client kubernetes.Interface, workloads ...Workload) error {
	for _, w := range workloads {
		if err := w.Validate(); err != nil {
			return err
		}
		if err := w.WithDefaults().create(ctx, client); err != nil {
			return fmt.Errorf("creating %s: %w", w, err)
		}
	}
	return nil
}

// EnsureNamespace returns once the namespace exists and admits pods.
func EnsureNamespace(ctx context.Context, client kubernetes.Interface, name string) error {
	_, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("creating namespace %s: %w", name, err)
	}
	return Await(ctx, "the service account of namespace "+name, func(ctx context.Context) error {
		_, err := client.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (w Workload) create(ctx context.Context, client kubernetes.Interface) error {
	if err := EnsureNamespace(ctx, client, w.Namespace); err != nil {
		return err
	}
	if err := w.createController(ctx, client); err != nil || w.PDB == nil {
		return err
	}
	_, err := client.PolicyV1().PodDisruptionBudgets(w.Namespace).Create(ctx, w.pdb(), metav1.CreateOptions{})
	return err
}

func (w Workload) createController(ctx context.Context, client kubernetes.Interface) error {
	template, err := w.podTemplate()
	if err != nil {
		return err
	}
	apps, meta, options := client.AppsV1(), metav1.ObjectMeta{Name: w.Name, Labels: w.labels()}, metav1.CreateOptions{}
	switch w.Kind {
	case StatefulSet:
		_, err = apps.StatefulSets(w.Namespace).Create(ctx, &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Replicas: &w.Replicas, Selector: w.selector(), Template: template,
			ServiceName: w.Name, PodManagementPolicy: appsv1.ParallelPodManagement,
		}}, options)
	case DaemonSet:
		_, err = apps.DaemonSets(w.Namespace).Create(ctx, &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{
			Selector: w.selector(), Template: template,
		}}, options)
	default:
		_, err = apps.Deployments(w.Namespace).Create(ctx, &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
			Replicas: &w.Replicas, Selector: w.selector(), Template: template,
		}}, options)
	}
	return err
}

func (w Workload) podTemplate() (corev1.PodTemplateSpec, error) {
	requests, err := Resources(w.CPU, w.Memory)
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: w.labels(), Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			NodeSelector: maps.Clone(w.NodeSelector),
			Containers: []corev1.Container{
				{Name: "app", Image: "simulated.invalid/app:1", Resources: corev1.ResourceRequirements{Requests: requests}},
			},
		},
	}
	maps.Copy(template.Annotations, w.Annotations)
	if w.AntiAffinity {
		template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{LabelSelector: w.selector(), TopologyKey: corev1.LabelHostname},
			},
		}}
	}
	if w.ZoneSpread {
		template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			LabelSelector: w.selector(), TopologyKey: corev1.LabelTopologyZone, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
		}}
	}
	if w.EditPod != nil {
		w.EditPod(&template)
	}
	return template, err
}

func (w Workload) pdb() *policyv1.PodDisruptionBudget {
	spec := policyv1.PodDisruptionBudgetSpec{Selector: w.selector()}
	if w.PDB.MinAvailable != "" {
		spec.MinAvailable = new(intstr.Parse(w.PDB.MinAvailable))
	} else {
		spec.MaxUnavailable = new(intstr.Parse(w.PDB.MaxUnavailable))
	}
	if policy := w.PDB.UnhealthyPodEvictionPolicy; policy != "" {
		spec.UnhealthyPodEvictionPolicy = &policy
	}
	return &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Name: w.Name}, Spec: spec}
}

func (w Workload) labels() map[string]string { return map[string]string{"app": w.Name} }

func (w Workload) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: w.labels()}
}

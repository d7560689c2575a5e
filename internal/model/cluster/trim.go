package cluster

import (
	"cmp"
	"slices"
	"strconv"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/refit-k8s/refit/events"
)

// Trim returns the change that puts an API object into a state. For a kind
// that Refit does not track, the change does nothing.
func Trim(object runtime.Object) Change {
	switch o := object.(type) {
	case *corev1.Node:
		return Change{Node: trimNode(o)}
	case *corev1.Pod:
		return Change{Pod: TrimPod(o)}
	case *policyv1.PodDisruptionBudget:
		return Change{PDB: trimPDB(o)}
	case *appsv1.Deployment:
		w := trimWorkload("Deployment", o, ScaleOf(o))
		w.Recreate = o.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType
		for _, c := range o.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue && c.Reason == "FailedCreate" {
				w.Refusal = Clip(c.Message)
			}
		}
		return Change{Workload: w}
	case *appsv1.StatefulSet:
		w := trimWorkload("StatefulSet", o, Scale{Replicas: replicas(o.Spec.Replicas)})
		w.Ordered = o.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
		return Change{Workload: w}
	case *appsv1.DaemonSet:
		return Change{Workload: trimDaemonSet(o)}
	case *batchv1.Job:
		return Change{Job: trimJob(o)}
	case *registrationv1.ValidatingWebhookConfiguration:
		return Change{Admission: trimValidating(o)}
	case *registrationv1.MutatingWebhookConfiguration:
		return Change{Admission: trimMutating(o)}
	case *autoscalingv1.HorizontalPodAutoscaler:
		target := o.Spec.ScaleTargetRef
		return Change{Scaler: &Scaler{Namespace: o.Namespace, Name: o.Name, Workload: WorkloadKey(target.Kind, o.Namespace, target.Name)}}
	case *corev1.ResourceQuota:
		return Change{Quota: trimQuota(o)}
	case *corev1.PersistentVolumeClaim:
		shared := slices.Contains(o.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(o.Spec.AccessModes, corev1.ReadOnlyMany)
		onePod := slices.Contains(o.Spec.AccessModes, corev1.ReadWriteOncePod)
		return Change{Claim: &Claim{Namespace: o.Namespace, Name: o.Name, Volume: o.Spec.VolumeName, OneNode: !shared, OnePod: onePod}}
	case *corev1.PersistentVolume:
		v := &Volume{Name: o.Name}
		if o.Spec.NodeAffinity != nil {
			v.Nodes = o.Spec.NodeAffinity.Required
		}
		if o.Spec.CSI != nil {
			v.Driver = o.Spec.CSI.Driver
		}
		return Change{Volume: v}
	case *storagev1.VolumeAttachment:
		a := &Attachment{Name: o.Name, Node: o.Spec.NodeName}
		if o.Spec.Source.PersistentVolumeName != nil {
			a.Volume = *o.Spec.Source.PersistentVolumeName
		}
		return Change{Attachment: a}
	}
	return Change{}
}

func revisionOf(o metav1.Object) uint64 {
	revision, _ := strconv.ParseUint(o.GetResourceVersion(), 10, 64) // a dump may have none
	return revision
}

// controlPlaneLabels are how the distributions label a control-plane node.
var controlPlaneLabels = []string{
	"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master", "node-role.kubernetes.io/controlplane",
}

// upgraders are the annotations and taints that other tools put on a node while they drain or reboot it.
var upgraders = []struct{ key, tool string }{
	{"weave.works/kured-reboot-in-progress", "kured"},
	{"ToBeDeletedByClusterAutoscaler", "the cluster autoscaler"},
	{"karpenter.sh/disrupted", "Karpenter"},
}

func trimNode(o *corev1.Node) *Node {
	n := &Node{
		Name: o.Name, UID: string(o.UID), Revision: revisionOf(o), Labels: nonEmpty(o.Labels), Managed: ManagedOf(o),
		Kubelet: o.Status.NodeInfo.KubeletVersion, BootID: o.Status.NodeInfo.BootID, Allocatable: resourcesOf(o.Status.Allocatable),
	}
	n.ControlPlane = slices.ContainsFunc(controlPlaneLabels, func(label string) bool { return metav1.HasLabel(o.ObjectMeta, label) })
	n.Kubeadm = metav1.HasAnnotation(o.ObjectMeta, "kubeadm.alpha.kubernetes.io/cri-socket")
	for _, c := range o.Status.Conditions {
		if c.Type == corev1.NodeReady {
			n.Ready, n.Unreachable = c.Status == corev1.ConditionTrue, c.Status == corev1.ConditionUnknown
			if !n.Ready {
				n.Trouble = Clip(c.Message)
			}
		}
	}
	for _, t := range o.Spec.Taints {
		if t.Key != UpcomingTaint && t.Key != corev1.TaintNodeUnschedulable {
			n.Taints = append(n.Taints, corev1.Taint{Key: t.Key, Value: t.Value, Effect: t.Effect})
		}
	}
	for _, u := range upgraders {
		tainted := slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return t.Key == u.key })
		if tainted || metav1.HasAnnotation(o.ObjectMeta, u.key) {
			n.Upgrader = u.tool
		}
	}
	return n
}

func trimPDB(o *policyv1.PodDisruptionBudget) *PDB {
	policy := o.Spec.UnhealthyPodEvictionPolicy
	b := &PDB{
		Namespace: o.Namespace, Name: o.Name, UID: string(o.UID), Revision: revisionOf(o), Labels: nonEmpty(o.Labels),
		Selector: o.Spec.Selector, AlwaysAllow: policy != nil && *policy == policyv1.AlwaysAllow,
		Stale:   o.Status.ObservedGeneration < max(o.Generation, 1),
		Allowed: int(o.Status.DisruptionsAllowed), Healthy: int(o.Status.CurrentHealthy),
		Desired: int(o.Status.DesiredHealthy), Expected: int(o.Status.ExpectedPods),
	}
	if o.Spec.MinAvailable != nil {
		b.MinAvailable = o.Spec.MinAvailable.String()
	}
	if o.Spec.MaxUnavailable != nil {
		b.MaxUnavailable = o.Spec.MaxUnavailable.String()
	}
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		b.OwnerKind = owner.Kind
	}
	allowed := meta.FindStatusCondition(o.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if allowed != nil && allowed.Reason == policyv1.SyncFailedReason {
		b.SyncError = Clip(allowed.Message)
	}
	return b
}

func trimDaemonSet(o *appsv1.DaemonSet) *Workload {
	w := trimWorkload("DaemonSet", o, Scale{})
	rolls := o.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType
	if o.Namespace != metav1.NamespaceSystem || o.Name != events.KubeProxy || !rolls {
		return w
	}
	w.Outdated, w.Unavailable = int(o.Status.DesiredNumberScheduled-o.Status.UpdatedNumberScheduled), int(o.Status.NumberUnavailable)
	if o.Status.ObservedGeneration < o.Generation {
		w.Outdated = int(o.Status.DesiredNumberScheduled)
	}
	return w
}

func trimWorkload(kind string, o metav1.Object, scale Scale) *Workload {
	return &Workload{
		Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName(), UID: string(o.GetUID()), Revision: revisionOf(o), Scale: scale,
	}
}

// trimJob also reads FailureTarget, which is as final as Failed and is set before the Job's pods have gone.
func trimJob(o *batchv1.Job) *Job {
	j := &Job{Namespace: o.Namespace, Name: o.Name}
	for _, c := range o.Status.Conditions {
		if (c.Type == batchv1.JobFailed || c.Type == batchv1.JobFailureTarget) && c.Status == corev1.ConditionTrue {
			j.Failure = Clip(cmp.Or(c.Message, c.Reason, "no reason is given"))
		}
	}
	return j
}

func trimQuota(o *corev1.ResourceQuota) *Quota {
	q := &Quota{Namespace: o.Namespace, Name: o.Name}
	if len(o.Spec.Scopes) > 0 || o.Spec.ScopeSelector != nil {
		return q
	}
	q.Left = resourcesOf(o.Spec.Hard)
	for name, used := range resourcesOf(o.Status.Used) {
		if _, limited := q.Left[name]; limited {
			q.Left[name] -= used
		}
	}
	return q
}

// nonEmpty turns an empty map into nil, as JSON does, so that an object still equals itself when it is read back.
func nonEmpty(set map[string]string) map[string]string {
	if len(set) == 0 {
		return nil
	}
	return set
}

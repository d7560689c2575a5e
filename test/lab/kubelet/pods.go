package kubelet

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Annotations that control one simulated pod. They may be changed while it lives.
const (
	// StartDelay and StopDelay override the lab's timings with a duration such as "3s".
	StartDelay = "lab.refit.dev/start-delay"
	StopDelay  = "lab.refit.dev/stop-delay"
	// CompleteAfter makes the pod succeed once it has run for a duration.
	CompleteAfter = "lab.refit.dev/complete-after"
	// Health, set to Unready or CrashLoop, keeps a running pod from being Ready.
	Health = "lab.refit.dev/health"
)

// Values of the Health annotation.
const (
	Unready   = "unready"
	CrashLoop = "crash-loop"
)

// podLife holds the times at which a pod started and stopped, more precisely than the API's whole seconds.
// Only the worker that has the pod's key touches it.
type podLife struct {
	uid                     types.UID
	seen, started, stopping time.Time
}

func (f *Fleet) syncPods() {
	for {
		key, shutDown := f.queue.Get()
		if shutDown {
			return
		}
		if !attempt(f.ctx, func(ctx context.Context) error { return f.syncPod(ctx, key) }) {
			f.queue.AddAfter(key, retryDelay)
		}
		f.queue.Done(key)
	}
}

func (f *Fleet) syncPod(ctx context.Context, key string) error {
	pod, ok := f.pods.get(key)
	if !ok {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.lives, key)
		return nil
	}
	k := f.kubelet(pod.Spec.NodeName)
	if k == nil {
		return nil
	}
	if state := k.State(); !state.Running || state.ShuttingDown {
		return nil
	}
	if pod.DeletionTimestamp != nil {
		return f.stopPod(ctx, pod)
	}
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; finished(pod) || mirror && k.mirrors(pod) {
		return nil
	}
	return k.runPod(ctx, pod)
}

func (k *Kubelet) runPod(ctx context.Context, pod *corev1.Pod) error {
	f, life := k.fleet, k.fleet.life(pod)
	if life.started.IsZero() {
		if !f.due(pod, life.seen.Add(annotated(pod, StartDelay, f.timings.PodStart))) {
			return nil
		}
		life.started = time.Now()
	}
	stage := stageOf(pod)
	if r := f.runtimeOf(pod); r != nil {
		if f.due(pod, time.Now().Add(probeEvery)); !r.Ready(ctx, pod) {
			stage = unready
		} else if pod.Spec.RestartPolicy == corev1.RestartPolicyNever {
			stage = completed
		}
	}
	if runTime := annotated(pod, CompleteAfter, -1); runTime >= 0 && f.due(pod, life.started.Add(runTime)) {
		stage = completed
	}
	updated := withStatus(pod, stage, k.pinnedImages())
	for at := range updated.Status.ContainerStatuses { // a boot starts new containers
		updated.Status.ContainerStatuses[at].ContainerID = "simulated://" + k.State().BootID + "/" + string(pod.UID)
	}
	if k.config.OnRunning != nil && updated.Status.Phase == corev1.PodRunning {
		k.config.OnRunning(updated)
	}
	return f.postPodStatus(ctx, pod, updated)
}

func (f *Fleet) stopPod(ctx context.Context, pod *corev1.Pod) error {
	life := f.life(pod)
	if life.stopping.IsZero() {
		life.stopping = time.Now()
	}
	if r := f.runtimeOf(pod); r != nil {
		r.Stop(pod)
	}
	grace := time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second
	if grace == 0 {
		if finished(pod) || len(pod.Finalizers) == 0 {
			return nil
		}
		return f.postPodStatus(ctx, pod, withStatus(pod, killed, nil)) // only a finalizer holds it now
	}
	if !f.due(pod, life.stopping.Add(min(grace, annotated(pod, StopDelay, f.timings.PodStop)))) {
		return nil
	}
	if unseen, err := f.evictionUnseen(ctx, pod); unseen || err != nil {
		f.due(pod, time.Now().Add(10*time.Millisecond))
		return err
	}
	return f.deletePod(ctx, pod)
}

// evictionUnseen keeps a StatefulSet's pod until the disruption controller has seen it stopping. A simulated pod
// can be back under its name sooner than that, and its PDB would then count it as evicted for two minutes.
func (f *Fleet) evictionUnseen(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind != "StatefulSet" {
		return false, nil
	}
	budgets, err := f.client.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(budgets.Items, func(b policyv1.PodDisruptionBudget) bool {
		_, listed := b.Status.DisruptedPods[pod.Name]
		return listed
	}), nil
}

func (f *Fleet) deletePod(ctx context.Context, pod *corev1.Pod) error {
	return ignoreStale(f.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
		GracePeriodSeconds: new(int64(0)),
		Preconditions:      &metav1.Preconditions{UID: &pod.UID},
	}))
}

func (f *Fleet) postPodStatus(ctx context.Context, seen, updated *corev1.Pod) error {
	if equality.Semantic.DeepEqual(seen.Status, updated.Status) {
		return nil
	}
	_, err := f.client.CoreV1().Pods(seen.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	return ignoreStale(err)
}

// ignoreStale drops errors that mean the pod has changed: the watch will bring it again.
func ignoreStale(err error) error {
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// due reports whether a moment has come, and if not, has the pod synced again then.
func (f *Fleet) due(pod *corev1.Pod, moment time.Time) bool {
	left := time.Until(moment)
	if left > 0 {
		f.queue.AddAfter(keyOf(pod), left)
	}
	return left <= 0
}

func (f *Fleet) life(pod *corev1.Pod) *podLife {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := keyOf(pod)
	if life := f.lives[key]; life == nil || life.uid != pod.UID {
		f.lives[key] = &podLife{uid: pod.UID, seen: time.Now()}
	}
	return f.lives[key]
}

func annotated(pod *corev1.Pod, annotation string, otherwise time.Duration) time.Duration {
	if duration, err := time.ParseDuration(pod.Annotations[annotation]); err == nil {
		return duration
	}
	return otherwise
}

func stageOf(pod *corev1.Pod) stage {
	switch pod.Annotations[Health] {
	case Unready:
		return unready
	case CrashLoop:
		return crashLooping
	default:
		return ready
	}
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

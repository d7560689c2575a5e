package kubelet

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// stage is what all of a simulated pod's containers are doing.
type stage int

const (
	ready stage = iota
	unready
	crashLooping
	restarting
	completed
	killed
)

// withStatus returns a copy of pod in that stage. It keeps the times that are
// already there, so a pod that is in the stage comes back equal.
func withStatus(pod *corev1.Pod, s stage, pinnedImages map[string]string) *corev1.Pod {
	pod = pod.DeepCopy()
	status := &pod.Status
	status.Phase = s.phase()
	status.HostIP, status.HostIPs = loopback, []corev1.HostIP{{IP: loopback}}
	status.PodIP, status.PodIPs = loopback, []corev1.PodIP{{IP: loopback}}
	if status.StartTime == nil {
		status.StartTime = new(now())
	}
	setPodCondition(status, corev1.PodScheduled, true)
	setPodCondition(status, corev1.PodInitialized, true)
	setPodCondition(status, corev1.ContainersReady, s == ready)
	setPodCondition(status, corev1.PodReady, s == ready)
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		state := s.containerState(status)
		report := corev1.ContainerStatus{
			Name: container.Name, Image: cmp.Or(pinnedImages[container.Name], container.Image),
			Ready: s == ready, Started: new(state.Running != nil), State: state,
		}
		if s == crashLooping {
			report.RestartCount = 5
		}
		status.ContainerStatuses = append(status.ContainerStatuses, report)
	}
	return pod
}

func (s stage) phase() corev1.PodPhase {
	switch s {
	case completed:
		return corev1.PodSucceeded
	case killed:
		return corev1.PodFailed
	default:
		return corev1.PodRunning
	}
}

func (s stage) containerState(status *corev1.PodStatus) corev1.ContainerState {
	switch s {
	case crashLooping:
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff", Message: "simulated crash loop"}}
	case restarting:
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}
	case completed:
		return corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: *status.StartTime, FinishedAt: now()},
		}
	case killed:
		return corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 143, StartedAt: *status.StartTime, FinishedAt: now()},
		}
	default:
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: *status.StartTime}}
	}
}

func setPodCondition(status *corev1.PodStatus, kind corev1.PodConditionType, holds bool) {
	want := corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now()}
	if !holds {
		want.Status, want.Reason = corev1.ConditionFalse, "ContainersNotReady"
	}
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		status.Conditions = append(status.Conditions, want)
	} else if status.Conditions[i].Status != want.Status {
		status.Conditions[i] = want
	}
}

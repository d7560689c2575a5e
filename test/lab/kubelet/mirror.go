package kubelet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StaticPod is a control-plane component, as its manifest asks for it and as it runs.
type StaticPod struct {
	Component    string
	Annotations  map[string]string
	Image        string // in the manifest
	RunningImage string
	Running      bool
	Ready        bool
}

func (k *Kubelet) mirrorStaticPods(ctx context.Context) {
	for ctx.Err() == nil {
		if k.State().Running {
			for _, static := range k.config.StaticPods() {
				attempt(ctx, func(ctx context.Context) error { return k.mirror(ctx, static) })
			}
		}
		time.Sleep(retryDelay)
	}
}

// mirrors reports whether a pod is one of this kubelet's mirror pods, and not one that a test created.
func (k *Kubelet) mirrors(pod *corev1.Pod) bool {
	return k.config.StaticPods != nil && slices.ContainsFunc(k.config.StaticPods(),
		func(static StaticPod) bool { return k.mirrorKey(static) == keyOf(pod) })
}

func (k *Kubelet) mirrorKey(static StaticPod) string {
	return metav1.NamespaceSystem + "/" + static.Component + "-" + k.config.Name
}

// mirror replaces the mirror pod when its manifest changes, as a real kubelet does.
func (k *Kubelet) mirror(ctx context.Context, static StaticPod) error {
	if node, ok := k.fleet.nodes.get(k.config.Name); !ok || node.UID != k.nodeUID {
		return nil
	}
	pod, ok := k.fleet.pods.get(k.mirrorKey(static))
	if ok && pod.Spec.Containers[0].Image != static.Image {
		if err := k.fleet.deletePod(ctx, pod); err != nil {
			return err
		}
		ok = false
	}
	if !ok {
		var err error
		pod, err = k.fleet.client.CoreV1().Pods(metav1.NamespaceSystem).Create(ctx, k.newMirrorPod(static), metav1.CreateOptions{})
		if err != nil {
			return err
		}
	}
	return k.fleet.postPodStatus(ctx, pod, withStatus(pod, static.stage(), map[string]string{static.Component: static.RunningImage}))
}

func (s StaticPod) stage() stage {
	switch {
	case s.Ready:
		return ready
	case s.Running:
		return unready
	default:
		return restarting
	}
}

func (k *Kubelet) newMirrorPod(static StaticPod) *corev1.Pod {
	hash := fmt.Sprintf("%.16x", sha256.Sum256([]byte(k.config.Name+static.Image)))
	annotations := map[string]string{
		corev1.MirrorPodAnnotationKey: hash,
		"kubernetes.io/config.hash":   hash,
		"kubernetes.io/config.source": "file",
	}
	maps.Copy(annotations, static.Annotations)
	owner := k.owner()
	owner.Controller = new(true)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            static.Component + "-" + k.config.Name,
			Labels:          map[string]string{"component": static.Component, "tier": "control-plane"},
			Annotations:     annotations,
			OwnerReferences: []metav1.OwnerReference{owner},
		},
		Spec: corev1.PodSpec{
			NodeName:          k.config.Name,
			HostNetwork:       true,
			PriorityClassName: "system-node-critical",
			Tolerations:       []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute}},
			Containers:        []corev1.Container{{Name: static.Component, Image: static.Image}},
		},
	}
}

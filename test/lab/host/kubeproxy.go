package host

import (
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/test/lab/kubelet"
)

func (s *Site) createProxy(ctx context.Context) error {
	labels := map[string]string{"k8s-app": KubeProxy}
	_, err := s.config.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Create(ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: KubeProxy, Labels: labels},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{
				RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString("100%"))},
			},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{
					Labels: labels, Annotations: map[string]string{kubelet.StartDelay: "0s", kubelet.StopDelay: "0s"},
				},
				Spec: corev1.PodSpec{
					HostNetwork:       true,
					PriorityClassName: "system-node-critical",
					Tolerations:       []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
					Containers:        []corev1.Container{{Name: KubeProxy, Image: image(KubeProxy, s.config.Version)}},
				},
			},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating the kube-proxy DaemonSet: %w", err)
	}
	return nil
}

// moveProxyIfLast moves kube-proxy once every API server runs version, as kubeadm does.
func (s *Site) moveProxyIfLast(ctx context.Context, version string) error {
	s.proxyMu.Lock()
	defer s.proxyMu.Unlock()
	for _, instance := range s.config.ControlPlane.Instances() {
		if instance.State(APIServer).Version != version {
			return nil
		}
	}
	if s.proxyVersion == version {
		return nil
	}
	for _, h := range s.Hosts() {
		if announce := h.takeFaults(UpgradeControlPlane, version, true)[Announce]; announce != nil {
			h.kubelet.PinImage(KubeProxy, image(KubeProxy, s.proxyVersion))
			s.after(announce, func(context.Context) error { h.kubelet.PinImage(KubeProxy, ""); return nil })
		}
	}
	if err := s.patchProxy(ctx, version); err != nil {
		return fmt.Errorf("moving the kube-proxy DaemonSet to %s: %w", version, err)
	}
	s.proxyVersion = version
	return nil
}

// patchProxy retries, since the client's connection may have been to the API server that was just swapped.
func (s *Site) patchProxy(ctx context.Context, version string) (err error) {
	patch := fmt.Appendf(nil, `{"spec":{"template":{"spec":{"containers":[{"name":%q,"image":%q}]}}}}`,
		KubeProxy, image(KubeProxy, version))
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 30*time.Second, true, func(ctx context.Context) (bool, error) {
		daemonSets := s.config.Client.AppsV1().DaemonSets(metav1.NamespaceSystem)
		_, err = daemonSets.Patch(ctx, KubeProxy, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		return err == nil, nil
	})
	return err
}

func (h *Host) noteProxy(pod *corev1.Pod) {
	if pod.Namespace != metav1.NamespaceSystem || pod.Labels["k8s-app"] != KubeProxy {
		return
	}
	if version, ok := strings.CutPrefix(pod.Status.ContainerStatuses[0].Image, image(KubeProxy, "")); ok {
		h.note(KubeProxy, version)
	}
}

package pods

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// mount fills a folder for each of the pod's volumes, and returns them by the path that the pod knows.
func (r *Runner) mount(ctx context.Context, pod *corev1.Pod) (map[string]string, error) {
	mounts := map[string]string{}
	for _, m := range pod.Spec.Containers[0].VolumeMounts {
		v := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })]
		dir := filepath.Join(r.Dir, "pods", string(pod.UID), v.Name)
		var sources []corev1.VolumeProjection
		switch {
		case v.HostPath != nil:
			dir = filepath.Join(r.Dir, "hosts", pod.Spec.NodeName, v.HostPath.Path)
		case v.Secret != nil:
			sources = append(sources, corev1.VolumeProjection{
				Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: v.Secret.SecretName}},
			})
		case v.ConfigMap != nil:
			sources = append(sources, corev1.VolumeProjection{
				ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: v.ConfigMap.LocalObjectReference},
			})
		case v.Projected != nil && m.MountPath != serviceAccountPath:
			sources = v.Projected.Sources
		}
		err := os.MkdirAll(dir, 0o700)
		for _, source := range sources {
			files, readErr := r.files(ctx, pod, source)
			for name, text := range files {
				err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o600))
			}
			err = errors.Join(err, readErr)
		}
		if mounts[m.MountPath] = dir; err != nil {
			return nil, err
		}
	}
	return mounts, nil
}

// RefreshVolumes gives the running pods their Secrets as they now are, which a kubelet does about once a minute.
func (r *Runner) RefreshVolumes(ctx context.Context) (err error) {
	for _, p := range r.find(func(*running) bool { return true }) {
		_, mountErr := r.mount(ctx, p.pod)
		err = errors.Join(err, mountErr)
	}
	return err
}

const serviceAccountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

func (r *Runner) files(ctx context.Context, pod *corev1.Pod, source corev1.VolumeProjection) (map[string][]byte, error) {
	api := r.Client.CoreV1()
	switch {
	case source.Secret != nil:
		secret, err := api.Secrets(pod.Namespace).Get(ctx, source.Secret.Name, metav1.GetOptions{})
		return secret.Data, err
	case source.ConfigMap != nil:
		config, err := api.ConfigMaps(pod.Namespace).Get(ctx, source.ConfigMap.Name, metav1.GetOptions{})
		files := map[string][]byte{}
		for name, text := range config.Data {
			files[name] = []byte(text)
		}
		return files, err
	case source.ServiceAccountToken != nil:
		token, err := Token(ctx, r.Client, pod, source.ServiceAccountToken.Audience)
		return map[string][]byte{source.ServiceAccountToken.Path: []byte(token)}, err
	}
	return nil, errors.New("the lab cannot project such a volume")
}

// Token returns a token that is bound to a pod, as a kubelet would project it. It outlasts any lab.
func Token(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod, audience string) (string, error) {
	accounts, name := client.CoreV1().ServiceAccounts(pod.Namespace), pod.Spec.ServiceAccountName
	answer, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: []string{audience}, ExpirationSeconds: new(int64(30 * 24 * 3600)),
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}, metav1.CreateOptions{})
	return answer.Status.Token, err
}

// Package secrets keeps an installation's credentials in the cluster: a Secret for each role, and the keyring that they come from.
package secrets

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/refit-k8s/refit/internal/nats/auth"
)

const (
	// keyringName is the Secret from which any other is restored. No pod mounts it.
	keyringName          = "refit-keyring"
	generationAnnotation = "refit.dev/generation"
	// keepAnnotation stops Helm from deleting a Secret that an earlier chart rendered.
	keepAnnotation = "helm.sh/resource-policy"
)

// EnsureIn runs [Ensure] in a namespace of the kubeconfig's cluster. With no kubeconfig it uses the pod's service account.
func EnsureIn(kubeconfig, namespace string, generation int) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return fmt.Errorf("finding the cluster (give --kubeconfig): %w", err)
	}
	config.Burst = 50
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return Ensure(ctx, client.Secrets(namespace), generation)
}

// Ensure makes the Secrets that are missing, and changes no key or password that any of them has.
// If generation is above the one that they were made for, it replaces every key and password.
// A run that is cut short is finished by the next.
func Ensure(ctx context.Context, client typedcorev1.SecretInterface, generation int) error {
	stored, err := get(ctx, client, keyringName)
	if err != nil {
		return err
	}
	keyring := auth.Keyring{}
	maps.Copy(keyring, stored.Data)
	current := generationOf(stored)
	secrets := map[auth.Role]*corev1.Secret{}
	for _, role := range append([]auth.Role{auth.Services}, auth.Roles...) {
		if secrets[role], err = get(ctx, client, nameOf(role)); err != nil {
			return err
		}
		keyring.Recover(role, secrets[role].Data)
		current = max(current, generationOf(secrets[role]))
	}
	if generation > current {
		keyring, current = auth.Keyring{}, generation
	}
	keyring.Revoke(auth.Services)
	if err := keyring.Complete(); err != nil {
		return err
	}
	if err := write(ctx, client, stored, keyring, current); err != nil {
		return err
	}
	for _, role := range auth.Roles {
		if err := write(ctx, client, secrets[role], keyring.For(role).Files, current); err != nil {
			return err
		}
	}
	return nil
}

func nameOf(role auth.Role) string { return "refit-" + string(role) }

func generationOf(secret *corev1.Secret) int {
	generation, _ := strconv.Atoi(secret.Annotations[generationAnnotation]) // without one, it is the first
	return max(generation, 1)
}

// get returns a Secret with only a name if there is none.
func get(ctx context.Context, client typedcorev1.SecretInterface, name string) (*corev1.Secret, error) {
	secret, err := client.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s: %w", name, err)
	}
	return secret, nil
}

func write(ctx context.Context, client typedcorev1.SecretInterface, secret *corev1.Secret, data auth.Keyring, generation int) (err error) {
	if maps.EqualFunc(secret.Data, data, bytes.Equal) && secret.Annotations[generationAnnotation] == strconv.Itoa(generation) {
		return nil
	}
	secret.Data = data
	metav1.SetMetaDataLabel(&secret.ObjectMeta, "app.kubernetes.io/name", "refit")
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, keepAnnotation, "keep")
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, generationAnnotation, strconv.Itoa(generation))
	if secret.UID != "" {
		_, err = client.Update(ctx, secret, metav1.UpdateOptions{})
	} else {
		_, err = client.Create(ctx, secret, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s: %w", secret.Name, err)
	}
	return nil
}

package secrets_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/refit-k8s/refit/internal/nats/secrets"
)

// namespace stands for the API server's Secrets. It refuses to write the one that broken names.
type namespace struct {
	typedcorev1.SecretInterface
	all    map[string]*corev1.Secret
	broken string
}

func (n *namespace) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.Secret, error) {
	if n.all[name] == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("secrets"), name)
	}
	return n.all[name].DeepCopy(), nil
}

func (n *namespace) Create(ctx context.Context, s *corev1.Secret, _ metav1.CreateOptions) (*corev1.Secret, error) {
	s.UID = "created"
	return n.Update(ctx, s, metav1.UpdateOptions{})
}

func (n *namespace) Update(_ context.Context, s *corev1.Secret, _ metav1.UpdateOptions) (*corev1.Secret, error) {
	if s.Name == n.broken {
		return nil, errors.New("unavailable")
	}
	n.all[s.Name] = s.DeepCopy()
	return s, nil
}

func (n *namespace) ensure(t *testing.T, generation int) map[string]*corev1.Secret {
	t.Helper()
	if err := secrets.Ensure(t.Context(), n, generation); err != nil {
		t.Fatal(err)
	}
	return maps.Clone(n.all)
}

func TestAMissingSecretComesBackAndNoOtherChanges(t *testing.T) {
	n := &namespace{all: map[string]*corev1.Secret{}}
	want := n.ensure(t, 3)
	if len(want) != 8 {
		t.Fatalf("there are %d Secrets, want seven roles and the keyring", len(want))
	}
	for name := range want {
		delete(n.all, name)
		if !reflect.DeepEqual(n.ensure(t, 3), want) {
			t.Fatalf("without %s, the credentials changed", name)
		}
	}
}

func TestOnlyAHigherGenerationReplacesTheCredentials(t *testing.T) {
	n := &namespace{all: map[string]*corev1.Secret{}}
	before := n.ensure(t, 1)
	n.broken = "refit-agent"
	if err := secrets.Ensure(t.Context(), n, 2); err == nil {
		t.Fatal("a Secret was not written, and there is no error")
	}
	n.broken = ""
	keyring := n.all["refit-keyring"]
	after := n.ensure(t, 2)
	if !reflect.DeepEqual(after["refit-keyring"], keyring) {
		t.Error("the run that finished a rotation began another")
	}
	for name, secret := range after {
		for file, text := range secret.Data {
			if file != "user" && file != "server-name" && bytes.Equal(text, before[name].Data[file]) {
				t.Errorf("%s of %s was not replaced", file, name)
			}
		}
	}
	if !reflect.DeepEqual(n.ensure(t, 1), after) {
		t.Error("a lower generation changed the credentials")
	}
}

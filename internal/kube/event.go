package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/refit-k8s/refit/events"
)

// CreateNodeEvent creates a Kubernetes Event on the node of a log event. Calling it again for the same log event does nothing.
func (c *Client) CreateNodeEvent(ctx context.Context, e events.Event, reason, text string, warning bool) error {
	// The request ignores cancellation, or an embedded run would exit before its last Event is created.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	kind, at := corev1.EventTypeNormal, metav1.NewTime(e.Time)
	if warning {
		kind = corev1.EventTypeWarning
	}
	_, err := c.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "refit." + e.ID},
		// The kubelet also uses the node's name as the UID, and kubectl describe node selects by that.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Node, UID: types.UID(e.Node)},
		Type:           kind, Reason: reason, Message: fmt.Sprintf("%.900s (rollout %s)", text, e.Rollout),
		Source: corev1.EventSource{Component: "refit"}, Count: 1, FirstTimestamp: at, LastTimestamp: at,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

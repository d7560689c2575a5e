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

// CreateNodeEvent makes a Kubernetes Event on a node, once however often it is asked to for the same event of the log.
func (c *Client) CreateNodeEvent(ctx context.Context, e events.Event, reason, text string, warning bool) error {
	// It outlives its context by a moment, or an embedded run would exit without its last one.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	kind := corev1.EventTypeNormal
	if warning {
		kind = corev1.EventTypeWarning
	}
	_, err := c.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "refit." + e.ID},
		// The kubelet too gives the name for the UID, and kubectl describe looks for that.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: e.Node, UID: types.UID(e.Node)},
		Type:           kind, Reason: reason, Message: fmt.Sprintf("%.900s (rollout %s)", text, e.Rollout),
		Source: corev1.EventSource{Component: "refit"}, Count: 1, FirstTimestamp: metav1.NewTime(e.Time), LastTimestamp: metav1.NewTime(e.Time),
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

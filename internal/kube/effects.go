package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/rest"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

var errDeposed = errors.New("this process is no longer the leader")

// withGrace returns a context that ends a few seconds after its parent. An eviction that is cancelled midway may have
// used up a disruption of its PodDisruptionBudget (PDB) without removing the pod. The PDB then blocks for two minutes.
func withGrace(parent context.Context) (ctx context.Context, done func()) {
	const grace = 5 * time.Second
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() { stop(); cancel() }
}

// Perform carries out an effect. It sends a write only while leads returns true, and makes the write
// conditional on what it read before that check, so that a stalled process cannot act late.
func (c *Client) Perform(ctx context.Context, e decision.Effect, leads func() bool) decision.Outcome {
	leading := func() bool { return leads() && (c.Permits == nil || c.Permits(e)) }
	if e.Remove != nil && ctx.Err() == nil {
		var done func()
		ctx, done = withGrace(ctx)
		defer done()
	}
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout) // a webhook may take 30 seconds
	defer cancel()
	var o decision.Outcome
	switch {
	case e.PatchNode != nil:
		p := e.PatchNode
		expected := func(n *corev1.Node) bool { return cluster.ManagedOf(n) == p.From }
		o = patchIf(ctx, c.CoreV1().Nodes(), p.Node, p.UID, expected, p.To.WriteTo, leading)
	case e.Scale != nil:
		p := e.Scale
		expected := func(d *appsv1.Deployment) bool { return cluster.ScaleOf(d) == p.From }
		o = patchIf(ctx, c.AppsV1().Deployments(p.Namespace), p.Name, p.UID, expected, p.To.WriteTo, leading)
	case e.Remove != nil:
		o = c.remove(ctx, e.Remove, leading)
	case e.List != nil:
		pods, err := c.PodsOn(ctx, e.List.Node)
		if o = outcomeOf(err, nil); err == nil {
			o = decision.Listing(pods)
		}
	default:
		o = outcomeOf(errDeposed, nil)
	}
	o.Effect = e
	return o
}

type object interface {
	runtime.Object
	metav1.Object
}

// patchable is the part of a typed client that [patchIf] uses.
type patchable[T object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

// patchIf reads an object, and changes it if it still has the UID and is as expected.
func patchIf[T object](
	ctx context.Context, api patchable[T], name, uid string, expected func(T) bool, change func(T), leading func() bool,
) decision.Outcome {
	found, err := api.Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return outcomeOf(err, nil)
	case string(found.GetUID()) != uid:
		return decision.Outcome{Answer: decision.Gone}
	case !expected(found):
		return decision.Outcome{Answer: decision.Outdated, Fresh: new(cluster.Trim(found))}
	case !leading():
		return outcomeOf(errDeposed, nil)
	}
	want := found.DeepCopyObject().(T)
	change(want)
	patch, err := conditionalPatch(found, want)
	if err == nil {
		found, err = api.Patch(ctx, name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	}
	return outcomeOf(err, found)
}

// conditionalPatch returns the difference between two objects, with the resource version as its precondition.
func conditionalPatch(old, want object) ([]byte, error) {
	old.SetResourceVersion("")
	before, err := json.Marshal(old)
	after, otherErr := json.Marshal(want)
	if err := errors.Join(err, otherErr); err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(before, after, want)
}

func (c *Client) remove(ctx context.Context, e *decision.RemovePod, leading func() bool) decision.Outcome {
	// The core learned the pod's node from that node's agent, which could lie. So the API server is asked.
	switch pod, err := c.CoreV1().Pods(e.Namespace).Get(ctx, e.Name, metav1.GetOptions{}); {
	case apierrors.IsNotFound(err), err == nil && (string(pod.UID) != e.UID || pod.Spec.NodeName != e.Node):
		return decision.Outcome{Answer: decision.Gone}
	case err != nil:
		return outcomeOf(err, nil)
	case !leading():
		return outcomeOf(errDeposed, nil)
	}
	options := &metav1.DeleteOptions{GracePeriodSeconds: e.GracePeriod, Preconditions: metav1.NewUIDPreconditions(e.UID)}
	err := c.removal(e, options).Do(ctx).Error()
	o := outcomeOf(err, nil)
	// A 404 may be about the PDB, and a 409 about the PDB's status. Only reading the pod shows whether it is gone.
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		pod, err := c.CoreV1().Pods(e.Namespace).Get(ctx, e.Name, metav1.GetOptions{})
		if o.Answer = decision.Outdated; apierrors.IsNotFound(err) || (err == nil && string(pod.UID) != e.UID) {
			o.Answer = decision.Gone
		}
	}
	// The watch lags, and the next eviction must not be decided from the PDB's count before this one.
	if e.PDB != "" {
		if b, err := c.PolicyV1().PodDisruptionBudgets(e.Namespace).Get(ctx, e.PDB, metav1.GetOptions{}); err == nil {
			o.Fresh = new(cluster.Trim(b))
		}
	}
	return o
}

func outcomeOf(err error, fresh runtime.Object) decision.Outcome {
	if err == nil {
		o := decision.Outcome{Answer: decision.Done}
		if fresh != nil {
			o.Fresh = new(cluster.Trim(fresh))
		}
		return o
	}
	o := decision.Outcome{Answer: decision.Errored, Message: cluster.Clip(err.Error())}
	switch seconds, _ := apierrors.SuggestsClientDelay(err); {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		o.Answer = decision.NamespaceEnding
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause), apierrors.IsConflict(err):
		o.Answer = decision.Outdated // even with a Retry-After: the watch will show when the PDB's status is up to date
	case apierrors.IsNotFound(err):
		o.Answer = decision.Gone
	case apierrors.IsForbidden(err):
		o.Answer = decision.Forbidden
	default:
		var answer apierrors.APIStatus
		o.Lost = !errors.As(err, &answer) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err)
		o.RetryAfter = events.Duration(time.Duration(seconds) * time.Second)
	}
	return o
}

// PodsOn lists a node's pods from the API server.
func (c *Client) PodsOn(ctx context.Context, node string) (pods []*cluster.Pod, _ error) {
	err := c.each(ctx, Pods.Where("spec.nodeName="+node), func(o runtime.Object) { pods = append(pods, cluster.TrimPod(o.(*corev1.Pod))) })
	return pods, err
}

// TryRemoving evicts a pod, or with outright deletes it, as a dry run. That uses up none of its PDB.
func (c *Client) TryRemoving(ctx context.Context, p *cluster.Pod, outright bool) error {
	options := &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	return c.removal(&decision.RemovePod{Namespace: p.Namespace, Name: p.Name, Delete: outright}, options).Do(ctx).Error()
}

func (c *Client) removal(e *decision.RemovePod, options *metav1.DeleteOptions) *rest.Request {
	request := c.CoreV1().RESTClient().Delete().Body(options)
	if !e.Delete {
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: e.Namespace, Name: e.Name}, DeleteOptions: options}
		request = c.CoreV1().RESTClient().Post().SubResource("eviction").Body(eviction)
	}
	// By default client-go silently retries a Retry-After response for 100 seconds.
	return request.Namespace(e.Namespace).Resource("pods").Name(e.Name).MaxRetries(0)
}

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

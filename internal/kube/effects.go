package kube

import (
	"context"
	"encoding/json"
	"errors"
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
	"k8s.io/client-go/tools/pager"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

var errDeposed = errors.New("this process is no longer the leader")

// withGrace returns a context that ends a few seconds after its parent. An eviction that is cut short may
// have taken its budget's slot and left the pod, and the budget then stays shut for two minutes.
func withGrace(parent context.Context) (ctx context.Context, done func()) {
	const linger = 5 * time.Second
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() { time.AfterFunc(linger, cancel) })
	return ctx, func() { stop(); cancel() }
}

// Perform carries out an effect. A write is sent only while leading says so, and is
// conditional on what was read before that, so that a stalled process cannot act late.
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
		o = c.patchNode(ctx, e.PatchNode, leading)
	case e.Scale != nil:
		o = c.setScale(ctx, e.Scale, leading)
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

func (c *Client) patchNode(ctx context.Context, e *decision.PatchNode, leading func() bool) decision.Outcome {
	nodes := c.CoreV1().Nodes()
	n, err := nodes.Get(ctx, e.Node, metav1.GetOptions{})
	if err != nil || string(n.UID) != e.UID || cluster.ManagedOf(n) != e.From {
		return unchanged(err, n, e.UID)
	}
	want := n.DeepCopy()
	e.To.WriteTo(want)
	patch, err := conditionalPatch(n, want, leading)
	if err == nil {
		n, err = nodes.Patch(ctx, e.Node, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	}
	return outcomeOf(err, n)
}

func (c *Client) setScale(ctx context.Context, e *decision.SetScale, leading func() bool) decision.Outcome {
	deployments := c.AppsV1().Deployments(e.Namespace)
	d, err := deployments.Get(ctx, e.Name, metav1.GetOptions{})
	if err != nil || string(d.UID) != e.UID || cluster.ScaleOf(d) != e.From {
		return unchanged(err, d, e.UID)
	}
	want := d.DeepCopy()
	e.To.WriteTo(want)
	patch, err := conditionalPatch(d, want, leading)
	if err == nil {
		d, err = deployments.Patch(ctx, e.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	}
	return outcomeOf(err, d)
}

type object interface {
	*corev1.Node | *appsv1.Deployment
	runtime.Object
	metav1.Object
}

// unchanged is the outcome when the object is not as the effect expected.
func unchanged[T object](err error, found T, uid string) decision.Outcome {
	o := outcomeOf(err, found)
	switch {
	case err == nil && string(found.GetUID()) != uid:
		return decision.Outcome{Answer: decision.Gone}
	case err == nil:
		o.Answer = decision.Outdated
	}
	return o
}

// conditionalPatch returns the difference between two objects, with the resource version as its precondition.
func conditionalPatch[T object](old, want T, leading func() bool) ([]byte, error) {
	if !leading() {
		return nil, errDeposed
	}
	old.SetResourceVersion("")
	before, err := json.Marshal(old)
	after, otherErr := json.Marshal(want)
	if err := errors.Join(err, otherErr); err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(before, after, want)
}

func (c *Client) remove(ctx context.Context, e *decision.RemovePod, leading func() bool) decision.Outcome {
	// That the pod is on the node is only the node's own word.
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
	// A 404 may be about the budget, and a 409 about the budget's status. Only the pod can say that it is gone.
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		pod, err := c.CoreV1().Pods(e.Namespace).Get(ctx, e.Name, metav1.GetOptions{})
		if o.Answer = decision.Outdated; apierrors.IsNotFound(err) || (err == nil && string(pod.UID) != e.UID) {
			o.Answer = decision.Gone
		}
	}
	// The watch has yet to show the budget as this eviction left it, and the next one must not rest on the old count.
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
		o.Answer = decision.Outdated // even with a Retry-After: the watch will show when a stale budget is current
	case apierrors.IsNotFound(err):
		o.Answer = decision.Gone
	case apierrors.IsForbidden(err):
		o.Answer = decision.Forbidden
	default:
		o.RetryAfter = events.Duration(time.Duration(seconds) * time.Second)
	}
	return o
}

// PodsOn returns a node's pods, read afresh.
func (c *Client) PodsOn(ctx context.Context, node string) ([]*cluster.Pod, error) {
	var pods []*cluster.Pod
	pages := pager.New(c.listWatch(Pods.Where("spec.nodeName=" + node)).ListWithContext)
	pages.PageSize = c.PageSize
	err := pages.EachListItem(ctx, metav1.ListOptions{}, func(pod runtime.Object) error {
		pods = append(pods, cluster.TrimPod(pod.(*corev1.Pod)))
		return nil
	})
	return pods, err
}

// TryRemoving asks the API server whether it would let a pod go. That reserves nothing.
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
	// By default a Retry-After answer is retried in silence for 100 seconds.
	return request.Namespace(e.Namespace).Resource("pods").Name(e.Name).MaxRetries(0)
}

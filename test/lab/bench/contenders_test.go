package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/refit-k8s/refit/internal/nats/conn"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/labtest"
)

// contender is a way to upgrade nodes without Refit: a sliding window of drain, work, wait for the version, and uncordon.
type contender struct {
	name            string
	window          int
	drain, uncordon func(ctx context.Context, l *lab.Lab, node string) error
}

var contenders = []contender{
	{"kubectl-serial", 1, kubectl("drain", "--ignore-daemonsets"), kubectl("uncordon")},
	{"kubectl-window", window, kubectl("drain", "--ignore-daemonsets"), kubectl("uncordon")},
	// A model of Karpenter's eviction loop, and not Karpenter.
	{"karpenter-model", window, drainWithBackoff,
		func(ctx context.Context, l *lab.Lab, node string) error { return cordon(ctx, l, node, false) }},
}

func (c contender) upgrade(ctx context.Context, l *lab.Lab, nodes []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(c.window)
	for _, node := range nodes {
		group.Go(func() error {
			if err := errors.Join(c.drain(ctx, l, node), conn.Sleep(ctx, work)); err != nil {
				return err
			}
			l.Host(node).SetKubeletVersion(labtest.Version)
			return errors.Join(poll(ctx, func(ctx context.Context) (bool, error) {
				n, err := l.Client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
				return err == nil && n.Status.NodeInfo.KubeletVersion == "v"+labtest.Version, err
			}), c.uncordon(ctx, l, node))
		})
	}
	return group.Wait()
}

func poll(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, done)
}

func kubectl(args ...string) func(context.Context, *lab.Lab, string) error {
	return func(ctx context.Context, l *lab.Lab, node string) error {
		if out, err := l.Kubectl(ctx, append([]string{args[0], node}, args[1:]...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("kubectl %s %s: %w: %.500s", args[0], node, err, out)
		}
		return nil
	}
}

func cordon(ctx context.Context, l *lab.Lab, node string, on bool) error {
	_, err := l.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType,
		fmt.Appendf(nil, `{"spec":{"unschedulable":%t}}`, on), metav1.PatchOptions{})
	return err
}

// drainWithBackoff asks for each pod's eviction on its own, backing off from 100 ms to 10 s, until the node is empty.
func drainWithBackoff(ctx context.Context, l *lab.Lab, node string) error {
	if err := cordon(ctx, l, node, true); err != nil {
		return err
	}
	evicting, ctx := errgroup.WithContext(ctx)
	asked := map[types.UID]bool{}
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		pods, err := l.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
			ResourceVersion: "0", FieldSelector: "metadata.namespace!=kube-system,spec.nodeName=" + node,
		})
		if err != nil {
			return false, err
		}
		for _, pod := range pods.Items {
			if !asked[pod.UID] {
				asked[pod.UID] = true
				evicting.Go(func() error { return evict(ctx, l, pod) })
			}
		}
		return len(pods.Items) == 0, nil
	})
	return errors.Join(err, evicting.Wait())
}

func evict(ctx context.Context, l *lab.Lab, pod corev1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	}
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		err := l.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
			SubResource("eviction").Body(eviction).MaxRetries(0).Do(ctx).Error()
		if err == nil || apierrors.IsNotFound(err) {
			return nil
		}
		if err := conn.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

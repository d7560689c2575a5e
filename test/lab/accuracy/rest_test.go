package accuracy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab/labtest"
)

// atRest returns an error while the scheduler, a controller or a kubelet has anything left to do.
// Otherwise it returns a text that stays the same for as long as no pod comes, goes or moves.
func (l layout) atRest(c *labtest.Cluster) (picture string, err error) {
	pods, healthy, count := c.Pods(namespace, ""), map[string]int{}, map[string]int{}
	for _, p := range pods {
		switch {
		case p.DeletionTimestamp != nil:
			return "", fmt.Errorf("%s is stopping", p.Name)
		case has(&p, corev1.PodReady, corev1.ConditionTrue):
			healthy[p.Labels["app"]]++
		case !has(&p, corev1.PodScheduled, corev1.ConditionFalse) || strings.Contains(p.Status.Conditions[0].Message, "unbound"):
			return "", fmt.Errorf("%s is starting", p.Name)
		}
		count[p.Labels["app"]]++
		picture += string(p.UID) + p.Spec.NodeName
	}
	for _, a := range l.apps {
		if held := a.ordered && healthy[a.name] < count[a.name]; count[a.name] != a.replicas && !held {
			return "", fmt.Errorf("%s has %d of %d pods", a.name, count[a.name], a.replicas)
		}
	}
	budgets, err := c.Client.PolicyV1().PodDisruptionBudgets(namespace).List(c.T.Context(), metav1.ListOptions{})
	c.Must(err)
	for _, b := range budgets.Items {
		if b.Status.ObservedGeneration < b.Generation || int(b.Status.CurrentHealthy) != healthy[b.Name] || b.Status.ExpectedPods == 0 {
			expireEvictions(c, &b)
			return "", fmt.Errorf("PDB %s has yet to catch up", b.Name)
		}
	}
	return picture, nil
}

// expireEvictions avoids a wait of two minutes. A PDB remembers evicted pods by name. If the disruption controller misses the
// moment in which a simulated pod stops, it mistakes a StatefulSet's new pod for the evicted one for that long.
func expireEvictions(c *labtest.Cluster, b *policyv1.PodDisruptionBudget) {
	remembered := len(b.Status.DisruptedPods)
	maps.DeleteFunc(b.Status.DisruptedPods, func(_ string, at metav1.Time) bool { return time.Since(at.Time) > 4*time.Second })
	if len(b.Status.DisruptedPods) == remembered {
		return
	}
	_, err := c.Client.PolicyV1().PodDisruptionBudgets(namespace).UpdateStatus(c.T.Context(), b, metav1.UpdateOptions{})
	if !apierrors.IsConflict(err) {
		c.Must(err)
	}
}

func has(p *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Status == status })
}

// settled is atRest, both before and after the scheduler has been through its queue.
func (l layout) settled(c *labtest.Cluster) (picture string, err error) {
	if picture, err = l.atRest(c); err != nil {
		return "", err
	}
	awaitScheduler(c)
	if after, err := l.atRest(c); err != nil || after != picture {
		return "", errors.Join(errors.New("pods have moved"), err)
	}
	return picture, nil
}

// awaitScheduler puts a pod that fits nowhere at the end of the scheduler's queue, and waits for its refusal.
func awaitScheduler(c *labtest.Cluster) {
	ctx, pods := c.T.Context(), c.Client.CoreV1().Pods(namespace)
	probe, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}, Spec: corev1.PodSpec{
		PriorityClassName: "low", NodeSelector: map[string]string{fastLabel: "none"},
		Containers: []corev1.Container{{Name: "probe", Image: "simulated.invalid/probe:1"}},
	}}, create)
	c.Must(err)
	c.Await("the scheduler", func() error {
		p, err := pods.Get(ctx, probe.Name, metav1.GetOptions{})
		if err == nil && !has(p, corev1.PodScheduled, corev1.ConditionFalse) {
			err = errors.New("it has not come to the probe")
		}
		return err
	})
	c.Must(pods.Delete(ctx, probe.Name, metav1.DeleteOptions{}))
}

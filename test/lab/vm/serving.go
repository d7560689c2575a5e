package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// createWorkload starts a replica for each node, under a PodDisruptionBudget that lets one go at a time.
func (r *rig) createWorkload(ctx context.Context) error {
	return r.do(ctx, `sed "s/REPLICAS/$1/" "$2" | kubectl create --validate=false -f -`,
		strconv.Itoa(len(r.guests)), source+"/manifests/web.yaml")
}

// awaitServing waits until every node and pod is Ready in its host's present boot, and not only by what etcd remembers of the last.
func (r *rig) awaitServing(ctx context.Context) error {
	boots := map[string]boot{}
	for _, g := range r.guests {
		var err error
		if boots[g.name], err = g.boot(ctx); err != nil {
			return err
		}
	}
	return await(ctx, "every node and pod Ready", func() error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		for name, boot := range boots {
			node, err := r.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if node.Status.NodeInfo.BootID != boot.id || !isReady(node) {
				return fmt.Errorf("node %s is not Ready", name)
			}
		}
		pods, err := r.client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, pod := range pods.Items {
			if pod.Status.Phase != corev1.PodSucceeded && !readySince(pod, boots[pod.Spec.NodeName].time) {
				return fmt.Errorf("pod %s/%s is not Ready", pod.Namespace, pod.Name)
			}
		}
		return nil
	})
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func readySince(pod corev1.Pod, since time.Time) bool {
	lagging := func(c corev1.ContainerStatus) bool {
		return !c.Ready || c.State.Running == nil || c.State.Running.StartedAt.Time.Before(since)
	}
	return len(pod.Status.ContainerStatuses) > 0 && !slices.ContainsFunc(pod.Status.ContainerStatuses, lagging)
}

// boot is one run of a guest's kernel.
type boot struct {
	id   string
	time time.Time
}

func (g *guest) boot(ctx context.Context) (b boot, err error) {
	text, err := g.ask(ctx, "echo $(cat /proc/sys/kernel/random/boot_id) $(grep btime /proc/stat)")
	if err != nil {
		return b, err
	}
	var seconds int64
	_, err = fmt.Sscanf(text, "%s btime %d", &b.id, &seconds)
	b.time = time.Unix(seconds, 0)
	return b, err
}

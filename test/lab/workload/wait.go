package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const awaitTimeout = 2 * time.Minute

// Await polls check until it returns nil. When ctx ends, or after two minutes,
// the error says what was awaited and what check last found.
func Await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, awaitTimeout)
	defer cancel()
	var last error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w: %w", what, ctx.Err(), last)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// WaitAvailable returns once every pod is available and every PDB's status says so.
func WaitAvailable(ctx context.Context, client kubernetes.Interface, workloads ...Workload) error {
	for _, w := range workloads {
		err := Await(ctx, w.String(), func(ctx context.Context) error { return w.WithDefaults().checkAvailable(ctx, client) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (w Workload) checkAvailable(ctx context.Context, client kubernetes.Interface) error {
	p, err := w.progress(ctx, client)
	switch {
	case err != nil:
		return err
	case !p.observed:
		return errors.New("its controller has not seen it yet")
	case p.available != p.wanted:
		return fmt.Errorf("%d of %d pods are available", p.available, p.wanted)
	case w.PDB == nil:
		return nil
	}
	pdb, err := client.PolicyV1().PodDisruptionBudgets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	// A PDB whose status cannot be computed will get no further status.
	allowed := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if w.Kind == DaemonSet && allowed != nil && allowed.Reason == policyv1.SyncFailedReason {
		return nil
	}
	if pdb.Status.ObservedGeneration < pdb.Generation || pdb.Status.CurrentHealthy < p.wanted {
		return fmt.Errorf("its PDB counts %d of %d pods as healthy", pdb.Status.CurrentHealthy, p.wanted)
	}
	return nil
}

type progress struct {
	observed          bool
	available, wanted int32
}

func (w Workload) progress(ctx context.Context, client kubernetes.Interface) (progress, error) {
	switch apps := client.AppsV1(); w.Kind {
	case StatefulSet:
		set, err := apps.StatefulSets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return progress{}, err
		}
		return progress{set.Status.ObservedGeneration >= set.Generation, set.Status.AvailableReplicas, *set.Spec.Replicas}, nil
	case DaemonSet:
		set, err := apps.DaemonSets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return progress{}, err
		}
		return progress{set.Status.ObservedGeneration >= set.Generation, set.Status.NumberAvailable, set.Status.DesiredNumberScheduled}, nil
	default:
		d, err := apps.Deployments(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err != nil {
			return progress{}, err
		}
		return progress{d.Status.ObservedGeneration >= d.Generation, d.Status.AvailableReplicas, *d.Spec.Replicas}, nil
	}
}

package lab_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/hostcall"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestKubectlDrainsAfterAControlPlaneSwap(t *testing.T) {
	l, err := lab.Start(t.Context(), scenario.Scenario{
		Version: "1.33.4", Installable: []string{"1.34.3"},
		Timings: scenario.Timings{PodStart: 100 * time.Millisecond, PodStop: 100 * time.Millisecond},
		Nodes:   []scenario.Group{{Role: scenario.ControlPlane, Count: 1}, {Count: 3}},
		Workloads: []workload.Workload{
			{Namespace: "shop", Name: "web", Replicas: 2, AntiAffinity: true, PDB: &workload.PDB{MaxUnavailable: "1"}},
		},
	}, lab.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	swapControlPlane(t, l)
	drainOnePod(t, l)
}

func swapControlPlane(t *testing.T, l *lab.Lab) {
	gate, result := l.Host("cp-1").Hold(host.UpgradeControlPlane), make(chan error, 1)
	request := hostcall.Request{Node: "cp-1", Op: host.UpgradeControlPlane, Version: "1.34.3", CommandID: "c-1"}
	go func() { result <- hostcall.Call(l.HostAddress(), request, io.Discard) }()
	select {
	case <-gate.Reached():
	case err := <-result:
		t.Fatalf("the operation ended before its gate: %v", err)
	}
	if ops := l.Operations(); len(ops) != 1 || ops[0].Request != request || !ops[0].End.IsZero() {
		t.Errorf("the record of a held operation is %+v", ops)
	}
	gate.Release()
	if err := <-result; err != nil {
		t.Fatal(err)
	}
	if version, err := l.Client.Discovery().ServerVersion(); err != nil || version.Minor != "34" {
		t.Errorf("after the swap the API server reports %v, %v", version, err)
	}
	for _, component := range []string{host.APIServer, host.ControllerManager, host.Scheduler} {
		await(t, component+"'s mirror pod", func(ctx context.Context) error {
			pod, err := l.Client.CoreV1().Pods("kube-system").Get(ctx, component+"-cp-1", metav1.GetOptions{})
			if err != nil {
				return err
			}
			if s := pod.Status.ContainerStatuses; len(s) != 1 || !s[0].Ready || s[0].Image != "registry.k8s.io/"+component+":v1.34.3" {
				return fmt.Errorf("its status is %+v", s)
			}
			return nil
		})
	}
	await(t, "kube-proxy to follow", func(context.Context) error {
		if running := l.Host("w-1").Running(host.KubeProxy); running != "1.34.3" {
			return fmt.Errorf("w-1 runs %s", running)
		}
		return nil
	})
}

func drainOnePod(t *testing.T, l *lab.Lab) {
	pods, err := l.Client.CoreV1().Pods("shop").List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	pod := pods.Items[0]
	if out, err := l.Kubectl(t.Context(), "drain", pod.Spec.NodeName, "--ignore-daemonsets", "--timeout=40s").CombinedOutput(); err != nil {
		t.Fatalf("kubectl drain: %v\n%s", err, out)
	}
	if err := workload.WaitAvailable(t.Context(), l.Client, l.Scenario.Workloads...); err != nil {
		t.Fatal(err)
	}
	await(t, "kubectl's eviction and the simulated kubelet's deletion in the audit log", func(context.Context) error {
		entries, err := l.Audit()
		if err != nil {
			return err
		}
		entries = slices.DeleteFunc(entries, func(e audit.Entry) bool { return e.Name != pod.Name || !e.Succeeded() })
		evicted := slices.ContainsFunc(entries, func(e audit.Entry) bool {
			return e.User == lab.KubectlUser && e.Subresource == "eviction"
		})
		deleted := slices.ContainsFunc(entries, func(e audit.Entry) bool {
			return e.User == lab.SimulatedKubelet && e.UID == string(pod.UID)
		})
		if !evicted || !deleted {
			return fmt.Errorf("evicted: %t, deleted by UID: %t", evicted, deleted)
		}
		return nil
	})
}

func await(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	if err := workload.Await(t.Context(), what, check); err != nil {
		t.Fatal(err)
	}
}

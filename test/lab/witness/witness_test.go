package witness_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/test/lab"
	"github.com/refit-k8s/refit/test/lab/audit"
	"github.com/refit-k8s/refit/test/lab/controlplane"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/hostcall"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/witness"
	"github.com/refit-k8s/refit/test/lab/workload"
)

// actor performs one rollout by hand, as Refit's user, with its own witness watching.
type actor struct {
	*testing.T
	lab     *lab.Lab
	client  kubernetes.Interface
	witness *witness.Witness
	log     *export.Log
}

func TestWitness(t *testing.T) {
	l, err := lab.Start(t.Context(), scenario.Scenario{
		Version: "1.33.4", Installable: []string{"1.34.3"},
		Timings: scenario.Timings{PodStart: 100 * time.Millisecond, PodStop: 100 * time.Millisecond, Lease: 200 * time.Millisecond},
		Nodes:   []scenario.Group{{Role: scenario.ControlPlane, Count: 1}, {Count: 2}},
		Workloads: []workload.Workload{
			{Namespace: "shop", Name: "web", Replicas: 2, AntiAffinity: true, PDB: &workload.PDB{MaxUnavailable: "1"}},
		},
	}, lab.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	t.Run("catches a reckless rollout", func(t *testing.T) { newActor(t, l, "reckless").reckless() })
	t.Run("passes a careful one after it, across a swap", func(t *testing.T) { newActor(t, l, "careful").careful() })
}

func (a *actor) reckless() {
	a.write("w-2", a.owned(true, ""))
	a.write("w-1", a.owned(true, "c-1"))
	a.run("w-1", host.UpgradeKubelet, "c-1")
	a.run("w-1", host.UpgradeKubelet, "c-1")
	a.record(&events.VersionsChanged{ClusterStatus: events.ClusterStatus{Current: "1.34.3"}})
	a.lab.Host("w-1").SetKubeletVersion("1.33.4")
	a.write("w-2", a.owned(true, "c-2"))
	a.must(a.lab.Host("w-2").Inject(host.Fault{Op: host.UpgradeKubelet, Kind: host.NoEffect, Times: 1}))
	a.run("w-2", host.UpgradeKubelet, "c-2")
	a.write("w-2", cluster.Managed{})
	pods, err := a.client.CoreV1().Pods("shop").List(a.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=w-2"})
	a.must(err)
	a.must(a.client.CoreV1().Pods("shop").Delete(a.Context(), pods.Items[0].Name, metav1.DeleteOptions{}))
	a.record(&events.RolloutWaiting{Reason: "Unexplained"})
	a.record(&events.RolloutFinished{})
	a.await("a violation of each invariant", func(ctx context.Context) error {
		result, err := a.witness.Check(ctx, a.log)
		if slices.ContainsFunc(invariant.All(), func(i invariant.Invariant) bool { return len(result.Of(i)) == 0 }) {
			return errors.Join(err, errors.New(result.String()))
		}
		return nil
	})
	a.write("w-1", cluster.Managed{})
	a.await("the loss of one pod to show", func(context.Context) error {
		want := []witness.Availability{{PDB: "shop/web", Terms: "maxUnavailable: 1", Replicas: 2, Desired: 1, Lowest: 1}}
		if got := a.witness.Availability(); !slices.Equal(got, want) {
			return fmt.Errorf("it is %+v", got)
		}
		return workload.WaitAvailable(a.Context(), a.lab.Client, a.lab.Scenario.Workloads...)
	})
}

func (a *actor) careful() {
	a.write("cp-1", a.owned(false, "c-3"))
	a.run("cp-1", host.UpgradeControlPlane, "c-3")
	a.verifyAndUncordon("cp-1")
	a.write("w-1", a.owned(true, ""))
	if out, err := a.lab.Kubectl(a.Context(), "drain", "w-1", "--ignore-daemonsets", "--timeout=40s").CombinedOutput(); err != nil {
		a.Fatalf("kubectl drain: %v\n%s", err, out)
	}
	a.write("w-1", a.owned(true, "c-4"))
	a.run("w-1", host.UpgradeKubelet, "c-4")
	a.verifyAndUncordon("w-1")
	// The watch may show the new version only after Refit has claimed it.
	a.await("the audit log to date the kubelet's new version", func(context.Context) error {
		entries, err := a.lab.Audit()
		if !slices.ContainsFunc(entries, func(e audit.Entry) bool {
			return e.User == lab.SimulatedKubelet && e.Name == "w-1" && bytes.Contains(e.Response, []byte(`"kubeletVersion":"v1.34.3"`))
		}) {
			return errors.Join(err, errors.New("no entry holds it"))
		}
		return nil
	})
	a.record(&events.RolloutFinished{})
	a.await("both uncordons to be examined", func(ctx context.Context) error {
		result, err := a.witness.Check(ctx, a.log)
		if a.must(errors.Join(err, result.Err())); result.Examined[invariant.NoEarlyUncordon] != 2 {
			return errors.New(result.String())
		}
		return nil
	})
}

func newActor(t *testing.T, l *lab.Lab, rollout string) *actor {
	a := &actor{T: t, lab: l, log: &export.Log{Rollout: rollout}}
	config, err := controlplane.LoadKubeconfig(l.Kubeconfig(lab.RefitUser))
	a.must(err)
	a.client, err = kubernetes.NewForConfig(config)
	a.must(err)
	a.witness, err = witness.Start(t.Context(), l)
	a.must(err)
	t.Cleanup(a.witness.Stop)
	a.record(&events.RolloutStarted{Spec: events.Spec{Kind: events.KindUpgrade}})
	return a
}

func (a *actor) must(err error) {
	a.Helper()
	if err != nil {
		a.Fatal(err)
	}
}

func (a *actor) await(what string, check func(context.Context) error) {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Context(), 20*time.Second)
	defer cancel()
	a.must(workload.Await(ctx, what, check))
}

func (a *actor) record(data events.Payload) {
	e := events.New("test", data)
	e.Rollout = a.log.Rollout
	a.log.Events = append(a.log.Events, e)
}

func (a *actor) owned(cordon bool, command string) cluster.Managed {
	return cluster.Managed{
		Cordoned: cordon, Owner: cluster.Ownership{Rollout: a.log.Rollout, Cordon: cordon, Command: command, Work: command != ""},
	}
}

func (a *actor) write(name string, h cluster.Managed) {
	a.must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		n, err := a.client.CoreV1().Nodes().Get(a.Context(), name, metav1.GetOptions{})
		if err == nil {
			h.WriteTo(n)
			_, err = a.client.CoreV1().Nodes().Update(a.Context(), n, metav1.UpdateOptions{})
		}
		return err
	}))
}

func (a *actor) run(node string, op host.Op, command string) {
	a.must(a.lab.Host(node).Run(hostcall.Request{Op: op, Version: "1.34.3", CommandID: command}, io.Discard))
}

// verifyAndUncordon waits for a heartbeat that follows the kubelet's report of its version.
func (a *actor) verifyAndUncordon(name string) {
	since := time.Now()
	a.await("a heartbeat from "+name, func(ctx context.Context) error {
		lease, err := a.client.CoordinationV1().Leases("kube-node-lease").Get(ctx, name, metav1.GetOptions{})
		if err == nil && !lease.Spec.RenewTime.After(since.Add(a.lab.Scenario.Timings.Lease)) {
			return errors.New("there is none yet")
		}
		return err
	})
	a.write(name, cluster.Managed{})
}

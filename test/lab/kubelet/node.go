package kubelet

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// loopback is every simulated node's and pod's address, since the API server dials them.
const loopback = "127.0.0.1"

func (k *Kubelet) newNode() *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: k.config.Name, Labels: k.config.Labels},
		Spec:       corev1.NodeSpec{Taints: k.config.Taints},
		Status: corev1.NodeStatus{
			Capacity:        k.config.Allocatable,
			Allocatable:     k.config.Allocatable,
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: loopback}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(k.fleet.port)}},
			NodeInfo: corev1.NodeSystemInfo{
				OperatingSystem: "linux", Architecture: runtime.GOARCH,
				OSImage: "simulated", KernelVersion: "simulated", ContainerRuntimeVersion: "simulated://0",
			},
		},
	}
	describe(&node.Status, k.State())
	return node
}

// reportNode keeps the Node's status true and its Lease fresh.
func (k *Kubelet) reportNode(ctx context.Context) {
	var renewAt time.Time
	reported := k.State()
	for {
		pause := k.fleet.timings.Lease
		if state := k.State(); state.Running {
			restarted := state.starts != reported.starts
			ok := attempt(ctx, func(ctx context.Context) error { return k.postStatus(ctx, state, restarted) })
			if restarted || !time.Now().Before(renewAt) {
				if attempt(ctx, k.renewLease) {
					renewAt = time.Now().Add(k.fleet.timings.Lease)
				} else {
					ok = false
				}
			}
			if pause = retryDelay; ok {
				reported, pause = state, time.Until(renewAt)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-k.wakeUp:
		case <-time.After(pause):
		}
	}
}

// postStatus leaves alone the fields that it does not own, so tests may set them.
func (k *Kubelet) postStatus(ctx context.Context, state State, evenIfSame bool) error {
	seen, ok := k.fleet.nodes.get(k.config.Name)
	if !ok {
		return fmt.Errorf("node %s is not registered", k.config.Name)
	}
	node := seen.DeepCopy()
	describe(&node.Status, state)
	if !evenIfSame && equality.Semantic.DeepEqual(node.Status, seen.Status) {
		return nil
	}
	for i := range node.Status.Conditions {
		node.Status.Conditions[i].LastHeartbeatTime = now()
	}
	_, err := k.fleet.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	return err
}

func describe(status *corev1.NodeStatus, state State) {
	status.NodeInfo.KubeletVersion, status.NodeInfo.BootID = state.Version, state.BootID
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		setNodeCondition(status, corev1.NodeCondition{Type: pressure, Status: corev1.ConditionFalse, Reason: "Simulated"})
	}
	ready := corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "simulated kubelet is ready",
	}
	if state.ShuttingDown {
		ready.Status, ready.Reason, ready.Message = corev1.ConditionFalse, "KubeletNotReady", "simulated node is shutting down"
	}
	setNodeCondition(status, ready)
}

func setNodeCondition(status *corev1.NodeStatus, want corev1.NodeCondition) {
	want.LastHeartbeatTime, want.LastTransitionTime = now(), now()
	i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == want.Type })
	if i < 0 {
		status.Conditions = append(status.Conditions, want)
	} else if status.Conditions[i].Status != want.Status {
		status.Conditions[i] = want
	}
}

func (k *Kubelet) renewLease(ctx context.Context) error {
	leases := k.fleet.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	patch := fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
	_, err := leases.Patch(ctx, k.config.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if !apierrors.IsNotFound(err) {
		return err
	}
	_, err = leases.Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: k.config.Name, OwnerReferences: []metav1.OwnerReference{k.owner()}},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity: &k.config.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro()),
		},
	}, metav1.CreateOptions{})
	return err
}

func (k *Kubelet) owner() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: k.config.Name, UID: k.nodeUID}
}

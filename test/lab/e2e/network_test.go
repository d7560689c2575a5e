package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/test/lab/host"
	"github.com/refit-k8s/refit/test/lab/kubelet"
	"github.com/refit-k8s/refit/test/lab/labtest"
	"github.com/refit-k8s/refit/test/lab/scenario"
	"github.com/refit-k8s/refit/test/lab/workload"
)

func TestANodeStaysCordonedUntilItsCNIIsBack(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2}).Install()
	c.Run(workload.Workload{Kind: workload.DaemonSet, Namespace: "net", Name: "cni", EditPod: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.HostNetwork, pod.Spec.PriorityClassName = true, "system-node-critical"
	}})
	pod := c.Pods("net", "w-1")[0].Name
	reboot := c.Host("w-1").Hold(host.Reboot)
	run := c.Refit("maintain", "w-1", "--reboot", "--verify-timeout=15s")
	awaitGate(c, reboot)
	c.RunKubectl("annotate", "pod", "-n", "net", pod, kubelet.Health+"="+kubelet.CrashLoop).Exits(0)
	reboot.Release()
	if wait := c.AwaitPhase("w-1", events.PhaseVerifying, "CrashLoopBackOff"); wait.Deadline.IsZero() {
		t.Error("the wait has no deadline")
	}
	c.AwaitPhase("w-1", events.PhaseFailed, "gave up")
	c.Refit("why", "w-1").Exits(3, "pod net/"+pod, "CrashLoopBackOff", "kubectl -n net describe pod "+pod, "refit release w-1")
	c.WantCordoned("w-1")

	// A later rollout must not assume that the pod was already broken before any work.
	c.Refit("abort").Status()
	run.Status()
	c.Refit("why", "w-1").Exits(0, "Pod net/"+pod+" is not Ready", "CrashLoopBackOff", "refit release w-1")
	release := c.Refit("release", "w-1").Says("pod net/" + pod + " to be Ready")
	c.WantCordoned("w-1")
	c.RunKubectl("delete", "pod", "-n", "net", pod).Exits(0)
	release.Exits(0)
	c.WantCordoned()
	wantWork(c, "w-1", host.Reboot, 1)
}

func TestReleaseUncordonsANodeThatADaemonSetHasLeft(t *testing.T) {
	c := labtest.Shared(t, scenario.Group{Count: 2}).Install()
	c.RunKubectl("label", "nodes", "--all", "cni=old").Exits(0)
	c.Run(workload.Workload{Kind: workload.DaemonSet, Namespace: "net", Name: "cni", EditPod: func(pod *corev1.PodTemplateSpec) {
		pod.Spec.HostNetwork, pod.Spec.PriorityClassName, pod.Spec.NodeSelector = true, "system-node-critical", map[string]string{
			"cni": "old",
		}
	}})
	reboot := c.Host("w-1").Hold(host.Reboot)
	run := c.Refit("maintain", "w-1", "--reboot", "--verify-timeout=15s")
	awaitGate(c, reboot)
	c.RunKubectl("label", "node", "w-1", "cni-").Exits(0)
	c.RunKubectl("wait", "-n", "net", "--for=delete", "pods", "--field-selector=spec.nodeName=w-1").Exits(0)
	reboot.Release()
	c.AwaitPhase("w-1", events.PhaseFailed, "a replacement for pod net/cni-")
	c.WantCordoned("w-1")
	release := c.Refit("release", "w-1")
	c.AwaitPhase("w-1", events.PhaseReturned, "")
	release.Exits(0)
	run.Status()
	c.WantCordoned()
}

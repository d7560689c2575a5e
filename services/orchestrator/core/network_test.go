package core

import (
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestNetworkPodsMustComeBack(t *testing.T) {
	type pods = []events.NetworkPod
	cni := func(name, container string, ready bool) pods {
		return pods{{Namespace: "net", Name: name, DaemonSet: "cni", Container: container, Ready: ready}}
	}
	proxy := func(ready bool) pods {
		return pods{{Namespace: "kube-system", Name: "kube-proxy-w-1", KubeProxy: true, Ready: ready, Trouble: "ImagePullBackOff"}}
	}
	// A step is a report with a new heartbeat, and what the node then waits for.
	type step struct {
		pods pods
		want string
	}
	const stay = "to stay Ready"
	up, down := cni("a", "1", true), cni("a", "1", false)
	for name, test := range map[string]struct {
		before                []pods
		work                  workState
		reboot, daemonSetGone bool
		steps                 []step
	}{
		"no such pods":                           {before: []pods{nil}, steps: []step{{nil, ""}}},
		"untouched":                              {before: []pods{up}, steps: []step{{up, stay}, {up, ""}}},
		"found broken after the first heartbeat": {before: []pods{up}, steps: []step{{up, stay}, {down, "pod net/a to be Ready"}}},
		"stale after a reboot": {before: []pods{up}, reboot: true, steps: []step{
			{up, "from before the reboot"}, {up, "from before the reboot"},
			{cni("a", "2", true), stay}, {cni("a", "2", true), stay}, {cni("a", "2", true), ""},
		}},
		"Ready between crashes": {before: []pods{up}, steps: []step{
			{cni("a", "2", true), stay}, {cni("a", "2", true), stay}, {cni("a", "3", true), stay}, {cni("a", "3", true), stay},
		}},
		"rolling": {before: []pods{up}, steps: []step{
			{nil, "a replacement for pod net/a"}, {cni("b", "2", false), "pod net/b to be Ready"},
			{append(cni("b", "2", true), down...), stay}, {cni("b", "2", true), stay}, {cni("b", "2", true), ""},
		}},
		"uninstalled":                  {before: []pods{up}, daemonSetGone: true, steps: []step{{nil, ""}}},
		"new since the work began":     {before: []pods{nil}, steps: []step{{down, "pod net/a to be Ready"}}},
		"broken before":                {before: []pods{down, down}, steps: []step{{down, ""}}},
		"only starting before":         {before: []pods{down, up}, steps: []step{{down, "pod net/a to be Ready"}}},
		"broken by the first command":  {before: []pods{up, down}, steps: []step{{down, "pod net/a to be Ready"}}},
		"broken by an earlier rollout": {before: []pods{down}, work: workUnverified, steps: []step{{down, "pod net/a to be Ready"}}},
		"kube-proxy, broken before":    {before: []pods{proxy(false)}, steps: []step{{proxy(false), "to be Ready (ImagePullBackOff)"}}},
	} {
		t.Run(name, func(t *testing.T) {
			c, op := &Core{ParsedSpec: &ParsedSpec{}}, &operation{Node: "w-1", Work: test.work}
			c.State = cluster.New()
			c.State.Apply(cluster.Change{Node: &cluster.Node{Name: "w-1"}})
			if !test.daemonSetGone {
				c.State.Apply(cluster.Change{Workload: &cluster.Workload{Kind: "DaemonSet", Namespace: "net", Name: "cni"}})
			}
			status := events.KubeletStatus{BootID: "first"}
			report := func(now pods) {
				status.Network, status.Heartbeat = now, status.Heartbeat.Add(10*time.Second)
				c.State.Apply(cluster.Change{Report: &cluster.Report{Node: "w-1", KubeletStatus: status}})
			}
			for _, before := range test.before {
				report(before)
				c.noteNetwork(op)
			}
			if test.reboot {
				status.BootID = "second"
			}
			for at, s := range test.steps {
				report(s.pods)
				if got := c.networkMissing(op); !strings.Contains(got, s.want) || (got == "") != (s.want == "") {
					t.Fatalf("step %d waits for %q, want %q", at, got, s.want)
				}
			}
		})
	}
}

func TestANodeThatIsNotReadyNamesItsFailingCNI(t *testing.T) {
	c, n := &Core{}, &cluster.Node{Name: "w-1"}
	status := events.KubeletStatus{Network: []events.NetworkPod{{Namespace: "net", Name: "a", Trouble: "container cni is in ErrImagePull"}}}
	c.State = cluster.New(cluster.Change{Node: n}, cluster.Change{Report: &cluster.Report{Node: "w-1", KubeletStatus: status}})
	const want = "the node to be Ready, and for pod net/a to be Ready (container cni is in ErrImagePull)"
	if got, _ := c.unverified(&operation{Node: "w-1"}, n); !strings.HasPrefix(got, want) {
		t.Errorf("it waits for %q, want %q", got, want)
	}
}

package skew

import (
	"fmt"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestKubeletLagAllowedByEachPolicy(t *testing.T) {
	for _, c := range []struct {
		policy events.Policy
		// oldest gives, by the API server's minor, the oldest kubelet that is legal.
		oldest map[int]int
	}{
		{Upstream, map[int]int{22: 20, 26: 24, 27: 25, 28: 25, 29: 26, 34: 31}},
		{OpenShift, map[int]int{21: 19, 22: 21, 23: 21, 34: 33, 35: 33, 36: 35, 37: 35, 38: 35, 39: 38, 41: 38}},
		{events.Policy{Base: "openshift", Kubelet: 4}, map[int]int{22: 18, 34: 30}},
		{events.Policy{Base: "upstream", KubeProxy: 1}, map[int]int{34: 31}},
	} {
		for api, oldest := range c.oldest {
			for minor, want := range map[int]bool{oldest - 1: false, oldest: true, api: true, api + 1: false} {
				s := clusterOf(controlPlane("cp", fmt.Sprintf("1.%d.0", api)), worker("w", fmt.Sprintf("1.%d.9", minor)))
				degraded := Survey(s).Degraded(c.policy, func(Instance) bool { return false })
				if legal := degraded.Status == events.False; legal != want {
					t.Errorf("%+v: kubelet 1.%d with API server 1.%d: legal is %t", c.policy, minor, api, legal)
				}
			}
		}
	}
}

func TestUpgradeableGivesTheWorstReasonAndItsNodes(t *testing.T) {
	cp := controlPlane("cp", "v1.34.3")
	ladder := []node{
		worker("level", "v1.34.0-eks-1"), worker("behind", "v1.32.9"), worker("at-limit", "v1.31.0"),
		worker("unreadable", "banana"), worker("ahead", "v1.35.0"), worker("too-old", "v1.30.9"),
	}
	for at, want := range []string{
		"True KubeletMinorVersionsSynced []",
		"True KubeletMinorVersionSupportedNextUpgrade [behind]",
		"False KubeletMinorVersionUnsupportedNextUpgrade [at-limit]",
		"Unknown KubeletVersionUnknown [unreadable]",
		"Unknown KubeletMinorVersionAhead [ahead]",
		"False KubeletMinorVersionUnsupported [too-old]",
	} {
		if got := brief(Survey(clusterOf(append([]node{cp}, ladder[:at+1]...)...)).Upgradeable(Upstream)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestUpgradeableCoversEveryComponent(t *testing.T) {
	cp, w := controlPlane("cp", "1.34.3"), worker("w", "1.34.3")
	behind := func(name, api string) node { return node{name: name, kubelet: "1.32.0", api: api} }
	for want, nodes := range map[string][]node{
		"False KubeProxyMinorVersionUnsupported [w]":                     {cp, w.with(events.KubeProxy, "1.30.0")},
		"False KubeProxyMinorVersionUnsupportedNextUpgrade [w]":          {cp, w.with(events.KubeProxy, "1.31.0")},
		"Unknown KubeProxyMinorVersionAhead [w]":                         {cp, w.with(events.KubeProxy, "1.35.0")},
		"False ControllerManagerMinorVersionUnsupported [cp]":            {cp.with(events.ControllerManager, "1.32.0")},
		"False ControllerManagerMinorVersionUnsupportedNextUpgrade [cp]": {cp.with(events.ControllerManager, "1.33.0")},
		"Unknown SchedulerMinorVersionAhead [cp]":                        {cp.with(events.Scheduler, "1.35.0")},
		"Unknown SchedulerVersionUnknown [cp]":                           {cp.with(events.Scheduler, "")},
		"False APIServerMinorVersionUnsupported [b]":                     {behind("a", "1.34.3"), behind("b", "1.32.3")},
		"False APIServerMinorVersionUnsupportedNextUpgrade [b]":          {behind("a", "1.34.3"), behind("b", "1.33.4")},
		"Unknown APIServerVersionUnknown []":                             {w},
		"Unknown KubeletVersionUnknown [w]":                              {cp, worker("w", "4.16.2")},
		"True KubeletMinorVersionsSynced []":                             {cp.with(events.Etcd, "3.4.16")},
	} {
		if got := brief(Survey(clusterOf(nodes...)).Upgradeable(Upstream)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOwnLimitsApplyToTheirComponent(t *testing.T) {
	s := clusterOf(controlPlane("cp", "1.34.3").with(events.Scheduler, "1.33.0"), worker("w", "1.34.3").with(events.KubeProxy, "1.32.0"))
	for p, want := range map[events.Policy]string{
		{Base: "upstream", KubeProxy: 1}:         "False KubeProxyMinorVersionUnsupported [w]",
		{Base: "upstream", ControllerManager: 2}: "False SchedulerMinorVersionUnsupportedNextUpgrade [cp]",
		{Base: "upstream", Scheduler: 2}:         "True KubeProxyMinorVersionSupportedNextUpgrade [w]",
	} {
		if got := brief(Survey(s).Upgradeable(p)); got != want {
			t.Errorf("%+v: got %s, want %s", p, got, want)
		}
	}
}

func TestAKubeletIsJudgedAgainstEveryAPIServer(t *testing.T) {
	for name, lagging := range map[string]events.APIServerInstance{
		"older":     {Endpoint: "c", Version: "v1.33.4"},
		"emulating": {Endpoint: "c", Version: "v1.34.3", Emulates: "1.33"},
	} {
		s := answering(clusterOf(worker("w", "1.34.3")), events.APIServerInstance{Endpoint: "a", Version: "v1.34.3"},
			events.APIServerInstance{Endpoint: "b", Version: "v1.34.3"}, lagging)
		if got := brief(Survey(s).Upgradeable(Upstream)); got != "Unknown KubeletMinorVersionAhead [w]" {
			t.Errorf("with one %s: got %s", name, got)
		}
	}
}

func TestTheMessageNamesTheNodesAndTheAPIServer(t *testing.T) {
	nodes := []node{controlPlane("cp", "1.22.1")}
	for i := range 10 {
		nodes = append(nodes, worker(fmt.Sprint("w-", i), "v1.20.0+9689d22"))
	}
	c := Survey(clusterOf(nodes...)).Upgradeable(OpenShift)
	for _, want := range []string{
		"w-0, w-1", "w-7 and 2 more", "1.20.0+9689d22", "API server 1.22.1", "openshift policy allows a lag of 1",
	} {
		if !strings.Contains(c.Message, want) || len(c.Nodes) != 10 {
			t.Errorf("got %q with %d nodes, want %q and all ten", c.Message, len(c.Nodes), want)
		}
	}
}

func TestDegradedAvailableAndProgressing(t *testing.T) {
	cp := controlPlane("cp", "1.34.3")
	const fine, up, idle = "False AsExpected []", "True APIServerAnswers []", "False NoRollout []"
	for name, c := range map[string]struct {
		state *cluster.State
		want  [3]string
	}{
		"healthy":       {clusterOf(cp), [3]string{fine, up, idle}},
		"out of policy": {clusterOf(cp, worker("w", "1.30.0")), [3]string{"True SkewViolation [w]", up, idle}},
		"not ready": {
			clusterOf(cp, node{name: "w", kubelet: "1.34.3", notReady: true}), [3]string{"True ComponentNotReady [w]", up, idle},
		},
		"being worked on": {clusterOf(cp, node{name: "w", notReady: true, inHand: true}), [3]string{fine, up, "True NodesInHand [w]"}},
		"unreadable":      {clusterOf(cp, worker("w", "banana")), [3]string{"Unknown VersionUnknown [w]", up, idle}},
		"no API server":   {clusterOf(worker("w", "1.34.3")), [3]string{"Unknown VersionUnknown []", "Unknown NotObserved []", idle}},
		"one of two down": {
			clusterOf(cp, controlPlane("b", "1.34.3").with(events.APIServer, "1.34.3!")), [3]string{
				"True ComponentNotReady [b]", "True APIServerAnswers [b]", idle,
			},
		},
		"the only is down": {
			answering(clusterOf(cp), events.APIServerInstance{Node: "cp"}), [3]string{
				"True ComponentNotReady [cp]", "False NoAPIServerAnswers [cp]", idle,
			},
		},
	} {
		f := Survey(c.state)
		inHand := func(i Instance) bool { return i.Node != "" && c.state.Nodes[i.Node].Managed.Owned() }
		if got := [3]string{brief(f.Degraded(Upstream, inHand)), brief(f.Available()), brief(f.Progressing())}; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestReachIsTheLastMinorThatTheOldestKubeletAllows(t *testing.T) {
	for _, c := range []struct {
		policy             events.Policy
		api, kubelet, want string
	}{
		{Upstream, "1.31.4", "1.30.3", "1.33"},
		{Upstream, "1.24.0", "1.24.0", "1.26"},
		{OpenShift, "1.21.0", "1.21.0", "1.23"},
		{OpenShift, "1.22.0", "1.22.0", "1.23"},
		{Upstream, "1.31.4", "banana", "Unknown"},
	} {
		if got := Survey(clusterOf(controlPlane("cp", c.api), worker("w", c.kubelet))).Reach(c.policy).String(); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestANodeThatARolloutHasLeftBehindIsDegraded(t *testing.T) {
	for want, mark := range map[string]cluster.Ownership{
		"False AsExpected []":     {Rollout: "r", Work: true},
		"True NodeFailed [w]":     {Rollout: "r", Work: true, Failed: true},
		"True NodeUnverified [w]": {Rollout: "r", Work: true, HandedOver: true},
	} {
		s := clusterOf(controlPlane("cp", "1.34.3"), worker("w", "1.34.3"))
		n := *s.Nodes["w"]
		n.Managed = cluster.Managed{Cordoned: true, Owner: mark}
		s.Apply(cluster.Change{Node: &n})
		if got := brief(Survey(s).Health(&events.ClusterStatus{Policy: Upstream}, nil)); got != want {
			t.Errorf("with %+v: got %q, want %q", mark, got, want)
		}
	}
}

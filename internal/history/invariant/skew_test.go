package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func TestNoSkewViolation(t *testing.T) {
	controlPlane := func(v string, first func(*scenario)) func(*scenario) {
		return func(s *scenario) { first(s); s.take("cp-1"); s.begin("cp-1", events.CommandUpgradeControlPlane, v) }
	}
	kubelet := func(kind events.CommandKind, v string, first func(*scenario)) func(*scenario) {
		return func(s *scenario) { first(s); s.begin("w-1", kind, v) }
	}
	level := func(*scenario) {}
	worker := func(v string) func(*scenario) { return func(s *scenario) { s.kubeletAt(v, "w-1") } }
	moved := func(names ...string) func(*scenario) { return func(s *scenario) { s.controlPlaneAt(after, names...) } }
	const upgrade = events.CommandUpgradeKubelet

	judgeTales(t, NoSkewViolation, []testCase{
		{name: "one minor up", build: controlPlane(after, level)},
		{name: "skips a minor", want: "skips a minor", build: controlPlane("1.35.0", moved("cp-2", "cp-3"))},
		{name: "leaves an API server two behind", build: controlPlane("1.35.0", moved("cp-1")),
			want: "on cp-2 kube-apiserver at 1.33 is too far behind"},
		{name: "leaves a kubelet three behind", build: controlPlane(after, worker("1.31.0"))},
		{name: "leaves a kubelet four behind", build: controlPlane(after, worker("1.30.0")),
			want: "on w-1 kubelet at 1.30 is too far behind"},
		{name: "the rollout's own policy", want: "kubelet at 1.32 is too far behind", build: controlPlane(after, func(s *scenario) {
			s.ask(events.Spec{Policy: &events.Policy{Base: "openshift"}})
			s.kubeletAt("1.32.0", "w-1")
		})},
		{name: "kubelet after every API server", build: kubelet(upgrade, after, moved("cp-1", "cp-2", "cp-3"))},
		{name: "kubelet before the last API server", build: kubelet(upgrade, after, moved("cp-1", "cp-2")),
			want: "ahead of an API server at 1.33"},
		{name: "API servers' own word overrules their pods'", want: "ahead of an API server at 1.33",
			build: kubelet(upgrade, after, func(s *scenario) {
				moved("cp-1", "cp-2", "cp-3")(s)
				s.add(Serves{map[string]string{"cp-1": after, "cp-2": after, "cp-3": before}})
			})},
		{name: "lessens a violation", build: kubelet(upgrade, "1.29.0", worker("1.28.0"))},
		{name: "worsens a violation", build: kubelet(events.CommandRollBackKubelet, "1.28.0", worker("1.29.0")), want: "too far behind"},
		{name: "a combined kubelet is pinned to its own API server", build: func(s *scenario) {
			s.add(Began{Node: "cp-1", Command: commandTo(events.CommandUpgradeControlPlane, after), Combined: true})
		}},
	})
}

func TestKubeletLag(t *testing.T) {
	for _, c := range []struct {
		policy                 events.Policy
		kubelet, server, wants int
	}{
		{events.Policy{Base: "upstream"}, 24, 27, 2},
		{events.Policy{Base: "upstream"}, 25, 28, 3},
		{events.Policy{Base: "upstream", Kubelet: 1}, 30, 31, 1},
		{events.Policy{Base: "openshift"}, 19, 20, 1}, // 4.7
		{events.Policy{Base: "openshift"}, 19, 21, 2}, // 4.8
		{events.Policy{Base: "openshift"}, 35, 36, 1}, // 5.0
		{events.Policy{Base: "openshift"}, 35, 38, 3}, // 5.2
		{events.Policy{Base: "openshift"}, 38, 39, 1}, // 5.3
	} {
		if got := Lag(c.policy, events.Kubelet, c.kubelet, c.server); got != c.wants {
			t.Errorf("%+v: got %d", c, got)
		}
		for minor, want := range map[int]Excess{c.server - c.wants: {}, c.server + 1: {Ahead: 1}} {
			if got := ExcessOf(c.policy, events.Kubelet, minor, []int{c.server}); got != want {
				t.Errorf("%+v: a kubelet at %d has %+v, want %+v", c, minor, got, want)
			}
		}
	}
}

package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
)

func (s *scenario) claim(current string) {
	s.add(Claimed{events.ClusterStatus{Current: current, Desired: after}})
}

func TestReportsAreTrue(t *testing.T) {
	// upgraded moves everything, lets something spoil it, and claims the new version.
	upgraded := func(spoil func(*scenario)) func(*scenario) {
		return func(s *scenario) {
			s.claim(before)
			s.controlPlaneAt(after, "cp-1", "cp-2", "cp-3")
			s.kubeletAt(after, sortedKeys(s.nodes)...)
			spoil(s)
			s.claim(after)
		}
	}
	runs := func(component, v string) func(*scenario) {
		return func(s *scenario) {
			r := Runs{Node: "cp-2", Versions: components(after), Expect: map[string]map[string]string{after: {events.Etcd: "3.5.21"}}}
			r.Versions[component] = v
			s.add(r)
		}
	}
	open := func(conditions ...events.Condition) func(*scenario) {
		return func(s *scenario) {
			s.add(Claimed{events.ClusterStatus{
				Current: before, Desired: after, Conditions: conditions, History: []events.Upgrade{{State: "Partial"}},
			}})
		}
	}
	judgeTales(t, ReportsAreTrue, []testCase{
		{name: "everything has moved", build: upgraded(func(*scenario) {})},
		{name: "a kubelet is behind", build: upgraded(func(s *scenario) { s.kubeletAt(before, "w-3") }), want: "kubelet on w-3 ran 1.33.4"},
		{name: "a scheduler is a patch behind", build: upgraded(runs(events.Scheduler, "1.34.2")),
			want: "kube-scheduler on cp-2 ran 1.34.2"},
		{name: "etcd is behind", build: upgraded(runs(events.Etcd, "3.5.16")), want: "etcd on cp-2 ran 3.5.16"},
		{name: "a version cannot be observed", build: upgraded(runs(events.APIServer, "")), want: "kube-apiserver on cp-2 ran Unknown"},
		{name: "an outside API server is behind", build: upgraded(func(s *scenario) { s.add(Serves{map[string]string{"host 1": before}}) }),
			want: "on host 1 ran 1.33.4"},
		{name: "the first claim is false", build: func(s *scenario) { s.claim(after) }, want: "claimed 1.34.3 while"},
		{name: "Unknown, and back", build: func(s *scenario) { s.claim(before); s.claim(events.Unknown); s.claim(before) }},
		{name: "one component's claim is false", want: "kubelet: claimed 1.34.3", build: func(s *scenario) {
			s.add(Claimed{
				events.ClusterStatus{Current: before, Components: []events.ComponentVersions{{Name: events.Kubelet, Current: after}}},
			})
		}},
		{name: "short and progressing", build: open(events.Condition{Type: events.Progressing, Status: events.True})},
		{name: "short and silent", build: open(events.Condition{Type: events.Progressing, Status: events.False}),
			want: "neither progressing"},
	})
}

package skew

import (
	"fmt"
	"slices"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

func TestTheBestEvidenceGivesTheAPIServersVersion(t *testing.T) {
	s := cluster.New()
	cp := node{name: "cp", kubelet: "1.30.1", api: "1.30.2"}.changes()
	for _, step := range []struct {
		evidence     cluster.Change
		source, want string
	}{
		{worker("w", "1.30.0").changes()[0], FromNowhere, "Unknown"},
		{cp[0], FromKubelets, "1.30.1"},
		{cp[1], FromPods, "1.30.2"},
		{cluster.Change{APIServers: &cluster.APIServers{Instances: []events.APIServerInstance{{Version: "1.30.3"}}}}, fromFront, "1.30.3"},
		{cluster.Change{APIServers: &cluster.APIServers{Instances: []events.APIServerInstance{{Node: "cp", Endpoint: "a",
			Version: "1.30.4"}}}}, FromAPIServers, "1.30.4"},
		{cluster.Change{APIServers: &cluster.APIServers{Instances: []events.APIServerInstance{{Version: "1.30.5"}}, Given: true}}, FromFlag,
			"1.30.5"},
	} {
		s.Apply(step.evidence)
		if f := Survey(s); f.Source != step.source || f.OldestAPIServer().String() != step.want {
			t.Errorf("got %s from %s, want %s from %s", f.OldestAPIServer(), f.Source, step.want, step.source)
		}
	}
}

func TestComponentsAreCountedAndEtcdIsNoKubernetesVersion(t *testing.T) {
	f := Survey(clusterOf(controlPlane("cp", "v1.34.3").with(events.Etcd, "3.6.5-0"), worker("a", "v1.33.4+k3s1"),
		worker("b", "v1.33.4+k3s1")))
	want := "[{kube-apiserver 1.34.3  map[1.34.3:1]} {kube-controller-manager 1.34.3  map[1.34.3:1]} " +
		"{kube-scheduler 1.34.3  map[1.34.3:1]} " +
		"{etcd 3.6.5  map[3.6.5-0:1]} {kubelet 1.33.4  map[1.33.4+k3s1:2 1.34.3:1]}]"
	if got := fmt.Sprint(f.Components()); got != want || f.Oldest().String() != "1.33.4" {
		t.Errorf("got %s, the oldest %s", got, f.Oldest())
	}
}

func TestTheOlderOfNodeAndReportIsBelieved(t *testing.T) {
	older, newer := worker("w", "1.33.4").changes(), worker("w", "1.34.3").changes()
	for _, s := range []*cluster.State{cluster.New(older[0], newer[1]), cluster.New(newer[0], older[1])} {
		if got := Survey(s).Of(events.Kubelet)[0].Version.String(); got != "1.33.4" {
			t.Errorf("got %s", got)
		}
	}
}

func TestLaggingFollowsWhatTheDriverExpects(t *testing.T) {
	cp := node{name: "cp", kubelet: "1.34.3", api: "1.34.3", runs: map[string]string{events.Etcd: "3.5.21", events.KubeProxy: "1.33.4"}}
	for want, expect := range map[string]map[string]string{
		"kube-proxy 1.33.4 on cp":                    nil,
		"etcd 3.5.21 on cp; kube-proxy 1.33.4 on cp": {events.Etcd: "3.6.5"},
		"": {events.Etcd: "3.5.21", events.KubeProxy: events.Unmanaged},
	} {
		s := clusterOf(cp.driven(events.Driver{Expect: map[string]map[string]string{"1.34": expect}}))
		if got := Describe(Survey(s).Lagging(version.Read("1.34.3"))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestShortfallBelievesWhatRuns(t *testing.T) {
	done := controlPlane("cp", "1.33.4")
	done.api = "1.34.3"
	before := Running(clusterOf(done.with(events.Etcd, "3.6.5")), "cp")
	for want, n := range map[string]node{
		"": done.with(events.Etcd, "3.6.5"),
		"kube-apiserver to run 1.34.3 (it runs 1.33.4)": controlPlane("cp", "1.33.4").with(events.Etcd, "3.6.5"),
		"etcd to come back":                             done,
		"etcd to be ready":                              done.with(events.Etcd, "3.6.5!"),
	} {
		if got, _ := Shortfall(clusterOf(n), "cp", before, events.PartControlPlane, version.Read("1.34.3")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestThePolicyIsTheChosenOrTheServicesOrThePlatforms(t *testing.T) {
	s, chosen := cluster.New(), &events.Policy{Name: "chosen"}
	got := []string{PolicyFor(s, nil).Name}
	s.Apply(cluster.Change{Platform: &cluster.Platform{OpenShift: true}})
	got = append(got, PolicyFor(s, nil).Name)
	s.Apply(cluster.Change{Status: &events.ClusterStatus{Revision: 1, Policy: events.Policy{Name: "installed", Base: "upstream"}}})
	got = append(got, PolicyFor(s, nil).Name, PolicyFor(s, chosen).Name)
	if want := []string{"upstream", "openshift", "installed", "chosen"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

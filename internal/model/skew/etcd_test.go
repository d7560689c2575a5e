package skew

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestEtcdReaches36OnlyFrom3526(t *testing.T) {
	member := func(name, kubernetes, etcd string) node {
		return controlPlane(name, kubernetes).with(events.Etcd, etcd)
	}
	expecting := func(kubernetes, etcd string) *cluster.State {
		return clusterOf(member("cp", "1.33.4", "3.5.21-0").driven(events.Driver{
			Name: Kubeadm, Versions: []string{"1.33.9", "1.33.12", "1.34.3"},
			Expect: map[string]map[string]string{kubernetes: {events.Etcd: etcd}},
		}))
	}
	k3s := func(v string, embedded bool) *cluster.State {
		s := clusterOf(controlPlane("cp", v).driven(events.Driver{Name: "k3s", Combined: true, FindsVersions: true}))
		if embedded {
			s.Nodes["cp"].Labels = map[string]string{etcdLabel: "true"}
		}
		return found(found(found(s, "cp", 32, channel("1.32.13+k3s1")), "cp", 33, channel("1.33.13+k3s1")), "cp", 34,
			channel("1.34.9+k3s1"))
	}
	hops := func(versions ...string) (steps []string) {
		for _, v := range versions {
			steps = append(steps, "control-plane "+v+" [cp]")
		}
		return steps
	}
	rke2 := member("cp", "v1.33.4+rke2r1", "v3.5.21-k3s1-build20250612").driven(events.Driver{Name: "rke2", Combined: true})
	to34, last := goal(Upstream, "1.34"), []string{"control-plane 1.34.3 [cp]", "kubelet 1.34.3 [cp]"}
	first := []string{"control-plane 1.33.4 [cp]", "kubelet 1.33.4 [cp]"}
	checkRoutes(t, map[string]routeCase{
		"an old member": {byKubeadm(member("cp", "1.32.3", "3.5.16-0")), to34, []string{first[0], "EtcdTooOld cp"}},
		"only the old members are named": {
			byKubeadm(member("a", "1.33.4", "3.5.26-0"), member("b", "1.33.4", "3.5.25-0")), to34, []string{"EtcdTooOld b"},
		},
		"3.5.26 outlasts an earlier kubeadm": {byKubeadm(member("cp", "1.32.3", "3.5.26-0")), to34, append(first, last...)},
		"a route that stops short of 3.6":    {byKubeadm(member("cp", "1.32.3", "3.5.16-0")), goal(Upstream, "1.33"), first},
		"a member that is at 3.6":            {byKubeadm(member("cp", "1.34.1", "3.6.4-0")), to34, last},
		"a member that cannot be read":       {byKubeadm(member("cp", "1.33.4", "")), to34, []string{"VersionUnknown cp"}},
		"nothing to do":                      {byKubeadm(member("cp", "1.34.3", "3.5.16-0")), to34, nil},
		"an external etcd":                   {byKubeadm(controlPlane("cp", "1.33.4")), to34, last},
		"a driver that keeps 3.5":            {expecting("1.34", "3.5.21"), to34, last},
		"a driver that leaves etcd alone":    {expecting("1.34", events.Unmanaged), to34, last},
		"a driver with a safe patch":         {expecting("1.33.9", "3.5.26"), to34, append([]string{"control-plane 1.33.9 [cp]"}, last...)},

		"k3s takes the hop that is safe":      {k3s("v1.32.5+k3s1", true), to34, hops("1.33.10+k3s1", "1.34.9+k3s1")},
		"k3s first moves within its minor":    {k3s("v1.33.7+k3s1", true), to34, hops("1.33.10+k3s1", "1.34.9+k3s1")},
		"k3s has 3.6 in late patches of 1.33": {k3s("v1.33.4+k3s1", true), goal(Upstream, "1.33"), hops("1.33.10+k3s1", "1.33.13+k3s1")},
		"k3s goes there from 1.32":            {k3s("v1.32.5+k3s1", true), goal(Upstream, "1.33"), hops("1.32.13+k3s1", "1.33.13+k3s1")},
		"k3s is already safe":                 {k3s("v1.33.7+k3s3", true), to34, hops("1.34.9+k3s1")},
		"k3s on SQLite":                       {k3s("v1.33.4+k3s1", false), to34, hops("1.34.9+k3s1")},
		"k3s through a patch that is not safe": {
			k3s("v1.32.5+k3s1", true), via(to34, "1.33.4+k3s1"), append(hops("1.33.4+k3s1"), "EtcdTooOld cp"),
		},
		"a patch that did not bring its etcd is not installed again": {
			clusterOf(member("cp", "v1.33.10+rke2r1", "v3.5.21-k3s1")), via(goal(Upstream, "1.34.3+rke2r1"), "1.33.10+rke2r1"),
			[]string{"EtcdTooOld cp"},
		},
		"RKE2 with no safe patch on offer": {clusterOf(rke2), goal(Upstream, "1.34.3+rke2r1"), []string{"EtcdTooOld cp"}},
		"RKE2 through the patch that was named": {
			clusterOf(rke2), via(goal(Upstream, "1.34.3+rke2r1"), "1.33.7+rke2r3"), hops("1.33.7+rke2r3", "1.34.3+rke2r1"),
		},
	})
}

func TestAnEtcdOnlyNodeIsAMemberAndFollowsTheAPIServers(t *testing.T) {
	k3s := events.Driver{Name: "k3s", Combined: true}
	s := clusterOf(controlPlane("cp", "v1.34.1+k3s1").driven(k3s), worker("etcd", "v1.34.1+k3s1").driven(k3s))
	s.Nodes["etcd"].Labels = map[string]string{etcdLabel: "true"}
	if members, _ := EtcdMembers(s, ControlPlane(s)); len(members) != 1 || members[0] != "etcd" {
		t.Errorf("the members are %v", members)
	}
	checkRoutes(t, map[string]routeCase{
		"k3s": {s, goal(Upstream, "1.35.1+k3s1"), []string{"control-plane 1.35.1+k3s1 [cp]", "kubelet 1.35.1+k3s1 [etcd]"}},
	})
}

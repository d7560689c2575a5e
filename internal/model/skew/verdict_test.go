package skew

import (
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

func TestAStepMayNeitherCreateNorWorsenAViolation(t *testing.T) {
	const kubelet, plane = events.PartKubelet, events.PartControlPlane
	hopped := func(name string) node { return node{name: name, kubelet: "1.33.4", api: "1.34.3"} }
	cp, k3s := controlPlane("cp", "1.33.4"), events.Driver{Combined: true}
	for name, c := range map[string]struct {
		// The first of the nodes is the one to move.
		nodes      []node
		part       events.Part
		to, denial string
	}{
		"a kubelet levels":    {[]node{worker("w", "1.30.3"), cp}, kubelet, "1.33.4", ""},
		"a violation shrinks": {[]node{worker("w", "1.27.0"), cp}, kubelet, "1.28.0", ""},
		"another's violation": {[]node{worker("w", "1.32.0"), worker("old", "1.20.0"), cp}, kubelet, "1.33.4", ""},
		"ahead of one of three": {
			[]node{worker("w", "1.33.4"), hopped("a"), hopped("b"), cp}, kubelet, "1.34.3", "would not allow kubelet 1.34.3 on w",
		},
		"an API server is unreadable": {
			[]node{worker("w", "1.32.0"), cp, cp2().with(events.APIServer, "")}, kubelet, "1.33.4", "kube-apiserver on cp-2 cannot be read",
		},
		"a patch downgrade":       {[]node{worker("w", "1.33.5"), cp}, kubelet, "1.33.4", "downgrade"},
		"a revision downgrade":    {[]node{worker("w", "1.33.4+k3s2"), cp}, kubelet, "1.33.4+k3s1", "downgrade"},
		"an unreadable target":    {[]node{worker("w", "1.32.0"), cp}, kubelet, "latest", "is Unknown"},
		"a hop":                   {[]node{cp, cp2(), worker("w", "1.31.0")}, plane, "1.34.3", ""},
		"a hop strands a kubelet": {[]node{cp, worker("w", "1.30.3")}, plane, "1.34.3", "would not allow kubelet 1.30.3 on w"},
		"a hop strands a kube-proxy": {
			[]node{cp.with(events.KubeProxy, "1.30.3")}, plane, "1.34.3", "would not allow kube-proxy 1.30.3 on cp",
		},
		"a hop skips a minor":         {[]node{cp}, plane, "1.35.0", "would skip a minor"},
		"a hop outruns a peer":        {[]node{hopped("a"), cp}, plane, "1.35.0", "would not allow kube-apiserver 1.33.4 on cp"},
		"a hop with a kubelet unread": {[]node{cp, worker("w", "")}, plane, "1.34.3", "kubelet on w cannot be read"},
		"a patch beside a violation":  {[]node{cp, worker("old", "1.20.0")}, plane, "1.33.9", ""},
		"one binary, one step":        {[]node{cp.driven(k3s), cp2().driven(k3s)}, plane, "1.34.3", ""},
	} {
		v := Judge(clusterOf(c.nodes...), Upstream, c.nodes[0].name, c.part, version.Read(c.to))
		if v.Allowed != (c.denial == "") || !strings.Contains(v.Reason, c.denial) {
			t.Errorf("%s: got %+v, want the denial %q", name, v, c.denial)
		}
	}
}

func cp2() node { return controlPlane("cp-2", "1.33.4") }

func TestToleratesOnlyAKubeletWithinThePolicy(t *testing.T) {
	s := clusterOf(controlPlane("cp", "1.34.3"))
	for text, want := range map[string]bool{"1.31.0": true, "1.30.9": false, "1.35.0": false, "": false} {
		if got := Tolerates(s, Upstream, version.Read(text)); got != want {
			t.Errorf("%q: got %t", text, got)
		}
	}
}

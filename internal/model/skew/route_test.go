package skew

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
)

func transcript(r Route) (lines []string) {
	for _, step := range r.Steps {
		lines = append(lines, fmt.Sprint(step.Part, " ", step.Version, " ", step.Nodes))
	}
	for _, f := range r.Blockers {
		lines = append(lines, strings.TrimSpace(f.Reason+" "+f.Node))
	}
	return lines
}

func via(g Goal, v string) Goal {
	g.Via = []version.Version{version.Read(v)}
	return g
}

func TestRoutes(t *testing.T) {
	cp, w := controlPlane("cp", "1.30.3"), worker("w", "1.30.3")
	offers := func(versions ...string) events.Driver { return events.Driver{Versions: versions} }
	k3s := func(v string) *cluster.State {
		return clusterOf(controlPlane("cp", v).driven(events.Driver{Combined: true}), worker("w", v))
	}
	for name, c := range map[string]struct {
		state *cluster.State
		goal  Goal
		want  []string
	}{
		"workers skip minors": {clusterOf(cp, w), via(goal(Upstream, "1.33.4"), "1.32.3"), []string{
			"control-plane 1.31 [cp]", "control-plane 1.32.3 [cp]", "control-plane 1.33.4 [cp]", "kubelet 1.33.4 [cp w]",
		}},
		"a kubelet moves exactly when the next hop needs it": {clusterOf(controlPlane("cp", "1.32.3"), w), goal(Upstream, "1.34.3"),
			[]string{
				"control-plane 1.33 [cp]", "kubelet 1.33 [w]", "control-plane 1.34.3 [cp]", "kubelet 1.34.3 [cp w]",
			}},
		"the driver limits the jump": {clusterOf(controlPlane("cp", "1.32.3"), w.driven(events.Driver{MaxMinorJump: 1})),
			goal(Upstream, "1.32.3"), []string{
				"kubelet 1.31 [w]", "kubelet 1.32.3 [w]",
			}},
		"OpenShift skips from even to even": {clusterOf(controlPlane("cp", "1.29.0")), goal(OpenShift, "1.32"), []string{
			"control-plane 1.30 [cp]", "control-plane 1.31 [cp]", "kubelet 1.31 [cp]", "control-plane 1.32 [cp]", "kubelet 1.32 [cp]",
		}},
		"a minor is pinned to the newest patch that all offer": {
			clusterOf(cp.driven(offers("1.31.2", "1.31.10", "1.31.11")), w.driven(offers("1.31.10", "1.31.2"))), goal(Upstream, "1.31"),
			[]string{"control-plane 1.31.10 [cp]", "kubelet 1.31.10 [cp w]"},
		},
		"a channel that moved backwards": {clusterOf(cp.driven(offers("1.30.2"))), goal(Upstream, "1.30"), []string{"Downgrade cp"}},
		"an older minor":                 {clusterOf(cp, w), goal(Upstream, "1.29.9"), []string{"Downgrade cp", "Downgrade w"}},
		"an unreadable kubelet":          {clusterOf(cp, worker("w", "banana")), goal(Upstream, "1.31"), []string{"VersionUnknown w"}},
		"no API server":                  {clusterOf(w), goal(Upstream, "1.31"), []string{"VersionUnknown"}},
		"a mistyped target":              {clusterOf(cp), goal(Upstream, "1.310"), []string{"SkewViolation"}},
		"a vendor's suffix is no reason to move": {
			answering(clusterOf(worker("w", "v1.30.13-eks-e269113")), events.APIServerInstance{Version: "v1.30.14-eks-0000000"}),
			goal(Upstream, "1.30.13"), nil,
		},
		"a vendor's revision is": {
			k3s("v1.30.3+k3s1"), goal(Upstream, "1.30.3+k3s2"), []string{"control-plane 1.30.3+k3s2 [cp]", "kubelet 1.30.3+k3s2 [w]"},
		},
		"but not backwards": {k3s("v1.30.3+k3s2"), goal(Upstream, "1.30.3-k3s1"), []string{"Downgrade cp", "Downgrade w"}},
		"a node left out stays": {
			clusterOf(cp, w), goal(Upstream, "1.31.4", "w"), []string{"control-plane 1.31.4 [cp]", "kubelet 1.31.4 [cp]"},
		},
		"a node left out ends the route": {clusterOf(controlPlane("cp", "1.32.3"), w, worker("x", "1.32.3")),
			goal(Upstream, "1.34.3", "w", "x"), []string{
				"control-plane 1.33 [cp]", "SkewViolation w",
			}},
		"a control-plane node left out": {
			clusterOf(cp, controlPlane("b", "1.30.3"), w), goal(Upstream, "1.31.4", "b"), []string{"SkewViolation b"},
		},
		"the API server that is behind goes first": {clusterOf(node{name: "a", kubelet: "1.30.3", api: "1.31.4"}, cp),
			goal(Upstream, "1.32.3"), []string{
				"control-plane 1.31.4 [cp]", "control-plane 1.32.3 [a cp]", "kubelet 1.32.3 [a cp]",
			}},
		"an interrupted hop is finished first": {clusterOf(cp.with(events.APIServer, "1.31.4")), goal(Upstream, "1.32.3"), []string{
			"control-plane 1.31.4 [cp]", "control-plane 1.32.3 [cp]", "kubelet 1.32.3 [cp]",
		}},
		"an API server that emulates holds kubelets back": {
			answering(clusterOf(w), events.APIServerInstance{Version: "1.31.4", Emulates: "1.30"}), goal(Upstream, "1.31.4"),
			[]string{"SkewViolation"},
		},
	} {
		if got := transcript(Plan(c.state, c.goal)); !slices.Equal(got, c.want) {
			t.Errorf("%s:\ngot  %q\nwant %q", name, got, c.want)
		}
	}
}

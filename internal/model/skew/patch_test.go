package skew

import (
	"slices"
	"strings"
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

type routeCase struct {
	state *cluster.State
	goal  Goal
	want  []string
}

func checkRoutes(t *testing.T, cases map[string]routeCase) {
	t.Helper()
	for name, c := range cases {
		if got := transcript(Plan(c.state, c.goal)); !slices.Equal(got, c.want) {
			t.Errorf("%s:\ngot  %q\nwant %q", name, got, c.want)
		}
	}
}

// found has a node's agent answer for a minor.
func found(s *cluster.State, node string, minor int, offer cluster.Offer) *cluster.State {
	if s.Reports[node].Offers == nil {
		s.Reports[node].Offers = map[int]cluster.Offer{}
	}
	s.Reports[node].Offers[minor] = offer
	return s
}

func listing(versions ...string) cluster.Offer { return cluster.Offer{Versions: versions} }
func channel(newest string) cluster.Offer {
	return cluster.Offer{Versions: []string{newest}, AndOlder: true}
}

func TestPatches(t *testing.T) {
	finds := events.Driver{FindsVersions: true}
	pair := func(minor int, cp, w cluster.Offer) *cluster.State {
		s := clusterOf(controlPlane("cp", "1.33.4").driven(finds), worker("w", "1.33.4").driven(finds))
		return found(found(s, "cp", minor, cp), "w", minor, w)
	}
	to := func(v string) []string { return []string{"control-plane " + v + " [cp]", "kubelet " + v + " [cp w]"} }
	down, minor := cluster.Offer{Error: "connection refused"}, goal(Upstream, "1.34")
	restricted := clusterOf(controlPlane("cp", "1.33.4").driven(finds), worker("w", "1.33.4").
		driven(events.Driver{Versions: []string{"1.34.1"}}))
	lagging := clusterOf(controlPlane("cp", "1.33.4"), worker("w", "1.30.3").driven(finds))
	checkRoutes(t, map[string]routeCase{
		"the newest that all can get": {
			pair(34, listing("1.34.11", "1.34.10", "1.34.9"), listing("1.34.9", "1.34.10")), minor, to("1.34.10"),
		},
		"channels that differ":       {pair(34, channel("1.34.3"), channel("1.34.2")), minor, to("1.34.2")},
		"a list restricts a channel": {found(restricted, "cp", 34, channel("1.34.3")), minor, to("1.34.1")},
		"nothing in common": {
			pair(34, listing("1.34.3"), listing("1.34.2")), minor, []string{"VersionUnavailable cp", "VersionUnavailable w"},
		},
		"one node cannot look": {pair(34, listing("1.34.3"), down), minor, []string{"VersionUnavailable w"}},
		"what runs is no answer": {
			pair(33, down, down), goal(Upstream, "1.33"), []string{"VersionUnavailable cp", "VersionUnavailable w"},
		},
		"a named patch needs no answer": {pair(34, down, down), goal(Upstream, "1.34.1"), to("1.34.1")},
		"a node left out has no say": {
			pair(34, listing("1.34.3"), down), goal(Upstream, "1.34", "w"), []string{"control-plane 1.34.3 [cp]", "kubelet 1.34.3 [cp]"},
		},
		"an answer for the wrong minor": {
			pair(34, listing("1.35.0"), listing("1.35.0")), minor, []string{"VersionUnavailable cp", "VersionUnavailable w"},
		},
		"a hop between gets its patch too": {
			pair(34, channel("1.34.3"), channel("1.34.3")), goal(Upstream, "1.35.1"),
			append([]string{"control-plane 1.34.3 [cp]"}, to("1.35.1")...),
		},
		"what lags catches up with the control plane's patch": {
			found(lagging, "w", 33, listing("1.33.9", "1.33.4")), goal(Upstream, "1.34.3"),
			append([]string{"kubelet 1.33.4 [w]"}, to("1.34.3")...),
		},
	})
	if f := Plan(pair(34, listing("1.34.3"), down), minor).Blockers[0]; !strings.Contains(f.Message, "on w: connection refused") ||
		!strings.Contains(f.Fix, "--to 1.34.3") {
		t.Errorf("the finding lacks the cause or the fix: %+v", f)
	}
	if open := Plan(pair(34, down, down), via(goal(Upstream, "1.36.1"), "1.34.3")).Open; !slices.Equal(open, []int{35}) {
		t.Errorf("the agents would be asked about %v", open)
	}
}

package invariant

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestEveryUnavailableNodeCounts(t *testing.T) {
	taking := func(spec events.Spec, first func(*scenario), names ...string) func(*scenario) {
		return func(s *scenario) {
			s.ask(spec)
			first(s)
			for _, name := range names {
				s.take(name)
			}
		}
	}
	limit := func(text string) events.Spec { return events.Spec{Kind: events.KindUpgrade, MaxUnavailable: text} }
	drain := events.Spec{Kind: events.KindDrain}
	pooled := limit("3")
	pooled.Pacing.Limits = []events.Limit{{Selector: "pool=db", MaxUnavailable: "50%"}}
	calm := func(*scenario) {}
	downFor := func(d time.Duration) func(*scenario) { return func(s *scenario) { s.ready("w-3", false); s.pass(d) } }
	cordoned := func(s *scenario) { s.adminCordons("w-3") }
	sick := func(s *scenario) { s.add(EtcdHealth{Node: "cp-3"}) }
	pool := func(s *scenario) {
		for _, name := range []string{"w-1", "w-2"} {
			s.change(name, func(n *cluster.Node) { n.Labels = map[string]string{"pool": "db"} })
		}
	}
	judgeTales(t, UnavailableNodesCount, []testCase{
		{name: "within the limit", build: taking(limit("2"), calm, "w-1", "w-2")},
		{name: "over the default", build: taking(limit(""), calm, "w-1", "w-2"),
			want: "w-2: admitted with w-1 unavailable, and a limit of 1"},
		{name: "a percentage rounds down", build: taking(limit("49%"), calm, "w-1", "w-2", "w-3"), want: "a limit of 2"},
		{name: "but not to nothing", build: taking(limit("1%"), calm, "w-1")},
		{name: "a node that is down counts", build: taking(limit(""), downFor(0), "w-1"), want: "w-3 unavailable"},
		{name: "an admin's cordon counts", build: taking(limit(""), cordoned, "w-1"), want: "w-3 unavailable"},
		{name: "taking a node that is down costs nothing", build: taking(limit(""), downFor(0), "w-1", "w-3"), want: "w-1: admitted"},
		{name: "down too lately to be known", source: FromCluster, build: taking(limit(""), downFor(0), "w-1")},
		{name: "down for long enough to be known", source: FromCluster, build: taking(limit(""), downFor(time.Minute), "w-1"),
			want: "w-3 unavailable"},
		{name: "a plain drain counts no cordons", build: taking(drain, cordoned, "w-1")},
		{name: "a plain drain counts its own", build: taking(drain, calm, "w-1", "w-2"), want: "a limit of 1"},
		{name: "outside a full pool", build: taking(pooled, pool, "w-1", "w-3")},
		{name: "inside a full pool", build: taking(pooled, pool, "w-1", "w-2"), want: "a limit of 1 for pool=db"},
		{name: "two control-plane nodes", build: taking(limit("3"), calm, "cp-1", "cp-2"), want: "another control-plane node, cp-1"},
		{name: "another etcd member is sick", build: taking(limit(""), sick, "cp-1"), want: "etcd member on cp-3"},
		{name: "its own etcd member is sick", build: taking(limit(""), sick, "cp-3")},
		{name: "a plain drain leaves etcd running", build: taking(drain, sick, "cp-1")},
	})
}

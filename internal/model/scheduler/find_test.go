package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/refit-k8s/refit/internal/model/cluster"
)

// scenario looks for a node for the pod "web-new". It wants a node, or else the end of a reason.
type scenario struct {
	name      string
	state     changes
	spec      cluster.Constraints
	option    podOption
	worstCase bool

	node, why, victims, unmodelled string
}

func run(t *testing.T, scenarios []scenario) {
	t.Helper()
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			p := testPod("web-new", "", s.spec).Pod
			if s.option != nil {
				s.option(p)
			}
			capacity := New(cluster.New(s.state...))
			for range 2 { // the second shows that the first changed nothing
				got := capacity.Find(p, Choice{WorstCase: s.worstCase})
				var victims []string
				for _, v := range got.Victims {
					victims = append(victims, v.Name)
				}
				_, why, _ := strings.Cut(got.Why, ": ")
				have := []string{got.Node, cmp.Or(why, got.Why), strings.Join(victims, " "), strings.Join(got.Unmodelled, "; ")}
				if want := []string{s.node, s.why, s.victims, s.unmodelled}; !slices.Equal(have, want) {
					t.Fatalf("node, why, victims, unmodelled\n got %q\nwant %q", have, want)
				}
			}
		})
	}
}

var (
	a1, a2, b1 = testNode("a1"), testNode("a2"), testNode("b1")
	plain      = cluster.Constraints{}
)

func TestResources(t *testing.T) {
	gpu := cluster.Constraints{Requests: cluster.Resources{"example.com/gpu": 1}}
	run(t, []scenario{
		{name: "no nodes", why: "no nodes available to schedule pods"},
		{name: "exact fit", state: changes{a1, testPod("db-1", "a1", cpus(3000))}, spec: cpus(1000), node: "a1"},
		{name: "one too many", state: changes{a1, testPod("db-1", "a1", cpus(3000))}, spec: cpus(1001), why: "1 Insufficient cpu"},
		{name: "every shortage is named, the commonest first", state: changes{a1, testNode("a2", has("cpu", 9000))},
			spec: cluster.Constraints{Requests: cluster.Resources{"cpu": 5000, "memory": 17 << 30}},
			why:  "2 Insufficient memory, 1 Insufficient cpu"},
		{name: "finished pods take no capacity", state: changes{a1,
			testPod("job-1", "a1", cpus(4000), func(p *cluster.Pod) { p.Phase = "Succeeded" })}, spec: cpus(4000), node: "a1"},
		{name: "pod count", state: changes{testNode("a1", has("pods", 1)), testPod("db-1", "a1", plain)}, why: "1 Too many pods"},
		{name: "extended resource", state: changes{a1, testNode("a2", has("example.com/gpu", 1))}, spec: gpu, node: "a2"},
		{name: "no allocatable is no limit", state: changes{testNode("a1", func(n *cluster.Node) { n.Allocatable = nil })}, spec: gpu,
			node: "a1"},
		{name: "a request for nothing fits an overcommitted node", state: changes{a1, testPod("db-1", "a1", cpus(5000))}, spec: cpus(0),
			node: "a1"},
	})
}

func TestTaintsAndNodeAffinity(t *testing.T) {
	anything := cluster.Constraints{Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}}
	run(t, []scenario{
		{name: "cordon", state: changes{testNode("a1", cordon)}, why: "1 node(s) were unschedulable"},
		{name: "tolerated cordon", state: changes{testNode("a1", cordon)}, spec: anything, node: "a1"},
		{name: "not ready", state: changes{testNode("a1", func(n *cluster.Node) { n.Ready = false })}, spec: anything,
			why: "1 node(s) were not ready"},
		{name: "taint", state: changes{testNode("a1", taint("NoExecute"))}, why: "1 node(s) had untolerated taint {team: db}"},
		{name: "tolerated taint", state: changes{testNode("a1", taint("NoSchedule"))},
			spec: cluster.Constraints{Tolerations: []corev1.Toleration{{Key: "team", Value: "db"}}}, node: "a1"},
		{name: "nodeSelector", state: changes{a1, b1}, spec: cluster.Constraints{NodeSelector: map[string]string{zone: "b"}}, node: "b1"},
		{name: "NotIn", state: changes{a1, b1}, spec: cluster.Constraints{NodeAffinity: nodesWhere(zone, "NotIn", "a")}, node: "b1"},
		{name: "both must hold", state: changes{a1, b1},
			spec: cluster.Constraints{NodeSelector: map[string]string{zone: "b"}, NodeAffinity: nodesWhere(host, "In", "a1")},
			why:  "2 node(s) didn't match Pod's node affinity/selector"},
	})
}

func TestPortsAndVolumes(t *testing.T) {
	port := func(ip string, protocol corev1.Protocol) cluster.Constraints {
		return cluster.Constraints{Ports: []corev1.ContainerPort{{HostPort: 53, HostIP: ip, Protocol: protocol}}}
	}
	dns := changes{a1, testPod("dns-1", "a1", port("10.0.0.1", "TCP"))}
	mounts := func(p *cluster.Pod) { p.Claims = []string{"data"} }
	claim := cluster.Change{Claim: &cluster.Claim{Namespace: "shop", Name: "data", Volume: "pv"}}
	volume := cluster.Change{Volume: &cluster.Volume{Name: "pv", Nodes: nodesWhere(host, "In", "b1")}}
	run(t, []scenario{
		{name: "port taken", state: dns, spec: port("", ""), why: "1 node(s) didn't have free ports for the requested pod ports"},
		{name: "other protocol", state: dns, spec: port("", "UDP"), node: "a1"},
		{name: "other address", state: dns, spec: port("10.0.0.2", "TCP"), node: "a1"},
		{name: "follows its volume", state: changes{a1, b1, claim, volume}, option: mounts, node: "b1"},
		{name: "volume on the cordoned node", state: changes{a1, testNode("b1", cordon), claim, volume}, option: mounts,
			why: "1 node(s) had volume node affinity conflict, 1 node(s) were unschedulable"},
		{name: "capacity that its volume cannot reach is not missed",
			state: changes{a1, testPod("db-1", "a1", cpus(4000)), testNode("b1", cordon), claim, volume},
			spec:  cpus(1), option: mounts, why: "1 node(s) had volume node affinity conflict, 1 node(s) were unschedulable"},
		{name: "missing claim", state: changes{a1}, option: mounts, node: "a1", unmodelled: "claim shop/data, which was not seen"},
		{name: "missing volume", state: changes{a1, claim}, option: mounts, node: "a1", unmodelled: "volume pv, which was not seen"},
	})
}

func TestPodAffinity(t *testing.T) {
	avoid := func(namespaces []string, selector *metav1.LabelSelector) cluster.Constraints {
		return cluster.Constraints{
			AntiAffinity: terms{{LabelSelector: app("web"), TopologyKey: zone, Namespaces: namespaces, NamespaceSelector: selector}},
		}
	}
	abroad := changes{a1, testPod("web-1", "a1", plain, elsewhere)}
	const avoids, lonely = "1 node(s) didn't match pod anti-affinity rules", "1 node(s) didn't match pod affinity rules"
	run(t, []scenario{
		{name: "joins the zone", state: changes{a1, b1, testPod("db-1", "b1", cpus(3000))},
			spec: cluster.Constraints{Affinity: term("db", zone)}, node: "b1"},
		{name: "no companion", state: changes{a1}, spec: cluster.Constraints{Affinity: term("db", zone)}, why: lonely},
		{name: "first of its group", state: changes{testNode("a1", zoneless), b1}, spec: cluster.Constraints{Affinity: term("web", zone)},
			node: "b1"},
		{name: "one pod must match all terms", state: changes{a1, testPod("db-1", "a1", plain), testPod("mq-1", "a1", plain)},
			spec: cluster.Constraints{Affinity: append(term("db", zone), term("mq", zone)...)}, why: lonely},
		{name: "avoids the zone", state: changes{a1, a2, b1, testPod("web-1", "a1", plain)}, spec: avoid(nil, nil), node: "b1"},
		{name: "a node without the key is in no zone", state: changes{testNode("a1", zoneless), testPod("web-1", "a1", plain)},
			spec: avoid(nil, nil), node: "a1"},
		{name: "own namespace by default", state: abroad, spec: avoid(nil, nil), node: "a1"},
		{name: "named namespace", state: abroad, spec: avoid([]string{"other"}, nil), why: avoids},
		{name: "every namespace", state: abroad, spec: avoid(nil, &metav1.LabelSelector{}), why: avoids},
		{name: "namespace labels", state: abroad, spec: avoid(nil, app("x")), node: "a1",
			unmodelled: "a namespaceSelector in its pod affinity or anti-affinity"},
		{name: "kept away by a pod of a cordoned node",
			state: changes{testNode("a1", cordon), a2, testPod("db-1", "a1", avoid(nil, nil))},
			why:   "1 node(s) didn't satisfy existing pods anti-affinity rules, 1 node(s) were unschedulable"},
		{name: "a pod's namespace labels", state: changes{a1, testPod("db-1", "a1", avoid(nil, app("x")), elsewhere)},
			node: "a1", unmodelled: "a namespaceSelector in another pod's anti-affinity"},
	})
}

func TestSpread(t *testing.T) {
	type constraint = corev1.TopologySpreadConstraint
	const uneven = "1 node(s) didn't match pod topology spread constraints"
	closedZone := func(options ...podOption) changes {
		return changes{a1, testNode("b1", cordon), testPod("web-1", "a1", plain, options...)}
	}
	inZoneA := func(s cluster.Constraints) cluster.Constraints {
		s.NodeSelector = map[string]string{zone: "a"}
		return s
	}
	run(t, []scenario{
		{name: "goes to the emptier zone", state: changes{a1, a2, b1, testPod("web-1", "a1", plain)}, spec: spreading("web"), node: "b1"},
		{name: "a cordoned zone counts", state: closedZone(), spec: spreading("web"), why: uneven + ", 1 node(s) were unschedulable"},
		{name: "unless taints are honoured", state: closedZone(), spec: spreading("web", honourTaints), node: "a1"},
		{name: "terminating pods do not count", state: closedZone(func(p *cluster.Pod) { p.Deleted = time.Unix(1, 0) }),
			spec: spreading("web"), node: "a1"},
		{name: "nor other namespaces", state: closedZone(elsewhere), spec: spreading("web"), node: "a1"},
		{name: "nor other revisions", state: closedZone(),
			spec:   spreading("web", func(c *constraint) { c.MatchLabelKeys = []string{"hash"} }),
			option: func(p *cluster.Pod) { p.Labels["hash"] = "2" }, node: "a1"},
		{name: "nor zones that it does not select", state: closedZone(), spec: inZoneA(spreading("web")), node: "a1"},
		{name: "unless affinity is ignored", state: closedZone(),
			spec: inZoneA(spreading("web", func(c *constraint) { c.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore) })),
			why:  "1 node(s) didn't match Pod's node affinity/selector, " + uneven},
		{name: "too few domains", state: changes{a1, testPod("web-1", "a1", plain)},
			spec: spreading("web", func(c *constraint) { c.MinDomains = new(int32(2)) }), why: uneven},
		{name: "no label", state: changes{testNode("a1", zoneless)}, spec: spreading("web"), why: uneven + " (missing required label)"},
	})
}

func TestPreemption(t *testing.T) {
	full := changes{a1, testPod("low-1", "a1", cpus(2000), priority(1)), testPod("mid-1", "a1", cpus(2000), priority(5))}
	polite := cpus(2000)
	polite.NeverPreempts = true
	exhausted := cluster.Change{PDB: &cluster.PDB{Namespace: "shop", Name: "low", Selector: app("low")}}
	run(t, []scenario{
		{name: "takes only the lowest", state: full, spec: cpus(2000), option: priority(9), node: "a1", victims: "low-1"},
		{name: "never an equal", state: full, spec: cpus(3000), option: priority(5), why: "1 Insufficient cpu"},
		{name: "policy Never", state: full, spec: polite, option: priority(9), why: "1 Insufficient cpu"},
		{name: "prefers to spare a PDB", state: append(changes{exhausted}, full...), spec: cpus(2000), option: priority(9), node: "a1",
			victims: "mid-1"},
		{name: "but does not obey it", state: append(changes{exhausted}, full...), spec: cpus(4000), option: priority(9), node: "a1",
			victims: "low-1 mid-1"},
		{name: "the cheaper node", state: append(changes{b1, testPod("job-1", "b1", cpus(4000))}, full...), spec: cpus(2000),
			option: priority(9), node: "b1", victims: "job-1"},
		{name: "for anti-affinity", state: full, spec: cluster.Constraints{AntiAffinity: term("mid", host)}, option: priority(9),
			node: "a1", victims: "mid-1"},
	})
}

func busyCluster() (all changes) {
	for i := range 1000 {
		name := fmt.Sprint("a", i)
		if all = append(all, testNode(name)); i != 500 {
			all = append(all, testPod("db-"+name, name, plain), testPod("mq-"+name, name, plain))
		}
	}
	return all
}

func TestChoice(t *testing.T) {
	busy := testPod("db-1", "b1", cpus(3000))
	large := changes{testNode("z1"), testPod("db-1", "z1", cpus(3000))}
	for i := range 1000 {
		large = append(large, testNode(fmt.Sprint("a", i), upcoming))
	}
	run(t, []scenario{
		{name: "least allocated", state: changes{a1, b1, testPod("db-1", "a1", cpus(1000))}, node: "b1"},
		{name: "away from siblings", state: changes{a1, b1, testPod("web-1", "a1", plain), busy}, node: "b1"},
		{name: "towards a pod that requires its company",
			state: changes{a1, b1, busy, testPod("cache-1", "b1", cluster.Constraints{Affinity: term("web", host)})}, node: "b1"},
		{name: "away from a upcoming", state: changes{testNode("a1", upcoming), b1, busy}, node: "b1"},
		{name: "away from a soft taint", state: changes{testNode("a1", taint("PreferNoSchedule")), b1, busy}, node: "b1"},
		{name: "the worst case takes the emptiest node", state: changes{testNode("a1", upcoming), b1, busy}, spec: cpus(1000),
			worstCase: true,
			node:      "a1"},
		{name: "the one unsteered node of many", state: large, spec: cpus(1000), node: "z1"},
		{name: "the one emptied node of many", state: busyCluster(), node: "a500"},
		{name: "the one node of many that fits", state: append(changes{testNode("m1", upcoming, has("cpu", 9000))}, large...),
			spec: cpus(5000), node: "m1"},
	})
}

func TestSeedsBreakTies(t *testing.T) {
	capacity, chosen := New(cluster.New(a1, a2, b1)), map[string]bool{}
	for seed := range uint64(30) {
		find := func() string {
			return capacity.Find(testPod("web-1", "", plain).Pod, Choice{Rand: rand.New(rand.NewPCG(seed, 0))}).Node
		}
		first, second := find(), find()
		if chosen[first] = true; first != second {
			t.Errorf("seed %d gave %s, then %s", seed, first, second)
		}
	}
	if len(chosen) != 3 {
		t.Errorf("30 seeds chose %v, want all three nodes", chosen)
	}
}

func TestNoisyChoiceStraysFurtherForAPodWithPreferences(t *testing.T) {
	capacity := New(cluster.New(a1, testNode("a2", upcoming), b1, testPod("db-1", "b1", cpus(1000)), testNode("c1"),
		testPod("db-2", "c1", cpus(4000))))
	for prefers, want := range map[bool][]string{false: {"a1", "b1"}, true: {"a1", "b1", "c1"}} {
		chosen := map[string]bool{}
		for seed := range uint64(100) {
			chosen[capacity.Find(testPod("web-1", "", cluster.Constraints{Prefers: prefers}).Pod,
				Choice{Rand: rand.New(rand.NewPCG(seed, 0)), Noisy: true}).Node] = true
		}
		if got := slices.Sorted(maps.Keys(chosen)); !slices.Equal(got, want) {
			t.Errorf("with preferences %t, 100 seeds chose %v, want %v", prefers, got, want)
		}
	}
}

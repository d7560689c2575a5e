package eviction

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func withRules(rules ...events.PodRule) events.DrainOptions {
	return events.DrainOptions{Rules: events.Rules{Pods: rules}}
}

func TestTreatmentFollowsTheFlagsAndTheRules(t *testing.T) {
	type options = events.DrainOptions
	named := func(name string) events.Match { return events.Match{Name: name} }
	inEtcd := func(p *cluster.Pod) { p.Namespace = "openshift-etcd" }
	for name, c := range map[string]struct {
		pod     *cluster.Pod
		options options
		want    Treatment
		refusal string
	}{
		"an ordinary pod":           {pod: pod("a"), want: Treatment{Action: Evict}},
		"a critical pod goes later": {pod: pod("a", critical), want: Treatment{Action: Evict, Order: 100}},
		"a bare pod":                {pod: pod("a", bare), refusal: "UnmanagedPod"},
		"a bare pod, forced":        {pod: pod("a", bare), options: options{Force: true}, want: Treatment{Action: Evict}},
		"an emptyDir":               {pod: pod("a", scratch), options: options{Force: true}, refusal: "LocalData"},
		"an emptyDir, given up": {
			pod: pod("a", scratch), options: options{DeleteEmptyDirData: true}, want: Treatment{Action: Evict},
		},
		"a finished pod needs no flag": {pod: pod("a", bare, scratch, finished), want: Treatment{Action: Evict}},
		"a DaemonSet's": {
			pod: pod("a", ownedBy("DaemonSet", "agent")), options: options{Force: true}, refusal: "DaemonSetPod",
		},
		"a DaemonSet's, ignored": {
			pod: pod("a", ownedBy("DaemonSet", "agent"), scratch), options: options{IgnoreDaemonSets: true},
		},
		"a DaemonSet's orphan": {
			pod: pod("a", ownedBy("DaemonSet", "gone")), options: options{IgnoreDaemonSets: true}, refusal: "UnmanagedPod",
		},
		"a DaemonSet's orphan, forced": {
			pod: pod("a", ownedBy("DaemonSet", "gone")), options: options{Force: true}, want: Treatment{Action: Evict},
		},
		"a mirror":             {pod: pod("a", bare, scratch, func(p *cluster.Pod) { p.Mirror = true })},
		"outside the selector": {pod: pod("a", bare), options: options{PodSelector: "app=db"}},
		"overdue, within the patience": {
			pod: pod("a", dueIn(-time.Second)), options: options{SkipWaitForDelete: events.Duration(time.Minute)},
			want: Treatment{Action: Evict},
		},
		"overdue, beyond the patience": {
			pod: pod("a", dueIn(-time.Hour)), options: options{SkipWaitForDelete: events.Duration(time.Minute)},
		},
		"a guard":                         {pod: pod("etcd-guard-w-1", bare, inEtcd), want: Treatment{Action: Evict}},
		"a critical guard goes later":     {pod: pod("etcd-guard-w-1", bare, inEtcd, critical), want: Treatment{Action: Evict, Order: 100}},
		"a guard's name for another node": {pod: pod("etcd-guard-w-2", bare, inEtcd), refusal: "UnmanagedPod"},
		"a guard's name elsewhere":        {pod: pod("etcd-guard-w-1", bare), refusal: "UnmanagedPod"},
		"an ordered guard is a guard": {
			pod: pod("etcd-guard-w-1", bare, inEtcd), options: withRules(events.PodRule{Match: events.Match{Namespace: "openshift-*"},
				Order: 7}), want: Treatment{Action: Evict, Order: 7},
		},
		"a user's guard": {
			pod: pod("probe-w-1", bare), options: withRules(events.PodRule{Match: named("probe-{node}"), Action: " Guard"}),
			want: Treatment{Action: Evict},
		},
		"ordering allows nothing": {
			pod: pod("a", bare), options: withRules(events.PodRule{Match: named("a"), Order: 1}), refusal: "UnmanagedPod",
		},
		"a skipped pod": {
			pod: pod("a", bare), options: withRules(events.PodRule{Match: events.Match{Selector: "app in (web)"}, Action: events.PodSkip}),
		},
		"an awaited pod": {
			pod: pod("a", scratch, ownedBy("Job", "j")), options: withRules(events.PodRule{Match: events.Match{Owner: "job"},
				Action: events.PodWait}), want: Treatment{Action: Await},
		},
		"an awaited pod, done": {pod: pod("a", finished), options: withRules(events.PodRule{Match: named("a"), Action: events.PodWait})},
		"the first rule applies": {
			pod: pod("a"), options: withRules(events.PodRule{Match: named("b"), Order: 1}, events.PodRule{Match: named("*"), Order: 2},
				events.PodRule{Match: named("a"), Action: events.PodSkip}),
			want: Treatment{Action: Evict, Order: 2},
		},
	} {
		got := compiled(t, c.options).TreatmentOf(stateWith(c.pod), c.pod, now)
		if c.refusal != "" && (got.Action != Refuse || got.Refusal.Reason != c.refusal) || c.refusal == "" && got != c.want {
			t.Errorf("%s: got %+v with %+v, want %+v %s", name, got, got.Refusal, c.want, c.refusal)
		}
	}
}

func TestADaemonSetThatCannotBeSeenIsNotTakenForGone(t *testing.T) {
	p := pod("a", ownedBy("DaemonSet", "unseen"))
	s := stateWith(p)
	s.Apply(cluster.Change{Platform: &cluster.Platform{Unseen: []string{"DaemonSet"}}})
	if got := compiled(t, events.DrainOptions{Force: true, IgnoreDaemonSets: true}).TreatmentOf(s, p, now); got.Action != Stay {
		t.Errorf("got %+v, want it to stay", got)
	}
}

func TestRefusalsGiveEveryCauseAtOnce(t *testing.T) {
	var got []string
	for _, f := range compiled(t, events.DrainOptions{}).
		Refusals(stateWith(pod("a", bare, scratch), pod("b"), pod("c", bare, on("w-2"))), "w-1", now) {
		got = append(got, f.Object+" "+f.Reason)
	}
	if want := []string{"shop/a LocalData", "shop/a UnmanagedPod"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCompileNamesWhatIsWrong(t *testing.T) {
	match := func(m events.Match) events.DrainOptions { return withRules(events.PodRule{Match: m}) }
	for want, options := range map[string]events.DrainOptions{
		"pod rule 1: it would match everything": match(events.Match{Name: " "}),
		`pattern "web-["`:                       match(events.Match{Name: "web-["}),
		`"shop/web" can match no name`:          match(events.Match{Name: "shop/web"}),
		`"Web" can match no name`:               match(events.Match{Name: "Web"}),
		"give it an action or an order":         match(events.Match{Name: "web"}),
		`"a, b" can match no name`:              match(events.Match{Namespace: "a, b"}),
		`"guard-{host}" can match no name`:      match(events.Match{Name: "guard-{host}"}),
		`selector "app in web"`:                 match(events.Match{Selector: "app in web"}),
		`action "ignore" is not evict`:          withRules(events.PodRule{Match: events.Match{Name: "a"}, Action: "ignore"}),
		"managedBudgets entry 1":                {Rules: events.Rules{ManagedBudgets: []events.Match{{}}}},
		`pod selector "=="`:                     {PodSelector: "=="},
		"more than 500 rules":                   withRules(make([]events.PodRule, MaxRules+1)...),
	} {
		if _, err := Compile(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestCheckPDBsPredictsTheEvictionAPI(t *testing.T) {
	starting := func(p *cluster.Pod) { p.Phase, p.Ready = "Pending", false }
	stale := func(b *cluster.PDB) { b.Stale = true }
	for name, c := range map[string]struct {
		pods    []*cluster.Pod
		pdb     cluster.PDB
		edits   []func(*cluster.PDB)
		allowed bool
	}{
		"one to spare":           {pods: []*cluster.Pod{pod("a"), pod("b")}, pdb: cluster.PDB{MinAvailable: "1"}, allowed: true},
		"none to spare":          {pods: []*cluster.Pod{pod("a"), pod("b", unready)}, pdb: cluster.PDB{MinAvailable: "1"}},
		"a percentage rounds up": {pods: []*cluster.Pod{pod("a"), pod("b")}, pdb: cluster.PDB{MinAvailable: "51%"}},
		"a stale status": {
			pods: []*cluster.Pod{pod("a"), pod("b")}, pdb: cluster.PDB{MinAvailable: "1"}, edits: []func(*cluster.PDB){stale},
		},
		"a Pending pod":  {pods: []*cluster.Pod{pod("a", starting)}, pdb: cluster.PDB{MinAvailable: "1"}, allowed: true},
		"a finished pod": {pods: []*cluster.Pod{pod("a", finished)}, pdb: cluster.PDB{MinAvailable: "1"}, allowed: true},
		"unready, with the PDB met": {
			pods: []*cluster.Pod{pod("a", unready), pod("b")}, pdb: cluster.PDB{MinAvailable: "1"}, allowed: true,
		},
		"unready, with it unmet":     {pods: []*cluster.Pod{pod("a", unready), pod("b", unready)}, pdb: cluster.PDB{MinAvailable: "1"}},
		"unready, with none desired": {pods: []*cluster.Pod{pod("a", unready)}, pdb: cluster.PDB{MaxUnavailable: "1"}},
		"unready, and always allowed": {
			pods: []*cluster.Pod{pod("a", unready)}, pdb: cluster.PDB{MinAvailable: "1", AlwaysAllow: true}, allowed: true,
		},
		"Ready, whatever the policy": {pods: []*cluster.Pod{pod("a")}, pdb: cluster.PDB{MinAvailable: "1", AlwaysAllow: true}},
	} {
		s := stateWith(c.pods...)
		protect(s, c.pdb, c.edits...)
		if got := compiled(t, events.DrainOptions{}).CheckPDBs(s, c.pods[0]); got.Allowed != c.allowed {
			t.Errorf("%s: allowed is %t", name, got.Allowed)
		}
		if !compiled(t, events.DrainOptions{DisableEviction: true}).CheckPDBs(s, c.pods[0]).Allowed {
			t.Errorf("%s: a PDB holds a deletion", name)
		}
	}
}

func TestOnlyAControlledPodThatToleratesTheCordonMayReturn(t *testing.T) {
	tolerating := func(key string) podEdit {
		return func(p *cluster.Pod) {
			p.Placement = (&cluster.Constraints{Tolerations: []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}}).Encode()
		}
	}
	for p, want := range map[*cluster.Pod]bool{
		pod("all", tolerating("")): true, pod("cordon", tolerating(corev1.TaintNodeUnschedulable)): true,
		pod("other", tolerating("gpu")): false, pod("bare", tolerating(""), bare): false, pod("none"): false,
	} {
		if MayReturn(stateWith(p), p) != want {
			t.Errorf("%s: want %t", p.Name, want)
		}
	}
}

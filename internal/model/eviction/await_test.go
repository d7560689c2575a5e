package eviction

import (
	"strings"
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func protected(p *cluster.Pod) { p.DoNotDisrupt = true }

func TestNoFindingAdvisesWaitingForWhatCannotCome(t *testing.T) {
	under := func(b cluster.PDB, pods ...*cluster.Pod) *cluster.State {
		s := stateWith(pods...)
		protect(s, b)
		return s
	}
	replicas := func(s *cluster.State, n int, refusal string) *cluster.State {
		web := *s.Workloads["Deployment/shop/web"]
		web.Scale.Replicas, web.Refusal = n, refusal
		s.Apply(cluster.Change{Workload: &web})
		s.Apply(cluster.Change{PDB: s.Recount(s.PDBs["shop/web"])})
		return s
	}
	rule := func(action events.PodAction) events.DrainOptions {
		return events.DrainOptions{Rules: events.Rules{Pods: []events.PodRule{{Match: events.Match{Namespace: "shop"}, Action: action}}}}
	}
	one, database := cluster.PDB{MinAvailable: "1"}, cluster.PDB{MinAvailable: "1", Labels: map[string]string{cnpgCluster: "notes"}}
	instance := func(p *cluster.Pod) { p.OwnerKind, p.Labels[cnpgCluster] = "Cluster", "notes" }
	crashing := func(p *cluster.Pod) { p.Ready, p.Trouble = false, "container app is in ImagePullBackOff" }
	for name, c := range map[string]struct {
		state   *cluster.State
		options events.DrainOptions
		want    []string
	}{
		"a PDB with neither field": {
			under(cluster.PDB{}, pod("a"), pod("b", on("w-2"))), events.DrainOptions{Surge: true},
			[]string{"blocker BudgetNeverAllows", "neither minAvailable nor maxUnavailable", `"maxUnavailable":1`},
		},
		"a PDB that counts a finished pod": {
			state: replicas(under(one, pod("a"), pod("b", on("w-2"), finished)), 1, ""),
			want:  []string{"blocker BudgetNeverAllows", "--surge"},
		},
		"a PDB that counts a pod already replaced": {
			state: replicas(under(one, pod("a"), pod("b", on("w-2"), dueIn(-time.Hour))), 1, ""),
			want:  []string{"blocker BudgetNeverAllows"},
		},
		"a replacement that is refused": {
			state: replicas(under(one, pod("a")), 2, "exceeded quota: small"), want: []string{
				"blocker", "transient=false", "exceeded quota: small",
			},
		},
		"a replica that cannot start": {state: under(one, pod("a"), pod("b", on("w-2"), crashing)), want: []string{"describe pod b"}},
		"a database with no standby": {
			state: under(database, pod("a", instance)), want: []string{"blocker BudgetNeverAllows", "enablePDB"},
		},
		"a guard whose twin is gone": {under(one, pod("a", bare)), rule(events.PodGuard), []string{"uncordon the nodes"}},
		"an awaited Deployment":      {stateWith(pod("a")), rule(events.PodWait), []string{"never finishes", "delete pod a"}},
		"a protected Deployment":     {state: stateWith(pod("a", protected)), want: []string{"blocker DoNotDisrupt", "do-not-disrupt-"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantObstacle(t, c.state, c.options, c.want...)
			if fix := compiled(t, c.options).Obstacles(c.state, "w-1", now, nil)[0].Fix; strings.Contains(fix, "Wait") {
				t.Errorf("the fix is %q", fix)
			}
		})
	}
	standby := func(p *cluster.Pod) { delete(p.Labels, "app") }
	pair := under(database, pod("a", instance), pod("b", on("w-2"), instance, standby))
	wantObstacle(t, pair, events.DrainOptions{}, "warning BudgetManaged")
}

func TestAPodThatIsNotToBeDisruptedIsAwaitedUnlessARuleSaysOtherwise(t *testing.T) {
	lapsesIn := func(d time.Duration) podEdit { return func(p *cluster.Pod) { p.DoNotDisruptUntil = now.Add(d) } }
	wantObstacle(t, stateWith(pod("a", protected, ownedBy("Job", "j"))), events.DrainOptions{}, "warning DoNotDisrupt", "left to finish")
	wantObstacle(t, stateWith(pod("a", protected, lapsesIn(time.Hour))), events.DrainOptions{}, "warning DoNotDisrupt", "13:00:00 UTC")
	for name, c := range map[string]struct {
		pod  *cluster.Pod
		rule events.PodRule
		want Action
	}{
		"a rule orders it": {pod("a", protected), events.PodRule{Order: 5}, Await},
		"a rule evicts it": {pod("a", protected), events.PodRule{Action: events.PodEvict}, Evict},
		"it has finished":  {pod("a", protected, finished), events.PodRule{Order: 5}, Evict},
		"its time is over": {pod("a", protected, lapsesIn(0)), events.PodRule{Order: 5}, Evict},
	} {
		c.rule.Namespace = "shop"
		rules := compiled(t, events.DrainOptions{Force: true, Rules: events.Rules{Pods: []events.PodRule{c.rule}}})
		if got := rules.TreatmentOf(stateWith(c.pod), c.pod, now).Action; got != c.want {
			t.Errorf("%s: got action %d, want %d", name, got, c.want)
		}
	}
}

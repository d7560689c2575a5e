package invariant

import (
	"testing"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

var db = cluster.Pod{Namespace: "shop", Name: "db-w-1", UID: "pod-db", Node: "w-1", OwnerKind: "StatefulSet", Phase: "Running",
	Labels: map[string]string{"app": "db"}}

func TestNoEarlyWork(t *testing.T) {
	reboot := func(s *scenario) { s.begin("w-1", events.CommandReboot, "") }
	uncordonedFor := func(d time.Duration) func(*scenario) {
		return func(s *scenario) {
			s.drain("w-1")
			s.change("w-1", func(n *cluster.Node) { n.Managed.Cordoned = false })
			s.pass(d)
			reboot(s)
		}
	}
	emptied := func(f Emptied) func(*scenario) {
		return func(s *scenario) { f.Rollout, f.Node = rollout, "w-1"; s.add(f) }
	}
	judgeTales(t, NoEarlyWork, []testCase{
		{name: "drained", build: func(s *scenario) { s.drain("w-1"); reboot(s) }},
		{name: "drain under way", build: func(s *scenario) { s.take("w-1"); s.cordon("w-1"); reboot(s) },
			want: "before a drain was complete"},
		{name: "drain timed out", build: func(s *scenario) { s.drain("w-1"); s.add(Drained{Node: "w-1"}); reboot(s) },
			want: "before a drain was complete"},
		{name: "drain of an earlier visit", want: "before a drain was complete", build: func(s *scenario) {
			s.drain("w-1")
			s.add(Dropped{Rollout: rollout, Node: "w-1"})
			s.take("w-1")
			reboot(s)
		}},
		{name: "uncordoned", build: uncordonedFor(0), want: "with no cordon"},
		{name: "uncordoned too late to be seen", source: FromCluster, build: uncordonedFor(0)},
		{name: "uncordoned in time to be seen", source: FromCluster, build: uncordonedFor(time.Second), want: "with no cordon"},
		{name: "combined step with no drain", want: "with no cordon", build: func(s *scenario) {
			s.add(Began{Node: "cp-1", Command: commandTo(events.CommandUpgradeControlPlane, after), Combined: true})
		}},
		{name: "pod gone", source: FromCluster, build: func(s *scenario) { s.pod(db); s.drain("w-1"); s.podGone(db); reboot(s) }},
		{name: "pod left", source: FromCluster, build: func(s *scenario) { s.pod(db); s.drain("w-1"); reboot(s) },
			want: "shop/db-w-1 still on the node"},
		{name: "listed empty", build: emptied(Emptied{Listed: true})},
		{name: "never listed", build: emptied(Emptied{}), want: "no fresh listing"},
		{name: "listing has an unknown pod", build: emptied(Emptied{Listed: true, Pods: []string{"pod-x"}}),
			want: "pod-x, of which nothing was known"},
	})
}

func TestOnlyCertainPodsMayOutlastADrain(t *testing.T) {
	left := func(o events.DrainOptions, edit func(*cluster.Pod)) func(*scenario) {
		return func(s *scenario) {
			p := db
			edit(&p)
			s.ask(events.Spec{Drain: o})
			s.pod(p)
			s.add(Emptied{Rollout: rollout, Node: "w-1", Pods: []string{p.UID}, Listed: true})
		}
	}
	ruled := func(action events.PodAction) events.DrainOptions {
		return events.DrainOptions{
			Rules: events.Rules{Pods: []events.PodRule{{Match: events.Match{Namespace: "sh*", Name: "db-{node}"}, Action: action}}},
		}
	}
	const stuck = "still on the node"
	plain, asIs := events.DrainOptions{}, func(*cluster.Pod) {}
	impatient := events.DrainOptions{SkipWaitForDelete: events.Duration(time.Hour)}
	judgeTales(t, NoEarlyWork, []testCase{
		{name: "ordinary", build: left(plain, asIs), want: stuck},
		{name: "mirror", build: left(plain, func(p *cluster.Pod) { p.Mirror = true })},
		{name: "daemon", build: left(plain, func(p *cluster.Pod) { p.OwnerKind = "DaemonSet" })},
		{name: "not selected", build: left(events.DrainOptions{PodSelector: "app=web"}, asIs)},
		{name: "terminating", build: left(plain, func(p *cluster.Pod) { p.Deleted = dawn }), want: stuck},
		{name: "overdue", build: left(impatient, func(p *cluster.Pod) { p.Deleted = dawn.Add(-time.Hour) })},
		{name: "not yet overdue", build: left(impatient, func(p *cluster.Pod) { p.Deleted = dawn }), want: stuck},
		{name: "skipped", build: left(ruled(events.PodSkip), asIs)},
		{name: "awaited and running", build: left(ruled(events.PodWait), asIs), want: stuck},
		{name: "awaited and finished", build: left(ruled(events.PodWait), func(p *cluster.Pod) { p.Phase = "Succeeded" })},
	})
}

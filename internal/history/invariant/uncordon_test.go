package invariant

import (
	"testing"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

func TestNoEarlyUncordon(t *testing.T) {
	// returned runs a command on w-1, lets the node show something, and uncordons it.
	returned := func(kind events.CommandKind, status events.CommandStatus, show func(*scenario)) func(*scenario) {
		return func(s *scenario) { s.work("w-1", kind, after, status); show(s); s.undo("w-1") }
	}
	upgraded := func(show func(*scenario)) func(*scenario) {
		return returned(events.CommandUpgradeKubelet, events.CommandSucceeded, show)
	}
	rebooted := func(bootID string) func(*scenario) {
		return returned(events.CommandReboot, events.CommandUnknown, func(s *scenario) {
			s.change("w-1", func(n *cluster.Node) { n.BootID = bootID })
			s.beat("w-1")
		})
	}
	controlPlane := func(edit func(*Runs)) func(*scenario) {
		return func(s *scenario) {
			s.add(Admitted{Rollout: rollout, Node: "cp-1", InPlace: true})
			s.begin("cp-1", events.CommandUpgradeControlPlane, after)
			s.end("cp-1", events.CommandUpgradeControlPlane, events.CommandSucceeded)
			runs := Runs{Node: "cp-1", Versions: components(after)}
			edit(&runs)
			s.add(runs)
			s.beat("cp-1")
			s.undo("cp-1")
		}
	}
	manual := func(then ...Fact) func(*scenario) {
		return func(s *scenario) {
			s.drain("w-1")
			s.begin("w-1", events.CommandManual, "")
			s.add(then...)
			s.beat("w-1")
			s.undo("w-1")
		}
	}
	leftByADeadRun := func(s *scenario) {
		s.change("w-1", func(n *cluster.Node) {
			n.Managed = cluster.Managed{
				Cordoned: true, Owner: cluster.Ownership{Rollout: "dead", Cordon: true, Work: true, Rebooted: "boot-1"},
			}
		})
	}
	arrive := func(s *scenario) { s.kubeletAt(after, "w-1"); s.beat("w-1") }
	heartbeat := func(s *scenario) { s.beat("w-1") }

	judgeTales(t, NoEarlyUncordon, []testCase{
		{name: "verified", build: upgraded(arrive)},
		{name: "fell over after it was verified", build: upgraded(func(s *scenario) { arrive(s); s.ready("w-1", false) })},
		{name: "old version", build: upgraded(heartbeat), want: "kubelet ran 1.33.4, not 1.34.3"},
		{name: "no heartbeat", build: upgraded(func(s *scenario) { s.kubeletAt(after, "w-1") }), want: "no heartbeat"},
		{name: "heartbeat from before the work", want: "no heartbeat", build: func(s *scenario) {
			s.beat("w-1")
			upgraded(func(s *scenario) { s.kubeletAt(after, "w-1") })(s)
		}},
		{name: "not Ready", build: upgraded(func(s *scenario) { s.ready("w-1", false); arrive(s) }), want: "not Ready"},
		{name: "command outstanding", want: "was outstanding", build: func(s *scenario) {
			s.drain("w-1")
			s.begin("w-1", events.CommandUpgradeKubelet, after)
			arrive(s)
			s.undo("w-1")
		}},
		{name: "second command outstanding", want: "c-reboot (reboot) was outstanding",
			build: upgraded(func(s *scenario) { arrive(s); s.begin("w-1", events.CommandReboot, "") })},
		{name: "after a failure", build: returned(events.CommandUpgradeKubelet, events.CommandFailed, heartbeat),
			want: "kubelet ran 1.33.4"},
		{name: "restored and released", build: returned(events.CommandUpgradeKubelet, events.CommandFailed, func(s *scenario) {
			s.add(Released{"w-1"})
			heartbeat(s)
		})},
		{name: "rolled back", build: returned(events.CommandUpgradeKubelet, events.CommandFailed, func(s *scenario) {
			s.begin("w-1", events.CommandRollBackKubelet, before)
			s.end("w-1", events.CommandRollBackKubelet, events.CommandSucceeded)
			heartbeat(s)
		})},
		{name: "new boot id", build: rebooted("boot-2")},
		{name: "old boot id", build: rebooted("boot-1"), want: "no new boot id"},
		{name: "no boot id", build: rebooted(""), want: "no new boot id"},
		{name: "control plane verified", build: controlPlane(func(*Runs) {})},
		{name: "scheduler behind", build: controlPlane(func(r *Runs) { r.Versions[events.Scheduler] = before }),
			want: "kube-scheduler ran 1.33.4"},
		{name: "scheduler missing", build: controlPlane(func(r *Runs) { delete(r.Versions, events.Scheduler) }),
			want: "kube-scheduler had not come back"},
		{name: "etcd short of the driver's word", want: "etcd ran 3.5.21, not 3.6.4",
			build: controlPlane(func(r *Runs) { r.Expect = map[string]map[string]string{after: {events.Etcd: "3.6.4"}} })},
		{name: "manual work released", build: manual(Released{"w-1"})},
		{name: "manual work not released", build: manual(), want: "(manual) was outstanding"},
		{name: "a dead run's work, never taken", build: func(s *scenario) { leftByADeadRun(s); s.undo("w-1") }, want: "never admitted it"},
		{name: "a dead run's reboot, not verified", want: "no new boot id",
			build: func(s *scenario) { leftByADeadRun(s); s.take("w-1"); heartbeat(s); s.undo("w-1") }},
	})
}

func TestANodeWhoseWorkNeverBeganMayReturnUnverified(t *testing.T) {
	s := newScenario()
	s.work("w-1", events.CommandUpgradeKubelet, before, events.CommandRefused)
	s.undo("w-1")
	if err := Check(FromJournal, s.timeline).Err(); err != nil {
		t.Error(err)
	}
}

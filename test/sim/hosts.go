package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// host is a simulated machine, with its kubelet.
type host struct {
	name, uid string
	// These are the versions that run. A worker has only the first.
	kubelet, apiServer, scheduler string
	up, serving                   bool
	boot                          string
	offset                        time.Duration
	// heartbeat is by its own clock. renewing says that the next is scheduled.
	heartbeat time.Time
	renewing  bool
	// flaw is how its next piece of work goes wrong.
	flaw flaw
	// cuts counts the power cuts that Options.PowerCuts has caused.
	cuts int
	// etcdDownUntil is when its etcd member is healthy again.
	etcdDownUntil time.Time
	// editedByOutsider is when someone other than Refit last created, deleted or uncordoned its Node.
	editedByOutsider time.Time
	rebootPending    bool
	agent
}

type flaw string

const (
	slow         flaw = "a host is slower than its timeout"
	failing      flaw = "a host's work fails"
	lying        flaw = "a host says that it did what it did not"
	lagging      flaw = "a host's new version starts long after its command"
	halfUpgraded flaw = "a host upgrades its API server, and not its scheduler"
	powerCut     flaw = "a host loses power in its work"
)

func (s *sim) addNode(name, kubelet string, controlPlane bool) {
	h := &host{name: name, uid: s.NewID(), kubelet: kubelet, up: true, serving: true, boot: s.NewID(), agent: agent{alive: true}}
	n := &cluster.Node{
		Name: name, UID: h.uid, Ready: true, Kubelet: "v" + kubelet, BootID: h.boot, ControlPlane: controlPlane,
		Allocatable: cluster.Resources{"pods": int64(s.slots)},
		Labels:      map[string]string{corev1.LabelTopologyZone: pick(s, "zone-a", "zone-b", "zone-c"), "pool": pick(s, "a", "b")},
	}
	if controlPlane {
		h.apiServer, h.scheduler = kubelet, kubelet
	}
	if s.Workers == 0 && s.oneIn(4) {
		h.offset = s.upTo(2*time.Minute) - time.Minute
		s.count("a host's clock is wrong")
	}
	h.rebootPending = s.Workers == 0 && !s.running && !s.oneIn(4)
	s.hosts[name] = h
	s.write(cluster.Change{Node: n})
	s.publishVersions(h)
	if s.running {
		s.addDaemon(name)
		s.schedule()
	}
}

func (s *sim) deleteNode(name string) {
	h := s.hosts[name]
	h.up, h.alive, h.editedByOutsider = false, false, s.Now
	s.write(cluster.Change{Node: s.truth.Nodes[name], Gone: true})
	for _, p := range slices.Clone(s.truth.PodsOn(name)) {
		s.remove(p)
	}
	delete(s.latest, name+events.Event{Data: &events.KubeletStatus{}}.Type())
	delete(s.latest, name+events.Event{Data: &events.PodStatus{}}.Type())
}

// registerAgain deletes a Node whose machine and pods go on running, and has its kubelet create it again.
func (s *sim) registerAgain(h *host) {
	if !s.exists(h) || !h.up || h.apiServer != "" {
		return
	}
	n := *s.truth.Nodes[h.name]
	s.write(cluster.Change{Node: s.truth.Nodes[h.name], Gone: true})
	h.uid, h.editedByOutsider, h.lastPods, s.user.released[h] = s.NewID(), s.Now, nil, true
	n.UID, n.Managed = h.uid, cluster.Managed{}
	s.write(cluster.Change{Node: &n})
	s.publishVersions(h)
	s.schedule()
}

// cordon and uncordon are the changes of someone other than Refit.
func (s *sim) cordon(name string) {
	s.editNode(name, func(n *cluster.Node) { n.Managed.Cordoned = true })
}

func (s *sim) uncordon(name string) {
	s.hosts[name].editedByOutsider = s.Now
	s.editNode(name, func(n *cluster.Node) { n.Managed.Cordoned = false })
}

// exists reports whether a host's Node is still there.
func (s *sim) exists(h *host) bool { return s.truth.Nodes[h.name] != nil && s.hosts[h.name] == h }

func (h *host) components(now time.Time) (all []events.Component) {
	if h.apiServer != "" {
		all = []events.Component{
			{Name: events.Etcd, Version: "3.5.26"}, {Name: events.APIServer, Version: h.apiServer},
			{Name: events.Scheduler, Version: h.scheduler},
		}
	}
	for at := range all {
		all[at].Ready = h.serving && (at > 0 || !now.Before(h.etcdDownUntil))
	}
	return all
}

// publishVersions shows what a host now runs in its Node, its report and the checker's facts.
func (s *sim) publishVersions(h *host) {
	if !s.exists(h) {
		return
	}
	runs := invariant.Runs{Node: h.name, Versions: map[string]string{}}
	for _, c := range h.components(s.Now) {
		runs.Versions[c.Name] = c.Version
	}
	if s.fact(runs); h.up {
		s.editNode(h.name, func(n *cluster.Node) { n.Kubelet, n.BootID, n.Ready = "v"+h.kubelet, h.boot, true })
	}
	if s.report(h.name); h.apiServer != "" {
		s.probe()
	}
}

// renewLease keeps a kubelet renewing its Lease while that matters to Refit.
func (s *sim) renewLease(h *host) {
	if h.renewing || !s.exists(h) || !s.truth.Nodes[h.name].Managed.Owned() {
		return
	}
	h.renewing = true
	s.After(5*time.Second+s.upTo(5*time.Second), func() {
		if h.renewing = false; h.up && s.apiUp() && s.exists(h) {
			h.heartbeat = s.Now.Add(h.offset)
			s.fact(invariant.Heartbeat{Node: h.name, Renewed: h.heartbeat})
			s.report(h.name)
		}
		s.renewLease(h)
	})
}

// powerCycle takes a host down. Its Node stays Ready unless that lasts beyond the grace period.
func (s *sim) powerCycle(h *host, d time.Duration) {
	if !h.up {
		return
	}
	h.up = false
	s.killAgent(h, d+s.upTo(10*time.Second))
	for _, e := range h.entries {
		if e.Running {
			e.Running = false
			s.fact(invariant.Ended{Node: h.name, Command: e.Command.ID, Status: events.CommandUnknown, Finished: s.Now.Add(h.offset)})
		}
	}
	s.probe()
	if grace := 40 * time.Second; d > grace {
		s.After(grace, func() {
			if !s.exists(h) {
				return
			}
			s.editNode(h.name, func(n *cluster.Node) { n.Ready = false })
			for _, p := range slices.Clone(s.truth.PodsOn(h.name)) {
				s.editPod(p.UID, func(p *cluster.Pod) { p.Ready = false })
				s.start(p.UID)
			}
		})
	}
	s.After(d, func() {
		h.up, h.serving, h.boot, h.rebootPending = s.exists(h), true, s.NewID(), false
		s.fact(invariant.EtcdHealth{Node: h.name, Healthy: true})
		s.publishVersions(h)
	})
}

// work does a command on a host, and gives its result to done unless the host goes down first.
func (s *sim) work(h *host, cmd events.Command, done func(events.CommandStatus)) {
	lasts, status, boot, flaw := 2*time.Second+s.upTo(20*time.Second), events.CommandSucceeded, h.boot, flaw("")
	// A kubelet may show its new version before its command ends, or after.
	shows := s.upTo(lasts + 5*time.Second)
	if h.flaw != "" && (cmd.Kind != events.CommandStage || s.oneIn(8)) {
		flaw, h.flaw = h.flaw, ""
		s.countFault(string(flaw), harmful)
	}
	if flaw == "" && cmd.Kind == events.CommandUpgradeControlPlane && s.injectOneIn(20, harmful, string(halfUpgraded)) {
		flaw = halfUpgraded
	}
	if cmd.Version != "" && cmd.Kind != events.CommandStage && h.cuts < s.PowerCuts {
		flaw, h.cuts, s.lastHarm = powerCut, h.cuts+1, s.Now
	}
	if cmd.Kind == events.CommandStage {
		lasts += s.Download
	}
	switch flaw {
	case slow:
		lasts += 5 * time.Minute
	case failing:
		status = events.CommandFailed
	case lagging:
		shows = lasts + s.upTo(100*time.Second)
	case powerCut:
		s.After(s.upTo(lasts), func() { s.powerCycle(h, s.upTo(time.Minute)) })
	}
	h.works++
	alive, work := func() bool { return h.up && h.boot == boot }, h.works
	if flaw != failing && flaw != lying {
		s.After(shows, func() {
			if alive() && (h.works == work || cmd.Version == "") {
				s.takeEffect(h, cmd, flaw)
			}
		})
	}
	s.After(lasts, func() {
		if alive() {
			done(status)
		}
	})
}

func (s *sim) takeEffect(h *host, cmd events.Command, f flaw) {
	switch cmd.Kind {
	case events.CommandReboot:
		if s.exists(h) && !s.truth.Nodes[h.name].Managed.Owner.Work && !s.user.released[h] {
			s.problem("%s reboots after it was uncordoned", h.name)
		}
		s.powerCycle(h, 10*time.Second+s.upTo(time.Minute))
	case events.CommandUpgradeKubelet, events.CommandRollBackKubelet:
		h.kubelet = cmd.Version
	case events.CommandUpgradeControlPlane:
		if f != halfUpgraded {
			h.scheduler = cmd.Version
		}
		if h.apiServer, h.serving = cmd.Version, false; s.combined {
			h.kubelet = cmd.Version
		}
		s.fact(invariant.EtcdHealth{Node: h.name})
		s.After(s.upTo(15*time.Second), func() {
			h.serving = true
			s.fact(invariant.EtcdHealth{Node: h.name, Healthy: true})
			s.publishVersions(h)
		})
	}
	s.publishVersions(h)
}

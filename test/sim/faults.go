package sim

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/invariant"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/nats/conn"
)

type fault struct {
	name   string
	inject func(*sim)
}

// faults are struck at random times, and on cue. Others strike on the way, wherever the code asks whether it is stormy.
var faults = []fault{
	{"a service is about to die", func(s *sim) { s.withLeader(func(l *leader) { l.callsUntilFault, l.freezeFor = 1+s.rand.IntN(12), 0 }) }},
	{"a service is killed", func(s *sim) { s.withLeader(func(l *leader) { l.ended(errCrash) }) }},
	{"a service is about to freeze", func(s *sim) {
		s.withLeader(func(l *leader) {
			l.callsUntilFault, l.freezeFor = 1+s.rand.IntN(12), 4*time.Second+s.upTo(pick(s, 10*time.Second, 4*time.Minute))
		})
	}},
	{"two processes both believe that they lead", func(s *sim) {
		s.withLeader(func(l *leader) {
			s.elect(l.service, 0)
			s.after(s.upTo(30*time.Second), func() { l.ended(conn.ErrDeposed) })
		})
	}},
	{"events are delayed", func(s *sim) {
		s.withLeader(func(l *leader) {
			l.delay(pick(s, followLog, followResults, followStatus), s.upTo(pick(s, 10*time.Second, 3*time.Minute)))
		})
	}},
	{"events are stored again, past the deduplication window", (*sim).redeliver},
	{"NATS is away", func(s *sim) {
		s.natsDownUntil = later(s.natsDownUntil, s.now.Add(s.upTo(time.Minute)))
		s.dropClients()
	}},
	{"NATS loses its data", func(s *sim) {
		if s.oneIn(4) {
			s.loseLog()
		}
	}},
	{"the API server is down", func(s *sim) { s.apiDownUntil = later(s.apiDownUntil, s.now.Add(s.upTo(time.Minute))) }},
	{"the API server throttles, and loses answers", func(s *sim) { s.throttledUntil = s.now.Add(s.upTo(time.Minute)) }},
	{"an agent is killed, or cut off", func(s *sim) { s.killAgent(s.anyHost(), s.upTo(pick(s, 10*time.Second, 5*time.Minute))) }},
	{"a host goes bad", func(s *sim) { s.anyHost().flaw = pick(s, slow, failing, lying, lagging, powerCut) }},
	{"a host goes bad", func(s *sim) { s.anyHost().flaw = pick(s, slow, failing, lying, lagging, powerCut) }},
	{"a host goes down", func(s *sim) { s.powerCycle(s.anyHost(), s.upTo(3*time.Minute)) }},
	{"a node is added", func(s *sim) { s.join("n-"+strconv.Itoa(len(s.hosts)), releases[1]) }},
	{"a node is deleted", func(s *sim) { s.replaceNode(false) }},
	{"a node is recreated under its name", func(s *sim) { s.replaceNode(true) }},
	{"a Node is deleted, and its kubelet registers it again", func(s *sim) { s.registerAgain(s.anyHost()) }},
	{"someone moves a node to another pool", func(s *sim) {
		s.editNode(s.anyHost().name, func(n *cluster.Node) {
			n.Labels = maps.Clone(n.Labels)
			n.Labels["pool"] = pick(s, "a", "b")
		})
	}},
	{"someone pauses or resumes a pool", func(s *sim) { s.setPool(pick(s, "pool-a", "pool-b"), !s.oneIn(3)) }},
	{"someone cordons a node", func(s *sim) { s.editNode(s.anyHost().name, func(n *cluster.Node) { n.Managed.Cordoned = true }) }},
	{"someone uncordons a node", func(s *sim) { s.editAsOutsider(s.anyHost().name, func(n *cluster.Node) { n.Managed.Cordoned = false }) }},
	{"someone uncordons a node for a moment", func(s *sim) {
		name := s.anyHost().name
		s.editAsOutsider(name, func(n *cluster.Node) { n.Managed.Cordoned = false })
		s.after(s.upTo(10*time.Second), func() { s.editNode(name, func(n *cluster.Node) { n.Managed.Cordoned = true }) })
	}},
	{"someone scales a workload", func(s *sim) { s.rescale(s.truth.Workloads[pick(s, slices.Sorted(maps.Keys(s.truth.Workloads))...)]) }},
	{"an operator keeps its pods behind a webhook", (*sim).addMachines},
	{"an etcd member is unhealthy", func(s *sim) {
		if h := s.hosts["cp-"+pick(s, "1", "2", "3")]; h != nil {
			h.etcdDownUntil = later(h.etcdDownUntil, s.now.Add(s.upTo(2*time.Minute)))
			s.report(h.name)
			s.agenda.Add(h.etcdDownUntil, func() { s.report(h.name) })
		}
	}},
	{"the operator steers at random", func(s *sim) {
		if open := s.open(); len(open) > 0 {
			verb, node := pick(s, events.VerbPause, events.VerbPause, events.VerbAbort, events.VerbResume), ""
			if s.oneIn(2) {
				verb, node = pick(s, events.VerbSkip, events.VerbRetry, events.VerbRelease), s.anyHost().name
			}
			s.instruct(pick(s, open...), verb, node)
		}
	}},
	{"the operator asks for another rollout", func(s *sim) { s.request(s.spec()) }},
	{"the operator asks for the same again", func(s *sim) {
		if open := s.open(); len(open) > 0 && open[0].Spec.Kind != "" {
			s.request(open[0].Spec)
		}
	}},
}

// harmless are the faults that Refit must take in its stride: none is a reason for a node to fail.
var harmless = []string{
	"an operator keeps its pods behind a webhook", "a node claims the pod of another as a mirror pod",
	"a node is added", "someone moves a node to another pool", "someone pauses or resumes a pool", "someone cordons a node",
	"someone uncordons a node", "someone uncordons a node for a moment", "someone scales a workload", "the operator steers at random",
	"the operator asks for another rollout", "the operator asks for the same again", "events are stored again, past the deduplication window",
	"another node is cordoned while a verdict is awaited", "a pod lands on a node, and its report is late",
	"someone scales a workload during its surge", "a node joins that is too old for the hop",
	"someone uncordons a node that has been drained",
}

func (s *sim) setPool(name string, paused bool) {
	pool := &events.Pool{Name: name, Selector: strings.Replace(name, "-", "=", 1), Paused: paused}
	if s.publish(events.Event{ID: s.newID(), Source: "cli", Time: s.now, Data: pool}) == nil {
		s.truth.Apply(cluster.Change{Pool: pool})
		s.user.progress++
	}
}

func (s *sim) faultsActive() bool { return s.Workers == 0 && s.now.Before(s.faultsEnd) }

// planFaults picks a few kinds for this run, so that those come together often.
func (s *sim) planFaults() {
	if s.Workers > 0 {
		s.after(time.Second, s.exhaustPDB)
		return
	}
	span := pick(s, time.Minute, 3*time.Minute, 8*time.Minute)
	s.faultsEnd = s.now.Add(span + 3*time.Second)
	var kinds []fault
	for range 1 + s.rand.IntN(6) {
		kinds = append(kinds, pick(s, faults...))
	}
	s.cues = map[int][]fault{}
	cue := s.rand.IntN(60)
	for range s.rand.IntN(16) {
		f := pick(s, kinds...)
		if s.oneIn(3) {
			s.after(3*time.Second+s.upTo(span), func() { s.inject(f) })
			continue
		}
		if s.oneIn(2) {
			cue = s.rand.IntN(60)
		}
		s.cues[cue] = append(s.cues[cue], f)
	}
	s.agenda.Add(s.faultsEnd, func() {
		s.eachLeader(func(l *leader) { l.callsUntilFault = 0 })
		for _, h := range s.hosts {
			h.flaw = ""
		}
	})
}

func (s *sim) inject(f fault) {
	if s.faultsActive() {
		s.countFault(f.name)
		f.inject(s)
	}
}

// cue strikes the faults that wait for this change of some node's phase. Most windows of harm open at one, and are short.
func (s *sim) cue(node string) {
	for _, f := range s.cues[s.changes] {
		s.after(s.upTo(pick(s, 30*time.Millisecond, 2*time.Second, 15*time.Second)), func() {
			s.cueNode = node
			s.inject(f)
		})
	}
	s.changes++
}

// exhaustPDB gives one workload a replica that never finds a node, for ten minutes.
func (s *sim) exhaustPDB() {
	w := s.truth.Workloads[cluster.WorkloadKey("Deployment", namespace, "app-1")]
	s.unschedulable = w.Name
	s.scale(w, cluster.Scale{Replicas: w.Scale.Replicas + 1})
	s.faultsEnd = s.now.Add(10 * time.Minute)
	s.agenda.Add(s.faultsEnd, func() {
		s.unschedulable = ""
		s.schedule()
	})
}

func (s *sim) withLeader(do func(*leader)) {
	if svc := pick(s, s.services[0], s.services[1], s.services[2], s.services[2]); len(svc.leaders) > 0 && !svc.leaders[len(svc.leaders)-1].deposed {
		do(svc.leaders[len(svc.leaders)-1])
	}
}

// anyHost favours the node of the latest cue.
func (s *sim) anyHost() *host {
	if s.truth.Nodes[s.cueNode] != nil && !s.oneIn(3) {
		return s.hosts[s.cueNode]
	}
	return s.hosts[pick(s, s.truth.NodeNames()...)]
}

func (s *sim) redeliver() {
	for range 10 {
		if stored := s.stored[pick(s, events.StreamLog, events.StreamResults)]; len(stored) > 0 {
			e := pick(s, stored...)
			s.agenda.Add(later(s.now, s.published[e.ID].Add(dedupWindow)), func() {
				if _, kept := s.published[e.ID]; kept {
					_ = s.publish(e)
				}
			})
		}
	}
}

func (s *sim) dropClients() {
	s.eachLeader(func(l *leader) { s.after(3*time.Second, func() { l.ended(conn.ErrDeposed) }) })
	for _, name := range s.truth.NodeNames() {
		s.killAgent(s.hosts[name], time.Second)
	}
}

// loseLog leaves only the marks on the objects. The operator asks again for what was going on.
func (s *sim) loseLog() {
	s.count("the log is lost")
	for _, r := range s.open() {
		for _, name := range s.truth.NodeNames() {
			s.fact(invariant.Dropped{Rollout: r.ID, Node: name})
		}
		s.user.more = 1
	}
	s.eachLeader(func(l *leader) { l.ended(errNoNATS) })
	s.newLog()
	s.natsDownUntil = s.now.Add(5 * time.Second)
	s.dropClients()
}

func (s *sim) rescale(w *cluster.Workload) {
	if to := w.Scale; w.Kind == "Deployment" {
		to.Replicas = 1 + s.rand.IntN(4)
		s.scale(w, to)
	}
}

func (s *sim) join(name, kubelet string) {
	s.addNode(name, kubelet, false)
	s.hosts[name].editedByOutsider = s.now
}

func (s *sim) replaceNode(again bool) {
	h := s.anyHost()
	if h.apiServer != "" || len(s.truth.Nodes) < 3 {
		return
	}
	if s.deleteNode(h.name); again {
		s.after(s.upTo(pick(s, time.Millisecond, 20*time.Second)), func() { s.join(h.name, releases[1]) })
	}
}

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
	impact impact
	inject func(*sim)
}

// faults are injected at random times, or just after a node changes its phase. ambush.go has those that need an exact moment.
var faults = []fault{
	{"a service is about to die", harmful, func(s *sim) {
		s.withLeader(func(l *leader) { l.callsUntilFault, l.freezeFor = 1+s.rand.IntN(12), 0 })
	}},
	{"a service is killed", harmful, func(s *sim) { s.withLeader(func(l *leader) { l.ended(errCrash) }) }},
	{"a service is about to freeze", harmful, func(s *sim) {
		s.withLeader(func(l *leader) {
			l.callsUntilFault, l.freezeFor = 1+s.rand.IntN(12), 4*time.Second+s.upTo(pick(s, 10*time.Second, 4*time.Minute))
		})
	}},
	{"two processes both believe that they lead", harmful, func(s *sim) {
		s.withLeader(func(l *leader) {
			s.elect(l.service, 0)
			s.After(s.upTo(30*time.Second), func() { l.ended(conn.ErrDeposed) })
		})
	}},
	{"events are delayed", harmful, func(s *sim) {
		s.withLeader(func(l *leader) {
			l.delay(pick(s, followLog, followResults, followStatus), s.upTo(pick(s, 10*time.Second, 3*time.Minute)))
		})
	}},
	{"events are stored again, past the deduplication window", harmless, (*sim).redeliver},
	{"NATS is down", harmful, func(s *sim) {
		s.natsDownUntil = later(s.natsDownUntil, s.Now.Add(s.upTo(time.Minute)))
		s.dropClients()
	}},
	{"NATS loses its data", harmful, func(s *sim) {
		if s.oneIn(4) {
			s.loseLog()
		}
	}},
	{"the API server is down", harmful, func(s *sim) { s.apiDownUntil = later(s.apiDownUntil, s.Now.Add(s.upTo(time.Minute))) }},
	{"the API server throttles, and loses answers", harmful, func(s *sim) { s.throttledUntil = s.Now.Add(s.upTo(time.Minute)) }},
	{"an agent is killed, or cut off", harmful, func(s *sim) { s.killAgent(s.anyHost(), s.upTo(pick(s, 10*time.Second, 5*time.Minute))) }},
	{"a host goes bad", harmful, (*sim).breakHost},
	{"a host goes bad", harmful, (*sim).breakHost}, // twice as likely as the others
	{"an alert fires", harmless, (*sim).fireAlert},
	{"Prometheus is down", harmless, func(s *sim) { s.prometheusDownUntil = s.Now.Add(s.upTo(time.Minute)) }},
	{"a host goes down", harmful, func(s *sim) { s.powerCycle(s.anyHost(), s.upTo(3*time.Minute)) }},
	{"a node is added", harmless, func(s *sim) { s.join("n-"+strconv.Itoa(len(s.hosts)), releases[1]) }},
	{"a node is deleted", harmful, func(s *sim) { s.replaceNode(false) }},
	{"a node is recreated under its name", harmful, func(s *sim) { s.replaceNode(true) }},
	{"a Node is deleted, and its kubelet registers it again", harmful, func(s *sim) { s.registerAgain(s.anyHost()) }},
	{"someone moves a node to another pool", harmless, func(s *sim) {
		s.editNode(s.anyHost().name, func(n *cluster.Node) {
			n.Labels = maps.Clone(n.Labels)
			n.Labels["pool"] = pick(s, "a", "b")
		})
	}},
	{"someone pauses or resumes a pool", harmless, func(s *sim) { s.setPool(pick(s, "pool-a", "pool-b"), !s.oneIn(3)) }},
	{"someone cordons a node", harmless, func(s *sim) { s.cordon(s.anyHost().name) }},
	{"someone uncordons a node", harmless, func(s *sim) { s.uncordon(s.anyHost().name) }},
	{"someone uncordons a node for a moment", harmless, func(s *sim) {
		name := s.anyHost().name
		s.uncordon(name)
		s.After(s.upTo(10*time.Second), func() { s.cordon(name) })
	}},
	{"someone scales a workload", harmless, func(s *sim) {
		s.rescale(s.truth.Workloads[pick(s, slices.Sorted(maps.Keys(s.truth.Workloads))...)])
	}},
	{"an operator keeps its pods behind a webhook", harmless, (*sim).addMachines},
	{"an etcd member is unhealthy", harmful, func(s *sim) {
		if h := s.hosts["cp-"+pick(s, "1", "2", "3")]; h != nil {
			h.etcdDownUntil = later(h.etcdDownUntil, s.Now.Add(s.upTo(2*time.Minute)))
			s.report(h.name)
			s.At(h.etcdDownUntil, func() { s.report(h.name) })
		}
	}},
	{"the user gives a random instruction", harmless, func(s *sim) {
		if open := s.open(); len(open) > 0 {
			verb, node := pick(s, events.VerbPause, events.VerbPause, events.VerbAbort, events.VerbResume), ""
			if s.oneIn(2) {
				verb, node = pick(s, events.VerbSkip, events.VerbRetry, events.VerbRelease), s.anyHost().name
			}
			s.instruct(pick(s, open...), verb, node)
		}
	}},
	{"the user asks for another rollout", harmless, func(s *sim) { s.request(s.spec()) }},
	{"the user asks for the same again", harmless, func(s *sim) {
		if open := s.open(); len(open) > 0 && open[0].Spec.Kind != "" {
			s.request(open[0].Spec)
		}
	}},
}

func (s *sim) breakHost() {
	s.anyHost().flaw = pick(s, slow, failing, lying, lagging, powerCut)
}

func (s *sim) setPool(name string, paused bool) {
	pool := &events.Pool{Name: name, Selector: strings.Replace(name, "-", "=", 1), Paused: paused}
	if s.publish(events.Event{ID: s.NewID(), Source: "cli", Time: s.Now, Data: pool}) == nil {
		s.truth.Apply(cluster.Change{Pool: pool})
		s.user.progress++
	}
}

func (s *sim) faultsActive() bool { return s.Workers == 0 && s.Now.Before(s.faultsEnd) }

// planFaults picks a few kinds for this run, so that those come together often.
func (s *sim) planFaults() {
	if s.Workers > 0 {
		s.After(time.Second, s.exhaustPDB)
		return
	}
	span := pick(s, time.Minute, 3*time.Minute, 8*time.Minute)
	s.faultsEnd = s.Now.Add(span + 3*time.Second)
	var kinds []fault
	for range 1 + s.rand.IntN(6) {
		kinds = append(kinds, pick(s, faults...))
	}
	s.cues = map[int][]fault{}
	cue := s.rand.IntN(60)
	for range s.rand.IntN(16) {
		f := pick(s, kinds...)
		if s.oneIn(3) {
			s.After(3*time.Second+s.upTo(span), func() { s.inject(f) })
			continue
		}
		if s.oneIn(2) {
			cue = s.rand.IntN(60)
		}
		s.cues[cue] = append(s.cues[cue], f)
	}
	s.At(s.faultsEnd, func() {
		s.eachLeader(func(l *leader) { l.callsUntilFault = 0 })
		for _, h := range s.hosts {
			h.flaw = ""
		}
	})
}

func (s *sim) inject(f fault) {
	if s.faultsActive() {
		s.countFault(f.name, f.impact)
		f.inject(s)
	}
}

// cue injects the faults that wait for this change of some node's phase. Most races begin at such a change, and are short.
func (s *sim) cue(node string) {
	for _, f := range s.cues[s.changes] {
		s.After(s.upTo(pick(s, 30*time.Millisecond, 2*time.Second, 15*time.Second)), func() {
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
	s.faultsEnd = s.Now.Add(10 * time.Minute)
	s.At(s.faultsEnd, func() {
		s.unschedulable = ""
		s.schedule()
	})
}

func (s *sim) withLeader(do func(*leader)) {
	svc := pick(s, s.services[0], s.services[1], s.services[2], s.services[2]) // the last is the orchestrator
	if len(svc.leaders) > 0 && !svc.leaders[len(svc.leaders)-1].deposed {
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
			s.At(later(s.Now, s.published[e.ID].Add(dedupWindow)), func() {
				if _, kept := s.published[e.ID]; kept {
					_ = s.publish(e)
				}
			})
		}
	}
}

func (s *sim) dropClients() {
	s.eachLeader(func(l *leader) { s.After(3*time.Second, func() { l.ended(conn.ErrDeposed) }) })
	for _, name := range s.truth.NodeNames() {
		s.killAgent(s.hosts[name], time.Second)
	}
}

// loseLog leaves only the ownership annotations on the objects. The user asks again for what was going on.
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
	s.natsDownUntil = s.Now.Add(5 * time.Second)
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
	s.hosts[name].editedByOutsider = s.Now
}

func (s *sim) replaceNode(again bool) {
	h := s.anyHost()
	if h.apiServer != "" || len(s.truth.Nodes) < 3 {
		return
	}
	if s.deleteNode(h.name); again {
		s.After(s.upTo(pick(s, time.Millisecond, 20*time.Second)), func() { s.join(h.name, releases[1]) })
	}
}

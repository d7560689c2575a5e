package invariant

import (
	"maps"
	"slices"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// Check judges a timeline, in the order given.
func Check(source Source, timeline []Moment) Result {
	c := newChecker(source)
	for _, m := range timeline {
		c.now = m.Time
		m.Fact.apply(c)
	}
	return c.result
}

func newChecker(source Source) *checker {
	return &checker{
		source: source, state: cluster.New(), nodes: map[string]*node{}, inProgress: map[string]string{}, down: map[string]time.Time{},
		specs: map[string]events.Spec{}, open: map[string]bool{}, forced: map[string]bool{}, seenPods: map[string]bool{},
		commands: map[string]*command{}, claims: map[string]string{}, deleted: map[string]string{},
	}
}

type checker struct {
	// listed is when the first nodes were seen.
	listed time.Time
	source Source
	now    time.Time
	result Result

	state   *cluster.State
	nodes   map[string]*node
	servers map[string]string
	// seenPods holds the UID of every pod so far, gone or not.
	seenPods map[string]bool
	// down has the time at which each unavailable node became so, and inProgress the rollout that is working on each node.
	down       map[string]time.Time
	inProgress map[string]string
	// deleted says which rollout was working on each node when its Node was deleted.
	deleted map[string]string
	// relabelled is when a node's labels last changed.
	relabelled time.Time
	// peak is the most nodes that the cluster has had.
	peak int

	specs    map[string]events.Spec
	open     map[string]bool
	forced   map[string]bool
	commands map[string]*command
	// claims holds the last known version claimed for each component, and under "" for the cluster.
	claims map[string]string
}

// node is what is remembered of a node until it is deleted.
type node struct {
	runs          Runs
	etcdUnhealthy bool
	heartbeat     time.Time
	// joined is when the node was first seen, unless it was there from the start.
	// cameBack is when it last became available, and uncordoned when it last lost a cordon.
	joined, cameBack, uncordoned time.Time

	// uncordonedAgain is set when the node is uncordoned after verified work.
	drained, uncordonedAgain bool
	// givenUp says that the user has chosen to go on without it.
	givenUp bool
	// podsAtAdmission are the pods that it had when it was admitted.
	podsAtAdmission []string
	work            *work
	// cordonedBy is the rollout that removed its ownership annotation and left its cordon, and handedOverBy the one that announced that.
	cordonedBy, handedOverBy string
}

func (c *checker) node(name string) *node {
	if c.nodes[name] == nil {
		c.nodes[name] = &node{}
	}
	return c.nodes[name]
}

// judge counts one thing examined, and records what is wrong with it, if anything.
func (c *checker) judge(i Invariant, object string, wrong ...string) {
	c.result.Examined[i]++
	for _, message := range wrong {
		if message != "" {
			c.result.Violations = append(c.result.Violations, Violation{Invariant: i, Object: object, Time: c.now, Message: message})
		}
	}
}

// tooRecent reports whether Refit may not have known yet of what happened at some time.
func (c *checker) tooRecent(at time.Time, allowance time.Duration) bool {
	return c.source == FromCluster && c.now.Sub(at) < allowance
}

func (f Observed) apply(c *checker) {
	if f.Pod != nil {
		c.seenPods[f.Pod.UID] = true
	}
	if f.Node == nil {
		c.state.Apply(f.Change)
		return
	}
	name, old := f.Node.Name, c.state.Nodes[f.Node.Name]
	if !c.state.Apply(f.Change) {
		return
	}
	if f.Gone || (old != nil && old.UID != f.Node.UID) {
		old = nil
		c.forget(name)
	}
	if old != nil && !maps.Equal(old.Labels, f.Node.Labels) {
		c.relabelled = c.now
	}
	if !f.Gone {
		c.noteAvailability(old, f.Node)
		c.reverify(name)
	}
}

// forget notes that a Node is deleted. The machine may still be there, so the work that had begun on it is still unverified.
func (c *checker) forget(name string) {
	w, givenUp := c.node(name).work, c.node(name).givenUp
	delete(c.nodes, name)
	delete(c.down, name)
	if by := c.inProgress[name]; by != "" {
		c.deleted[name] = by
	}
	if c.source == FromCluster { // only the ownership annotation shows a node in progress, and it went with the Node
		delete(c.inProgress, name)
	} else if w != nil && c.inProgress[name] != "" {
		out := len(w.outstanding)
		// The agent may never answer.
		maps.DeleteFunc(w.outstanding, func(_ string, cmd sentCommand) bool { return cmd.Command.Kind.ForAgent() })
		w = &work{outstanding: w.outstanding, begun: w.begun || len(w.outstanding) < out, since: w.since, orphaned: true}
		c.nodes[name] = &node{work: w, givenUp: givenUp}
	}
}

func (c *checker) noteAvailability(old, now *cluster.Node) {
	n := c.node(now.Name)
	if c.peak == 0 {
		c.listed = c.now
	}
	if old == nil && c.now.After(c.listed) {
		n.joined = c.now
	}
	c.peak = max(c.peak, len(c.state.Nodes))
	switch _, wasDown := c.down[now.Name]; {
	case now.Unavailable() && !wasDown:
		c.down[now.Name] = c.now
	case !now.Unavailable() && wasDown:
		n.cameBack = c.now
		delete(c.down, now.Name)
	}
	if old != nil && old.Managed.Cordoned && !now.Managed.Cordoned {
		n.uncordoned, n.cordonedBy = c.now, ""
	}
}

func (f Runs) apply(c *checker) {
	c.node(f.Node).runs = f
	c.reverify(f.Node)
}

func (f Serves) apply(c *checker) {
	c.servers = f.Versions
	for name := range f.Versions {
		c.reverify(name)
	}
}

func (f Heartbeat) apply(c *checker) {
	if n := c.node(f.Node); f.Renewed.After(n.heartbeat) {
		n.heartbeat = f.Renewed
		c.reverify(f.Node)
	}
}

func (f Asked) apply(c *checker) { c.specs[f.Rollout], c.open[f.Rollout] = f.Spec, true }

func (f Admitted) apply(c *checker) {
	if c.inProgress[f.Node] == f.Rollout || c.state.Nodes[f.Node] == nil {
		return
	}
	if c.source == FromJournal || c.deleted[f.Node] != f.Rollout {
		c.judgeAdmission(f)
	}
	delete(c.deleted, f.Node)
	c.inProgress[f.Node], c.node(f.Node).uncordonedAgain, c.node(f.Node).givenUp = f.Rollout, false, false
	c.awaitDrain(f.Node)
	c.adoptWork(f.Node)
}

func (f Dropped) apply(c *checker) {
	if c.inProgress[f.Node] == f.Rollout {
		delete(c.inProgress, f.Node)
	}
	if f.HandedOver {
		n := c.node(f.Node)
		n.handedOverBy, n.cordonedBy = f.Rollout, ""
	}
}

func (f GivenUp) apply(c *checker) { c.node(f.Node).givenUp = true }

func (f NodePatched) apply(c *checker) {
	// Pods may have come while someone had the node uncordoned, so a new cordon needs a new drain.
	if c.source == FromCluster && f.From.Owned() && !f.From.Cordoned && f.To.Cordoned {
		c.awaitDrain(f.Node)
	}
	c.judgeUncordon(f)
	c.judgeOwnership(f)
}

func (f Began) apply(c *checker) {
	if first := c.judgeCommand(f); !first || f.Hook || f.Command.Kind == events.CommandStage || c.state.Nodes[f.Node] == nil {
		return
	}
	c.judgeStart(f)
	c.judgeStep(f)
	c.beginWork(f)
}

func (f Ended) apply(c *checker) {
	if first := c.judgeResult(f); first {
		c.endWork(f)
	}
}

// versionsOn returns what a node runs, by component.
func (c *checker) versionsOn(name string) map[string]string {
	versions := map[string]string{events.Kubelet: c.state.Nodes[name].Kubelet}
	maps.Copy(versions, c.node(name).runs.Versions)
	if len(c.servers) > 0 {
		delete(versions, events.APIServer)
	}
	if v, serves := c.servers[name]; serves {
		versions[events.APIServer] = v
	}
	return versions
}

// apiServers returns the API servers' versions, by node or address.
func (c *checker) apiServers() map[string]string {
	if len(c.servers) > 0 {
		return c.servers
	}
	servers := map[string]string{}
	for name := range c.state.Nodes {
		if v, serves := c.node(name).runs.Versions[events.APIServer]; serves {
			servers[name] = v
		}
	}
	return servers
}

func sortedKeys[V any](table map[string]V) []string { return slices.Sorted(maps.Keys(table)) }

package invariant

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/version"
)

// work is what has been done to a node since it was last verified.
type work struct {
	outstanding map[string]sentCommand
	// begun says that some command was not refused.
	begun bool
	// The versions to show. oldKubelet will do as well once the user has released the node.
	kubelet, controlPlane, oldKubelet version.Version
	released                          bool
	oldBoot                           string
	since                             time.Time
	// components ran when the work began, and must be seen again.
	components []string
	// verified stays set, since a node may go down between its verification and the write that uncordons it.
	verified bool
	// orphaned says that the Node was deleted while the work was unverified.
	orphaned bool
}

type sentCommand struct {
	Began
	boot string
	sent time.Time
}

func (w *work) started() bool { return w.begun || len(w.outstanding) > 0 }

func (c *checker) workOn(name string) *work {
	n := c.node(name)
	if n.work == nil {
		n.work = &work{outstanding: map[string]sentCommand{}, oldKubelet: version.Read(c.state.Nodes[name].Kubelet)}
	}
	return n.work
}

func (c *checker) beginWork(f Began) {
	w := c.workOn(f.Node)
	w.outstanding[f.Command.ID], w.verified = sentCommand{f, c.state.Nodes[f.Node].BootID, c.now}, false
	if w.components == nil {
		w.components = sortedKeys(c.versionsOn(f.Node))
	}
}

func (c *checker) endWork(f Ended) {
	w := c.node(f.Node).work
	if w == nil {
		return
	}
	cmd, isOut := w.outstanding[f.Command]
	delete(w.outstanding, f.Command)
	if isOut && f.Status != events.CommandRefused {
		w.expect(cmd, f)
		// An agent runs one command at a time, so one that it never answered is over too.
		maps.DeleteFunc(w.outstanding, func(_ string, earlier sentCommand) bool {
			return cmd.Command.Kind.ForAgent() && earlier.Command.Kind.ForAgent() && earlier.sent.Before(cmd.sent)
		})
	}
	c.reverify(f.Node)
}

func (w *work) expect(cmd sentCommand, result Ended) {
	w.begun, w.since = true, result.Finished
	switch target := version.Read(cmd.Command.Version); cmd.Command.Kind {
	case events.CommandUpgradeKubelet, events.CommandRollBackKubelet:
		w.kubelet = target
	case events.CommandUpgradeControlPlane:
		if w.controlPlane = target; cmd.Combined {
			w.kubelet = target
		}
	case events.CommandReboot:
		if w.oldBoot = cmd.boot; result.Status == events.CommandFailed {
			w.oldBoot = ""
		}
	}
}

// endManualWork ends the local and manual commands, whose end only the user knows.
func (w *work) endManualWork(now time.Time) {
	before := len(w.outstanding)
	maps.DeleteFunc(w.outstanding, func(_ string, cmd sentCommand) bool { return !cmd.Command.Kind.ForAgent() })
	if len(w.outstanding) < before {
		w.begun, w.since = true, now
	}
}

func (f Released) apply(c *checker) {
	if w := c.node(f.Node).work; w != nil {
		w.endManualWork(c.now)
		w.released, w.oldBoot = true, ""
		c.reverify(f.Node)
	}
}

// adoptWork starts from the ownership annotation that an earlier rollout left. It checks no version for that work.
func (c *checker) adoptWork(name string) {
	owner, w := c.state.Nodes[name].Managed.Owner, c.workOn(name)
	w.endManualWork(c.now)
	for id, cmd := range w.outstanding {
		cmd.Command.Version = ""
		w.outstanding[id] = cmd
	}
	*w = work{outstanding: w.outstanding, begun: owner.Work, oldBoot: owner.Rebooted, since: cmp.Or(w.since, c.now)}
	w.oldKubelet = version.Read(c.state.Nodes[name].Kubelet)
	// The node's clock may be behind this one. Its next heartbeat will do all the same.
	if last := c.node(name).heartbeat; !last.IsZero() && last.Before(w.since) {
		w.since = last
	}
}

func (c *checker) reverify(name string) {
	if n := c.nodes[name]; n != nil && n.work != nil && n.work.begun && !n.work.verified && c.state.Nodes[name] != nil {
		n.work.verified = c.unverified(name, n.work) == ""
	}
}

func (c *checker) judgeUncordon(f NodePatched) {
	n := c.node(f.Node)
	returns := (f.From.Cordoned && !f.To.Cordoned) || (f.From.Owner.Work && !f.To.Owner.Work)
	if !returns || c.state.Nodes[f.Node] == nil {
		return
	}
	switch w := n.work; {
	case w == nil && f.From.Owner.Work:
		c.judge(NoEarlyUncordon, f.Node, "uncordoned with its work begun, by a rollout that never admitted it")
	case w == nil, !w.started():
		// Seen from the cluster, work on a Node that has registered again shows only in its annotation. The journal's check verifies it.
		n.uncordonedAgain = f.From.Owner.Work
	case w.verified:
		n.uncordonedAgain = true
		c.judge(NoEarlyUncordon, f.Node)
	default:
		c.judge(NoEarlyUncordon, f.Node, "uncordoned while "+c.unverified(f.Node, w))
	}
}

func (c *checker) unverified(name string, w *work) string {
	switch n := c.state.Nodes[name]; {
	case len(w.outstanding) > 0:
		cmd := w.outstanding[sortedKeys(w.outstanding)[0]].Command
		return fmt.Sprintf("command %s (%s) was outstanding", cmd.ID, cmd.Kind)
	case !n.Ready:
		return "it was not Ready"
	case w.oldBoot != "" && (n.BootID == w.oldBoot || n.BootID == ""):
		return "it showed no new boot id since its reboot"
	case !c.node(name).heartbeat.After(w.since):
		return cmp.Or(c.shortfall(name, w), "it had sent no heartbeat since the work")
	}
	return c.shortfall(name, w)
}

func (c *checker) shortfall(name string, w *work) string {
	versions := c.versionsOn(name)
	for _, component := range w.components {
		if _, back := versions[component]; !back && component != events.KubeProxy {
			return component + " had not come back"
		}
	}
	for _, component := range sortedKeys(versions) {
		runs, target := version.Read(versions[component]), w.controlPlane
		if component == events.Kubelet {
			target = w.kubelet
		}
		restored := component == events.Kubelet && w.released && runs.Reached(w.oldKubelet)
		want := c.expected(name, component, target)
		if want.Known() && !runs.Reached(want) && !restored && component != events.KubeProxy {
			return fmt.Sprintf("%s ran %s, not %s", component, runs, want)
		}
	}
	return ""
}

// expected returns what a target expects of a node's component, or the unknown version if nothing.
func (c *checker) expected(name, component string, target version.Version) version.Version {
	expect := c.node(name).runs.Expect
	for _, key := range sortedKeys(expect) {
		if own, stated := expect[key][component]; stated && target.Reached(version.Read(key)) {
			return version.Read(own)
		}
	}
	switch component {
	case events.Etcd:
		return version.Version{}
	case events.Kubelet:
		return target
	}
	return target.Release()
}

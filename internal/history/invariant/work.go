package invariant

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

// fenceLag is the time between the agent's last read of its Node and the start of the work, in which an uncordon goes unseen.
const fenceLag = 500 * time.Millisecond

func (c *checker) awaitDrain(name string) {
	n := c.node(name)
	n.drained, n.podsAtAdmission = false, nil
	for _, p := range c.state.PodsOn(name) {
		n.podsAtAdmission = append(n.podsAtAdmission, p.UID)
	}
}

func (f Drained) apply(c *checker) { c.node(f.Node).drained = f.Complete }

func (f Emptied) apply(c *checker) {
	const claim = "the drain was called complete"
	// What the API server lists overrules what any node has reported.
	for _, p := range f.Objects {
		if reported := c.state.Pods[p.UID]; reported != nil {
			c.state.Apply(cluster.Change{Pod: reported, Gone: true})
		}
		c.state.Apply(cluster.Change{Pod: p})
		c.seenPods[p.UID] = true
	}
	wrong := c.leftBehind(f.Rollout, f.Pods, claim)
	if at := slices.IndexFunc(f.Pods, func(uid string) bool { return !c.seenPods[uid] }); at >= 0 {
		wrong = claim + " with pod " + f.Pods[at] + ", of which nothing was known, still on the node"
	}
	if !f.Listed {
		wrong = claim + " with no fresh listing of the node's pods"
	}
	c.judge(NoEarlyWork, f.Node, wrong)
}

func (c *checker) judgeStart(f Began) {
	if f.Command.Kind == events.CommandUpgradeControlPlane && !f.Combined {
		return
	}
	began, wrong := string(f.Command.Kind)+" began", ""
	switch n, managed := c.node(f.Node), c.state.Nodes[f.Node].Managed; {
	case !managed.Cordoned && !c.tooRecent(n.uncordoned, fenceLag) && !c.tooRecent(n.joined, fenceLag):
		wrong = began + " with no cordon"
	case c.source == FromCluster:
		// A pod that came later may tolerate the cordon, and have come after the drain.
		wrong = c.leftBehind(managed.Owner.Rollout, n.podsAtAdmission, began)
	case !n.drained:
		wrong = began + " before a drain was complete"
	}
	c.judge(NoEarlyWork, f.Node, wrong)
}

func (c *checker) leftBehind(rollout string, uids []string, what string) string {
	spec, known := c.specs[rollout]
	for _, uid := range uids {
		if p := c.state.Pods[uid]; known && p != nil && !mayStay(p, spec.Drain, c.now) && !c.isPinnedRefitPod(p) {
			return what + " with " + p.Key() + " still on the node"
		}
	}
	return ""
}

// isPinnedRefitPod reports whether a pod is Refit's own and cannot move: it has the only copy of the log, or no other node can take it.
func (c *checker) isPinnedRefitPod(p *cluster.Pod) bool {
	elsewhere := false
	for _, n := range c.state.Nodes {
		elsewhere = elsewhere || (n.Name != p.Node && n.Ready && !n.Managed.Cordoned)
	}
	return cluster.IsRefit(p) && (p.Labels[cluster.PinnedLabel] == "true" || !elsewhere)
}

func mayStay(p *cluster.Pod, o events.DrainOptions, now time.Time) bool {
	overdue := cluster.Terminating(p) && o.SkipWaitForDelete > 0 && now.Sub(p.Deleted) >= time.Duration(o.SkipWaitForDelete)
	if p.Mirror || p.OwnerKind == "DaemonSet" || !selects(o.PodSelector, p.Labels) || overdue {
		return true
	}
	for _, rule := range o.Rules.Pods {
		if matches(rule.Match, p) {
			action := events.PodAction(strings.ToLower(string(rule.Action)))
			return action == events.PodSkip || (action == events.PodWait && cluster.Finished(p))
		}
	}
	return false
}

func matches(m events.Match, p *cluster.Pod) bool {
	like := func(pattern, text string) bool {
		matched, err := path.Match(pattern, text)
		return pattern == "" || (err == nil && matched)
	}
	return like(m.Namespace, p.Namespace) && like(strings.ReplaceAll(m.Name, "{node}", p.Node), p.Name) &&
		(m.Owner == "" || strings.EqualFold(m.Owner, p.OwnerKind)) && selects(m.Selector, p.Labels)
}

func selects(selector string, set map[string]string) bool {
	parsed, err := labels.Parse(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}

// judgePause flags work that begins on a node in a paused pool. Work that has begun may be finished.
func (r *Journal) judgePause(name string, cmd events.Command) {
	n, w := r.state.Nodes[name], r.checker.node(name).work
	begun := w != nil && w.started() && cmd.Kind != events.CommandStage
	if n == nil || begun || r.checker.commands[cmd.ID] != nil {
		return
	}
	for _, key := range sortedKeys(r.state.Pools) {
		if pool := r.state.Pools[key]; pool.Paused && selects(pool.Selector, n.Labels) {
			r.checker.judge(NoEarlyWork, name, fmt.Sprintf("%s began while pool %s was paused", cmd.Kind, pool.Name))
		}
	}
}

// judgeNeed flags a cordon for a reboot that is no longer pending.
func (r *Journal) judgeNeed(write *decision.PatchNode) {
	if write.To.Owner.Cordon && !write.From.Owned() && !write.To.Owner.Work && r.phases[write.Node] == events.PhaseAdmitted &&
		r.needsNoReboot(write.Node) {
		r.checker.judge(NoEarlyWork, write.Node, "cordoned for a reboot that was no longer pending")
	}
}

func (r *Journal) needsNoReboot(name string) bool {
	report := r.state.ReportOf(name)
	return r.checker.specs[r.rollout].IfRebootPending && report != nil && report.Reporter == events.ReporterAgent && !report.RebootPending
}

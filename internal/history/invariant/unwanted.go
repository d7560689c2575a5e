package invariant

import (
	"fmt"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/runtime/decision"
)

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

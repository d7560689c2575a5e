package invariant

import (
	"cmp"
	"strconv"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/history/export"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/version"
	"github.com/refit-k8s/refit/internal/runtime/decision"
	"github.com/refit-k8s/refit/internal/runtime/journal"
)

// CheckLog judges each decision in a rollout's journals against what the core that made it had seen.
func CheckLog(log *export.Log) Result {
	var result Result
	for _, service := range export.Services {
		j := NewJournal(service, log.Rollout)
		for _, entry := range log.Journals[service] {
			j.Read(entry)
		}
		result.Add(j.Result())
	}
	return result
}

// Journal judges one service's journal, entry by entry.
type Journal struct {
	service, rollout string
	checker          *checker
	epoch            uint64
	state            *cluster.State
	statements       Statements

	// By node: its phase, its latest drain, and its latest fresh listing of pods.
	phases   map[string]events.Phase
	drains   map[string]string
	listings map[string]Emptied
	outcomes
}

// NewJournal returns a judge of a journal that has yet to be read.
func NewJournal(service, rollout string) *Journal {
	return &Journal{
		service: service, rollout: rollout, checker: newChecker(FromJournal), state: cluster.New(),
		phases: map[string]events.Phase{}, drains: map[string]string{}, listings: map[string]Emptied{}, outcomes: newOutcomes(),
	}
}

// Result is the verdict so far.
func (r *Journal) Result() Result { return r.checker.result }

func (r *Journal) add(facts ...Fact) {
	for _, f := range facts {
		f.apply(r.checker)
	}
}

// Read judges the next entry.
func (r *Journal) Read(entry journal.Entry) {
	r.checker.now = entry.Input.Time
	r.input(entry.Input)
	// Within a step, the events are checked first, then the writes, and the rollout's end last.
	finished := false
	for _, e := range entry.Output.Events {
		_, last := e.Data.(*events.RolloutFinished)
		finished = finished || last
		r.decided(e)
	}
	for _, e := range entry.Output.Effects {
		r.effect(e)
	}
	if finished {
		r.add(Finished{r.rollout})
	}
	if entry.Closed && r.service == "drain" { // the others' view of the workloads may trail
		r.add(Settled{r.rollout})
	}
}

func (r *Journal) input(in decision.Input) {
	if in.Lead != nil {
		r.epoch = in.Lead.Epoch
	}
	for _, change := range in.Changes {
		if r.state.Apply(change) {
			r.addChange(change)
		}
	}
	for _, o := range in.Outcomes {
		if o.Fresh != nil && r.state.Refresh(*o.Fresh) {
			r.addChange(*o.Fresh)
		}
		if o.Effect.List != nil && o.Answer == decision.Done {
			r.listings[o.Effect.List.Node] = Emptied{Pods: o.Pods, Objects: o.Objects}
		}
	}
	for _, e := range in.Events {
		r.consumed(e)
	}
}

func (r *Journal) consumed(e events.Event) {
	switch data := e.Data.(type) {
	case *events.RolloutStarted, *events.Instruction:
		r.add(r.statements.Of(e)...)
	case *events.CommandResult:
		r.result(e.Node, data)
	case *events.DrainRequested:
		delete(r.listings, e.Node)
		r.deadlines[data.Drain] = data.Deadline
	case *events.DrainFinished:
		if r.drains[e.Node] == data.Drain {
			r.timedOut = r.timedOut || data.Outcome == events.TimedOut
			r.add(Drained{e.Node, data.Outcome == events.Succeeded})
		}
	}
}

func (r *Journal) result(name string, result *events.CommandResult) {
	switch {
	case result.Kind == events.CommandConfirmEmpty:
		if result.Status == events.CommandSucceeded {
			r.listings[name] = Emptied{Pods: result.Pods}
		}
	// The refusal of an earlier leader's copy says nothing about the present one's.
	case result.Status != events.CommandRefused || result.Epoch >= r.epoch || !result.Kind.ForAgent():
		r.add(Ended{Node: name, Command: result.Command, Status: result.Status, Finished: result.Finished})
	}
}

func (r *Journal) decided(e events.Event) {
	r.judgeReport(e)
	r.add(r.statements.Of(e)...)
	switch data := e.Data.(type) {
	case *events.NodeChanged:
		r.entered(e.Node, data)
	case *events.Command:
		r.sent(e.Node, *data)
	case *events.DrainRequested:
		r.drains[e.Node] = data.Drain
		r.add(Drained{Node: e.Node})
	case *events.DrainFinished:
		if data.Outcome == events.Succeeded {
			listing, listed := r.listings[e.Node]
			r.add(Emptied{Rollout: r.rollout, Node: e.Node, Pods: listing.Pods, Objects: listing.Objects, Listed: listed})
		}
	}
}

func (r *Journal) entered(name string, change *events.NodeChanged) {
	switch {
	case change.Phase == events.PhaseStaged:
		return
	case inProgress(change.Phase):
		r.add(Admitted{Rollout: r.rollout, Node: name, InPlace: change.Part == events.PartControlPlane && !r.combined(name)})
	default:
		r.add(Dropped{Rollout: r.rollout, Node: name})
	}
	r.phases[name] = change.Phase
}

func (r *Journal) sent(name string, cmd events.Command) {
	if cmd.Kind == events.CommandProbe || cmd.Kind == events.CommandConfirmEmpty {
		return // these only read
	}
	program := cmd.Kind == events.CommandAction || cmd.Kind == events.CommandLocal
	hook := program && !cmd.Drained && r.phases[name] != events.PhaseWorking
	if !hook {
		r.judgePause(name, cmd)
	}
	r.add(Began{Node: name, Command: cmd, Hook: hook, Combined: r.combined(name), Leader: r.epoch})
}

func (r *Journal) combined(name string) bool {
	d := r.state.DriverOf(name)
	return d != nil && d.Combined
}

func (r *Journal) effect(e decision.Effect) {
	switch {
	case e.PatchNode != nil:
		r.judgeNeed(e.PatchNode)
		r.add(NodePatched{e.PatchNode.Node, e.PatchNode.From, e.PatchNode.To})
	case e.Scale != nil:
		r.add(ScaleWritten{e.Scale.Namespace + "/" + e.Scale.Name, e.Scale.From, e.Scale.To})
	case e.Remove != nil:
		r.add(Removed{Node: e.Remove.Node, Pod: e.Remove.Namespace + "/" + e.Remove.Name, UID: e.Remove.UID, Outright: e.Remove.Delete})
	}
}

// addChange adds the facts in a change that has just been applied to the checker's own cache.
func (r *Journal) addChange(change cluster.Change) {
	switch {
	case change.Node != nil:
		r.add(Observed{change})
		r.reported(change.Node.Name)
	case change.Report != nil:
		r.reported(change.Report.Node)
	case change.APIServers != nil:
		versions := map[string]string{}
		for at, i := range change.APIServers.Instances {
			versions[cmp.Or(i.Node, i.Endpoint, "host "+strconv.Itoa(at+1))] = i.Version
		}
		r.add(Serves{versions})
	case change.Pod != nil, change.Workload != nil, change.Status != nil:
		r.add(Observed{change})
	}
}

func (r *Journal) reported(name string) {
	report := cmp.Or(r.state.ReportOf(name), &cluster.Report{})
	runs, healthy := Runs{Node: name, Versions: map[string]string{}}, true
	if d := r.state.DriverOf(name); d != nil {
		runs.Expect = d.Expect
	}
	for _, c := range report.Components {
		// While a pod is being replaced there may be two.
		if other, twice := runs.Versions[c.Name]; !twice || version.Compare(version.Read(c.Version), version.Read(other)) < 0 {
			runs.Versions[c.Name] = c.Version
		}
		healthy = healthy && (c.Name != events.Etcd || c.Ready)
	}
	r.add(runs, EtcdHealth{name, healthy}, Heartbeat{name, report.Heartbeat})
}

package core

import (
	"slices"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/skew"
)

// kinds holds every kind of rollout. Each is defined in a file kind_*.go, and no other code in this package asks which it is running.
var kinds = map[events.RolloutKind]*kind{
	events.KindUpgrade:  &upgradeKind,
	events.KindMaintain: &maintainKind,
	events.KindDrain:    &drainKind,
	events.KindRelease:  &releaseKind,
}

// taskKinds holds every kind of task that a rollout runs on a node. Each is defined in a file task_*.go.
var taskKinds = map[events.CommandKind]taskKind{
	events.CommandUpgradeControlPlane: upgradeTask,
	events.CommandUpgradeKubelet:      upgradeTask,
	events.CommandRollBackKubelet:     upgradeTask,
	events.CommandReboot:              rebootTask,
	events.CommandAction:              actionTask,
	events.CommandLocal:               programTask,
	events.CommandManual:              manualTask,
}

// kind is what sets one kind of rollout apart.
type kind struct {
	// drains: a node is cordoned and drained. Without it no node is taken out of service, so no limit or other rollout holds one back.
	drains bool
	// works: tasks are run on the host. Only such work waits for a paused pool, or for etcd's health.
	works bool
	// uncordons: the node is verified and uncordoned. Without it the cordon is left to the user, and no longer counts toward the limit.
	uncordons bool

	planner planner
	// replans says that the planner chooses each step's nodes from the cluster as it then is.
	replans bool
	// exclusive refuses a request while another of this kind is open, even if that is idle. queues makes it wait for that one instead.
	exclusive, queues bool

	// validate checks the spec, with no cluster.
	validate func(*ParsedSpec) error
	// openShiftRefusal, if set, is why the kind is refused on OpenShift.
	openShiftRefusal string
	// refuse, if set, returns an outcome and a reason if the request cannot start on the selected nodes.
	refuse func(c *Core, ps *ParsedSpec, nodes []string) (events.Outcome, string)

	// succeeded is the reason in a successful result.
	succeeded func(*ParsedSpec) string
	// rolledBack is the outcome of a node that ends at its version from before an upgrade. If it is empty, that is a success.
	rolledBack events.Outcome
}

// planner divides a rollout into steps.
type planner interface {
	// forecast returns the steps as they look before the start.
	forecast(ps *ParsedSpec, s *cluster.State, selected []string) skew.Route
	// begin is given the forecast of a request that has been accepted.
	begin(*Core, skew.Route)
	// nextStep is called when no node is queued or in progress. It opens a step, pauses or ends the rollout, or says why it waits.
	nextStep(*Core) events.RolloutWaiting
	// outdated is called when no queued node can start and none is in progress. It reports whether to drop the step and plan again.
	outdated(*Core) bool
	// needsLater reports whether a later step will have work on a node.
	needsLater(*Core, *cluster.Node) bool
	// adopt is given each StepStarted and RolloutPaused that another release's nextStep may have recorded. See adopt.go.
	adopt(*Core, events.Payload)
}

// taskKind is what sets one kind of task apart. Any of its functions may be nil.
type taskKind struct {
	// asWork lets a spec name it as the work on a drained node, and asHook also before the drain or after the uncordon.
	asWork, asHook bool
	// byHand says that a person does it, so that nothing acknowledges its command.
	byHand bool
	// An interrupted task is run again if it is resumable and the driver agrees. Otherwise it is verified if the node
	// shows whether it took effect, which is what observable says. Otherwise it has failed.
	resumable, observable bool

	// unsupported says what a driver lacks for the task, or returns "". By default the driver must list the command.
	unsupported func(*events.Driver, events.Task) string
	// fill completes a new command.
	fill func(*Core, *operation, *events.Command)
	// begin records what verification will need, before the command is sent. notDone drops that if the command is refused or fails.
	begin   func(*operation, *cluster.Node)
	notDone func(*operation)
	// prompt returns what the user must do for a command that has been sent, or "" if nothing.
	prompt func(*Core, *operation) string
}

// drains reports whether a step drains a node. A control plane is upgraded in place, unless its driver upgrades the kubelet with it.
func (ps *ParsedSpec) drains(s *cluster.State, part events.Part, node string) bool {
	if part == events.PartControlPlane {
		d := s.DriverOf(node)
		return d != nil && d.Combined
	}
	return ps.kind.drains
}

func (c *Core) drainsNow(node string) bool { return c.drains(c.State, c.Current.Part, node) }

// tasks returns the work that a step does on each node.
func (ps *ParsedSpec) tasks(part events.Part) []events.Task {
	if part != "" {
		return upgradeTasks[part]
	}
	return ps.Spec.Work
}

// hooks returns the hooks to run on a node. One that is worked on in place, and so stays in service, has none.
func (ps *ParsedSpec) hooks(drained bool) (beforeDrain, afterReturn []events.Task) {
	if ps.kind.works && !drained {
		return nil, nil
	}
	return ps.Spec.BeforeDrain, ps.Spec.AfterReturn
}

// agentTasks returns the tasks and hooks of a step that a node's agent has to run.
func (ps *ParsedSpec) agentTasks(s *cluster.State, part events.Part, node string) []events.Task {
	before, after := ps.hooks(ps.drains(s, part, node))
	return filter(slices.Concat(ps.tasks(part), before, after), func(t events.Task) bool { return t.Kind.ForAgent() })
}

func allForAgents(tasks []events.Task) bool {
	return !slices.ContainsFunc(tasks, func(t events.Task) bool { return !t.Kind.ForAgent() })
}

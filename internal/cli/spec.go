package cli

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/client/exit"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/plan"
	rollout "github.com/refit-k8s/refit/services/orchestrator/core"
)

// specInput is an [events.Spec] as a user writes it. Flags are bound to the spec's own fields, and the rollout file is decoded into them.
// The orchestrator's core has the defaults and the validation.
type specInput struct {
	events.Spec
	// Pacing points into Spec, which puts its keys at the top level of the file.
	*events.Pacing

	// These replace fields of Spec with a shorter form: a version, a policy's name or file, and the names of actions.
	To          string   `json:"to"`
	Policy      string   `json:"policy"`
	BeforeDrain []string `json:"beforeDrain"`
	AfterReturn []string `json:"afterReturn"`
	// Assume is for the plan, and is no part of the rollout.
	Assume plan.Times `json:"assume"`

	file, rulesFile               string
	graceSeconds, skipWaitSeconds int64
}

// notInFile lists the keys of [events.Spec] that a rollout file may not set.
var notInFile = []string{"kind", "cluster", "nodes", "target", "planned", "work", "ifRebootPending", "pacing", "noLock"}

const (
	policyHelp = "the version skew policy: upstream, openshift, or a file of limits (default: the platform's)"
	rulesHelp  = "a file of rules that order, skip, await or allow pods"
)

// newSpecInput returns the default spec of an upgrade, a maintenance or a drain, with that kind's flags bound to it.
func newSpecInput(kind events.RolloutKind, flags *pflag.FlagSet) *specInput {
	in := &specInput{Spec: rollout.WithDefaults(events.Spec{Kind: kind})}
	in.Pacing = &in.Spec.Pacing
	d := &in.Drain
	if kind != events.KindDrain { // refit drain keeps the defaults of kubectl drain
		d.IgnoreDaemonSets, d.Timeout = true, events.Duration(30*time.Minute)
		in.addWorkFlags(flags)
	}
	flags.BoolVar(&d.Force, "force", false, "also evict pods that have no controller, which are then lost")
	flags.BoolVar(&d.IgnoreDaemonSets, "ignore-daemonsets", d.IgnoreDaemonSets, "leave DaemonSets' pods in place")
	flags.BoolVar(&d.DeleteEmptyDirData, "delete-emptydir-data", false, "also evict pods with an emptyDir volume, whose data is then lost")
	flags.BoolVar(&d.DisableEviction, "disable-eviction", false, "delete pods instead of evicting them, bypassing PodDisruptionBudgets")
	flags.StringVar(&d.PodSelector, "pod-selector", "", "drain only the pods with these labels")
	flags.Int64Var(&in.graceSeconds, "grace-period", -1, "seconds that each pod gets to stop; if negative, the pod's own setting")
	flags.Int64Var(&in.skipWaitSeconds, "skip-wait-for-delete-timeout", 0, "do not wait for a pod this many seconds overdue; 0 waits")
	durationVar(flags, &d.Timeout, "timeout", "the deadline of each node's drain; 0 sets none")
	flags.BoolVar(&d.Surge, "surge", false, "add a temporary replica to a Deployment whose PodDisruptionBudget allows no disruption")
	flags.StringVar(&in.rulesFile, "rules", "", rulesHelp)
	flags.StringVarP(&in.Selector, "selector", "l", "", "select the nodes with these labels")
	flags.StringVar(&in.MaxUnavailable, "max-unavailable", in.MaxUnavailable, "how many nodes may be unavailable: a number or a percentage")
	flags.StringSliceVar(&in.Accept, "accept", nil, "start despite the blocker on this object")
	if kind == events.KindUpgrade {
		flags.StringVar(&in.To, "to", "", "the version to reach; a minor, like 1.34, means its newest patch")
		flags.StringSliceVar(&in.Via, "via", nil, "the exact version for a minor on the way")
		flags.StringVar(&in.Policy, "policy", "", policyHelp)
		flags.BoolVar(&in.Continuous, "continuous", false, "do not pause between minors")
	}
	return in
}

// addWorkFlags adds the flags of a rollout that does work on each drained node.
func (in *specInput) addWorkFlags(flags *pflag.FlagSet) {
	flags.StringVar(&in.file, "rollout", "", "a file with the rollout's settings; flags override it")
	flags.StringSliceVar(&in.Exclude, "exclude", nil, "leave a node out; it still counts for version skew")
	flags.StringVar((*string)(&in.OnTimeout), "on-timeout", string(in.OnTimeout), "after --timeout: pause, skip (and retry last) or abort")
	durationVar(flags, &in.WorkTimeout, "work-timeout", "how long one command may run on a host")
	durationVar(flags, &in.VerifyTimeout, "verify-timeout", "how long a node may take to show the work's effect, and to recover")
	flags.StringArrayVar(&in.BeforeDrain, "before-drain", nil, "an action that the node's agent runs between the cordon and the drain")
	flags.StringArrayVar(&in.AfterReturn, "after-return", nil, "an action that the node's agent runs after the uncordon")
	flags.IntVar(&in.Canary, "canary", 0, "how many workers go first, one at a time")
	durationVar(flags, &in.Soak, "soak", "how long a node must be back in service before it counts as done")
	flags.BoolVar(&in.OneZone, "one-zone", false, "work on the nodes of one zone at a time")
	flags.IntVar(&in.MaxFailures, "max-failures", in.MaxFailures, "the number of failed nodes at which the rollout pauses")
}

func durationVar(flags *pflag.FlagSet, d *events.Duration, name, help string) {
	flags.DurationVar((*time.Duration)(d), name, time.Duration(*d), help)
}

// resolve reads the files that the flags name, and returns the spec for some nodes.
func (in *specInput) resolve(flags *pflag.FlagSet, nodes []string) (events.Spec, error) {
	err := in.readFile(flags)
	if err == nil && in.rulesFile != "" {
		err = config.Load(in.rulesFile, &in.Drain.Rules)
	}
	policy, policyErr := config.Policy(in.Policy)
	spec := in.Spec
	switch err = errors.Join(err, policyErr); {
	case err != nil:
		return spec, exit.Usage.Wrap(err)
	case len(nodes) > 0 && spec.Selector != "":
		return spec, exit.Usage.Errorf("give node names or a selector, not both")
	case spec.Kind != events.KindUpgrade && (in.To != "" || len(spec.Via) > 0):
		return spec, exit.Usage.Errorf("%s names a version, which only plan and upgrade take", in.file)
	}
	spec.Target, spec.Policy, spec.Nodes, spec.Exclude = in.To, policy, nodeNames(nodes), nodeNames(spec.Exclude)
	spec.BeforeDrain, spec.AfterReturn = actions(in.BeforeDrain), actions(in.AfterReturn)
	if in.graceSeconds >= 0 {
		spec.Drain.GracePeriod = &in.graceSeconds
	}
	if in.skipWaitSeconds > 0 {
		spec.Drain.SkipWaitForDelete = events.Duration(time.Duration(in.skipWaitSeconds) * time.Second)
	}
	if parsed, err := rollout.Check(spec); err == nil { // the command reports a wrong spec itself
		for _, note := range parsed.CalendarNotes(time.Now()) {
			notify("%s", note)
		}
	}
	return spec, nil
}

// readFile decodes the rollout file, and then sets again the flags that were given, so that they override it.
func (in *specInput) readFile(flags *pflag.FlagSet) error {
	if in.file == "" {
		return nil
	}
	var restore []func() error
	flags.Visit(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok {
			given := slices.Clone(list.GetSlice())
			restore = append(restore, func() error { return list.Replace(given) })
		} else {
			given := f.Value.String()
			restore = append(restore, func() error { return f.Value.Set(given) })
		}
	})
	err := config.Load(in.file, in, notInFile...)
	for _, again := range restore {
		err = errors.Join(err, again())
	}
	return err
}

func actions(names []string) (tasks []events.Task) {
	for _, name := range names {
		tasks = append(tasks, events.Task{Kind: events.CommandAction, Action: name})
	}
	return tasks
}

// nodeName accepts a name as kubectl does, with or without "node/". No node's name has a capital letter.
func nodeName(arg string) string {
	name := strings.ToLower(strings.TrimSpace(arg))
	for _, prefix := range []string{"node/", "nodes/", "no/"} {
		name = strings.TrimPrefix(name, prefix)
	}
	return name
}

func nodeNames(args []string) (names []string) {
	for _, arg := range args {
		names = append(names, nodeName(arg))
	}
	return names
}

// optional returns a command's one argument, or "".
func optional(args []string) string { return strings.Join(args, "") }

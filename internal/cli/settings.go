package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/config"
	"github.com/refit-k8s/refit/internal/plan"
)

// settings are a rollout's, as the rollout file has them. Flags are bound to the common ones.
type settings struct {
	To             string               `json:"to"`
	Via            []string             `json:"via"`
	Policy         string               `json:"policy"`
	Continuous     bool                 `json:"continuous"`
	Selector       string               `json:"selector"`
	Exclude        []string             `json:"exclude"`
	MaxUnavailable string               `json:"maxUnavailable"`
	Accept         []string             `json:"accept"`
	OnTimeout      events.TimeoutPolicy `json:"onTimeout"`
	WorkTimeout    events.Duration      `json:"workTimeout"`
	VerifyTimeout  events.Duration      `json:"verifyTimeout"`
	BeforeDrain    []string             `json:"beforeDrain"`
	AfterReturn    []string             `json:"afterReturn"`
	Drain          events.DrainOptions  `json:"drain"`
	Assume         plan.Times           `json:"assume"`

	// These are spelt out because the YAML library reads no number as text inside an embedded struct.
	Limits      []events.Limit  `json:"limits"`
	OneZone     bool            `json:"oneZone"`
	Canary      int             `json:"canary"`
	Soak        events.Duration `json:"soak"`
	CanarySoak  events.Duration `json:"canarySoak"`
	MaxFailures int             `json:"maxFailures"`
	Gates       []events.Gate   `json:"gates"`
	Windows     []events.Window `json:"windows"`
	NodeTime    events.Duration `json:"nodeTime"`

	file, rules           string
	gracePeriod, skipWait int64
}

// addPodFlags adds those of kubectl drain, with its defaults unless the drain is part of a larger job.
func (s *settings) addPodFlags(flags *pflag.FlagSet, partOfJob bool) {
	d, timeout := &s.Drain, time.Duration(0)
	if partOfJob {
		timeout = 30 * time.Minute
	}
	flags.BoolVar(&d.Force, "force", false, "also evict pods that have no controller, which are then lost")
	flags.BoolVar(&d.IgnoreDaemonSets, "ignore-daemonsets", partOfJob, "leave DaemonSets' pods in place")
	flags.BoolVar(&d.DeleteEmptyDirData, "delete-emptydir-data", false, "also evict pods with an emptyDir volume, whose data is then lost")
	flags.BoolVar(&d.DisableEviction, "disable-eviction", false, "delete pods instead of evicting them, which ignores their budgets")
	flags.StringVar(&d.PodSelector, "pod-selector", "", "drain only the pods with these labels")
	flags.Int64Var(&s.gracePeriod, "grace-period", -1, "seconds that each pod gets to stop; if negative, the pod's own setting")
	flags.Int64Var(&s.skipWait, "skip-wait-for-delete-timeout", 0, "stop waiting for a pod this many seconds after it should have gone; 0 never does")
	flags.DurationVar((*time.Duration)(&d.Timeout), "timeout", timeout, "the deadline of each node's drain; 0 sets none")
	flags.BoolVar(&d.Surge, "surge", false, "add a replica, for the move, to a Deployment whose budget allows nothing")
	flags.StringVar(&s.rules, "rules", "", "a file of rules that order, skip, await or allow pods")
	flags.StringVarP(&s.Selector, "selector", "l", "", "take the nodes with these labels")
	flags.StringVar(&s.MaxUnavailable, "max-unavailable", "1", "how many nodes may be out at once: a number, or a percentage of the cluster")
}

// addJobFlags adds those that plan, upgrade and maintain share.
func (s *settings) addJobFlags(flags *pflag.FlagSet) {
	s.addPodFlags(flags, true)
	flags.StringVar(&s.file, "rollout", "", "a file with the rollout's settings; flags override it")
	flags.StringSliceVar(&s.Exclude, "exclude", nil, "leave a node out; it still counts for skew")
	flags.StringVar((*string)(&s.OnTimeout), "on-timeout", "pause", "what a drain's deadline leads to: pause, skip (and come back to the node) or abort")
	flags.DurationVar((*time.Duration)(&s.WorkTimeout), "work-timeout", time.Hour, "how long one command may run on a host")
	flags.DurationVar((*time.Duration)(&s.VerifyTimeout), "verify-timeout", 15*time.Minute, "how long a node may take to show the work's effect, and to recover")
	flags.StringArrayVar(&s.BeforeDrain, "before-drain", nil, "an action that the node's agent runs between the cordon and the drain")
	flags.StringArrayVar(&s.AfterReturn, "after-return", nil, "an action that the node's agent runs after the uncordon")
	flags.StringSliceVar(&s.Accept, "accept", nil, "go ahead despite the blocker on this object, and meet it in the run")
	flags.IntVar(&s.Canary, "canary", 0, "how many workers go first, one at a time")
	flags.DurationVar((*time.Duration)(&s.Soak), "soak", 0, "how long a node runs again before it counts as done")
	flags.BoolVar(&s.OneZone, "one-zone", false, "keep the nodes in hand within one zone")
	flags.IntVar(&s.MaxFailures, "max-failures", 1, "the number of failed nodes at which the rollout pauses")
}

func (s *settings) addUpgradeFlags(flags *pflag.FlagSet) {
	s.addJobFlags(flags)
	flags.StringVar(&s.To, "to", "", "the version to reach; a minor, like 1.34, means its newest patch")
	flags.StringSliceVar(&s.Via, "via", nil, "the exact version for a minor on the way")
	flags.StringVar(&s.Policy, "policy", "", policyHelp)
	flags.BoolVar(&s.Continuous, "continuous", false, "do not pause between minors")
}

// readFile loads the rollout file beneath the flags that were given.
func (s *settings) readFile(flags *pflag.FlagSet) error {
	if s.file == "" {
		return nil
	}
	var restore []func() error
	flags.Visit(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok {
			given := append([]string{}, list.GetSlice()...)
			restore = append(restore, func() error { return list.Replace(given) })
		} else {
			given := f.Value.String()
			restore = append(restore, func() error { return f.Value.Set(given) })
		}
	})
	err := config.Load(s.file, s)
	for _, again := range restore {
		err = errors.Join(err, again())
	}
	return err
}

// spec reads the files that the settings name, and returns what they ask for.
func (s *settings) spec(flags *pflag.FlagSet, kind events.RolloutKind, nodes []string) (events.Spec, error) {
	err := s.readFile(flags)
	if err == nil && s.rules != "" {
		err = config.Load(s.rules, &s.Drain.Rules)
	}
	policy, policyErr := config.Policy(s.Policy)
	switch err = errors.Join(err, policyErr); {
	case err != nil:
	case len(nodes) > 0 && s.Selector != "":
		err = errors.New("give node names or a selector, not both")
	case kind == events.KindUpgrade && s.To == "":
		err = errors.New("name the version to reach with --to")
	case kind != events.KindUpgrade && (s.To != "" || len(s.Via) > 0):
		err = fmt.Errorf("%s names a version, which only plan and upgrade take", s.file)
	}
	if s.gracePeriod >= 0 {
		s.Drain.GracePeriod = &s.gracePeriod
	}
	if s.skipWait > 0 {
		s.Drain.SkipWaitForDelete = events.Duration(time.Duration(s.skipWait) * time.Second)
	}
	return events.Spec{
		Kind: kind, Nodes: nodeNames(nodes), Selector: s.Selector, Exclude: nodeNames(s.Exclude), MaxUnavailable: s.MaxUnavailable,
		Target: s.To, Via: s.Via, Policy: policy, Continuous: s.Continuous, Accept: s.Accept,
		Pacing: events.Pacing{
			Limits: s.Limits, OneZone: s.OneZone, Canary: s.Canary, Soak: s.Soak, CanarySoak: s.CanarySoak,
			MaxFailures: s.MaxFailures, Gates: s.Gates, Windows: s.Windows, NodeTime: s.NodeTime,
		},
		BeforeDrain: actions(s.BeforeDrain), AfterReturn: actions(s.AfterReturn), Drain: s.Drain,
		OnTimeout: s.OnTimeout, WorkTimeout: s.WorkTimeout, VerifyTimeout: s.VerifyTimeout,
	}, usage(err)
}

func actions(names []string) (tasks []events.Task) {
	for _, name := range names {
		tasks = append(tasks, events.Task{Kind: events.CommandAction, Action: name})
	}
	return tasks
}

// nodeName takes a name as kubectl does, with or without "node/". No node's name has a capital letter.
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

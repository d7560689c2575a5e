package core

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/calendar"
	"github.com/refit-k8s/refit/internal/model/cluster"
	"github.com/refit-k8s/refit/internal/model/eviction"
	"github.com/refit-k8s/refit/internal/model/version"
)

const (
	// maxListLength bounds each list of limits, gates, windows, freezes or tasks.
	maxListLength = 50
	// defaultNodeTime applies only to a spec that has windows or freezes.
	defaultNodeTime = events.Duration(15 * time.Minute)
)

// WithDefaults fills in the settings that a spec leaves at zero. The CLI's flags take their defaults from it.
func WithDefaults(spec events.Spec) events.Spec {
	spec.MaxUnavailable = cmp.Or(strings.TrimSpace(spec.MaxUnavailable), "1")
	spec.Pacing.MaxFailures = cmp.Or(spec.Pacing.MaxFailures, 1)
	spec.OnTimeout = cmp.Or(events.TimeoutPolicy(strings.ToLower(string(spec.OnTimeout))), events.TimeoutPause)
	spec.WorkTimeout = cmp.Or(spec.WorkTimeout, events.Duration(time.Hour))
	spec.VerifyTimeout = cmp.Or(spec.VerifyTimeout, events.Duration(15*time.Minute))
	return spec
}

// ParsedSpec is a spec that has been defaulted, validated and parsed.
type ParsedSpec struct {
	Spec  events.Spec
	Rules *eviction.Rules `json:"-"`

	kind     *kind
	target   version.Version
	via      []version.Version
	selector labels.Selector
	named    map[string]bool
	excluded map[string]bool
	limit    amount
	limits   []poolLimit
	calendar calendar.Calendar
}

type poolLimit struct {
	selector labels.Selector
	limit    amount
}

func (p poolLimit) contains(s *cluster.State) func(node string) bool {
	return func(node string) bool {
		return s.Nodes[node] != nil && p.selector.Matches(labels.Set(s.Nodes[node].Labels))
	}
}

// amount is a number of nodes, or a percentage.
type amount struct {
	n       int
	percent bool
}

func parseAmount(text string) (amount, error) {
	digits, percent := strings.CutSuffix(cmp.Or(strings.TrimSpace(text), "1"), "%")
	n, err := strconv.Atoi(strings.TrimSpace(digits))
	if err != nil || n < 1 || (percent && n > 100) {
		return amount{}, fmt.Errorf("max-unavailable is %q: give a number of nodes from 1 up, or a percentage from 1%% to 100%%", text)
	}
	return amount{n, percent}, nil
}

// of returns the amount as a number of nodes. A percentage is rounded down, to at least 1.
func (a amount) of(total int) int {
	if a.percent {
		return max(1, a.n*total/100)
	}
	return a.n
}

// Check defaults and validates a spec, with no cluster. Clients and the orchestrator both call it, so they accept the same specs.
func Check(spec events.Spec) (*ParsedSpec, error) {
	spec = WithDefaults(spec)
	ps := &ParsedSpec{Spec: spec, kind: kinds[spec.Kind], named: setOf(spec.Nodes), excluded: setOf(spec.Exclude)}
	var selectorErr, limitErr, rulesErr error
	if ps.selector, selectorErr = labels.Parse(spec.Selector); selectorErr != nil {
		selectorErr = fmt.Errorf("selector %q: %w", spec.Selector, selectorErr)
	}
	ps.limit, limitErr = parseAmount(spec.MaxUnavailable)
	ps.Rules, rulesErr = eviction.Compile(spec.Drain)
	return ps, errors.Join(selectorErr, limitErr, rulesErr, ps.checkSettings(), ps.checkTasks(), ps.checkPacing())
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

func (ps *ParsedSpec) checkSettings() error {
	spec := ps.Spec
	switch {
	case ps.kind == nil:
		return fmt.Errorf("%q is not a kind of rollout", spec.Kind)
	case !slices.Contains([]events.TimeoutPolicy{events.TimeoutPause, events.TimeoutSkip, events.TimeoutAbort}, spec.OnTimeout):
		return fmt.Errorf("on-timeout is %q: use pause, skip or abort", spec.OnTimeout)
	case min(spec.WorkTimeout, spec.VerifyTimeout, spec.Drain.Timeout, spec.Pacing.Soak, spec.Pacing.CanarySoak, spec.Pacing.NodeTime) < 0:
		return errors.New("a timeout or a soak is negative: give a duration such as 30m")
	case spec.IfRebootPending && !slices.Contains(spec.Work, events.Task{Kind: events.CommandReboot}):
		return errors.New("--pending picks the nodes that need a reboot: add --reboot")
	}
	return ps.kind.validate(ps)
}

// requireSelection keeps an empty spec from selecting every node. Asking for the pending reboots is itself a selection.
func requireSelection(ps *ParsedSpec) error {
	if len(ps.Spec.Nodes) == 0 && ps.Spec.Selector == "" && !ps.Spec.IfRebootPending {
		return errors.New("no node is named: give one or more, or a selector with -l")
	}
	return nil
}

func (ps *ParsedSpec) checkTasks() error {
	for at, t := range slices.Concat(ps.Spec.Work, ps.Spec.BeforeDrain, ps.Spec.AfterReturn) {
		switch hook := at >= len(ps.Spec.Work); {
		case at >= maxListLength:
			return fmt.Errorf("there are more than %d tasks and hooks", maxListLength)
		case !taskKinds[t.Kind].asWork || (hook && !taskKinds[t.Kind].asHook):
			return fmt.Errorf("%q cannot be a task or a hook here", t.Kind)
		}
	}
	return nil
}

func (ps *ParsedSpec) checkPacing() (err error) {
	p := &ps.Spec.Pacing
	if max(len(p.Limits), len(p.Gates), len(p.Windows), len(p.Freezes)) > maxListLength || min(p.Canary, p.MaxFailures) < 0 {
		return fmt.Errorf("give at most %d limits, gates, windows and freezes each, and no negative canary or max-failures", maxListLength)
	}
	for _, l := range p.Limits {
		selector, err := labels.Parse(l.Selector)
		limit, limitErr := parseAmount(l.MaxUnavailable)
		if err := errors.Join(err, limitErr); err != nil {
			return fmt.Errorf("the limit for %q: %w", l.Selector, err)
		}
		ps.limits = append(ps.limits, poolLimit{selector, limit})
	}
	for at, g := range p.Gates {
		u, err := url.Parse(g.Prometheus)
		if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || u.User != nil || u.RawQuery != "" {
			return fmt.Errorf("gate %d: prometheus must be an http or https URL with no password or query, as it goes into the log", at+1)
		}
		if (g.Query == "") == (g.Alerts == "") {
			return fmt.Errorf("gate %d: give either query or alerts", at+1)
		}
	}
	if ps.calendar, err = calendar.New(p.Windows, p.Freezes); err != nil || ps.calendar.AlwaysOpen() {
		return err
	}
	p.NodeTime = cmp.Or(p.NodeTime, defaultNodeTime)
	if next, _ := ps.calendar.Next(time.Unix(0, 0), time.Duration(p.NodeTime)); next.IsZero() {
		return fmt.Errorf("no window is as long as nodeTime (%s): widen one, or lower nodeTime", time.Duration(p.NodeTime))
	}
	return nil
}

// Selects reports whether the spec's nodes, selector and exclusions pick a node.
func (ps *ParsedSpec) Selects(n *cluster.Node) bool {
	return !ps.excluded[n.Name] && (len(ps.named) == 0 || ps.named[n.Name]) && ps.selector.Matches(labels.Set(n.Labels))
}

// Limit returns how many nodes may be unavailable in a cluster.
func (ps *ParsedSpec) Limit(s *cluster.State) int { return ps.limit.of(len(s.Nodes)) }

// Crowding returns the unavailable nodes that by themselves fill a limit, the cluster's or a pool's, under which another must be drained.
func (ps *ParsedSpec) Crowding(s *cluster.State, unavailable, drained []string) (crowding []string) {
	isUnavailable := setOf(unavailable)
	toDrain := filter(drained, func(node string) bool { return !isUnavailable[node] })
	for _, pool := range append([]poolLimit{{labels.Everything(), ps.limit}}, ps.limits...) {
		in := pool.contains(s)
		if inPool := filter(unavailable, in); len(inPool) >= pool.limit.of(count(s.NodeNames(), in)) && slices.ContainsFunc(toDrain, in) {
			crowding = append(crowding, inPool...)
		}
	}
	return crowding
}

// PausedPool returns the first paused pool, by name, that contains the node, or "".
func PausedPool(s *cluster.State, n *cluster.Node) (name string) {
	for _, pool := range s.Pools {
		if !pool.Paused || (name != "" && name < pool.Name) {
			continue
		}
		// A selector that cannot be parsed matches every node, since it is safer to stop than to upgrade a node that the user paused.
		if selector, err := labels.Parse(pool.Selector); err != nil || selector.Matches(labels.Set(n.Labels)) {
			name = pool.Name
		}
	}
	return name
}

// PausedPool returns a paused pool that keeps this rollout off the node, or "". A pause applies only to work on hosts.
func (ps *ParsedSpec) PausedPool(s *cluster.State, n *cluster.Node) string {
	if !ps.kind.works {
		return ""
	}
	return PausedPool(s, n)
}

// EmptyPools returns the selectors of the limits that no node falls under.
func (ps *ParsedSpec) EmptyPools(s *cluster.State) (selectors []string) {
	for _, pool := range ps.limits {
		if !slices.ContainsFunc(s.NodeNames(), pool.contains(s)) {
			selectors = append(selectors, pool.selector.String())
		}
	}
	return selectors
}

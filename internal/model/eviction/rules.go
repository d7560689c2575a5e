package eviction

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// MaxRules is the most rules of each kind that a user may give.
const MaxRules = 500

const (
	criticalPriority = 2_000_000_000
	// criticalOrder puts system-critical pods after the rest, which may need them to shut down.
	criticalOrder = 100
	// refitOrder puts Refit's own pods last, so that a change of leader does not delay the rest.
	refitOrder = 200
)

// builtinPods are OpenShift's guards: pods with no controller that exist to carry
// a PDB for a static pod, and that an operator recreates.
var builtinPods = []events.PodRule{
	guard("openshift-kube-apiserver", "kube-apiserver-guard-{node}"),
	guard("openshift-kube-controller-manager", "kube-controller-manager-guard-{node}"),
	guard("openshift-kube-scheduler", "openshift-kube-scheduler-guard-{node}"),
	guard("openshift-etcd", "etcd-guard-{node}"),
}

func guard(namespace, name string) events.PodRule {
	return events.PodRule{Match: events.Match{Namespace: namespace, Name: name}, Action: events.PodGuard}
}

// builtinManagedPDBs are the PDBs that an operator relaxes once it sees the cordon.
var builtinManagedPDBs = []events.Match{
	{Selector: "cnpg.io/cluster"},                      // CloudNativePG moves the primary
	{Name: "postgres-*-pdb", Selector: "cluster-name"}, // so does Zalando's operator
	{Name: "rook-ceph-osd*"},                           // Rook rewrites its PDBs by failure domain
	{Namespace: "longhorn-system", Name: "instance-manager-*"},
	{Name: "kubevirt-disruption-budget-*"}, // KubeVirt migrates the machine
}

var namePattern = regexp.MustCompile(`^([a-z0-9.*?^\[\]-]|\{node\})*$`)

type matcher struct {
	events.Match
	selector labels.Selector
}

func compile(m events.Match) (matcher, error) {
	for _, field := range []*string{&m.Namespace, &m.Name, &m.Selector, &m.Owner} {
		*field = strings.TrimSpace(*field)
	}
	if m == (events.Match{}) {
		return matcher{}, errors.New("it would match everything: give a namespace, name, selector or owner")
	}
	for _, pattern := range []string{m.Namespace, m.Name} {
		if _, err := path.Match(pattern, ""); err != nil {
			return matcher{}, fmt.Errorf("pattern %q: %w", pattern, err)
		}
		// A rule that can never match would silently leave its pods to be evicted.
		if !namePattern.MatchString(pattern) {
			return matcher{}, fmt.Errorf("%q can match no name: give one name or pattern in lower case, "+
				`with the namespace under its own key; only "{node}" is filled in`, pattern)
		}
	}
	selector, err := labels.Parse(m.Selector)
	if err != nil {
		return matcher{}, fmt.Errorf("selector %q: %w", m.Selector, err)
	}
	return matcher{m, selector}, nil
}

func (m matcher) matches(namespace, name, node, owner string, set labels.Set) bool {
	return glob(m.Namespace, namespace) && glob(strings.ReplaceAll(m.Name, "{node}", node), name) &&
		(m.Owner == "" || strings.EqualFold(m.Owner, owner)) && m.selector.Matches(set)
}

func glob(pattern, text string) bool {
	if !strings.ContainsAny(pattern, `*?[\`) {
		return pattern == "" || pattern == text
	}
	matched, _ := path.Match(pattern, text) // compile has checked the pattern
	return matched
}

type podRule struct {
	matcher
	action events.PodAction
	order  int
	// stated says that the action is the rule's own, and not the default.
	stated bool
}

// Rules are a drain's options, ready to apply.
type Rules struct {
	events.DrainOptions
	selector    labels.Selector
	pods        []podRule
	managedPDBs []matcher
}

// Compile checks the options, and joins the user's rules to the built-in ones.
func Compile(opts events.DrainOptions) (*Rules, error) {
	if max(len(opts.Rules.Pods), len(opts.Rules.ManagedBudgets)) > MaxRules {
		return nil, fmt.Errorf("there are more than %d rules: join some with \"*\" or a selector", MaxRules)
	}
	selector, err := labels.Parse(opts.PodSelector)
	if err != nil {
		return nil, fmt.Errorf("pod selector %q: %w", opts.PodSelector, err)
	}
	r := &Rules{DrainOptions: opts, selector: selector}
	for at, rule := range slices.Concat(opts.Rules.Pods, builtinPods) {
		m, err := compile(rule.Match)
		if err != nil {
			return nil, fmt.Errorf("pod rule %d: %w", at+1, err)
		}
		if rule.Action == "" && rule.Order == 0 {
			return nil, fmt.Errorf("pod rule %d says nothing of its pods: give it an action or an order", at+1)
		}
		action := cmp.Or(events.PodAction(strings.ToLower(strings.TrimSpace(string(rule.Action)))), events.PodEvict)
		if !slices.Contains([]events.PodAction{events.PodEvict, events.PodGuard, events.PodSkip, events.PodWait}, action) {
			return nil, fmt.Errorf("pod rule %d: action %q is not evict, guard, skip or wait", at+1, rule.Action)
		}
		r.pods = append(r.pods, podRule{m, action, rule.Order, rule.Action != ""})
	}
	for at, match := range slices.Concat(opts.Rules.ManagedBudgets, builtinManagedPDBs) {
		m, err := compile(match)
		if err != nil {
			return nil, fmt.Errorf("managedBudgets entry %d: %w", at+1, err)
		}
		r.managedPDBs = append(r.managedPDBs, m)
	}
	return r, nil
}

// ruleFor returns the first rule that matches, with the pod's usual order if it sets none.
// A rule that only orders a guard leaves it a guard.
func (r *Rules) ruleFor(p *cluster.Pod) (found podRule) {
	matches := func(rule podRule) bool { return rule.matches(p.Namespace, p.Name, p.Node, p.OwnerKind, p.Labels) }
	if at := slices.IndexFunc(r.pods, matches); at >= 0 {
		found = r.pods[at]
		guards := func(rule podRule) bool { return rule.action == events.PodGuard && matches(rule) }
		if found.action == events.PodEvict && slices.ContainsFunc(r.pods[at:], guards) {
			found.action = events.PodGuard
		}
	}
	if found.order == 0 && p.Priority >= criticalPriority {
		found.order = criticalOrder
	}
	return found
}

// IsGuard reports whether a pod is one that an operator recreates when its node is uncordoned.
func (r *Rules) IsGuard(p *cluster.Pod) bool { return r.ruleFor(p).action == events.PodGuard }

// Managed reports whether an operator is known to relax the PDB once it sees the cordon.
func (r *Rules) Managed(b *cluster.PDB) bool {
	return slices.ContainsFunc(r.managedPDBs, func(m matcher) bool { return m.matches(b.Namespace, b.Name, "", b.OwnerKind, b.Labels) })
}

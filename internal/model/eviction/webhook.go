package eviction

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/refit-k8s/refit/events"
	"github.com/refit-k8s/refit/internal/model/cluster"
)

// The API server calls admission webhooks before it checks a pod's budget. Some operators
// keep the budget shut on purpose, and take a request for an eviction as their cue to move the pod themselves.

// mover is such an operator. Its webhook is called for all pods, and acts only on those with its label.
type mover struct {
	// webhook is a part of its webhook's name, and workload the end of the name of the Deployment that serves that.
	webhook, workload string
	label, value      string
	does              string
}

var movers = []mover{
	{"kubevirt", "virt-api", "kubevirt.io", "virt-launcher", "KubeVirt migrates the virtual machine"},
	{"strimzi", "drain-cleaner", "strimzi.io/kind", "Kafka", "Strimzi's Drain Cleaner has the operator restart the pod"},
}

// webhooksFor returns, in order, the webhooks that may be called for a pod's eviction.
func webhooksFor(s *cluster.State, p *cluster.Pod) (found []cluster.Webhook) {
	for _, key := range slices.Sorted(maps.Keys(s.Admissions)) {
		for _, w := range s.Admissions[key].Webhooks {
			if w.MayCover(p.Namespace) {
				found = append(found, w)
			}
		}
	}
	return found
}

// Overheard reports whether a webhook may see a request to evict a pod, so that the request is worth making while its budget is shut.
func Overheard(s *cluster.State, p *cluster.Pod) bool {
	return !s.SeesWebhooks() || len(webhooksFor(s, p)) > 0
}

func (m mover) serves(w cluster.Webhook) bool { return strings.Contains(w.Name, m.webhook) }

// listens goes by the mover's Deployment where webhooks cannot be seen, as in most dumps.
func (m mover) listens(s *cluster.State, p *cluster.Pod) bool {
	if p.Labels[m.label] != m.value {
		return false
	}
	if slices.ContainsFunc(webhooksFor(s, p), m.serves) {
		return true
	}
	if !s.Sees(cluster.ValidatingWebhooks) {
		for o := range s.Owners() {
			if strings.HasSuffix(o.Name, m.workload) {
				return true
			}
		}
	}
	return false
}

// noteMover makes a warning of an obstacle that a mover clears once it is asked, and reports whether there is such a one.
func noteMover(s *cluster.State, o *Obstacle) bool {
	at := slices.IndexFunc(movers, func(m mover) bool { return m.listens(s, o.Held) })
	if at >= 0 {
		o.Severity, o.Reason, o.Passing = events.Warning, "BudgetManaged", false
		o.Fix = "Wait. If the pod does not move, read that operator's log."
		o.Message = fmt.Sprintf("%s cannot be evicted now, but %s once a drain asks for its eviction.", o.Held.Key(), movers[at].does)
	}
	return at >= 0
}

// noteWebhook makes a warning of a blocker that an unknown webhook may clear once it is asked.
// A policy engine's webhook is asked too, but is no reason to expect that.
func noteWebhook(s *cluster.State, o *Obstacle) {
	hooks := slices.DeleteFunc(webhooksFor(s, o.Held), func(w cluster.Webhook) bool {
		return w.General || slices.ContainsFunc(movers, func(m mover) bool { return m.serves(w) })
	})
	if len(hooks) > 0 && o.Severity == events.Blocker {
		o.Severity, o.Reason, o.Fix = events.Warning, "EvictionWebhook", "Check that this webhook moves such pods. If it does not: "+o.Fix
		o.Message += fmt.Sprintf(" But webhook %s listens for evictions, and may move %s once a drain asks.", hooks[0].Name, o.Held.Key())
	}
}
